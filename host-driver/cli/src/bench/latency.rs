//! Latency: one WRITE at a time, from its doorbell until its last byte is in the peer's memory.

use anyhow::Result;
use ferronic::{Payload, SendRequest};
use ferronic_bindings::host::limits::MAX_INLINE;

use super::Workload;
use super::pattern::Pattern;
use super::rig::{Measurement, Rig};

pub fn run(rig: &Rig, Workload { size, count, qps }: Workload) -> Result<Measurement> {
    let pattern = Pattern::new(&rig.client, size)?;
    let target = rig.server.region(size)?;
    let connected = rig.connect(qps, 1)?;

    let mut stopwatch = rig.start();
    for (number, qp) in (0..count).zip(connected.client_qps.iter().cycle()) {
        let message = pattern.bytes(number);
        let data = if size <= MAX_INLINE as usize {
            Payload::inline(message)
        } else {
            pattern.slice(number).into()
        };
        let last = size - 1;
        target.write(last, &[!message[last]]);

        let mut posted = Some(rig.now());
        qp.post_send(SendRequest::write(data, target.remote(0)))?;
        rig.run_until("a WRITE to complete", || {
            let completion = connected.client_cq.poll()?.map(|done| done.ok()).transpose()?;
            let mut arrived = [0];
            target.read(last, &mut arrived);
            if let Some(posted) = posted.take_if(|_| arrived[0] == message[last]) {
                stopwatch.lap(posted);
            }
            Ok(completion.is_some())
        })?;
        pattern.check(number, &target, 0)?;
    }
    Ok(stopwatch.stop())
}
