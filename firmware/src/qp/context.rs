//! A QP's context, and what it does about a notification or a failure.
//!
//! Every method relies on the QP being the hardware's current one.

use ferronic_bindings::card::words::NotificationFlags;
use ferronic_bindings::host::command::{Access, CreateQp, QpState, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::limits::MAX_ETHERNET_FRAME;

use crate::counters;
use crate::hal::{
    CurrentQp, Dma, Events, ExpectedResponses, Hardware, Reports, RoundTripTimer, Side, WorkQueue,
};
use crate::queues::fault::{self, ErrorTarget, Failure};
use crate::queues::receive::ReceiveQueue;
use crate::queues::send::SendQueue;
use crate::queues::timers::Timer;
use crate::queues::{Resources, cq};
use crate::transport::cnp::Notifier;
use crate::transport::requester::{Requester, RequesterState};
use crate::transport::responder::{Responder, ResponderState};
use crate::transport::{Attributes, unreliable};

pub struct Qp {
    /// It is an RC QP that may receive. Hardware then gives its events straight to `qp::events`.
    pub is_connected: bool,
    pub attributes: Attributes,
    pub sq: SendQueue,
    pub rq: ReceiveQueue,
    pub requester: RequesterState,
    pub responder: ResponderState,
    pub notifier: Notifier,
    pub unreliable: unreliable::Sender,
    /// What stopped it.
    pub fault: Option<Fault>,
    /// What made it, and makes it again after a reset.
    pub arguments: CreateQp,
}

impl Qp {
    /// A QP in the reset state. Its queues are closed until it leaves that.
    #[inline(always)]
    pub fn new(hw: impl Hardware, arguments: &CreateQp, transport: Transport) -> Self {
        let (qpn, pd) = (arguments.qpn, arguments.pd);
        // Hardware must not cut a frame into packets.
        let (mtu, mtu_log) =
            if transport == Transport::Ethernet { (MAX_ETHERNET_FRAME, 13) } else { (4096, 12) };
        CurrentQp(hw).set_identity(qpn, [arguments.send_cq, arguments.receive_cq]);
        CurrentQp(hw).set_settings(pd, mtu_log, None);
        ExpectedResponses(hw).clear();
        RoundTripTimer(hw).forget();
        let sq = SendQueue::new(hw, arguments);
        Self {
            is_connected: false,
            attributes: Attributes {
                qpn,
                slot: qpn.slot(),
                pd,
                qkey: 0,
                peer_ip: 0,
                mtu,
                mtu_log,
                access: Access::NONE,
                transport,
                state: QpState::Reset,
            },
            requester: RequesterState::new(&sq),
            sq,
            rq: ReceiveQueue::new(hw),
            responder: ResponderState::new(hw),
            notifier: Notifier::default(),
            unreliable: unreliable::Sender::default(),
            fault: None,
            arguments: *arguments,
        }
    }

    #[inline(always)]
    pub fn requester<'a, H>(&'a mut self, hw: H, hart: &'a mut Resources) -> Requester<'a, H> {
        Requester { hw, qp: &self.attributes, sq: &mut self.sq, state: &mut self.requester, hart }
    }

    #[inline(always)]
    pub fn responder<'a, H>(&'a mut self, hw: H, hart: &'a mut Resources) -> Responder<'a, H> {
        Responder { hw, qp: &self.attributes, rq: &mut self.rq, state: &mut self.responder, hart }
    }

    /// Acts on what a part of the QP has returned.
    #[inline(always)]
    pub fn check(&mut self, hw: impl Hardware, hart: &mut Resources, result: Result<(), Failure>) {
        if let Err(failure) = result {
            self.fail(hw, hart, failure);
        }
    }

    /// Stops the QP for a fault. Only its first fault is reported.
    #[cold]
    #[inline(never)]
    pub fn fail(&mut self, hw: impl Hardware, hart: &mut Resources, failure: Failure) {
        let (Failure(fault, target), qpn) = (failure, self.attributes.qpn);
        if matches!(self.attributes.state, QpState::Reset | QpState::Error) {
            return;
        }
        self.fault = Some(fault);
        match target {
            ErrorTarget::Send(index) => self.sq.error = Some((index, fault)),
            ErrorTarget::Receive => self.rq.error = Some(fault),
            ErrorTarget::Event => Reports(hw).event(fault::event(fault), qpn.get(), Some(fault)),
        }
        if matches!(self.attributes.transport, Transport::Uc | Transport::Ud | Transport::Ethernet)
            && matches!(target, ErrorTarget::Send(_))
        {
            self.attributes.state = QpState::SendError;
            Events(hw).resume(self.attributes.slot);
        } else {
            self.halt(hw, hart, QpState::Error);
        }
        Reports(hw).count(counters::QP_ERRORS);
        log!(warn, "QP {=u32} failed: {=str}", qpn.get(), fault.name());
    }

    /// Ends its traffic. Its work is flushed when it is resumed. Responses that have been queued still
    /// leave, since a NAK may be among them.
    #[inline(never)]
    pub fn halt(&mut self, hw: impl Hardware, hart: &mut Resources, state: QpState) {
        let Attributes { pd, mtu_log, slot, .. } = self.attributes;
        self.attributes.state = state;
        if core::mem::take(&mut self.is_connected) || self.attributes.transport == Transport::Uc {
            CurrentQp(hw).set_settings(pd, mtu_log, None);
            Dma(hw).stop_placing();
        }
        self.sq.stream.abort(hw);
        self.requester(hw, hart).halt();
        WorkQueue(hw, Side::Receive).watch();
        hart.alarms.cancel(hw, Timer::Qp(slot));
        Events(hw).resume(slot);
    }

    /// Takes the news in a notification. What follows from it is left to [`Self::advance`].
    #[inline(always)]
    pub fn handle_news(
        &mut self,
        hw: impl Hardware,
        hart: &mut Resources,
        flags: NotificationFlags,
    ) {
        const FAULTS: NotificationFlags = NotificationFlags(
            NotificationFlags::BAD_DOORBELL.0
                | NotificationFlags::REQUEST_FAULT.0
                | NotificationFlags::RESPONSE_FAULT.0
                | NotificationFlags::WRITE_FAULT.0
                | NotificationFlags::SEND_CQ_OVERFLOW.0
                | NotificationFlags::RECEIVE_CQ_OVERFLOW.0,
        );
        if flags.intersects(FAULTS) {
            self.handle_faults(hw, hart, flags);
        }
        if flags.contains(NotificationFlags::MARKED) && self.is_connected {
            self.notifier.handle_mark(hw);
        }
        if flags.contains(NotificationFlags::SILENCE) && self.is_connected {
            self.requester(hw, hart).handle_silence();
        }
        if flags.contains(NotificationFlags::RETIRED) {
            self.sq.stream.handle_retirement();
            self.responder.stream.handle_retirement();
            self.unreliable.handle_retirement(hw, &self.sq);
        }
    }

    /// Handles a CNP from the peer of a connected QP.
    #[inline(never)]
    pub fn handle_cnp(&mut self, hw: impl Hardware, hart: &mut Resources) {
        let is_responding = self.responder.is_answering();
        self.requester(hw, hart).handle_cnp(is_responding);
        self.responder.is_slow = self.requester.feedback.is_slow();
    }

    /// Handles the timer of its congestion control.
    pub fn handle_congestion_timer(&mut self, hw: impl Hardware, hart: &mut Resources) {
        self.requester(hw, hart).handle_congestion_timer();
        self.responder.is_slow = self.requester.feedback.is_slow();
    }

    #[cold]
    #[inline(never)]
    fn handle_faults(&mut self, hw: impl Hardware, hart: &mut Resources, flags: NotificationFlags) {
        let event = |fault| Failure(fault, ErrorTarget::Event);
        if flags.contains(NotificationFlags::WRITE_FAULT) {
            // The host has turned bus mastering off. The card acknowledges nothing more until its reset.
            self.fail(hw, hart, event(Fault::DmaWriteFault));
        }
        for (flag, cq) in [
            (NotificationFlags::SEND_CQ_OVERFLOW, self.arguments.send_cq),
            (NotificationFlags::RECEIVE_CQ_OVERFLOW, self.arguments.receive_cq),
        ] {
            if flags.contains(flag) {
                cq::report_overflow(hw, cq.into());
                self.fail(hw, hart, event(Fault::CqOverflow));
            }
        }
        if flags.contains(NotificationFlags::BAD_DOORBELL) {
            Reports(hw).count(counters::BAD_DOORBELLS);
            self.fail(hw, hart, event(Fault::BadDoorbell));
        }
        if flags.contains(NotificationFlags::RESPONSE_FAULT) && self.is_connected {
            self.responder(hw, hart).handle_unreadable();
        }
        if flags.contains(NotificationFlags::REQUEST_FAULT) {
            match self.attributes.transport {
                Transport::Rc if self.is_connected => self.requester(hw, hart).handle_unreadable(),
                Transport::Uc | Transport::Ud | Transport::Ethernet => {
                    let target = ErrorTarget::send(self.sq.completed);
                    self.fail(hw, hart, Failure(Fault::DmaReadFault, target));
                }
                // QP1's agent fails only that MAD.
                Transport::Rc | Transport::Management => {}
            }
        }
    }

    /// Does all that any QP but QP1 can do now, in any state.
    #[inline(never)]
    pub fn advance(&mut self, hw: impl Hardware, hart: &mut Resources) {
        if self.is_connected {
            let mut responder = self.responder(hw, hart);
            responder.complete_held_receive();
            let result = responder.respond().and_then(|()| {
                let mut requester = self.requester(hw, hart);
                if requester.is_idle() { Ok(()) } else { requester.advance() }
            });
            return self.check(hw, hart, result);
        }
        match self.attributes.state {
            QpState::Reset | QpState::Init | QpState::ReadyToReceive => {}
            QpState::ReadyToSend | QpState::SendDrained => {
                let result = self.unreliable.advance(hw, &self.attributes, &mut self.sq, hart);
                self.check(hw, hart, result);
            }
            QpState::SendError => _ = self.flush_sends(hw, hart),
            QpState::Error => {
                self.flush_sends(hw, hart);
                if self.responder(hw, hart).complete_held_receive() {
                    self.rq.flush(hw, self.attributes.qpn);
                }
            }
        }
    }

    /// Completes the sends of a QP that has failed: those that had succeeded, and then a batch of the
    /// rest. Returns whether there are more to flush at once.
    #[cold]
    pub fn flush_sends(&mut self, hw: impl Hardware, hart: &mut Resources) -> bool {
        let slot = self.attributes.slot;
        if self.unreliable.is_busy || !self.sq.stream.await_idle(hw, &mut hart.scheduler, slot) {
            return false;
        }
        if self.attributes.transport == Transport::Rc {
            self.requester(hw, hart).complete();
        }
        let has_more = self.sq.flush(hw, slot);
        self.requester.forget_sends(&self.sq);
        self.unreliable.forget_send();
        has_more
    }
}
