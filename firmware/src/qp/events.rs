//! What a connected RC QP does about each of its events.
//!
//! The transport's functions take a parameter `GENERAL`, and so are compiled twice or more. The general
//! copy handles everything. A specialised copy has a constant opcode, and gives up where the general one
//! would call a function, before it has changed anything. So it needs no stack frame, which on these
//! harts is a fifth of an event. Without the feature `specialise`, only the general copies exist.

use ferronic_bindings::card::words::{Event, NotificationFlags};
use ferronic_bindings::wire::roce::{Opcode, Parts};

use super::context::Qp;
use crate::hal::{Events, Hardware, Packet, QpEvent};
use crate::queues::receive::Take;
use crate::queues::{Resources, srq};
use crate::transport::requester::Rest;
use crate::transport::responder::Handled;

const SPECIALISE: bool = cfg!(feature = "specialise");
/// The events of a connected QP have numbers below this.
const EVENTS: usize = Event::Progress as usize + 1;

type Handler<H> = fn(H, &mut Qp, &mut Resources);

/// The handler of an event.
#[inline(always)]
#[allow(unsafe_code, reason = "it trusts a register, since a check would slow every event")]
pub fn handler<H: Hardware>(event: QpEvent) -> Handler<H> {
    let handlers: &[Handler<H>; EVENTS] = const { &table::<H>() };
    // SAFETY: a `QpEvent`'s code is below `EVENTS`, and an entry is four or eight bytes.
    unsafe { *handlers.as_ptr().byte_add(event.code_times_four() * (size_of::<Handler<H>>() / 4)) }
}

/// Defines the specialised handler of each opcode, and the table of all handlers.
macro_rules! specialised {
    ($($name:ident: $opcode:ident by $step:ident,)*) => {
        $(#[inline(never)]
        fn $name<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
            $step(hw, qp, hart, Opcode::$opcode)
        })*

        const fn table<H: Hardware>() -> [Handler<H>; EVENTS] {
            let mut table: [Handler<H>; EVENTS] = [any_packet; _];
            table[Event::Send as usize] = send;
            table[Event::Progress as usize] = complete_and_send;
            if SPECIALISE {
                $(table[Opcode::$opcode as usize] = $name;)*
            }
            table
        }
    };
}

specialised! {
    write_only: WriteOnly by request,
    write_only_immediate: WriteOnlyImmediate by request,
    write_first: WriteFirst by request,
    write_middle: WriteMiddle by request,
    write_last: WriteLast by request,
    write_last_immediate: WriteLastImmediate by request,
    send_only: SendOnly by request,
    send_only_immediate: SendOnlyImmediate by request,
    send_first: SendFirst by request,
    send_middle: SendMiddle by request,
    send_last: SendLast by request,
    read_request: ReadRequest by request,
    acknowledge: Acknowledge by acknowledgement,
    response_first: ReadResponseFirst by response,
    response_middle: ReadResponseMiddle by response,
    response_last: ReadResponseLast by response,
    response_only: ReadResponseOnly by response,
}

#[inline(always)]
fn request<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources, opcode: Opcode) {
    // Hardware places nearly every MIDDLE packet, so one that comes here is likely out of sequence.
    if !opcode.parts().intersects(Parts::FIRST | Parts::LAST)
        && qp.responder(hw, hart).try_discard()
    {
        return;
    }
    match qp.responder(hw, hart).try_request(opcode) {
        Handled::Wholly => {}
        Handled::Partly => respond(hw, qp, hart),
        Handled::LacksReceive if opcode == Opcode::SendOnly => shared_send_only(hw, qp, hart),
        Handled::LacksReceive if opcode == Opcode::SendOnlyImmediate => {
            shared_send_only_immediate(hw, qp, hart)
        }
        Handled::LacksReceive if opcode == Opcode::SendFirst => shared_send_first(hw, qp, hart),
        Handled::LacksReceive => take_receive(hw, qp, hart),
        Handled::Not if opcode == Opcode::ReadRequest && qp.responder(hw, hart).is_duplicate() => {
            duplicate_read(hw, qp, hart);
        }
        Handled::Not => unexpected_request(hw, qp, hart),
    }
}

/// Hardware places nearly every response to a READ, so one that comes here is likely behind a gap.
#[inline(always)]
fn response<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources, opcode: Opcode) {
    if !qp.requester(hw, hart).try_discard() {
        any_response(hw, qp, hart, opcode);
    }
}

#[inline(never)]
fn shared_send_only<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    shared_send(hw, qp, hart, Opcode::SendOnly);
}

#[inline(never)]
fn shared_send_only_immediate<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    shared_send(hw, qp, hart, Opcode::SendOnlyImmediate);
}

#[inline(never)]
fn shared_send_first<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    shared_send(hw, qp, hart, Opcode::SendFirst);
}

/// Short messages into an SRQ are bound by the hart, so theirs take a receive and go on without a second event.
#[inline(always)]
fn shared_send<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources, opcode: Opcode) {
    match qp.rq.try_take_shared(hw) {
        Take::Done => match qp.responder(hw, hart).retry_request(opcode) {
            Handled::Wholly => {}
            Handled::Partly => respond(hw, qp, hart),
            Handled::LacksReceive | Handled::Not => any_request(hw, qp, hart),
        },
        Take::ReachedLimit(srq) => srq::report_limit(hw, srq),
        Take::Not => take_receive(hw, qp, hart),
    }
}

/// With a receive from the QP's SRQ, the packet stays the current one, and its specialised handler has it again.
#[inline(never)]
fn take_receive<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    if qp.rq.take_shared(hw) != Ok(true) {
        any_request(hw, qp, hart);
    }
}

#[inline(never)]
fn duplicate_read<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    let result = qp.responder(hw, hart).handle_duplicate_read();
    qp.check(hw, hart, result);
}

#[inline(never)]
fn unexpected_request<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    if !qp.responder(hw, hart).try_discard() {
        any_request(hw, qp, hart);
    }
}

#[inline(always)]
fn acknowledgement<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources, _: Opcode) {
    if qp.requester(hw, hart).try_acknowledge() {
        complete_and_send(hw, qp, hart);
    } else {
        any_response(hw, qp, hart, Opcode::Acknowledge);
    }
}

#[inline(never)]
fn complete_and_send<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    if !SPECIALISE || !qp.requester(hw, hart).try_complete() {
        return advance_requester(hw, qp, hart);
    }
    let requester = qp.requester(hw, hart);
    if !requester.has_work() {
        if !requester.is_too_busy_to_adapt(false)
            && requester.has_round_trip()
            && !requester.is_ping_pong()
        {
            adapt_and_send(hw, qp, hart);
        }
    } else if requester.has_round_trip() && !requester.is_too_busy_to_adapt(true) {
        adapt_and_send(hw, qp, hart);
    } else {
        send(hw, qp, hart);
    }
}

#[inline(never)]
fn adapt_and_send<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    qp.requester(hw, hart).handle_round_trip();
    if qp.requester(hw, hart).has_work() {
        send(hw, qp, hart);
    }
}

/// Sends all that a connected QP may send now.
#[inline(never)]
pub fn send<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    let rest = if SPECIALISE { qp.requester(hw, hart).try_send() } else { Rest::General };
    finish_sending(hw, qp, hart, rest);
}

#[inline(never)]
fn send_stream<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    let rest = qp.requester(hw, hart).try_send_stream();
    finish_sending(hw, qp, hart, rest);
}

#[inline(always)]
fn finish_sending<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources, rest: Rest) {
    match rest {
        Rest::Nothing => {}
        Rest::Stream => send_stream(hw, qp, hart),
        Rest::Timer => start_timer(hw, qp, hart),
        Rest::General => advance_requester(hw, qp, hart),
    }
}

#[cold]
#[inline(never)]
fn start_timer<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    qp.requester(hw, hart).start_timer();
}

#[cold]
#[inline(never)]
fn any_packet<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    let opcode = Packet(hw).opcode();
    match Opcode::from_raw(opcode as u8).filter(|opcode| opcode.is_response()) {
        Some(opcode) => any_response(hw, qp, hart, opcode),
        None => any_request(hw, qp, hart),
    }
}

/// Handles a packet from the peer of a UC QP. `opcode` is what RC calls it.
pub fn uc_request<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources, opcode: u32) {
    if qp.responder(hw, hart).resynchronise(opcode) {
        request_with(hw, qp, hart, opcode);
    }
}

#[inline(always)]
fn any_request<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    request_with(hw, qp, hart, Packet(hw).opcode());
}

#[cold]
#[inline(never)]
fn request_with<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources, opcode: u32) {
    let result = qp.responder(hw, hart).handle_request(opcode);
    qp.check(hw, hart, result);
}

#[cold]
#[inline(never)]
fn any_response<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources, opcode: Opcode) {
    match qp.requester(hw, hart).handle_response(opcode) {
        Ok(_) if qp.requester(hw, hart).is_repairing() => advance_requester(hw, qp, hart),
        Ok(false) => {}
        // A hart that is behind makes up for it by completing and sending once for several ACKs.
        Ok(true) if Events(hw).has_frame() => {
            Events(hw).notify(qp.attributes.slot, NotificationFlags::PROGRESS);
        }
        Ok(true) => complete_and_send(hw, qp, hart),
        Err(failure) => qp.fail(hw, hart, failure),
    }
}

#[cold]
#[inline(never)]
fn respond<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    let result = qp.responder(hw, hart).respond();
    qp.check(hw, hart, result);
}

#[cold]
#[inline(never)]
fn advance_requester<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    let result = qp.requester(hw, hart).advance();
    qp.check(hw, hart, result);
}
