//! Latency: one WRITE at a time, from its doorbell until its last byte is in the peer's memory.

use anyhow::Result;
use ferronic::{Payload, SendRequest};
use ferronic_bindings::host::limits::NARROW_INLINE;

use super::Workload;
use super::layout::CLIENT;
use super::pattern::Pattern;
use super::rig::Rig;
use super::stopwatch::Measurement;
use super::stream::{ENDLESS, Operation, Stream};

/// What streams beside it, for as long as it takes.
const BULK: Workload = Workload { size: 64 << 10, count: ENDLESS, qps: 1, time: None };

/// Also returns the bytes that the bulk streams have completed, if there are any.
pub fn run(rig: &Rig, workload: Workload, beside_bulk: bool) -> Result<(Measurement, Option<u64>)> {
    let Workload { size, count, qps, time } = workload;
    let hosts = [&rig.client, &rig.server];
    let pattern = Pattern::new(&rig.client, size)?;
    let target = rig.server.region(size)?;
    let connected = rig.connect(hosts, qps, 1, None)?;
    let senders: Vec<_> =
        beside_bulk.then_some(CLIENT).into_iter().chain(2..rig.hosts().count()).collect();
    let stream = |&card| Stream::new(rig, [rig.host(card), &rig.server], BULK, Operation::Write);
    let mut bulk = senders.iter().map(stream).collect::<Result<Vec<_>>>()?;
    let mut bulk_bytes = 0;

    let mut stopwatch = rig.start();
    if !senders.is_empty() {
        stopwatch.meter(senders.into_iter());
        stopwatch.ignore(&connected.server_qps);
    }
    let end = stopwatch.deadline(time);
    bulk.iter_mut().try_for_each(|bulk| bulk.start(rig.now()))?;
    for (number, qp) in (0..count).zip(connected.client_qps.iter().cycle()) {
        if rig.now() >= end {
            break;
        }
        let message = pattern.bytes(number);
        let data = if size <= NARROW_INLINE as usize {
            Payload::inline(message)
        } else {
            pattern.slice(number).into()
        };
        let last = size - 1;
        target.write(last, &[!message[last]]);

        let mut posted = Some(rig.now());
        qp.post_send(SendRequest::write(data, target.remote(0)))?;
        rig.run_until("a WRITE to complete", || {
            for bulk in &mut bulk {
                bulk.poll(rig, |_| bulk_bytes += BULK.size as u64)?;
            }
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
    let measured = stopwatch.stop_in_time();
    bulk.iter().try_for_each(Stream::abandon)?;
    Ok((measured?, (!bulk.is_empty()).then_some(bulk_bytes)))
}
