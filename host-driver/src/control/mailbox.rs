//! The command mailbox in the BAR, which takes one command at a time.

use std::mem::offset_of;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{Command, Opcode, Refusal, Start, Verdict};
use ferronic_bindings::host::status::Status;
use zerocopy::{Immutable, IntoBytes, transmute};

use crate::device::{Device, Wake};
use crate::interrupts::{CONTROL_VECTOR, Interrupts};
use crate::registers::Registers;
use crate::{Error, Result, lock};

/// How often a polled command's verdict is read without a pause. A read takes about 0.7 µs.
const EAGER_POLLS: u32 = 64;
/// The first pause after those. Each is twice as long as the last.
const POLL_PAUSE: Duration = Duration::from_micros(20);
/// A card that vanishes raises no interrupt, so a verdict is also looked for this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Mailbox {
    registers: Arc<Registers>,
    interrupts: Arc<Interrupts>,
    /// The last command's sequence. It is locked for as long as a command runs.
    sequence: Mutex<u16>,
}

impl Mailbox {
    pub fn new(registers: Arc<Registers>, interrupts: Arc<Interrupts>) -> Self {
        Self { registers, interrupts, sequence: Mutex::new(0) }
    }

    /// Runs one command to its end, and returns its values.
    pub fn command<T: IntoBytes + Immutable>(
        &self,
        opcode: Opcode,
        arguments: &T,
    ) -> Result<[u32; 2]> {
        let mut words = [0; size_of::<Command>() / 4 - 1];
        let (first, rest) = words.split_at_mut(1);
        first[0] = opcode as u32;
        rest.as_mut_bytes()[..size_of::<T>()].copy_from_slice(arguments.as_bytes());

        let mut sequence = lock(&self.sequence);
        self.registers.alive()?;
        *sequence = sequence.wrapping_add(1);
        let verdict = self
            .exchange(opcode, *sequence, &words[..1 + size_of::<T>().div_ceil(4)])
            .map_err(|error| self.registers.fail(error))?;
        match verdict.refusal {
            0 if opcode.has_values() => self.registers.status(offset_of!(Status, reply.values)),
            0 => Ok([0; 2]),
            code => match u8::try_from(code).ok().and_then(Refusal::from_raw) {
                Some(refusal) => Err(Error::Refused { command: opcode.name(), refusal }),
                None => {
                    // A card that has gone reads as all ones, which is a sequence too.
                    self.registers.check_harts()?;
                    Err(self.registers.unusable(format!("{opcode:?} was refused with code {code}")))
                }
            },
        }
    }

    /// Runs a command that destroys something. If it fails, the card may still use that thing, so
    /// the card is given up: no number or address is ever used again.
    pub fn destroy(&self, opcode: Opcode, number: u32) {
        if let Err(error) = self.command(opcode, &number) {
            self.give_up(opcode, number, error);
        }
    }

    /// Gives the card up, since a command that destroys something has failed.
    pub fn give_up(&self, opcode: Opcode, number: u32, error: Error) {
        log::debug!("{}: {opcode:?} of {number} failed: {error}", self.device().name());
        self.registers.fail(error);
    }

    fn exchange(&self, opcode: Opcode, sequence: u16, words: &[u32]) -> Result<Verdict> {
        // Connections come in bulk, and their commands take a few microseconds. An interrupt would
        // add its latency, and two reads to rule out a crash or an event on the same vector.
        let is_polled = matches!(opcode, Opcode::ConnectQp | Opcode::SetCongestion)
            && self.device().has_cheap_writes();
        // What was raised until now is not this command's answer.
        self.interrupts.collect()?;
        let seen = self.interrupts.count();
        if !is_polled {
            self.interrupts.expect_answer();
        }
        let start = Start { sequence, is_polled: is_polled.into() };
        self.device().write_words(bar::COMMAND + offset_of!(Command, opcode) as u32, words)?;
        self.device().write(bar::COMMAND, transmute!(start))?;
        if is_polled {
            self.poll_for_verdict(opcode, sequence)
        } else {
            self.sleep_for_verdict(opcode, sequence, seen)
        }
    }

    /// The verdict on the command with this sequence, if it has finished.
    fn verdict(&self, sequence: u16) -> Result<Option<Verdict>> {
        let verdict: Verdict = self.registers.status(offset_of!(Status, reply.verdict))?;
        Ok((verdict.sequence == sequence).then_some(verdict))
    }

    fn poll_for_verdict(&self, opcode: Opcode, sequence: u16) -> Result<Verdict> {
        let deadline = self.device().now() + self.device().response_timeout();
        for _ in 0..EAGER_POLLS {
            if let Some(verdict) = self.verdict(sequence)? {
                return Ok(verdict);
            }
        }
        let mut pause = POLL_PAUSE;
        loop {
            let now = self.device().now();
            if let Some(verdict) = self.verdict(sequence)? {
                return Ok(verdict);
            }
            self.registers.check_harts()?;
            if now >= deadline {
                return Err(self.unfinished(opcode));
            }
            self.interrupts.listen(deadline.min(now + pause), Wake::Interrupt, None)?;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// `seen` is the count of interrupts from before the command started.
    fn sleep_for_verdict(&self, opcode: Opcode, sequence: u16, mut seen: u64) -> Result<Verdict> {
        let deadline = self.device().now() + self.device().response_timeout();
        let next_look = || deadline.min(self.device().now() + LONGEST_PAUSE);
        let mut look = next_look();
        loop {
            let now = self.device().now();
            let expired = now >= deadline;
            let vectors = self.interrupts.listen(look, Wake::Interrupt, Some(seen))?;
            let expected = seen + u64::from(!vectors.is_empty());
            seen = self.interrupts.count();
            // If another thread has taken interrupts, the answer's may be among them.
            if !vectors.contains(CONTROL_VECTOR) && seen == expected && now < look {
                continue;
            }
            look = next_look();
            if let Some(verdict) = self.verdict(sequence)? {
                return Ok(verdict);
            }
            self.registers.check_harts()?;
            if expired {
                return Err(self.unfinished(opcode));
            }
        }
    }

    fn unfinished(&self, opcode: Opcode) -> Error {
        let what = format!("the firmware of {} to finish {opcode:?}", self.device().name());
        Error::timeout(what, self.device().response_timeout())
    }

    fn device(&self) -> &dyn Device {
        &**self.registers.device()
    }
}
