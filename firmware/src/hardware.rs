//! The little that the logic needs from its hart, and the datapath's operations in terms of it.

use core::sync::atomic::{Ordering, compiler_fence};

use ferronic_bindings::card::registers::Registers;
use ferronic_bindings::card::words::{Coalesce, Fence, Place, Probe, Signal, SignalFlags, Write};
use ferronic_bindings::host::command::{QpState, Refusal, Route};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::work::{SendFlags, SendWqe, Sge};
use ferronic_bindings::ids::{Key, Psn, Qpn};
use ferronic_bindings::wire::roce::Opcode;
use volatile_register::{RO, WO};
use zerocopy::FromZeros;

use crate::shared::{Lock, Shared};

/// One hart's view of the card.
pub trait Hardware: Copy {
    /// Reads a register.
    fn read(self, register: impl FnOnce(&Registers) -> &RO<u32>) -> u32;
    /// Writes a register.
    fn write(self, register: impl FnOnce(&Registers) -> &WO<u32>, value: u32);
    /// The RAM that all harts share.
    fn shared(self) -> &'static Shared;
    /// Takes a lock, unless it is held.
    fn try_lock(self, lock: Lock) -> bool;
    /// Frees a lock.
    fn unlock(self, lock: Lock);
    /// Starts a packed `Fetch` from the staged address. `lines` change until it finishes.
    fn fetch(self, lines: &mut [u8], order: u32);
    /// Says that a fetch has finished, so that the compiler forgets what `lines` held.
    fn fetched(self, lines: &mut [u8]);
    /// Writes to the log.
    fn log(self, note: Note);

    /// Where the indices of a new queue start. A test can choose a value that soon wraps.
    #[inline(always)]
    fn first_index(self) -> u32 {
        0
    }

    /// Runs `work` under a lock. No lock is taken inside another.
    #[inline(always)]
    fn locked<T>(self, lock: Lock, work: impl FnOnce() -> T) -> T {
        while !self.try_lock(lock) {}
        let result = work();
        self.unlock(lock);
        result
    }
}

/// What the firmware logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are what their names say")]
pub enum Note {
    /// The firmware has started, after power-on or a function reset.
    Started { harts: u32 },
    /// The host gave the card an address.
    AddressSet { ip: u32 },
    /// The station with this MAC address uses the card's address too.
    AddressConflict { mac: [u8; 6] },
    /// A command was refused.
    Refused { opcode: u32, refusal: Refusal },
    /// The host moved a QP.
    QpMoved { qpn: Qpn, state: QpState },
    /// A fault stopped a QP.
    QpFailed { qpn: Qpn, fault: Fault },
    /// A request was not acknowledged in time.
    AckTimeout { qpn: Qpn, psn: Psn, retries_left: u8 },
    /// A CQ overflowed.
    CqOverflow { cq: u32 },
}

/// Where what follows the BTH starts in a frame.
pub(crate) const AFTER_BTH: u32 = 14 + 20 + 8 + 12;

/// Operations that take several registers.
pub(crate) trait Datapath: Hardware {
    #[inline(always)]
    fn ticks(self) -> u32 {
        self.read(|r| &r.ticks)
    }

    #[inline(always)]
    fn frame_word(self, index: usize) -> u32 {
        self.read(|r| r.frame_words.get(index).unwrap_or(&r.frame_words[0]))
    }

    /// The 64-bit number that starts at this word of the frame.
    #[inline(always)]
    fn frame_long(self, index: usize) -> u64 {
        join(self.frame_word(index + 1), self.frame_word(index))
    }

    /// The WQE that the host has pushed, without its detail and its SGEs.
    #[inline(always)]
    fn pushed_wqe(self) -> SendWqe {
        let word = |index: usize| self.read(|r| &r.push_head[index]);
        let [opcode, flags, count, _] = word(0).to_le_bytes();
        SendWqe {
            opcode,
            flags: SendFlags(flags),
            count,
            immediate: word(1),
            remote_address: join(word(2), word(3)),
            remote_key: Key::new(word(4)),
            ..SendWqe::new_zeroed()
        }
    }

    #[inline(always)]
    fn pushed_sge(self) -> Sge {
        let word = |index: usize| self.read(|r| &r.push_head[index]);
        Sge { address: join(word(5), word(6)), length: word(7), key: Key::new(word(8)) }
    }

    /// Lets go of the presented frame, and places no more of it.
    #[inline(always)]
    fn finish_frame(self) {
        self.write(|r| &r.place, Place { finish: 1, ..Place::default() }.pack());
    }

    #[inline(always)]
    fn stage_address(self, iova: u64) {
        self.write(|r| &r.address_low, iova as u32);
        self.write(|r| &r.address_high, (iova >> 32) as u32);
    }

    /// Copies bytes of the presented frame to host memory.
    #[inline(always)]
    fn place(self, iova: u64, offset: u32, bytes: u32, finish: bool) {
        self.stage_address(iova);
        // The bytes are a frame's, so they fit their field.
        let rest = Place { offset, finish: finish.into(), ..Place::default() };
        self.write(|r| &r.place, bytes | rest.pack());
    }

    /// Copies the last bytes of the presented frame to where the packets before it left off.
    #[inline(always)]
    fn place_following(self, offset: u32, bytes: u32) {
        self.write(|r| &r.place, bytes | Place { bytes: 0, offset, finish: 1, follow: 1 }.pack());
    }

    /// Lets hardware place up to this many packets behind the presented one.
    #[inline(always)]
    fn stage_coalesce(self, opcode: Opcode, packets: u32, mtu_log: u8) {
        const ONE_BYTE: u32 = Coalesce { bytes: 1, ..Coalesce::unpack(0) }.pack();
        let order =
            Coalesce { packets: packets.min(u8::MAX.into()), opcode: opcode as u32, bytes: 0 };
        self.write(|r| &r.coalesce, order.pack() | ONE_BYTE << mtu_log);
    }

    #[inline(always)]
    fn stage_data<const N: usize>(self, words: [u32; N]) {
        for (index, word) in words.into_iter().enumerate() {
            self.write(|r| &r.data[index], word);
        }
    }

    /// Writes the staged data to host memory. A fault is signalled to `slot`.
    #[inline(always)]
    fn write_data(self, iova: u64, bytes: u32, slot: u32) {
        self.stage_address(iova);
        self.write(|r| &r.write, Write { number: slot, bytes, polled: 0 }.pack());
    }

    #[inline(always)]
    fn stage_route(self, route: &Route) {
        let words: [u32; 4] = zerocopy::transmute!(*route);
        for (index, word) in words.into_iter().enumerate() {
            self.write(|r| &r.route[index], word);
        }
    }

    /// Stages words of the head, from word `start` on.
    #[inline(always)]
    fn stage_head<const N: usize>(self, start: usize, words: [u32; N]) {
        for (index, word) in words.into_iter().enumerate() {
            self.write(|r| &r.head[start + index], word);
        }
    }

    #[inline(always)]
    fn stage_gather(self, piece: usize, iova: u64, bytes: u32) {
        self.write(|r| &r.gather_low[piece % r.gather_low.len()], iova as u32);
        self.write(|r| &r.gather_high[piece % r.gather_high.len()], (iova >> 32) as u32);
        self.write(|r| &r.gather_bytes[piece % r.gather_bytes.len()], bytes);
    }

    #[inline(always)]
    fn raise(self, number: u32, flags: SignalFlags) {
        self.write(|r| &r.raise, Signal { number, flags: flags.0 }.pack());
    }

    #[inline(always)]
    fn interrupt(self, vector: u32) {
        self.write(|r| &r.interrupt, vector);
    }

    #[inline(always)]
    fn stop_coalescing(self) {
        self.write(|r| &r.stop_coalescing, 1);
    }

    /// Waits for a polled fetch or fence, and returns whether it succeeded.
    #[inline]
    fn await_probe(self) -> bool {
        loop {
            let probe = self.read(|r| &r.probe);
            if probe != Probe::Busy as u32 {
                return probe == Probe::Done as u32;
            }
        }
    }

    /// Waits until every earlier write has landed, and returns whether the polled ones succeeded.
    #[inline]
    fn await_writes(self, slot: u32) -> bool {
        self.write(|r| &r.fence, Fence { number: slot, polled: 1 }.pack());
        self.await_probe()
    }
}

impl<H: Hardware> Datapath for H {}

/// Makes the loads of a value happen here. A hart stalls if it uses a load at once, and the compiler
/// would otherwise move each load next to its test.
#[inline(always)]
pub(crate) fn loaded<T>(value: T) -> T {
    compiler_fence(Ordering::SeqCst);
    value
}

#[inline(always)]
pub(crate) const fn join(low: u32, high: u32) -> u64 {
    (high as u64) << 32 | low as u64
}

/// The words of a 64-bit number, in the order of a header.
#[inline(always)]
pub(crate) const fn wire_words(value: u64) -> [u32; 2] {
    [(value >> 32) as u32, value as u32]
}
