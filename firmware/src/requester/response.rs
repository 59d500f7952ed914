//! What moves a requester on, or back: ACKs, NAKs, data, retired runs and its timer.

use core::hint::cold_path;

use ferronic_bindings::card::map::MAX_RUN_BYTES;
use ferronic_bindings::host::completion::{Fault, WcOpcode};
use ferronic_bindings::host::status::Tally;
use ferronic_bindings::ids::Psn;
use ferronic_bindings::wire::roce::{self, Nak, Opcode, Syndrome};

use super::{Pace, Requester, Setbacks, UNLIMITED};
use crate::flow::{self, RUN_PACKETS};
use crate::hardware::{AFTER_BTH, Datapath, Hardware, Note};
use crate::hart::Hart;
use crate::keys::Purpose;
use crate::pieces::{self, Sequel, Span};
use crate::qp::{Blame, Qp, Writers};
use crate::{fault, timers};

pub(super) const AETH_BYTES: u32 = size_of::<roce::Aeth>() as u32;
const ORIGINAL_BYTES: u32 = size_of::<roce::AtomicAckEth>() as u32;

impl Requester {
    /// Takes everything before `psn` as acknowledged, but stops at a READ or an atomic that lacks
    /// its response. Returns whether it got there. `psn` must not be beyond the frontier.
    #[inline(always)]
    pub(super) fn acknowledge(&mut self, psn: Psn, mtu_log: u8) -> bool {
        let (mut oldest, mut first) = (self.oldest, self.oldest_psn);
        if self.issued.wrapping_sub(oldest) <= self.singles.into() {
            (self.oldest, self.oldest_psn) = (oldest.wrapping_add(psn.since(first)), psn);
            self.unacknowledged = psn;
            return true;
        }
        let mut reached = psn;
        while oldest != self.issued {
            let kind = self.kind(oldest);
            if kind.is_local() {
                cold_path();
            } else if !kind.carries_data() {
                reached = if oldest == self.oldest { self.unacknowledged } else { first };
                break;
            } else if first == psn {
                break;
            } else {
                let packets = flow::packets(self.length(oldest), mtu_log);
                if psn.since(first) < packets {
                    break;
                }
                first = first.plus(packets);
            }
            oldest = oldest.wrapping_add(1);
        }
        (self.oldest, self.oldest_psn, self.unacknowledged) = (oldest, first, reached);
        reached == psn
    }

    /// Makes the first unacknowledged packet the next to send.
    fn seek(&mut self, mtu_log: u8) {
        self.next = self.oldest;
        self.next_psn = self.unacknowledged;
        self.offset = self.unacknowledged.since(self.oldest_psn) << mtu_log;
    }

    /// Skips what need not be sent again after all.
    #[inline(never)]
    fn catch_up(&mut self, mtu_log: u8) {
        if timers::is_before(self.next, self.oldest)
            || self.frontier.since(self.next_psn) > self.frontier.since(self.unacknowledged)
        {
            self.seek(mtu_log);
        }
    }

    /// When its timer should fire, if that is for an ACK which is not yet overdue.
    #[inline(always)]
    pub fn later_deadline(&self, hw: impl Hardware) -> Option<u32> {
        let waits = self.timer_set && !self.rnr_wait && self.packets_in_flight() != 0;
        (waits && timers::is_before(hw.ticks(), self.deadline)).then_some(self.deadline)
    }

    /// The started send that a PSN belongs to.
    fn owner(&self, psn: Psn, mtu_log: u8) -> u32 {
        let (mut index, mut ahead) = (self.oldest, psn.since(self.oldest_psn));
        while index != self.issued
            && let Some(rest) = ahead.checked_sub(self.packets(index, mtu_log))
        {
            (index, ahead) = (index.wrapping_add(1), rest);
        }
        index
    }
}

impl<H: Hardware> Hart<H> {
    /// Counts the response packets that hardware placed before the presented frame.
    #[inline(always)]
    pub fn count_coalesced_responses(&mut self, qp: &mut Qp) {
        if qp.requester.coalescing {
            self.count_coalesced_data(qp);
        }
    }

    #[inline(never)]
    fn count_coalesced_data(&mut self, qp: &mut Qp) {
        qp.requester.coalescing = false;
        let packets = self.hw.read(|r| &r.frame_coalesced);
        if packets != 0 {
            qp.requester.unacknowledged = qp.requester.unacknowledged.plus(packets);
            qp.unfenced.add(Writers::REQUESTER);
            self.progressed(qp);
        }
    }

    /// Handles the presented frame, a response from the peer of an RC QP that may send. Returns
    /// whether the requester may now have work.
    #[inline(always)]
    pub fn take_response(&mut self, qp: &mut Qp, opcode: u32) -> bool {
        let (hw, requester) = (self.hw, &qp.requester);
        let psn = Psn::new(hw.read(|r| &r.frame_psn));
        let outstanding = requester.frontier.since(requester.unacknowledged);
        if psn.since(requester.unacknowledged) < outstanding {
            if opcode != Opcode::Acknowledge as u32 {
                return self.take_data(qp, psn, opcode);
            }
            if hw.read(|r| &r.frame_length) >= AETH_BYTES {
                let syndrome = (hw.frame_word(0) >> 24) as u8;
                hw.finish_frame();
                if syndrome > Syndrome::ACK.raw() {
                    self.take_nak(qp, psn, syndrome);
                } else if !self.acknowledge(qp, psn.plus(1)) {
                    self.response_was_lost(qp);
                }
                return true;
            }
            self.drop_frame(Tally::Truncated);
        } else {
            self.drop_frame(Tally::StaleResponses);
        }
        false
    }

    #[inline(always)]
    fn acknowledge(&mut self, qp: &mut Qp, psn: Psn) -> bool {
        let before = qp.requester.unacknowledged;
        let reached = qp.requester.acknowledge(psn, qp.mtu_log);
        if qp.requester.unacknowledged != before {
            self.progressed(qp);
        }
        reached
    }

    #[inline(never)]
    fn acknowledge_implicitly(&mut self, qp: &mut Qp, psn: Psn) -> bool {
        self.acknowledge(qp, psn)
    }

    #[inline(always)]
    fn progressed(&mut self, qp: &mut Qp) {
        let requester = &mut qp.requester;
        requester.setbacks = Setbacks::default();
        if requester.next != requester.issued {
            cold_path();
            requester.catch_up(qp.mtu_log);
        }
        self.release_share(qp);
        self.restart_ack_timer(qp);
    }

    #[inline(always)]
    pub fn release_share(&mut self, qp: &mut Qp) {
        let requester = &mut qp.requester;
        if !requester.share.is_empty() {
            let unacknowledged = requester.next_psn.since(requester.unacknowledged);
            self.window.release(qp.slot, &mut requester.share, unacknowledged, qp.mtu_log);
        }
    }

    /// Handles a READ's or an atomic's response. Returns whether the requester may have work.
    #[inline(never)]
    fn take_data(&mut self, qp: &mut Qp, psn: Psn, opcode: u32) -> bool {
        let atomic = opcode == Opcode::AtomicAcknowledge as u32;
        let headers = if atomic { AETH_BYTES + ORIGINAL_BYTES } else { AETH_BYTES };
        let has_aeth = opcode != Opcode::ReadResponseMiddle as u32;
        if has_aeth && self.hw.read(|r| &r.frame_length) < headers {
            self.drop_frame(Tally::Truncated);
            return false;
        }
        let implied = psn != qp.requester.unacknowledged;
        if implied && !self.acknowledge_implicitly(qp, psn) {
            self.drop_frame(Tally::StaleResponses);
            self.response_was_lost(qp);
            return true;
        }
        let index = qp.requester.oldest;
        let kind = qp.requester.kind(index);
        if kind.awaits_data() && !qp.sends.holds(index) {
            // The requester has gone back, and will ask again once it has the WQE.
            self.drop_frame(Tally::StaleResponses);
            return true;
        }
        let is_nak = has_aeth && (self.hw.frame_word(0) >> 24) as u8 > Syndrome::ACK.raw();
        let placed = match (kind.awaits_data() && !is_nak, kind.opcode() == WcOpcode::Read as u8) {
            (true, true) if !atomic => self.place_read_response(qp, psn, opcode),
            (true, false) if atomic => self.place_original(qp),
            _ => Err(Fault::UnexpectedResponse),
        };
        let last = match placed {
            Ok(last) => last,
            Err(fault) => {
                self.hw.finish_frame();
                self.fail(qp, fault, Blame::Send(index));
                return false;
            }
        };

        qp.unfenced.add(Writers::REQUESTER);
        let requester = &mut qp.requester;
        requester.unacknowledged = psn.plus(1);
        if last {
            requester.oldest = index.wrapping_add(1);
            requester.oldest_psn = requester.unacknowledged;
            requester.reads -= 1;
            requester.reads_unfenced += 1;
            // Local work may follow, which nothing will acknowledge.
            while requester.oldest != requester.issued
                && requester.kind(requester.oldest).is_local()
            {
                requester.oldest = requester.oldest.wrapping_add(1);
            }
        }
        self.progressed(qp);
        // The hart is better spent on the rest of the response, if that is near.
        last || implied || qp.requester.length(index) >= MAX_RUN_BYTES || !qp.requester.coalescing
    }

    /// Returns whether the packet was the last.
    #[inline(always)]
    fn place_read_response(&mut self, qp: &mut Qp, psn: Psn, opcode: u32) -> Result<bool, Fault> {
        let (hw, requester, mtu_log) = (self.hw, &qp.requester, qp.mtu_log);
        let offset = psn.since(requester.oldest_psn) << mtu_log;
        let rest = requester.length(requester.oldest) - offset;
        let (last, bytes) = (rest <= qp.mtu(), rest.min(qp.mtu()));

        // A resumed response may start with any opcode, so only the ends are checked.
        let says = |one: Opcode, other: Opcode| opcode == one as u32 || opcode == other as u32;
        if offset == 0 && says(Opcode::ReadResponseMiddle, Opcode::ReadResponseLast) {
            return Err(Fault::UnexpectedResponse);
        }
        let header = if opcode == Opcode::ReadResponseMiddle as u32 { 0 } else { AETH_BYTES };
        if hw.read(|r| &r.frame_length) != header + bytes
            || last != says(Opcode::ReadResponseLast, Opcode::ReadResponseOnly)
        {
            return Err(Fault::ResponseLength);
        }
        if bytes == 0 {
            hw.finish_frame();
            return Ok(true);
        }

        // Responses ask for no ACK, so only this limit lets the timer see their progress.
        let middles = ((rest - bytes).saturating_sub(1) >> mtu_log).min(RUN_PACKETS);
        let sequel = Sequel { opcode: Opcode::ReadResponseMiddle, packets: middles, mtu_log };
        let sges = pieces::list(qp.send_wqe(requester.oldest));
        let (rights, span) = ((qp.domain, Purpose::RESULT), Span { offset, bytes });
        qp.requester.coalescing = self.scatter(rights, sges, span, AFTER_BTH + header, sequel)?;
        Ok(last)
    }

    #[inline(never)]
    fn place_original(&mut self, qp: &Qp) -> Result<bool, Fault> {
        let (hw, sge) = (self.hw, &qp.send_wqe(qp.requester.oldest).sges[0]);
        if hw.read(|r| &r.frame_length) != AETH_BYTES + ORIGINAL_BYTES {
            return Err(Fault::ResponseLength);
        }
        let iova = self.translate(qp.domain, Purpose::RESULT, sge.key, sge.address, 8)?;
        hw.stage_data([hw.frame_word(2), hw.frame_word(1)]);
        hw.write_data(iova, 8, qp.slot);
        hw.finish_frame();
        Ok(true)
    }

    #[cold]
    #[inline(never)]
    fn take_nak(&mut self, qp: &mut Qp, psn: Psn, syndrome: u8) {
        let Some(syndrome) = Syndrome::from_raw(syndrome) else {
            return self.count(Tally::StaleResponses);
        };
        let reached = self.acknowledge_implicitly(qp, psn);
        let requester = &mut qp.requester;
        // With nothing sent since it last went back, this is old news.
        let resent = requester.next_psn != requester.unacknowledged;
        match syndrome {
            Syndrome::Ack(_) => {}
            // While probing, the gap is the packet that could not be read.
            Syndrome::Nak(Nak::Sequence) if !resent || requester.pace == Pace::Probing => {}
            Syndrome::Nak(Nak::Sequence) => self.retry(qp, Fault::SequenceRetries),
            Syndrome::Nak(nak) => {
                let culprit = requester.owner(psn, qp.mtu_log);
                self.fail(qp, fault::from_nak(nak), Blame::Send(culprit));
            }
            Syndrome::Rnr(_) if !reached => self.response_was_lost(qp),
            Syndrome::Rnr(_) if requester.rnr_wait => {}
            Syndrome::Rnr(code) => self.wait_for_receiver(qp, code),
        }
    }

    fn wait_for_receiver(&mut self, qp: &mut Qp, code: u8) {
        self.count(Tally::RnrNaksReceived);
        let requester = &mut qp.requester;
        if requester.rnr_limit != UNLIMITED {
            if requester.setbacks.rnr_retries >= requester.rnr_limit {
                return self.fail(qp, Fault::RnrRetries, Blame::Send(qp.requester.oldest));
            }
            requester.setbacks.rnr_retries += 1;
        }
        // The peer is alive, however long it stays unready.
        (requester.setbacks.retries, requester.rnr_wait, requester.timer_set) = (0, true, true);
        self.go_back(qp);
        let wait = timers::ticks_from_us(roce::rnr_delay_us(code));
        self.set_timer(qp.slot, self.hw.ticks().wrapping_add(wait));
    }

    /// The peer has answered something beyond a READ or an atomic that still lacks its response.
    #[cold]
    #[inline(never)]
    pub(super) fn response_was_lost(&mut self, qp: &mut Qp) {
        if !qp.requester.setbacks.recovering {
            self.retry(qp, Fault::SequenceRetries);
        }
    }

    #[inline(never)]
    fn retry(&mut self, qp: &mut Qp, if_exhausted: Fault) {
        if qp.requester.setbacks.retries >= qp.requester.retry_limit {
            return self.fail(qp, if_exhausted, Blame::Send(qp.requester.oldest));
        }
        qp.requester.setbacks.retries += 1;
        qp.requester.slow_down(qp.mtu_log);
        self.go_back(qp);
    }

    #[inline(never)]
    pub(super) fn go_back(&mut self, qp: &mut Qp) {
        qp.requester.flow.abort(self.hw);
        qp.requester.seek(qp.mtu_log);
        (qp.requester.setbacks.recovering, qp.requester.unasked) = (true, 0);
        self.release_share(qp);
        self.count(Tally::Retransmissions);
    }

    /// A request's payload could not be read. The hardware does not say whose.
    #[cold]
    #[inline(never)]
    pub fn request_unreadable(&mut self, qp: &mut Qp) {
        let requester = &mut qp.requester;
        if requester.flow.is_aborting() || requester.oldest == requester.issued {
            // It will be sent again, or has been acknowledged after all.
            requester.pace = Pace::Probing;
        } else if requester.pace == Pace::Probing
            || requester.oldest.wrapping_add(1) == requester.issued
        {
            self.fail(qp, Fault::DmaReadFault, Blame::Send(qp.requester.oldest));
        } else {
            requester.pace = Pace::Probing;
            self.go_back(qp);
        }
    }

    /// The wait for an ACK starts when the packets have left, and not when they were queued.
    /// Returns whether the requester may have waited for these runs.
    #[inline(always)]
    pub fn requests_retired(&mut self, qp: &mut Qp, runs: u32) -> bool {
        let requester = &mut qp.requester;
        let of_oldest = requester.is_being_read(requester.oldest);
        let waited = !requester.flow.has_room() | (requester.completed != requester.oldest);
        requester.flow.retire(runs);
        if of_oldest {
            self.restart_ack_timer(qp);
        }
        waited
    }

    #[inline(always)]
    pub(super) fn restart_ack_timer(&mut self, qp: &mut Qp) {
        let requester = &mut qp.requester;
        requester.deadline = self.hw.ticks().wrapping_add(requester.timeout);
        if !requester.timer_set {
            self.set_ack_timer(qp);
        }
    }

    #[cold]
    #[inline(never)]
    fn set_ack_timer(&mut self, qp: &mut Qp) {
        qp.requester.timer_set = true;
        if qp.requester.timeout != 0 {
            self.set_timer(qp.slot, qp.requester.deadline);
        }
    }

    /// Handles the timer of an RC QP that may send.
    #[inline(never)]
    pub fn request_timer_fired(&mut self, qp: &mut Qp) {
        let requester = &mut qp.requester;
        requester.timer_set = false;
        if core::mem::take(&mut requester.rnr_wait)
            || requester.next_psn == requester.unacknowledged
            || requester.is_being_read(requester.oldest)
        {
            // The next run of the oldest request to retire will set the timer.
            return;
        }
        if timers::is_before(self.hw.ticks(), requester.deadline) {
            return self.set_ack_timer(qp);
        }
        let (psn, retries_left) =
            (requester.unacknowledged, requester.retry_limit - requester.setbacks.retries);
        if requester.pace != Pace::Probing {
            requester.pace = Pace::Cautious;
        }
        self.count(Tally::AckTimeouts);
        self.hw.log(Note::AckTimeout { qpn: qp.qpn, psn, retries_left });
        self.retry(qp, Fault::AckTimeout);
    }
}
