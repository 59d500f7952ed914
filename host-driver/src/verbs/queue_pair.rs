//! Queue pairs: posting work, and moving between states.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use ferronic_bindings::host::command::{ModifyQp, QpState, Transport};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::host::work::{SendFlags, SendOpcode, SendWqe};
use ferronic_bindings::ids::{Psn, Qpn};

use super::completion_queue::{Requests, SharedOutstanding};
use super::request::Posted;
use super::{
    CompletionQueue, ConnectOptions, Mtu, ProtectionDomain, QpAttributes, QpChange, QpOptions,
    ReceiveRequest, SendRequest, SharedReceiveQueue, WorkRings,
};
use crate::card::ControlPlane;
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
    asked: Mutex<QpAttributes>,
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

/// The most that one request of a queue pair may have, which is at least what its options asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpCapacities {
    /// Slices of a send request.
    pub send_slices: usize,
    /// Slices of a receive request, or zero with a shared receive queue.
    pub receive_slices: usize,
    /// Bytes that a send request carries inline.
    pub inline_bytes: usize,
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
        self.make_qp([send_cq, receive_cq], None, options)
    }

    /// Like [`create_qp`](Self::create_qp), but it takes its receives from `srq`, and has no receive queue
    /// of its own.
    pub fn create_qp_with_srq(
        &self,
        send_cq: &CompletionQueue,
        receive_cq: &CompletionQueue,
        srq: &SharedReceiveQueue,
        options: &QpOptions,
    ) -> Result<QueuePair> {
        self.make_qp([send_cq, receive_cq], Some(srq), &options.receive_depth(0))
    }

    fn make_qp(
        &self,
        [send_cq, receive_cq]: [&CompletionQueue; 2],
        srq: Option<&SharedReceiveQueue>,
        options: &QpOptions,
    ) -> Result<QueuePair> {
        let rings = WorkRings::new(self, options, [send_cq.ring(), receive_cq.ring()], srq)?;
        let qpn = rings.qpn();
        let queue = |name, remedy, depth, cq: &CompletionQueue| WorkQueue {
            name,
            remedy,
            qpn,
            depth,
            cq: cq.clone(),
            outstanding: SharedOutstanding::default(),
        };
        let sends = queue("send", "connect it first", options.send_depth, send_cq);
        let receives = queue("receive", "initialise it first", options.receive_depth, receive_cq);
        send_cq.attach(qpn, false, Requests::Own(sends.outstanding.clone()));
        let received = match srq {
            Some(srq) => Requests::Shared(srq.outstanding().clone()),
            None => Requests::Own(receives.outstanding.clone()),
        };
        receive_cq.attach(qpn, true, received);
        let qp = QueuePair(Arc::new(Shared {
            rings,
            sends,
            receives,
            options: *options,
            asked: Mutex::new(QpAttributes::NEW),
            congestion: Mutex::default(),
        }));
        if !options.starts_in_reset {
            // The card has made that move already.
            qp.transition(&qp.change_to_init(), |_, _| Ok(()))?;
        }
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

    /// The shared receive queue that it takes its receives from.
    pub fn srq(&self) -> Option<&SharedReceiveQueue> {
        self.0.rings.srq()
    }

    /// The most that one of its requests may have.
    pub fn capacities(&self) -> QpCapacities {
        self.0.rings.capacities()
    }

    /// Whether it would outlive this handle, since there is a clone or a connection holds it.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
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
    #[inline]
    pub fn post_send(&self, request: SendRequest) -> Result<()> {
        self.post_sends(&[request])
    }

    /// Posts requests to the send queue with one doorbell: all of them or, on an error, none.
    pub fn post_sends(&self, requests: &[SendRequest]) -> Result<()> {
        let Shared { rings, sends, options, .. } = &*self.0;
        let (pushable, capacities) = (Cell::new(None), rings.capacities());
        let write = |index, request: &SendRequest| {
            let wqe = request.encode(self.card(), options.transport, &capacities)?;
            rings.write_send(index, &wqe);
            rings.write_rest_of_send(index, request);
            pushable.set((self.is_rc() && is_pushable(&wqe)).then_some(wqe));
            Ok(())
        };
        sends.post(requests, write, SendRequest::hold, |posted, queued| match pushable.get() {
            Some(wqe) if queued == 1 => rings.push_send(posted, &wqe),
            _ => rings.announce_sends(posted),
        })
    }

    /// Posts one request to the receive queue.
    #[inline]
    pub fn post_receive(&self, request: ReceiveRequest) -> Result<()> {
        self.post_receives(&[request])
    }

    /// Posts requests to the receive queue with one doorbell: all of them or, on an error, none.
    pub fn post_receives(&self, requests: &[ReceiveRequest]) -> Result<()> {
        let Shared { rings, receives, .. } = &*self.0;
        if rings.srq().is_some() {
            let problem = format!("QP {} has a shared receive queue: post to that", self.qpn());
            return Err(Error::Invalid(problem));
        }
        let write = |index, request: &ReceiveRequest| rings.write_receive_request(index, request);
        receives.post(requests, write, ReceiveRequest::hold, |posted, _| {
            rings.announce_receives(posted)
        })
    }

    /// Goes from reset to [`QpState::Init`].
    pub fn init(&self) -> Result<()> {
        self.modify(&self.change_to_init())
    }

    fn change_to_init(&self) -> QpChange {
        let QpOptions { access, qkey, .. } = self.0.options;
        QpChange::to(QpState::Init).access(access).qkey(qkey)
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
        let change = QpChange::to(QpState::ReadyToReceive);
        self.transition(&change.receiving(route, peer, first_psn, options), ControlPlane::modify_qp)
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
        let change = QpChange::to(QpState::ReadyToSend).sending(first_psn, options);
        self.transition(&change, ControlPlane::modify_qp)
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
        let change = QpChange::to(QpState::ReadyToSend).sending(send_psn, options);
        self.transition(
            &change.receiving(route, peer, receive_psn, options),
            ControlPlane::connect_qp,
        )
    }

    /// Takes a datagram queue pair from [`QpState::Init`] to sending messages of up to `mtu`.
    pub fn ready_for_datagrams(&self, mtu: Mtu) -> Result<()> {
        self.modify(&QpChange::to(QpState::ReadyToReceive).mtu(mtu))?;
        self.modify(&QpChange::to(QpState::ReadyToSend))
    }

    /// Takes [an Ethernet queue pair](QpOptions::ethernet) from [`QpState::Init`] to sending and
    /// receiving frames.
    pub fn ready_for_frames(&self) -> Result<()> {
        self.modify(&QpChange::to(QpState::ReadyToReceive))?;
        self.modify(&QpChange::to(QpState::ReadyToSend))
    }

    /// Finishes the sends that have started, and starts no more. An asynchronous event follows.
    pub fn drain(&self) -> Result<()> {
        self.modify(&QpChange::to(QpState::SendDrained))
    }

    /// Sends again, after [`drain`](Self::drain) or after a send of an unreliable queue pair failed.
    pub fn resume(&self) -> Result<()> {
        self.modify(&QpChange::to(QpState::ReadyToSend))
    }

    /// Enters [`QpState::Error`], in which all work, present and future, is flushed.
    pub fn fail(&self) -> Result<()> {
        self.modify(&QpChange::to(QpState::Error))
    }

    /// Enters [`QpState::Reset`]. Queued work, and completions not yet polled, are discarded.
    pub fn reset(&self) -> Result<()> {
        self.modify(&QpChange::to(QpState::Reset))
    }

    /// Asks the card for its state.
    pub fn query(&self) -> Result<QpStatus> {
        let (state, fault) = self.card().control().query_qp(self.qpn())?;
        Ok(QpStatus { state, fault })
    }

    pub(crate) fn is_unconnected_rc(&self) -> bool {
        let asked = lock(&self.0.asked);
        self.is_rc() && asked.state == QpState::Init
    }

    fn is_rc(&self) -> bool {
        self.0.options.transport == Transport::Rc
    }

    fn is_connection(&self) -> bool {
        matches!(self.0.options.transport, Transport::Rc | Transport::Uc)
    }

    /// What its transitions have set so far.
    pub fn attributes(&self) -> QpAttributes {
        *lock(&self.0.asked)
    }

    /// Makes any transition, as `ibv_modify_qp` does. The methods above are the usual ones.
    ///
    /// An attribute that the transition does not take is [`Error::Invalid`], and what the card
    /// objects to is [`Error::Refused`]. Either way the attributes stay as they were. A queue pair
    /// that is given its peer here has [the card's](Card::set_congestion_control) congestion control.
    pub fn modify(&self, change: &QpChange) -> Result<()> {
        let from = self.attributes().state;
        change.check(from)?;
        if (from, change.state) == (QpState::Init, QpState::ReadyToReceive) && self.is_connection()
        {
            if change.peer.is_none() {
                return Err(Error::Invalid(format!("QP {} needs a `peer`", self.qpn())));
            }
            self.set_congestion(&ConnectOptions::default())?;
        }
        self.transition(change, ControlPlane::modify_qp)
    }

    fn transition(
        &self,
        change: &QpChange,
        command: fn(&ControlPlane, &ModifyQp) -> Result<()>,
    ) -> Result<()> {
        let mut asked = lock(&self.0.asked);
        let next = asked.after(change);
        if next.state == QpState::Reset {
            // The card sets its indices to zero, and a doorbell must not follow that.
            self.open_queues_for(next.state);
        }
        command(self.card().control(), &next.encode(self.qpn()))
            .inspect_err(|_| self.open_queues_for(asked.state))?;
        *asked = next;
        if let Some((route, ..)) = change.peer.filter(|_| self.is_rc()) {
            lock(&self.0.sends.outstanding).peer = Some(route.ip);
        }
        self.open_queues_for(next.state);
        if next.state == QpState::Reset {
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

    /// Lets each queue take requests, or not, as `state` does.
    fn open_queues_for(&self, state: QpState) {
        lock(&self.0.sends.outstanding).is_open = state as u8 >= QpState::ReadyToSend as u8;
        lock(&self.0.receives.outstanding).is_open = state != QpState::Reset;
    }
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
