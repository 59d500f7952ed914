//! Queue pairs: posting work, and moving between states.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use ferronic_bindings::host::command::{ModifyQp, Opcode, QpState, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::work::{SendFlags, SendOpcode, SendWqe};
use ferronic_bindings::ids::{Psn, Qpn};

use super::completion_queue::SharedOutstanding;
use super::request::Posted;
use super::{
    CompletionQueue, ConnectOptions, Mtu, ProtectionDomain, QpOptions, ReceiveRequest, SendRequest,
    WorkRings,
};
use crate::congestion::Selection;
use crate::{Card, Error, Result, Route, lock};

/// A send queue and a receive queue. It is destroyed when the last clone is dropped, and work that
/// is still queued then gets no completion.
#[derive(Clone)]
pub struct QueuePair(Arc<Shared>);

struct Shared {
    // Declared first, so that the card has let go of the QP before its work is released.
    rings: WorkRings,
    sends: WorkQueue,
    receives: WorkQueue,
    options: QpOptions,
    /// The last transition that was asked for. The card may have failed the QP since. It is locked
    /// for a whole command, so posts go by their queue's own `is_open`.
    asked: Mutex<ModifyQp>,
    /// The congestion control that it has been given since its last reset, if not the default.
    congestion: Mutex<Option<Selection>>,
}

struct WorkQueue {
    name: &'static str,
    /// What opens it for requests.
    remedy: &'static str,
    qpn: Qpn,
    depth: usize,
    cq: CompletionQueue,
    outstanding: SharedOutstanding,
}

/// What the card says of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpStatus {
    /// Its state.
    pub state: QpState,
    /// What stopped it, if a fault did.
    pub fault: Option<Fault>,
}

impl ProtectionDomain {
    /// Makes a queue pair that reports to `send_cq` and `receive_cq`, which may be the same. It
    /// starts in [`QpState::Init`], so that receives can be posted before it connects.
    pub fn create_qp(
        &self,
        send_cq: &CompletionQueue,
        receive_cq: &CompletionQueue,
        options: &QpOptions,
    ) -> Result<QueuePair> {
        let rings = WorkRings::new(
            self,
            if options.qkey.is_some() { Transport::Ud } else { Transport::Rc },
            (options.send_depth, send_cq.ring()),
            (options.receive_depth, receive_cq.ring()),
        )?;
        let qpn = rings.qpn();
        let queue = |name, remedy, depth, cq: &CompletionQueue, receives| WorkQueue {
            name,
            remedy,
            qpn,
            depth,
            cq: cq.clone(),
            outstanding: cq.attach(qpn, receives),
        };
        let qp = QueuePair(Arc::new(Shared {
            rings,
            sends: queue("send", "connect it first", options.send_depth, send_cq, false),
            receives: queue(
                "receive",
                "initialise it first",
                options.receive_depth,
                receive_cq,
                true,
            ),
            options: *options,
            asked: Mutex::new(zerocopy::FromZeros::new_zeroed()),
            congestion: Mutex::default(),
        }));
        qp.init()?;
        Ok(qp)
    }
}

impl QueuePair {
    /// Its number.
    pub fn qpn(&self) -> Qpn {
        self.0.rings.qpn()
    }

    /// Its protection domain.
    pub fn pd(&self) -> &ProtectionDomain {
        self.0.rings.pd()
    }

    /// The card that it belongs to.
    pub fn card(&self) -> &Card {
        self.pd().card()
    }

    /// How many more requests the send queue takes. Polling a completion makes room.
    pub fn send_room(&self) -> usize {
        self.0.sends.room()
    }

    /// How many more requests the receive queue takes.
    pub fn receive_room(&self) -> usize {
        self.0.receives.room()
    }

    /// Posts one request to the send queue.
    pub fn post_send(&self, request: SendRequest) -> Result<()> {
        self.post_sends(&[request])
    }

    /// Posts requests to the send queue with one doorbell: all of them or, on an error, none.
    pub fn post_sends(&self, requests: &[SendRequest]) -> Result<()> {
        let Shared { rings, sends, options, .. } = &*self.0;
        let pushable = Cell::new(None);
        let write = |index, request: &SendRequest| {
            let wqe = request.encode(self.card(), options.qkey.is_some())?;
            rings.write_send(index, &wqe);
            pushable.set((options.qkey.is_none() && is_pushable(&wqe)).then_some(wqe));
            Ok(())
        };
        sends.post(requests, write, SendRequest::hold, |posted, queued| match pushable.get() {
            Some(wqe) if queued == 1 => rings.push_send(posted, &wqe),
            _ => rings.announce_sends(posted),
        })
    }

    /// Posts one request to the receive queue.
    pub fn post_receive(&self, request: ReceiveRequest) -> Result<()> {
        self.post_receives(&[request])
    }

    /// Posts requests to the receive queue with one doorbell: all of them or, on an error, none.
    pub fn post_receives(&self, requests: &[ReceiveRequest]) -> Result<()> {
        let Shared { rings, receives, .. } = &*self.0;
        let write = |index, request: &ReceiveRequest| {
            rings.write_receive(index, &request.encode(self.card())?);
            Ok(())
        };
        receives.post(requests, write, ReceiveRequest::hold, |posted, _| {
            rings.announce_receives(posted)
        })
    }

    /// Goes from reset to [`QpState::Init`].
    pub fn init(&self) -> Result<()> {
        let QpOptions { access, qkey, .. } = self.0.options;
        self.enter(QpState::Init, |change| {
            (change.access, change.qkey) = (access, qkey.unwrap_or(0))
        })
    }

    /// Starts to answer the queue pair `peer` at `route`, whose first packet has `first_psn`. The
    /// connection manager does this and the next step by itself. This step sets the congestion
    /// control and the type of service.
    pub fn ready_to_receive(
        &self,
        route: &Route,
        peer: Qpn,
        first_psn: Psn,
        options: &ConnectOptions,
    ) -> Result<()> {
        options.check()?;
        self.set_congestion(options)?;
        self.enter(QpState::ReadyToReceive, |change| {
            set_receiving(change, route, peer, first_psn, options)
        })
    }

    /// Starts to send, from `first_psn` on.
    pub fn ready_to_send(&self, first_psn: Psn, options: &ConnectOptions) -> Result<()> {
        options.check()?;
        if options.congestion_control.is_some()
            && self.card().congestion_of(options)? != *lock(&self.0.congestion)
        {
            let problem = "the congestion control is set by `ready_to_receive`; give it there too";
            return Err(Error::Invalid(problem.into()));
        }
        self.enter(QpState::ReadyToSend, |change| set_sending(change, first_psn, options))
    }

    /// [`ready_to_receive`](Self::ready_to_receive) and [`ready_to_send`](Self::ready_to_send) in
    /// one command.
    pub(crate) fn connect(
        &self,
        route: &Route,
        peer: Qpn,
        (receive_psn, send_psn): (Psn, Psn),
        options: &ConnectOptions,
    ) -> Result<()> {
        options.check()?;
        self.set_congestion(options)?;
        self.transition(Opcode::ConnectQp, QpState::ReadyToSend, |change| {
            set_receiving(change, route, peer, receive_psn, options);
            set_sending(change, send_psn, options);
        })
    }

    /// Takes a datagram queue pair from [`QpState::Init`] to sending messages of up to `mtu`.
    pub fn ready_for_datagrams(&self, mtu: Mtu) -> Result<()> {
        self.enter(QpState::ReadyToReceive, |change| change.mtu_log = mtu.log())?;
        self.enter(QpState::ReadyToSend, |_| {})
    }

    /// Finishes the sends that have started, and starts no more. An asynchronous event follows.
    pub fn drain(&self) -> Result<()> {
        self.enter(QpState::SendDrained, |_| {})
    }

    /// Sends again, after [`drain`](Self::drain) or after a datagram failed.
    pub fn resume(&self) -> Result<()> {
        self.enter(QpState::ReadyToSend, |_| {})
    }

    /// Enters [`QpState::Error`], in which all work, present and future, is flushed.
    pub fn fail(&self) -> Result<()> {
        self.enter(QpState::Error, |_| {})
    }

    /// Enters [`QpState::Reset`]. Queued work, and completions not yet polled, are discarded.
    pub fn reset(&self) -> Result<()> {
        self.enter(QpState::Reset, |_| {})
    }

    /// Asks the card for its state.
    pub fn query(&self) -> Result<QpStatus> {
        let (state, fault) = self.card().control().query_qp(self.qpn())?;
        Ok(QpStatus { state, fault })
    }

    pub(crate) fn is_unconnected_rc(&self) -> bool {
        let asked = lock(&self.0.asked);
        self.0.options.qkey.is_none() && asked.state == QpState::Init as u8
    }

    /// What the transitions so far have set, in the card's own form.
    #[doc(hidden)]
    pub fn attributes(&self) -> ModifyQp {
        *lock(&self.0.asked)
    }

    /// Makes a transition. Attributes that `set` leaves alone keep their last values.
    #[doc(hidden)]
    pub fn enter(&self, state: QpState, set: impl FnOnce(&mut ModifyQp)) -> Result<()> {
        self.transition(Opcode::ModifyQp, state, set)
    }

    fn transition(
        &self,
        opcode: Opcode,
        state: QpState,
        set: impl FnOnce(&mut ModifyQp),
    ) -> Result<()> {
        let mut asked = lock(&self.0.asked);
        let mut next = ModifyQp { qpn: self.qpn(), state: state as u8, ..*asked };
        set(&mut next);
        if state == QpState::Reset {
            // The card sets its indices to zero, and a doorbell must not follow that.
            self.open_queues_for(next.state);
        }
        let control = self.card().control();
        if opcode == Opcode::ConnectQp {
            control.connect_qp(&next)
        } else {
            control.modify_qp(&next)
        }
        .inspect_err(|_| self.open_queues_for(asked.state))?;
        self.open_queues_for(next.state);
        *asked = next;
        let has_new_peer = state == QpState::ReadyToReceive || opcode == Opcode::ConnectQp;
        if has_new_peer && self.0.options.qkey.is_none() {
            lock(&self.0.sends.outstanding).peer = Some(next.peer.ip.into());
        }
        if state == QpState::Reset {
            *lock(&self.0.congestion) = None;
            self.0.sends.cq.forget(self.qpn(), false);
            self.0.receives.cq.forget(self.qpn(), false);
        }
        Ok(())
    }

    /// Gives it the congestion control of a connection with these options, unless it has that.
    fn set_congestion(&self, options: &ConnectOptions) -> Result<()> {
        let (card, wanted) = (self.card(), self.card().congestion_of(options)?);
        // In any other state, the transition that follows is refused.
        if !self.is_unconnected_rc() || wanted == *lock(&self.0.congestion) {
            return Ok(());
        }
        card.control().set_congestion(self.qpn(), wanted)?;
        *lock(&self.0.congestion) = wanted;
        Ok(())
    }

    /// Lets each queue take requests, or not, as the state with this number does.
    fn open_queues_for(&self, state: u8) {
        lock(&self.0.sends.outstanding).is_open = state >= QpState::ReadyToSend as u8;
        lock(&self.0.receives.outstanding).is_open = state != QpState::Reset as u8;
    }
}

/// Sets what the move to [`QpState::ReadyToReceive`] reads.
fn set_receiving(
    change: &mut ModifyQp,
    route: &Route,
    peer: Qpn,
    first_psn: Psn,
    options: &ConnectOptions,
) {
    change.peer = route.encode(change.qpn, peer);
    change.peer.traffic_class = options.type_of_service.unwrap_or(route.traffic_class);
    change.peer_qpn = peer;
    change.receive_psn = first_psn.get();
    change.mtu_log = options.mtu.log();
    change.rnr_timer = options.rnr_timer;
    change.responder_resources = options.responder_resources;
}

/// Sets what the move from there to [`QpState::ReadyToSend`] reads.
fn set_sending(change: &mut ModifyQp, first_psn: Psn, options: &ConnectOptions) {
    change.send_psn = first_psn.get();
    change.initiator_depth = options.initiator_depth;
    change.ack_timeout = options.ack_timeout;
    change.retry_count = options.retry_count;
    change.rnr_retry = options.rnr_retry;
}

/// Whether a push holds all that the card needs of a WQE.
fn is_pushable(wqe: &SendWqe) -> bool {
    wqe.opcode <= SendOpcode::Read as u8
        && (wqe.count <= 1 || wqe.flags.contains(SendFlags::INLINE))
}

impl WorkQueue {
    fn room(&self) -> usize {
        self.depth - lock(&self.outstanding).requests.len()
    }

    fn post<R>(
        &self,
        requests: &[R],
        write: impl Fn(u32, &R) -> Result<()>,
        hold: impl Fn(&R) -> Posted,
        announce: impl FnOnce(u32, usize) -> Result<()>,
    ) -> Result<()> {
        let mut outstanding = lock(&self.outstanding);
        if !outstanding.is_open {
            let Self { qpn, name, remedy, .. } = self;
            return Err(Error::Invalid(format!("QP {qpn} takes no {name}s yet: {remedy}")));
        }
        if requests.is_empty() {
            return Ok(());
        }
        if requests.len() > self.depth - outstanding.requests.len() {
            return Err(Error::QueueFull { queue: self.name, qpn: self.qpn, depth: self.depth });
        }
        // The card reads no entry before its doorbell, so an error here leaves nothing behind.
        for (place, request) in requests.iter().enumerate() {
            write(outstanding.posted().wrapping_add(place as u32), request)?;
        }
        outstanding.requests.extend(requests.iter().map(hold));
        announce(outstanding.posted(), outstanding.requests.len())
    }
}

impl Drop for WorkQueue {
    fn drop(&mut self) {
        self.cq.forget(self.qpn, true);
    }
}

impl std::fmt::Debug for QueuePair {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("QueuePair").field(&self.qpn().get()).finish()
    }
}
