//! Connection rate: every connect starts at once, and ends when both sides are established.

use anyhow::{Result, ensure};
use ferronic::Connection;

use super::Workload;
use super::rig::{Measurement, PORT, Rig, index_in};

pub fn run(rig: &Rig, workload: Workload) -> Result<Measurement> {
    let count = workload.count as usize;
    let (_, client_qps) = rig.client.queue_pairs(count, 1)?;
    let (_, server_qps) = rig.server.queue_pairs(count, 1)?;
    let listener = rig.server.cm.listen(PORT)?;
    let server = rig.server_address()?;

    let mut stopwatch = rig.start();
    let started = rig.now();
    let mut clients = Vec::new();
    for (index, qp) in client_qps.iter().enumerate() {
        clients.push(rig.client.cm.connect(qp, server, &rig.options, &private_data(index))?);
    }
    let mut accepted: Vec<Connection> = Vec::new();
    let mut established = Vec::new();
    rig.run_until("the connections", || {
        // One at a time, so that the client gets its turn as it would on a host of its own.
        if let Some(request) = listener.next_request() {
            let data = request.private_data();
            if let Some(qp) = server_qps.get(index_in(&data)) {
                accepted.push(request.accept(qp, &rig.options, &data)?);
            }
        }
        for connection in std::mem::take(&mut accepted) {
            if connection.established()? {
                stopwatch.lap(started);
                established.push(connection);
            } else {
                accepted.push(connection);
            }
        }
        clients.iter().try_for_each(|client| client.established().map(drop))?;
        Ok(established.len() == count)
    })?;
    let measurement = stopwatch.stop();

    for (index, client) in clients.iter().enumerate() {
        let echoed = client.private_data().starts_with(&private_data(index));
        ensure!(echoed, "the private data of connection {index} came back damaged");
    }
    Ok(measurement)
}

/// A whole field of private data, which starts with the connection's index.
fn private_data(index: usize) -> [u8; 56] {
    let mut data = [0; 56];
    fastrand::Rng::with_seed(index as u64).fill(&mut data);
    data[..2].copy_from_slice(&(index as u16).to_le_bytes());
    data
}
