//! The receiving side of the Ethernet QP, whose messages are whole frames. It sends as a UD QP does.

use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::limits::MAX_SGES;
use ferronic_bindings::host::status::Tally;

use super::attributes::Attributes;
use crate::hal::{Hardware, Lookup, Packet, Side};
use crate::queues::cq::Outcome;
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::scatter::Cursor;
use crate::queues::work::ReceiveQueue;

/// Completes the next receive with the current frame. The QP must be current, and in a state to receive.
pub fn handle_frame(
    hw: impl Hardware,
    qp: &Attributes,
    rq: &mut ReceiveQueue,
) -> Result<(), Failure> {
    if rq.is_empty(hw) {
        Packet(hw).discard(Tally::NoReceive);
        return Ok(());
    }
    let bytes = Packet(hw).length();
    let placed = place(hw, qp.pd, rq.next, bytes);
    Packet(hw).finish();
    let (length, outcome) = match placed {
        Ok(()) => (bytes, Outcome::success(WcOpcode::Receive, WcFlags::NONE)),
        // Anyone can send a long frame, so that fails only the receive.
        Err(fault @ Fault::ReceiveTooShort) => (0, Outcome::failure(WcOpcode::Receive, fault)),
        Err(fault) => return Err(Failure(fault, ErrorTarget::Receive)),
    };
    rq.complete(hw, length, outcome);
    Ok(())
}

fn place(hw: impl Hardware, pd: u32, index: u32, bytes: u32) -> Result<(), Fault> {
    let mut cursor = Cursor { side: Side::Receive, index, offset: 0 };
    cursor.look_up(hw);
    if !Lookup(hw).result().is_plain() || Lookup(hw).length() < bytes {
        cursor.await_wqe(hw)?;
        if Lookup(hw).wqe_sgl_bytes(MAX_SGES) < bytes {
            return Err(Fault::ReceiveTooShort);
        }
    }
    cursor.fill(hw, pd, bytes, |done, part| Packet(hw).place_part(done, part))
}
