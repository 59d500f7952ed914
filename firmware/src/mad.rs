//! QP1's agent: it sends MADs, retries them, and keeps a receive slot for each reply.

mod allowance;
mod state;
mod table;

use core::mem::offset_of;

use ferronic_bindings::card::words::{Pending, SignalFlags};
use ferronic_bindings::host::command::QpState;
use ferronic_bindings::host::completion::{Fault, WcFlags, WcOpcode};
use ferronic_bindings::host::status::{MadSlots, Status, Tally};
use ferronic_bindings::host::work::{Awaits, MadSend, SendFlags, SendOpcode, Sge};
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::cm::{Answers, Attribute};
use ferronic_bindings::wire::mad;

use self::allowance::Allowance;
use self::state::{Event, State};
use self::table::{End, Receives, Request, Table};
use crate::cq::{Completion, Outcome, Queue};
use crate::hardware::{Datapath, Hardware};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::qp::{Blame, Qp};
use crate::timers;

const BYTES: u32 = mad::BYTES as u32;
// Among the frame's words, the MAD's header follows the DETH.
const HEADER_WORD: usize = 2;
const DATA_WORD: usize = HEADER_WORD + size_of::<mad::Header>() / 4;

/// What an arriving MAD is to the sends that wait.
enum Sort {
    Reply(u8),
    /// An MRA for this send, with the code of the time that it asks for.
    Delay(u8, u8),
    Unsolicited,
    /// A reply of the CM for which no slot is held. The CM needs it all the same: a repeated REP,
    /// say, means that the RTU was lost.
    Unawaited,
    /// It is of use only as a reply, and nothing waits for it.
    Unmatched,
}

#[repr(C)]
pub struct Agent {
    /// The send that the transmitter has.
    transmitting: Option<u8>,
    /// Its buffer could not be read.
    pub unreadable: bool,
    allowance: Allowance,
    table: Table,
}

impl Agent {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            transmitting: None,
            unreadable: false,
            allowance: Allowance::new(),
            table: Table::new(),
        }
    }

    /// Forgets everything, when QP1 is reset or destroyed.
    pub fn clear(&mut self, hw: impl Hardware) {
        (self.transmitting, self.unreadable) = (None, false);
        self.table.clear();
        self.publish(hw, 0);
    }

    /// Does all that QP1's sends can do now.
    #[inline(never)]
    pub fn advance<H: Hardware>(&mut self, hart: &mut Hart<H>, qp: &mut Qp) {
        if qp.requester.flow.is_idle()
            && let Some(id) = self.transmitting.take()
        {
            let failed = core::mem::take(&mut self.unreadable);
            self.apply(hart, qp, id, if failed { Event::Fail } else { self.table.departure(id) });
        }
        if qp.may_send() || qp.state == QpState::Error {
            self.take_wqes(hart, qp);
        }
        if qp.state == QpState::Error {
            for id in self.table.ids() {
                self.apply(hart, qp, id, Event::Cancel);
            }
        } else {
            // Admitting comes first, so that no send expires in the backlog beside a free slot.
            let now = hart.hw.ticks();
            loop {
                self.table.admit(receives(qp), now);
                let Some((id, event)) = self.table.take_due(now) else { break };
                if event == Event::Retry {
                    hart.count(Tally::MadRetries);
                }
                self.apply(hart, qp, id, event);
            }
            self.transmit(hart, qp);
        }
        match self.table.next_deadline() {
            Some(deadline) => hart.set_timer(qp.slot, deadline),
            None => hart.cancel_timer(qp.slot),
        }
        self.publish(hart.hw, receives(qp).available());
    }

    fn publish(&self, hw: impl Hardware, available: u32) {
        let reserved = self.table.reserved();
        let free = available.saturating_sub(reserved);
        let words: [u32; 3] =
            zerocopy::transmute!(MadSlots { free, reserved, backlog: self.table.backlog() });
        for (index, word) in words.into_iter().enumerate() {
            hw.shared().status(offset_of!(Status, mad) + 4 * index).set(word);
        }
    }

    #[inline(never)]
    fn apply<H: Hardware>(&mut self, hart: &mut Hart<H>, qp: &mut Qp, id: u8, event: Event) {
        if let Some(end) = self.table.apply(id, event, hart.hw.ticks()) {
            complete(hart, qp, id, end);
        }
    }

    /// Copies every fetched WQE into the table, which frees its entry of the ring.
    fn take_wqes<H: Hardware>(&mut self, hart: &mut Hart<H>, qp: &mut Qp) {
        while qp.sends.holds(qp.requester.next) {
            if let Err(fault) = self.take_wqe(hart, qp) {
                hart.count(Tally::BadWqes);
                hart.fail(qp, fault, Blame::Event);
            }
            qp.requester.next = qp.requester.next.wrapping_add(1);
            qp.requester.completed = qp.requester.next;
        }
        if qp.sends.is_unreadable(qp.requester.next) {
            hart.fail(qp, Fault::QueueDmaFault, Blame::Event);
        }
        hart.fetch_sends(qp);
    }

    /// An error is one that no CQE can report, since the WQE names no send of its own.
    fn take_wqe<H: Hardware>(&mut self, hart: &mut Hart<H>, qp: &mut Qp) -> Result<(), Fault> {
        let wqe = qp.send_wqe(qp.requester.next);
        let detail: &MadSend = zerocopy::transmute_ref!(&wqe.detail);
        let id = u8::try_from(detail.id).map_err(|_| Fault::MalformedWqe);
        let id = match SendOpcode::from_raw(wqe.opcode) {
            Some(SendOpcode::SendMad) => id?,
            Some(SendOpcode::CancelMad) => {
                self.apply(hart, qp, id?, Event::Cancel);
                return Ok(());
            }
            _ => return Err(Fault::BadOpcode),
        };
        if self.table.state(id) != State::Idle {
            return Err(Fault::MalformedWqe);
        }
        let buffer = wqe.sges[0];
        let whole =
            wqe.count == 1 && buffer.length == BYTES && !wqe.flags.contains(SendFlags::INLINE);
        let Some(awaits) = Awaits::from_raw(detail.awaits).filter(|_| whole) else {
            hart.count(Tally::BadWqes);
            complete(hart, qp, id, Err(Fault::MalformedWqe));
            return Ok(());
        };
        let &MadSend { route, reply_id, class, retries, .. } = detail;
        let timeout = timers::ticks_from_us(detail.timeout_us);
        let patience = timers::ticks_from_us(detail.patience_us);
        let request =
            Request { route, buffer, reply_id, awaits, class, retries, timeout, patience };
        self.table.post(id, request, hart.hw.ticks());
        Ok(())
    }

    fn transmit<H: Hardware>(&mut self, hart: &mut Hart<H>, qp: &mut Qp) {
        while let Some((id, request)) = self.table.next_ready()
            && hart.may_start_datagram(qp)
        {
            let Sge { address, key, .. } = request.buffer;
            match hart.translate(qp.domain, Purpose::SEND, key, address, BYTES) {
                Ok(iova) => {
                    hart.hw.write(|r| &r.bytes, BYTES);
                    hart.hw.stage_gather(0, iova, BYTES);
                    let peer = (&request.route, Qpn::MANAGEMENT, mad::QKEY);
                    hart.start_datagram(qp, peer, None, false, id);
                    self.transmitting = Some(id);
                    self.apply(hart, qp, id, Event::Transmit);
                }
                Err(fault) => {
                    self.table.apply(id, Event::Fail, hart.hw.ticks());
                    complete(hart, qp, id, Err(fault));
                    // Its slot is free for the backlog.
                    hart.hw.raise(qp.slot, SignalFlags::RESUME);
                }
            }
        }
    }

    /// Handles the presented frame, for QP1 in a state to receive.
    #[inline(never)]
    pub fn take_frame<H: Hardware>(&mut self, hart: &mut Hart<H>, qp: &mut Qp, opcode: u32) {
        self.deliver_or_drop(hart, qp, opcode);
        if !Pending(hart.hw.read(|r| &r.pending)).contains(Pending::FRAME) {
            self.allowance.renew();
        }
    }

    #[inline(never)]
    fn deliver_or_drop<H: Hardware>(&mut self, hart: &mut Hart<H>, qp: &mut Qp, opcode: u32) {
        let Some(arrival) = hart.admit_datagram(qp, opcode) else { return };
        let [version, class, ..] = hart.hw.frame_word(HEADER_WORD).to_be_bytes();
        if arrival.bytes != BYTES
            || arrival.has_immediate
            || version != mad::BASE_VERSION
            || mad::is_subnet_management(class)
        {
            return hart.drop_frame(Tally::MadMalformed);
        }
        let is_free = self.table.has_free_slot(receives(qp));
        let is_allowed = self.allowance.permits(self.table.slots(), hart.hw.ticks());
        let answers = match self.sort(hart.hw) {
            Sort::Reply(id) => Some(id),
            Sort::Unsolicited | Sort::Unawaited if is_free && is_allowed => None,
            Sort::Unsolicited if is_free => return hart.drop_frame(Tally::MadOverload),
            Sort::Unsolicited => return hart.drop_frame(Tally::MadNoSlot),
            Sort::Unawaited => return hart.drop_frame(Tally::MadReplyNoSlot),
            Sort::Unmatched => return hart.drop_frame(Tally::MadUnmatched),
            Sort::Delay(id, code) => {
                hart.hw.finish_frame();
                self.table.extend(id, timers::ticks_from_code(code), hart.hw.ticks());
                return self.advance(hart, qp);
            }
        };

        let flags = WcFlags::REPLY.when(answers.is_some());
        let Some(mut completion) = hart.place_datagram(qp, arrival, flags) else { return };
        // The CQE waits for no fence here, since it must precede that of the send that it answers.
        let index = qp.responder.consumed;
        qp.responder.consumed = index.wrapping_add(1);
        qp.responder.completed = qp.responder.consumed;
        completion.immediate = answers.unwrap_or(0).into();
        hart.complete(qp, Queue::Receive, index, &completion);
        hart.prefetch_receives(qp);
        match answers {
            Some(id) => {
                if let Some(end) = self.table.answer(id, index, hart.hw.ticks()) {
                    complete(hart, qp, id, end);
                }
                self.advance(hart, qp);
            }
            None => {
                self.allowance.spend(hart.hw.ticks());
                self.publish(hart.hw, receives(qp).available());
            }
        }
    }

    fn sort(&self, hw: impl Hardware) -> Sort {
        let words: [u32; 6] =
            core::array::from_fn(|word| hw.frame_word(HEADER_WORD + word).to_be());
        let header: mad::Header = zerocopy::transmute!(words);
        let source = hw.read(|r| &r.frame_source);
        let find = |kinds: [Awaits; 2], reply_id: u64| {
            self.table.find(|request| {
                request.reply_id == reply_id
                    && request.route.ip == source
                    && kinds.contains(&request.awaits)
                    && (request.awaits != Awaits::Response || request.class == header.class)
            })
        };
        if header.is_response() {
            let send = find([Awaits::Response; 2], header.transaction_id.get());
            return send.map_or(Sort::Unmatched, Sort::Reply);
        }

        // The CM's replies have no response bit. They name our communication ID as the remote one.
        let attribute = Attribute::of(&header);
        let [answers, time, ..] = hw.frame_word(DATA_WORD + 2).to_be_bytes();
        let kinds = match (attribute, Answers::from_raw(answers >> 6)) {
            (None | Some(Attribute::Req | Attribute::Dreq), _) => return Sort::Unsolicited,
            (Some(Attribute::Rep), _) | (Some(Attribute::Mra), Some(Answers::Req)) => {
                [Awaits::ConnectReply; 2]
            }
            (Some(Attribute::Rtu), _) | (Some(Attribute::Mra), Some(Answers::Rep)) => {
                [Awaits::ReadyToUse; 2]
            }
            (Some(Attribute::Mra), _) => return Sort::Unmatched,
            (Some(Attribute::Rej), _) => [Awaits::ConnectReply, Awaits::ReadyToUse],
            (Some(Attribute::Drep), _) => [Awaits::DisconnectReply; 2],
        };
        let send = find(kinds, hw.frame_word(DATA_WORD + 1).into());
        if attribute == Some(Attribute::Mra) {
            send.map_or(Sort::Unmatched, |id| Sort::Delay(id, time >> 3))
        } else {
            send.map_or(Sort::Unawaited, Sort::Reply)
        }
    }
}

fn receives(qp: &Qp) -> Receives {
    Receives { posted: qp.receives.posted, consumed: qp.responder.consumed }
}

#[inline(never)]
fn complete<H: Hardware>(hart: &mut Hart<H>, qp: &mut Qp, id: u8, end: End) {
    match end {
        Err(Fault::MadTimeout) => hart.count(Tally::MadTimeouts),
        Err(Fault::MadBacklogTimeout) => hart.count(Tally::MadBacklogTimeouts),
        _ => {}
    }
    let (outcome, length) = match end {
        Ok(()) => (Outcome::success(WcOpcode::Send as u8, WcFlags::NONE), BYTES),
        Err(Fault::Cancelled) if qp.state == QpState::Error => {
            (Outcome::failure(WcOpcode::Send, Fault::Flushed), 0)
        }
        Err(fault) => (Outcome::failure(WcOpcode::Send, fault), 0),
    };
    hart.complete(qp, Queue::Send, id.into(), &Completion::new(outcome, length));
}
