//! Keeps track of the Ethernet QP, on hart 0, which gets the frames that are not RoCE.
//!
//! Hardware limits their rate, so a flood leaves the hart most of its time.

use ferronic_bindings::host::command::Refusal;

use crate::hal::{CurrentQp, Hardware, Transmitter};
use crate::qp::{Qp, Qps};

#[derive(Default)]
pub struct HostFrames {
    /// Where the Ethernet QP is, if there is one.
    slot: Option<u32>,
}

impl HostFrames {
    /// Checks that this hart can have an Ethernet QP.
    pub fn check_vacant(&self, hw: impl Hardware) -> Result<(), Refusal> {
        match self.slot {
            _ if hw.hart() != 0 => Err(Refusal::NumberOutOfRange),
            Some(_) => Err(Refusal::NumberTaken),
            None => Ok(()),
        }
    }

    /// Notes that the Ethernet QP has been made in `slot`, or with `None` that it is going.
    pub fn set_qp(&mut self, hw: impl Hardware, slot: Option<u32>) {
        self.slot = slot;
        Transmitter(hw).pass_frames(slot.is_some());
    }

    pub fn has_qp(&self) -> bool {
        self.slot.is_some()
    }

    /// Makes the Ethernet QP current, if there is one that may receive.
    #[inline(always)]
    pub fn select_qp<'a>(&self, hw: impl Hardware, qps: &'a mut Qps) -> Option<&'a mut Qp> {
        let slot = self.slot?;
        CurrentQp(hw).select(slot);
        qps.get(slot).filter(|qp| qp.attributes.may_receive())
    }
}
