//! RTRS throughput: a client keeps requests in flight to a server that serves them from memory.

use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ferronic::rtrs::{
    Buffer, Client, ClientOptions, Direction, Incoming, Request, Server, ServerOptions, Service,
};

use super::Workload;
use super::pattern::Pattern;
use super::rig::{PORT, Rig};
use super::stopwatch::Measurement;

/// Requests in flight: all that a session allows, unless they would hold more bytes than this.
const MAX_DEPTH: usize = 64;
const WINDOW: usize = 2 << 20;

/// Checks each write against the pattern, and answers each read from it. A request's message is
/// its number.
struct Memory<'a> {
    pattern: &'a Pattern,
    damage: Option<anyhow::Error>,
}

impl Service for Memory<'_> {
    fn serve(&mut self, request: &Incoming<'_>) -> io::Result<()> {
        let number = u64::from_le_bytes(request.message.try_into().map_err(io::Error::other)?);
        match request.direction {
            Direction::Read if request.data.len() == self.pattern.bytes(number).len() => {
                request.data.write(0, self.pattern.bytes(number));
            }
            Direction::Read => return Err(io::ErrorKind::InvalidInput.into()),
            Direction::Write => {
                self.damage =
                    self.damage.take().or(check(self.pattern, number, request.data).err());
            }
        }
        Ok(())
    }
}

struct Slot {
    buffer: Buffer,
    number: u64,
    submitted: Duration,
}

pub fn run(rig: &Rig, workload: Workload, direction: Direction) -> Result<Measurement> {
    let Workload { size, count, qps, .. } = workload;
    let pattern = Pattern::new(&rig.client, size)?;
    let mut memory = Memory { pattern: &pattern, damage: None };
    let options = ServerOptions::default().connect(rig.options);
    let mut server = Server::listen(&rig.server.cm, PORT, &options)?;
    let options = ClientOptions::default().io_connections(qps).connect(rig.options);
    let mut client = Client::connect(&rig.client.cm, rig.server_address()?, &options)?;

    // Polls both ends, and waits unless one of them has news.
    let mut step = |client: &mut Client| -> Result<()> {
        // Two cards outside this process have a clock each.
        let now = rig.server.card.now();
        let patience = server.poll(now, &mut memory)?.saturating_sub(now);
        memory.damage.take().map_or(Ok(()), Err)?;
        let deadline = client.poll(rig.now())?;
        Ok(rig.client.card.wait(deadline.min(rig.now().saturating_add(patience)))?)
    };
    while !client.is_connected() {
        step(&mut client)?;
    }
    let depth = (WINDOW / size.max(1)).max(2 * qps).min(MAX_DEPTH).min(count as usize);
    let stride = size.max(1).next_multiple_of(64);
    let buffers = client.alloc(depth * stride)?;
    let slot = |index: usize| {
        let buffer = buffers.part(index * stride..index * stride + size);
        Slot { buffer, number: 0, submitted: Duration::ZERO }
    };
    let mut slots: Vec<_> = (0..depth).map(slot).collect();

    let mut numbers = 0..count;
    let mut submit = |client: &mut Client, index: usize, slot: &mut Slot| {
        let Some(number) = numbers.next() else { return Ok(()) };
        (slot.number, slot.submitted) = (number, rig.now());
        let request = match direction {
            Direction::Read => Request::read(&number.to_le_bytes(), &slot.buffer),
            Direction::Write => {
                slot.buffer.write(0, pattern.bytes(number));
                Request::write(&number.to_le_bytes(), &slot.buffer)
            }
        };
        client.submit(index as u64, request)
    };
    let progress = crate::output::progress("bench", count.saturating_mul(size as u64));
    let mut stopwatch = rig.start();
    for (index, slot) in slots.iter_mut().enumerate() {
        submit(&mut client, index, slot)?;
    }
    while client.unfinished() > 0 {
        step(&mut client)?;
        while let Some(finished) = client.next_finished() {
            finished.result?;
            let slot = &mut slots[finished.id as usize];
            if direction == Direction::Read {
                check(&pattern, slot.number, &slot.buffer)?;
            }
            stopwatch.lap(slot.submitted);
            progress.inc(size as u64);
            submit(&mut client, finished.id as usize, slot)?;
        }
    }
    Ok(stopwatch.stop())
}

fn check(pattern: &Pattern, number: u64, data: &Buffer) -> Result<()> {
    let intact = data.to_vec() == pattern.bytes(number);
    intact.then_some(()).ok_or_else(|| anyhow!("the data of request {number} arrived damaged"))
}
