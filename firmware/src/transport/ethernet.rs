//! The receiving side of the Ethernet QP, whose messages are whole frames. It sends as a UD QP does.

use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};

use crate::counters;
use crate::hal::{Hardware, Lookup, Packet, Side};
use crate::queues::cq::Outcome;
use crate::queues::fault::{ErrorTarget, Failure};
use crate::queues::receive::ReceiveQueue;
use crate::queues::scatter::Cursor;

const RECEIVED: Outcome = Outcome::success(WcOpcode::Receive, WcFlags::NONE);

/// Completes the next receive with the current frame. The QP must be current, and in a state to receive.
#[inline(always)]
pub fn handle_frame(hw: impl Hardware, rq: &mut ReceiveQueue) -> Result<(), Failure> {
    if rq.is_empty(hw) {
        Packet(hw).discard(counters::NO_RECEIVE);
        return Ok(());
    }
    Lookup(hw).start_receive(rq.next, 0);
    let bytes = Packet(hw).length();
    if !Lookup(hw).result().is_plain() || Lookup(hw).length() < bytes {
        return deliver_in_parts(hw, rq);
    }
    Packet(hw).place_part(0, bytes);
    Packet(hw).finish();
    rq.complete(hw, bytes, RECEIVED);
    Ok(())
}

/// Delivers the frame to a receive whose WQE or key is not cached, or whose first SGE is too short.
#[cold]
#[inline(never)]
fn deliver_in_parts(hw: impl Hardware, rq: &mut ReceiveQueue) -> Result<(), Failure> {
    let (mut cursor, bytes) =
        (Cursor { side: Side::Receive, index: rq.next, offset: 0 }, Packet(hw).length());
    let placed = cursor.require_room(hw, bytes).and_then(|()| {
        cursor.fill(hw, rq.pd, bytes, |done, part| Packet(hw).place_part(done, part))
    });
    Packet(hw).finish();
    match placed {
        Ok(()) => rq.complete(hw, bytes, RECEIVED),
        // Anyone can send a long frame, so that fails only the receive.
        Err(fault @ Fault::ReceiveTooShort) => {
            rq.complete(hw, 0, Outcome::failure(WcOpcode::Receive, fault));
        }
        Err(fault) => return Err(Failure(fault, ErrorTarget::Receive)),
    }
    Ok(())
}
