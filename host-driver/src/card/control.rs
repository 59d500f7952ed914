//! The BAR side of a card: commands, interrupts, and noticing that it has died.

use std::mem::offset_of;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, TryLockError};
use std::time::Duration;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{Command, Opcode, Refusal, Start, Verdict};
use ferronic_bindings::host::limits::MAX_HARTS;
use ferronic_bindings::host::status::{Crash, Status};
use ferronic_bindings::host::work::{SendFlags, SendOpcode, SendWqe};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::events::Events;
use crate::device::{Device, Vectors, Wake};
use crate::{Error, Result, lock};

/// The vector of commands, asynchronous events and crashes.
const CONTROL_VECTOR: u32 = 0;
/// A card that vanishes raises no interrupt, so it is also looked at this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a thread pauses while another one waits on the device.
const FOLLOWER_PAUSE: Duration = Duration::from_micros(50);
/// How often a polled command's verdict is read without a pause. A read takes about 0.7 µs.
const EAGER_POLLS: u32 = 64;
/// The first pause after those. Each is twice as long as the last.
const POLL_PAUSE: Duration = Duration::from_micros(20);

pub(crate) struct Control {
    device: Arc<dyn Device>,
    /// The last command's sequence. It is locked for as long as a command runs.
    sequence: Mutex<u16>,
    /// Held by the one thread that waits on the device, so that no other takes its interrupt.
    waiter: Mutex<()>,
    push_window: Mutex<()>,
    /// Once set, the card's state is unknown, and every call fails with this.
    failure: OnceLock<Error>,
    interrupts: AtomicU64,
    announcements: AtomicU64,
    /// Whether the control vector was raised since the last check.
    attention: AtomicBool,
    next_check: Mutex<Duration>,
    pub events: Mutex<Events>,
}

impl Control {
    pub fn new(device: Arc<dyn Device>) -> Self {
        Self {
            next_check: Mutex::new(device.now() + CHECK_INTERVAL),
            device,
            sequence: Mutex::new(0),
            waiter: Mutex::new(()),
            push_window: Mutex::new(()),
            failure: OnceLock::new(),
            interrupts: AtomicU64::new(0),
            announcements: AtomicU64::new(0),
            attention: AtomicBool::new(false),
            events: Mutex::default(),
        }
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    /// How many times interrupts have been taken.
    pub fn interrupts(&self) -> u64 {
        self.interrupts.load(Ordering::Acquire)
    }

    /// How many times the control vector was raised by something other than a command, or a
    /// neighbour was forgotten. While this stays the same, so do the card's neighbours.
    pub fn announcements(&self) -> u64 {
        self.announcements.load(Ordering::Relaxed)
    }

    pub fn count_announcement(&self) {
        self.announcements.fetch_add(1, Ordering::Relaxed);
    }

    /// Writes the doorbell of a QP slot or a CQ.
    pub fn ring(&self, doorbells: u32, number: u32, value: u32) -> Result<()> {
        self.alive()?;
        self.device.write(doorbells + 4 * number, value).map_err(|error| self.fail(error))
    }

    /// Rings a send doorbell for one new WQE, and pushes the words that it uses unless another thread is
    /// pushing. `entry` is its address in the ring.
    pub fn push(&self, slot: u32, posted: u32, wqe: &SendWqe, entry: u64) -> Result<()> {
        let window = self.push_window.try_lock().ok().filter(|_| self.device.has_cheap_writes());
        let Some(_window) = window else { return self.ring(bar::SEND_DOORBELLS, slot, posted) };
        self.alive()?;
        let [head, line]: [[u32; 16]; 2] = zerocopy::transmute!(*wqe);
        let write = |offset, words: &[u32]| {
            self.device.write_words(offset, words).map_err(|error| self.fail(error))
        };
        let is = |opcodes: [SendOpcode; 2]| opcodes.iter().any(|&one| one as u8 == wqe.opcode);
        let has_immediate = is([SendOpcode::WriteImmediate, SendOpcode::SendImmediate]);
        write(bar::PUSH_HEAD, &head[..if has_immediate { 2 } else { 1 }])?;
        if !is([SendOpcode::Send, SendOpcode::SendImmediate]) {
            write(bar::PUSH_HEAD + 4 * 2, &head[2..5])?;
        }
        if !wqe.flags.contains(SendFlags::INLINE) {
            write(bar::PUSH_HEAD + 4 * 5, &line[..4])?;
            return self.ring(bar::PUSH_DOORBELLS, slot, posted);
        }
        // The data travels while firmware works on the head.
        self.ring(bar::PUSH_DOORBELLS, slot, posted)?;
        write(bar::PUSH_LINE, &line[..usize::from(wqe.count).div_ceil(4)])?;
        let address = entry + offset_of!(SendWqe, sges) as u64;
        write(bar::PUSH_ADDRESS, &[address as u32, (address >> 32) as u32])
    }

    /// Reads a structure of whole words from the BAR.
    pub fn read<T: FromBytes>(&self, offset: u32) -> Result<T> {
        let mut words = vec![0; size_of::<T>() / 4];
        self.device.read_words(offset, &mut words).map_err(|error| self.fail(error))?;
        Ok(T::read_from_bytes(words.as_bytes()).expect("BAR structures are whole words"))
    }

    /// Reads the field at this offset of the status page.
    pub fn status<T: FromBytes>(&self, offset: usize) -> Result<T> {
        self.read(bar::STATUS + offset as u32)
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
        self.alive()?;
        *sequence = sequence.wrapping_add(1);
        let verdict = self
            .exchange(opcode, *sequence, &words[..1 + size_of::<T>().div_ceil(4)])
            .map_err(|error| self.fail(error))?;
        match verdict.refusal {
            0 if opcode.has_values() => self.status(offset_of!(Status, reply.values)),
            0 => Ok([0; 2]),
            code => match u8::try_from(code).ok().and_then(Refusal::from_raw) {
                Some(refusal) => Err(Error::Refused { command: opcode.name(), refusal }),
                None => {
                    // A card that has gone reads as all ones, which is a sequence too.
                    self.check_harts()?;
                    Err(self.unusable(format!("{opcode:?} was refused with code {code}")))
                }
            },
        }
    }

    /// Runs a command that destroys something. If it fails, the card may still use that thing, so
    /// the card is given up: no number or address is ever used again.
    pub fn destroy(&self, opcode: Opcode, number: u32) {
        if let Err(error) = self.command(opcode, &number) {
            log::debug!("{}: {opcode:?} of {number} failed: {error}", self.device.name());
            self.fail(error);
        }
    }

    fn exchange(&self, opcode: Opcode, sequence: u16, words: &[u32]) -> Result<Verdict> {
        // Connections come in bulk, and their commands take a few microseconds. An interrupt would
        // add its latency, and two reads to rule out a crash or an event on the same vector.
        let is_polled = matches!(opcode, Opcode::ConnectQp | Opcode::SetCongestion)
            && self.device.has_cheap_writes();
        // What was raised until now is not this command's answer.
        self.listen(Duration::ZERO, Wake::Interrupt, None)?;
        let seen = self.interrupts();
        let start = Start { sequence, is_polled: is_polled.into() };
        self.device.write_words(bar::COMMAND + offset_of!(Command, opcode) as u32, words)?;
        self.device.write(bar::COMMAND, transmute!(start))?;
        if is_polled {
            self.poll_for_verdict(opcode, sequence)
        } else {
            self.sleep_for_verdict(opcode, sequence, seen)
        }
    }

    /// The verdict on the command with this sequence, if it has finished.
    fn verdict(&self, sequence: u16) -> Result<Option<Verdict>> {
        let verdict: Verdict = self.status(offset_of!(Status, reply.verdict))?;
        Ok((verdict.sequence == sequence).then_some(verdict))
    }

    fn poll_for_verdict(&self, opcode: Opcode, sequence: u16) -> Result<Verdict> {
        let deadline = self.device.now() + self.device.response_timeout();
        for _ in 0..EAGER_POLLS {
            if let Some(verdict) = self.verdict(sequence)? {
                return Ok(verdict);
            }
        }
        let mut pause = POLL_PAUSE;
        loop {
            let now = self.device.now();
            if let Some(verdict) = self.verdict(sequence)? {
                return Ok(verdict);
            }
            self.check_harts()?;
            if now >= deadline {
                return Err(self.unfinished(opcode));
            }
            self.listen(deadline.min(now + pause), Wake::Interrupt, None)?;
            pause = CHECK_INTERVAL.min(2 * pause);
        }
    }

    /// `seen` is the count of interrupts from before the command started.
    fn sleep_for_verdict(&self, opcode: Opcode, sequence: u16, mut seen: u64) -> Result<Verdict> {
        let deadline = self.device.now() + self.device.response_timeout();
        let next_look = || deadline.min(self.device.now() + CHECK_INTERVAL);
        let mut look = next_look();
        loop {
            let now = self.device.now();
            let expired = now >= deadline;
            let vectors = self.take_vectors(look, Wake::Interrupt, Some(seen))?;
            let expected = seen + u64::from(!vectors.is_empty());
            seen = self.interrupts();
            // If another thread has taken interrupts, the answer's may be among them.
            if !vectors.contains(CONTROL_VECTOR) && seen == expected && now < look {
                continue;
            }
            look = next_look();
            if let Some(verdict) = self.verdict(sequence)? {
                return Ok(verdict);
            }
            if vectors.contains(CONTROL_VECTOR) {
                self.count_announcement();
            }
            self.check_harts()?;
            if expired {
                return Err(self.unfinished(opcode));
            }
        }
    }

    fn unfinished(&self, opcode: Opcode) -> Error {
        let what = format!("the firmware of {} to finish {opcode:?}", self.device.name());
        Error::timeout(what, self.device.response_timeout())
    }

    /// Waits as [`Device::wait`] does, and then checks the card. It does not block if
    /// [`interrupts`](Self::interrupts) has moved on from `seen`: one meant for the caller may have
    /// been taken by a command or another thread.
    pub fn wait(&self, deadline: Duration, wake: Wake, seen: u64) -> Result<()> {
        self.alive()?;
        let deadline = deadline.min(*lock(&self.next_check));
        self.listen(deadline, wake, Some(seen)).map_err(|error| self.fail(error))?;
        self.check()
    }

    /// Takes vectors outside a command.
    pub fn listen(&self, deadline: Duration, wake: Wake, seen: Option<u64>) -> Result<()> {
        if self.take_vectors(deadline, wake, seen)?.contains(CONTROL_VECTOR) {
            self.count_announcement();
        }
        Ok(())
    }

    fn take_vectors(&self, deadline: Duration, wake: Wake, seen: Option<u64>) -> Result<Vectors> {
        let _waiter = match self.waiter.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(guard)) => guard.into_inner(),
            Err(TryLockError::WouldBlock) => {
                if self.device.now() < deadline {
                    std::thread::sleep(FOLLOWER_PAUSE);
                }
                return Ok(Vectors::default());
            }
        };
        let missed = seen.is_some_and(|seen| seen != self.interrupts());
        let vectors = self.device.wait(if missed { Duration::ZERO } else { deadline }, wake)?;
        if vectors.contains(CONTROL_VECTOR) {
            self.attention.store(true, Ordering::Relaxed);
        }
        if !vectors.is_empty() {
            self.interrupts.fetch_add(1, Ordering::Release);
        }
        Ok(vectors)
    }

    /// Looks for crashes and new events, if an interrupt or the clock calls for it.
    pub fn check(&self) -> Result<()> {
        self.alive()?;
        let due = self.device.now() >= *lock(&self.next_check);
        if self.attention.swap(false, Ordering::Relaxed) || due { self.check_now() } else { Ok(()) }
    }

    /// Looks for crashes and new events.
    pub fn check_now(&self) -> Result<()> {
        *lock(&self.next_check) = self.device.now() + CHECK_INTERVAL;
        self.check_harts()?;
        lock(&self.events).fetch(self)
    }

    /// Fails if a hart has crashed, or the card reads as all ones.
    pub fn check_harts(&self) -> Result<()> {
        let crashed: u32 = self.read(bar::CRASHED)?;
        if crashed == 0 {
            return Ok(());
        }
        let device = self.device.name().to_owned();
        let hart = crashed.trailing_zeros();
        if crashed >> MAX_HARTS != 0 {
            return Err(self.fail(Error::gone(device, "its registers read as all ones")));
        }
        let crash =
            self.status(offset_of!(Status, crashes) + hart as usize * size_of::<Crash>())?;
        Err(self.fail(Error::Crashed { device, hart, cause: describe(&crash) }))
    }

    /// Fails if the card has been given up.
    pub fn alive(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    pub fn unusable(&self, problem: impl ToString) -> Error {
        Error::unusable(self.device.name(), problem)
    }

    /// Gives the card up, and returns the first reason for that.
    fn fail(&self, error: Error) -> Error {
        let give_up = || {
            // No command can stop its DMA any more, and its memory is about to be unmapped.
            if let Err(error) = self.device.stop_dma() {
                log::debug!("while giving the card up: {error}");
            }
            error
        };
        self.failure.get_or_init(give_up).clone()
    }
}

fn describe(crash: &Crash) -> String {
    if crash.line == 0 {
        let Crash { cause, pc, value, .. } = crash;
        return format!("trap at pc {pc:#x} (mcause {cause:#x}, mtval {value:#x})");
    }
    let file = crash.file.split(|&byte| byte == 0).next().unwrap_or_default();
    format!("panic at {}:{}", file.escape_ascii(), crash.line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_is_described_by_its_location() {
        let mut crash = Crash { line: 0, cause: 2, pc: 0x1A4, value: 0, file: [0; 64] };
        assert_eq!(describe(&crash), "trap at pc 0x1a4 (mcause 0x2, mtval 0x0)");
        crash.line = 17;
        crash.file[..10].copy_from_slice(b"src/\nqp.rs");
        assert_eq!(describe(&crash), "panic at src/\\nqp.rs:17");
    }
}
