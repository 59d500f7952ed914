//! What a connected QP does about each of its events.
//!
//! The transport's functions take a parameter `GENERAL`, and so are compiled twice or more. The general
//! copy handles everything. A specialised copy has a constant opcode, and gives up where the general one
//! would call a function, before it has changed anything. So it needs no stack frame, which on these
//! harts is a fifth of an event. Without the feature `specialise`, only the general copies exist.

use ferronic_bindings::card::words::Event;
use ferronic_bindings::wire::roce::Opcode;

use super::context::Qp;
use crate::hal::{Hardware, Packet};
use crate::queues::Resources;
use crate::transport::requester::Work;
use crate::transport::responder::Handled;

const SPECIALISE: bool = cfg!(feature = "specialise");
/// Events below this number can be a connected QP's.
const EVENTS: usize = Event::Progress as usize + 1;

type Handler<H> = fn(H, &mut Qp, &mut Resources);

/// The handler of an event of a connected QP, or `None` if the event is about something else.
#[inline(always)]
pub fn handler<H: Hardware>(event: u32) -> Option<Handler<H>> {
    let handlers: &[Option<Handler<H>>; EVENTS] = const { &table::<H>() };
    handlers.get(event as usize).copied().flatten()
}

/// Defines the specialised handler of each opcode, and the table of all handlers.
macro_rules! specialised {
    ($($name:ident: $opcode:ident by $step:ident,)*) => {
        $(#[inline(never)]
        fn $name<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
            $step(hw, qp, hart, Opcode::$opcode)
        })*

        const fn table<H: Hardware>() -> [Option<Handler<H>>; EVENTS] {
            let mut table: [Option<Handler<H>>; EVENTS] = [Some(any_packet); _];
            table[Event::OtherFrame as usize] = None;
            table[Event::Send as usize] = Some(send);
            table[Event::Progress as usize] = Some(complete_and_send);
            if SPECIALISE {
                $(table[Opcode::$opcode as usize] = Some($name);)*
            }
            table
        }
    };
}

specialised! {
    write_only: WriteOnly by request,
    write_only_immediate: WriteOnlyImmediate by request,
    write_first: WriteFirst by request,
    write_middle: WriteMiddle by middle,
    write_last: WriteLast by request,
    write_last_immediate: WriteLastImmediate by request,
    send_only: SendOnly by request,
    send_only_immediate: SendOnlyImmediate by request,
    send_first: SendFirst by request,
    send_middle: SendMiddle by middle,
    send_last: SendLast by request,
    read_request: ReadRequest by request,
    acknowledge: Acknowledge by acknowledgement,
}

#[inline(always)]
fn request<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources, opcode: Opcode) {
    match qp.responder(hw, hart).try_request(opcode) {
        Handled::Wholly => {}
        Handled::Partly => respond(hw, qp, hart),
        Handled::Not => any_packet(hw, qp, hart),
    }
}

/// Hardware places nearly every MIDDLE packet, so one that comes here is likely behind a gap.
#[inline(always)]
fn middle<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources, _: Opcode) {
    if !qp.responder(hw, hart).discard_behind_gap() {
        any_packet(hw, qp, hart);
    }
}

#[inline(always)]
fn acknowledgement<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources, _: Opcode) {
    if qp.requester(hw, hart).try_acknowledge() {
        complete_and_send(hw, qp, hart);
    } else {
        any_packet(hw, qp, hart);
    }
}

#[inline(never)]
fn complete_and_send<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    if SPECIALISE && qp.requester(hw, hart).try_complete() {
        send(hw, qp, hart);
    } else {
        advance_requester(hw, qp, hart);
    }
}

/// Sends all that a connected QP may send now.
#[inline(never)]
pub fn send<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    match if SPECIALISE { qp.requester(hw, hart).find_work() } else { Work::General } {
        Work::None => {}
        Work::Lone if qp.requester(hw, hart).try_send_lone() => {}
        Work::Stream => send_stream(hw, qp, hart),
        Work::Lone | Work::General => advance_requester(hw, qp, hart),
    }
}

#[inline(never)]
fn send_stream<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    if !qp.requester(hw, hart).try_send_stream() {
        advance_requester(hw, qp, hart);
    }
}

#[cold]
#[inline(never)]
fn any_packet<H: Hardware>(hw: H, qp: &mut Qp, hart: &mut Resources) {
    let opcode = Packet(hw).opcode();
    let result = match Opcode::from_raw(opcode as u8).filter(|opcode| opcode.is_response()) {
        Some(opcode) => qp.requester(hw, hart).handle_response(opcode),
        None => qp.responder(hw, hart).handle_request(opcode),
    };
    qp.check(hw, hart, result);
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
