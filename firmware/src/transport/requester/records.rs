//! What a requester remembers of the WQEs that it has started, which is enough to complete them, and
//! to tell that one has not changed when it is fetched again.

use ferronic_bindings::host::completion::WcOpcode;
use ferronic_bindings::host::limits::MAX_READS;
use ferronic_bindings::host::work::SendOpcode;
use ferronic_bindings::ids::Psn;

use crate::hal::Found;
use crate::queues::local::LocalWork;

/// WQEs that have been started and not completed.
pub const IN_FLIGHT: u32 = 32;

/// A WQE's opcode and signalling, as [`Found::kind`] gives them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Kind(pub u32);

impl Kind {
    const OPCODE: u32 = 0xF;
    /// Stands for [`SendOpcode::RegisterMr`], whose own number does not fit.
    const REGISTER_MR: u32 = 0xE;

    pub fn local(work: LocalWork, is_signaled: bool) -> Self {
        let opcode = match work {
            LocalWork::Register => Self::REGISTER_MR,
            LocalWork::Invalidate => SendOpcode::LocalInvalidate as u32,
            LocalWork::Bind => SendOpcode::BindWindow as u32,
        };
        Self(opcode | if is_signaled { Found::SIGNALED } else { 0 })
    }

    pub fn is_signaled(self) -> bool {
        self.0 & Found::SIGNALED != 0
    }

    /// Whether it is a READ or an atomic, which only its own response finishes.
    pub fn awaits_data(self) -> bool {
        self.0 & Found::AWAITS_DATA != 0
    }

    /// What it weighs towards the next AckReq, besides its bytes: 4 KiB, so that sixteen short messages
    /// share an ACK. A signalled one has 8 KiB more, so that its CQE is not held up for long, and a READ
    /// or an atomic 64 KiB, so that it always asks.
    pub fn weight(self) -> u32 {
        // The two flags are placed so that one shift turns them into their weights.
        const UNIT: u32 = 512;
        const { assert!(Found::SIGNALED * UNIT == 8 << 10 && Found::AWAITS_DATA * UNIT == 64 << 10) };
        (self.0 & (Found::SIGNALED | Found::AWAITS_DATA)) * UNIT + (4 << 10)
    }

    pub fn is_read(self) -> bool {
        self.0 & Self::OPCODE == SendOpcode::Read as u32
    }

    pub fn is_atomic_write(self) -> bool {
        self.0 & Self::OPCODE == SendOpcode::AtomicWrite as u32
    }

    /// Whether it is [`LocalWork`], which has no packet.
    pub fn is_local(self) -> bool {
        matches!(
            self.completes_as(),
            WcOpcode::RegisterMr | WcOpcode::LocalInvalidate | WcOpcode::BindWindow
        )
    }

    pub fn completes_as(self) -> WcOpcode {
        const OPCODES: [WcOpcode; 16] = {
            let mut opcodes = [WcOpcode::Send; _];
            opcodes[SendOpcode::Write as usize] = WcOpcode::Write;
            opcodes[SendOpcode::WriteImmediate as usize] = WcOpcode::Write;
            opcodes[SendOpcode::Read as usize] = WcOpcode::Read;
            opcodes[SendOpcode::CompareSwap as usize] = WcOpcode::CompareSwap;
            opcodes[SendOpcode::FetchAdd as usize] = WcOpcode::FetchAdd;
            opcodes[SendOpcode::LocalInvalidate as usize] = WcOpcode::LocalInvalidate;
            opcodes[SendOpcode::BindWindow as usize] = WcOpcode::BindWindow;
            opcodes[SendOpcode::AtomicWrite as usize] = WcOpcode::AtomicWrite;
            opcodes[Kind::REGISTER_MR as usize] = WcOpcode::RegisterMr;
            opcodes
        };
        OPCODES[(self.0 & Self::OPCODE) as usize]
    }
}

/// One started WQE.
#[derive(Clone, Copy, Default)]
pub struct Record {
    /// Its last PSN, above its [`Kind`]. Local work has that of the WQE before it.
    word: u32,
    pub length: u32,
}

impl Record {
    pub fn new(last_psn: Psn, kind: Kind, length: u32) -> Self {
        Self { word: last_psn.to_register() | kind.0, length }
    }

    pub fn kind(self) -> Kind {
        Kind(self.word & u32::from(u8::MAX))
    }

    pub fn last_psn(self) -> Psn {
        Psn::from_register(self.word & !u32::from(u8::MAX))
    }

    /// Whether all of its packets are before this one. The kind in the low byte cannot change that.
    pub fn ends_before(self, psn: Psn) -> bool {
        (self.word.wrapping_sub(psn.to_register()) as i32) < 0
    }
}

/// The records, by the indices of their WQEs.
#[derive(Default)]
pub struct Records([Record; IN_FLIGHT as usize]);

impl Records {
    pub fn get(&self, index: u32) -> Record {
        self.0[(index % IN_FLIGHT) as usize]
    }

    pub fn set(&mut self, index: u32, record: Record) {
        self.0[(index % IN_FLIGHT) as usize] = record;
    }
}

/// An atomic, or a request for all or part of a READ, that lacks some of its response. Its WQE's record has
/// the rest.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
pub struct Read {
    pub index: u32,
    pub first_psn: Psn,
    /// The PSN after its last.
    pub end_psn: Psn,
}

/// Those of one QP, oldest first, numbered as hardware numbers them.
#[derive(Default)]
pub struct Reads {
    /// How many have ever ended and started, wrapping.
    pub ended: u8,
    pub started: u8,
    entries: [Read; MAX_READS as usize],
}

impl Reads {
    pub fn len(&self) -> u8 {
        self.started.wrapping_sub(self.ended)
    }

    pub fn is_empty(&self) -> bool {
        self.started == self.ended
    }

    pub fn get(&self, number: u8) -> &Read {
        &self.entries[usize::from(number) % MAX_READS as usize]
    }

    pub fn oldest(&self) -> Option<&Read> {
        (!self.is_empty()).then(|| self.get(self.ended))
    }

    /// The number of the one that a PSN belongs to.
    pub fn find(&self, psn: Psn) -> Option<u8> {
        let mut numbers = (0..self.len()).map(|age| self.ended.wrapping_add(age));
        numbers.find(|&number| psn.is_between(self.get(number).first_psn, self.get(number).end_psn))
    }

    /// There must be room.
    pub fn push(&mut self, read: Read) {
        self.entries[usize::from(self.started) % MAX_READS as usize] = read;
        self.started = self.started.wrapping_add(1);
    }
}
