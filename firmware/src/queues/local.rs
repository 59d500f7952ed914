//! Send WQEs that change a key and have no packet, which RC and UC share (`rxe_do_local_ops`).

use ferronic_bindings::host::completion::{Fault, WcOpcode};
use ferronic_bindings::host::work::SendOpcode;
use ferronic_bindings::ids::Key;

use super::barrier::Barrier;
use super::keys::{self, Invalidator, Owner, window};
use crate::hal::{Hardware, Lookup};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LocalWork {
    Register,
    Invalidate,
    Bind,
}

impl LocalWork {
    #[inline(always)]
    pub fn of(opcode: SendOpcode) -> Option<Self> {
        match opcode {
            SendOpcode::RegisterMr => Some(Self::Register),
            SendOpcode::LocalInvalidate => Some(Self::Invalidate),
            SendOpcode::BindWindow => Some(Self::Bind),
            _ => None,
        }
    }

    pub fn completes_as(self) -> WcOpcode {
        match self {
            Self::Register => WcOpcode::RegisterMr,
            Self::Invalidate => WcOpcode::LocalInvalidate,
            Self::Bind => WcOpcode::BindWindow,
        }
    }

    /// Performs the WQE of the last lookup. It may complete only after the barrier returned.
    #[inline(always)]
    pub fn perform(self, hw: impl Hardware, qp: Owner) -> Result<Option<Barrier>, Fault> {
        let lookup = Lookup(hw);
        match self {
            Self::Register => keys::fast_register(hw, qp.pd, &lookup.wqe_detail()).map(|()| None),
            Self::Invalidate => {
                keys::invalidate(hw, qp.pd, Key::new(lookup.wqe_immediate()), Invalidator::Host)
            }
            Self::Bind => window::bind(hw, qp),
        }
    }
}
