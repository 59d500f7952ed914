//! Passes the frames that are not the card's business to the host's Ethernet QP, on hart 0.
//!
//! Hardware limits their rate, so a flood leaves the hart most of its time.

use ferronic_bindings::host::command::Refusal;

use crate::hal::{CurrentQp, Hardware, Transmitter};
use crate::qp::Qps;
use crate::queues::Resources;
use crate::transport::ethernet;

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

    /// Gives the current frame to the Ethernet QP. Returns false, and leaves the frame, if none may receive.
    #[inline(never)]
    pub fn pass(&self, hw: impl Hardware, qps: &mut Qps, hart: &mut Resources) -> bool {
        let found = self.slot.and_then(|slot| qps.get(slot));
        let Some(qp) = found.filter(|qp| qp.attributes.may_receive()) else { return false };
        CurrentQp(hw).select(qp.attributes.slot);
        let result = ethernet::handle_frame(hw, &qp.attributes, &mut qp.rq);
        qp.check(hw, hart, result);
        true
    }
}
