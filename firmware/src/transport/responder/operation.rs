//! What a request's opcode says about it.

use ferronic_bindings::wire::roce::{Opcode, Parts};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// An opcode that RC reserves, or that the card does not support.
    ///
    /// Zero is left for `None`, which is then quicker to test.
    Unknown = 1,
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
    AtomicWrite,
}

/// The kind of a request packet.
#[derive(Clone, Copy)]
pub struct Request {
    pub operation: Operation,
    pub parts: Parts,
}

impl Request {
    const UNKNOWN: Self = Self { operation: Operation::Unknown, parts: Parts::FIRST };

    const fn new(opcode: Opcode) -> Self {
        use Opcode::*;
        let operation = match opcode {
            SendFirst | SendMiddle | SendLast | SendLastImmediate | SendLastInvalidate
            | SendOnly | SendOnlyImmediate | SendOnlyInvalidate => Operation::Send,
            WriteFirst | WriteMiddle | WriteLast | WriteLastImmediate | WriteOnly
            | WriteOnlyImmediate => Operation::Write,
            ReadRequest => Operation::Read,
            CompareSwap => Operation::CompareSwap,
            FetchAdd => Operation::FetchAdd,
            AtomicWrite => Operation::AtomicWrite,
            _ => return Self::UNKNOWN,
        };
        Self { operation, parts: opcode.parts() }
    }

    /// From any opcode. The compiler does this itself for one that it knows.
    #[inline(always)]
    pub fn of(opcode: u32) -> Self {
        const TABLE: [Request; 0x20] = {
            let (mut table, mut raw) = ([Request::UNKNOWN; _], 0);
            while raw < table.len() {
                if let Some(opcode) = Opcode::from_raw(raw as u8) {
                    table[raw] = Request::new(opcode);
                }
                raw += 1;
            }
            table
        };
        TABLE.get(opcode as usize).copied().unwrap_or(Self::UNKNOWN)
    }

    pub fn has(self, part: Parts) -> bool {
        self.parts.contains(part)
    }

    pub fn is_first(self) -> bool {
        self.has(Parts::FIRST)
    }

    pub fn is_last(self) -> bool {
        self.has(Parts::LAST)
    }
}
