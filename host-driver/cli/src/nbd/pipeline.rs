//! Cuts NBD commands into block requests, and keeps many of those in flight.
//!
//! Requests start in the order of their commands, and none starts while it shares a block with one
//! that changes it. So overlapping commands take effect in order, and a write to part of a block,
//! which has to read the block first, loses no neighbour's bytes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use ferronic::rnbd::{Disk, DiskInfo};
use ferronic::rtrs::{Buffer, Finished, PathState};
use ferronic::{Error, Result};

use super::client::{Command, Operation};

/// Requests in flight, and the most data in each.
const DEPTH: usize = 64;
const PIECE_BYTES: usize = 128 << 10;

pub struct Pipeline {
    info: DiskInfo,
    piece_bytes: usize,
    memory: Buffer,
    /// The request that has each part of `memory`. Its place is its ID.
    slots: Vec<Option<Piece>>,
    jobs: BTreeMap<u64, Job>,
    /// The jobs that have more to start.
    queue: VecDeque<u64>,
    next_job: u64,
}

struct Job {
    command: Command,
    /// What has not been started.
    rest: Range<u64>,
    is_queued: bool,
    running: usize,
    errno: i32,
}

struct Piece {
    job: u64,
    step: Step,
    blocks: Range<u64>,
    /// The command's part of those.
    bytes: Range<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Read,
    /// Reads a block, in order to write part of it.
    Merge,
    Write,
    Zero,
    Discard,
    Flush,
}

impl Pipeline {
    pub fn new(disk: &Disk, info: DiskInfo) -> Result<Self> {
        let piece_bytes = info.max_io_size.min(PIECE_BYTES);
        Ok(Self {
            info,
            piece_bytes,
            memory: disk.alloc(DEPTH * piece_bytes)?,
            slots: (0..DEPTH).map(|_| None).collect(),
            jobs: BTreeMap::new(),
            queue: VecDeque::new(),
            next_job: 0,
        })
    }

    pub fn push(&mut self, command: Command) {
        let (Range { start, end }, block) = (command.range.clone(), self.info.block_size as u64);
        let rest = match command.operation {
            Operation::Flush => 0..0,
            // A trim is only a hint, so parts of blocks are left as they are.
            Operation::Trim if self.info.max_discard == 0 => 0..0,
            Operation::Trim => start.next_multiple_of(block)..end - end % block,
            Operation::Read | Operation::Write | Operation::Zero { .. } => start..end,
        };
        if rest.is_empty() && command.operation != Operation::Flush {
            return command.reply(0);
        }
        self.jobs
            .insert(self.next_job, Job { command, rest, is_queued: true, running: 0, errno: 0 });
        self.queue.push_back(self.next_job);
        self.next_job += 1;
    }

    /// Keeps the disk busy, and polls it. It returns when to call it again at the latest.
    pub fn poll(&mut self, disk: &mut Disk, now: Duration) -> Result<Duration> {
        while let Some(finished) = disk.next_finished() {
            self.finish(disk, finished)?;
        }
        while let Some(&job) = self.queue.front()
            && let Some(slot) = self.slots.iter().position(Option::is_none)
            && let piece = self.plan(job)
            && !self.slots.iter().flatten().any(|running| running.conflicts_with(&piece))
        {
            let started = self.job(job);
            (started.rest.start, started.running) = (piece.bytes.end, started.running + 1);
            if started.rest.is_empty() {
                started.is_queued = false;
                self.queue.pop_front();
            }
            self.start(disk, slot, piece)?;
        }
        disk.poll(now)
    }

    /// A job's next request.
    fn plan(&self, job: u64) -> Piece {
        let Job { command, rest, .. } = &self.jobs[&job];
        let block = self.info.block_size as u64;
        let first = rest.start - rest.start % block;
        let whole = if first == rest.start { rest.end - rest.end % block - first } else { 0 };
        let (step, length, most) = match command.operation {
            Operation::Flush => (Step::Flush, 0, 0),
            Operation::Read => {
                (Step::Read, rest.end.next_multiple_of(block) - first, self.piece_bytes)
            }
            Operation::Trim => (Step::Discard, whole, self.info.max_discard),
            Operation::Write | Operation::Zero { .. } if whole == 0 => {
                (Step::Merge, block, self.piece_bytes)
            }
            Operation::Zero { may_leave_hole: true } if self.info.max_write_zeroes > 0 => {
                (Step::Zero, whole, self.info.max_write_zeroes)
            }
            Operation::Write | Operation::Zero { .. } => (Step::Write, whole, self.piece_bytes),
        };
        let blocks = first..first + length.min(most as u64);
        Piece { job, step, bytes: rest.start..rest.end.min(blocks.end), blocks }
    }

    fn start(&mut self, disk: &mut Disk, slot: usize, piece: Piece) -> Result<()> {
        let (id, offset) = (slot as u64, piece.blocks.start);
        let length = (piece.blocks.end - offset) as usize;
        let buffer = |range| self.buffer(slot, &piece, range);
        match piece.step {
            Step::Read | Step::Merge => disk.read(id, offset, &buffer(&piece.blocks))?,
            Step::Write => {
                let command = &self.jobs[&piece.job].command;
                match command.operation {
                    Operation::Write => {
                        buffer(&piece.bytes).write(0, &command.data[piece.within(command)])
                    }
                    _ => buffer(&piece.bytes).fill(0),
                }
                let write = if command.fua && command.operation == Operation::Write {
                    Disk::write_through
                } else {
                    Disk::write
                };
                write(disk, id, offset, &buffer(&piece.blocks))?;
            }
            Step::Zero => disk.write_zeroes(id, offset, length)?,
            Step::Discard => disk.discard(id, offset, length)?,
            Step::Flush => disk.flush(id)?,
        }
        self.slots[slot] = Some(piece);
        Ok(())
    }

    fn finish(&mut self, disk: &mut Disk, Finished { id, result, .. }: Finished) -> Result<()> {
        let slot = id as usize;
        let piece = self.slots[slot].take().expect("each request has its slot");
        match (result, piece.step) {
            (Ok(()), Step::Merge) => {
                return self.start(disk, slot, Piece { step: Step::Write, ..piece });
            }
            (Ok(()), Step::Read) => {
                let buffer = self.buffer(slot, &piece, &piece.bytes);
                let command = &mut self.job(piece.job).command;
                let within = piece.within(command);
                buffer.read(0, &mut command.data[within]);
            }
            (Ok(()), _) => {}
            (Err(Error::Request(error)), _) => {
                self.fail(piece.job, -error.error);
                // Those behind it would each wait as long again.
                if !disk.paths().iter().any(|path| path.state == PathState::Connected) {
                    while let Some(&job) = self.queue.front() {
                        self.fail(job, -error.error);
                        self.settle(job);
                    }
                }
            }
            (Err(error), _) => return Err(error),
        }
        self.job(piece.job).running -= 1;
        self.settle(piece.job);
        Ok(())
    }

    /// Starts no more of a job. Only the first of the queue can have both started and more to start.
    fn fail(&mut self, job: u64, errno: i32) {
        self.queue.pop_front_if(|first| *first == job);
        let failed = self.job(job);
        (failed.errno, failed.is_queued) = (errno, false);
    }

    /// Answers a job if it has ended.
    fn settle(&mut self, id: u64) {
        let job = self.job(id);
        if job.is_queued || job.running > 0 {
            return;
        }
        let Job { mut command, errno, .. } = self.jobs.remove(&id).expect("it was just found");
        if errno == 0
            && command.fua
            && matches!(command.operation, Operation::Trim | Operation::Zero { .. })
        {
            command.operation = Operation::Flush;
            return self.push(command);
        }
        command.reply(errno);
    }

    fn job(&mut self, job: u64) -> &mut Job {
        self.jobs.get_mut(&job).expect("a job outlives its requests")
    }

    /// The memory of `part` of the blocks that a slot holds.
    fn buffer(&self, slot: usize, piece: &Piece, part: &Range<u64>) -> Buffer {
        let place = |byte| slot * self.piece_bytes + (byte - piece.blocks.start) as usize;
        self.memory.part(place(part.start)..place(part.end))
    }
}

impl Piece {
    fn conflicts_with(&self, other: &Self) -> bool {
        let overlaps = self.blocks.start < other.blocks.end && other.blocks.start < self.blocks.end;
        overlaps && (self.step, other.step) != (Step::Read, Step::Read)
    }

    /// Where its bytes are in its command's data.
    fn within(&self, command: &Command) -> Range<usize> {
        let place = |byte| (byte - command.range.start) as usize;
        place(self.bytes.start)..place(self.bytes.end)
    }
}
