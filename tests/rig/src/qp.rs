//! A raw host's queue pairs, each with a completion queue of its own.

use std::cell::{Cell, RefCell};
use std::net::Ipv4Addr;
use std::rc::Rc;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{
    CreateCq, CreateQp, ModifyQp, Opcode, QpFlags, QpState, Route, Transport,
};
use ferronic_bindings::host::completion::{Cqe, Fault, WcOpcode};
use ferronic_bindings::host::limits::{MAX_QPS, MAX_READS};
use ferronic_bindings::host::work::{SendWqe, Sge};
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::ethernet::Mac;
use zerocopy::{FromZeros, IntoBytes};

use crate::work::Wide;
use crate::{ALL_RIGHTS, Grant, Host, PD, Srq, cq, work};

/// Where both directions start, so that the fourth packet of each takes the PSN through its wrap.
pub const FIRST_PSN: Psn = Psn::new(0xFF_FFFD);
/// The path MTU, unless a test chooses another.
pub const MTU: usize = 256;
/// The Q_Key of every UD queue pair.
pub const QKEY: u32 = 0x1234_5678;
/// The vector of every completion queue.
pub const CQ_VECTOR: u32 = 1;

/// The way to a station.
pub fn route(ip: Ipv4Addr, mac: Mac) -> Route {
    let [a, b, low @ ..] = mac;
    Route {
        ip: ip.to_bits(),
        mac_low: u32::from_be_bytes(low),
        mac_high: u16::from_be_bytes([a, b]),
        source_port: 0xC123,
        hop_limit: 64,
        ..Route::new_zeroed()
    }
}

/// Attributes that allow everything, retry as often as possible and run no ACK timer.
pub fn attributes(peer: Route, peer_qpn: Qpn) -> ModifyQp {
    ModifyQp {
        mtu_log: MTU.ilog2() as u8,
        access: ALL_RIGHTS,
        qkey: QKEY,
        peer_qpn,
        peer,
        receive_psn: FIRST_PSN.get(),
        send_psn: FIRST_PSN.get(),
        rnr_timer: 1,
        responder_resources: MAX_READS as u8,
        initiator_depth: MAX_READS as u8,
        retry_count: 7,
        rnr_retry: 7,
        ..ModifyQp::new_zeroed()
    }
}

/// The queues of a new queue pair.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    /// Its number, if the test minds.
    pub qpn: Option<Qpn>,
    /// The sizes of its send, receive and completion rings, as powers of two.
    pub logs: [u8; 3],
    /// Whether its own rings are wide.
    pub is_wide: bool,
    /// Where it takes its receives, if it has no ring for them.
    pub srq: Option<&'a Srq>,
    /// Whether its CQEs have timestamps.
    pub has_timestamps: bool,
}

impl Default for Shape<'_> {
    fn default() -> Self {
        Self { qpn: None, logs: [4, 4, 6], is_wide: false, srq: None, has_timestamps: false }
    }
}

/// A queue pair.
pub struct Qp {
    /// Its host.
    pub host: Rc<Host>,
    /// Its number.
    pub qpn: Qpn,
    /// How it was made.
    pub arguments: CreateQp,
    /// How its completion queue was made.
    pub cq: CreateCq,
    /// Send WQEs ever posted.
    pub sends: Cell<u32>,
    /// Receive WQEs ever posted.
    pub receives: Cell<u32>,
    /// The timestamp of each CQE that has been read.
    pub timestamps: RefCell<Vec<u64>>,
    /// Where its CQEs go now.
    cq_ring: Cell<CreateCq>,
    consumed: Cell<u32>,
    /// CQEs that have been read from the ring, and not yet asked for.
    polled: RefCell<Vec<Cqe>>,
}

impl Qp {
    /// A queue pair in the reset state, with narrow rings of 16 entries.
    pub fn new(host: &Rc<Host>, transport: Transport) -> Self {
        Self::shaped(host, transport, Shape::default())
    }

    /// One with wide rings.
    pub fn wide(host: &Rc<Host>, transport: Transport) -> Self {
        Self::shaped(host, transport, Shape { is_wide: true, ..Shape::default() })
    }

    /// One with this number, and these sizes of its send, receive and completion rings.
    pub fn with(host: &Rc<Host>, transport: Transport, qpn: Qpn, logs: [u8; 3]) -> Self {
        Self::shaped(host, transport, Shape { qpn: Some(qpn), logs, ..Shape::default() })
    }

    /// Any other.
    pub fn shaped(host: &Rc<Host>, transport: Transport, shape: Shape) -> Self {
        let Shape { qpn, logs: [send_log, receive_log, cq_log], is_wide, srq, .. } = shape;
        let qpn = qpn.unwrap_or_else(|| {
            let number = 5 * MAX_QPS + host.new_slot();
            if transport == Transport::Management { Qpn::MANAGEMENT } else { Qpn::new(number) }
        });
        let cq = cq::give_ring(host, Opcode::CreateCq, qpn.slot(), cq_log, shape.has_timestamps);
        let send_bytes = if is_wide { size_of::<Wide>() } else { size_of::<SendWqe>() };
        let receive_bytes = work::receive(&[], is_wide).len();
        let arguments = CreateQp {
            qpn,
            transport: transport as u8,
            send_log,
            receive_log: if srq.is_some() { 0 } else { receive_log },
            send_iova: host.lend(send_bytes << send_log, Grant::Read),
            receive_iova: match srq {
                Some(_) => 0,
                None => host.lend(receive_bytes << receive_log, Grant::Read),
            },
            pd: PD.into(),
            send_cq: cq.cq as u16,
            receive_cq: cq.cq as u16,
            flags: QpFlags::WIDE_SENDS.when(is_wide)
                | srq.map_or(QpFlags::WIDE_RECEIVES.when(is_wide), |_| QpFlags::SHARED_RECEIVES),
            srq: srq.map_or(0, |srq| srq.arguments.srq),
            ..CreateQp::new_zeroed()
        };
        host.command(Opcode::CreateQp, &arguments);
        let [sends, receives, consumed] = [host.machine.first_index(); 3].map(Cell::new);
        let (host, cq_ring, (timestamps, polled)) = (host.clone(), cq.into(), Default::default());
        Self { host, qpn, arguments, cq, sends, receives, timestamps, cq_ring, consumed, polled }
    }

    /// Whether it has these flags.
    pub fn has(&self, flags: QpFlags) -> bool {
        self.arguments.flags.contains(flags)
    }

    /// Moves its CQ to a new ring. From then on, touching the old one is a stray access.
    pub fn resize_cq(&self, entries_log: u8) {
        let (old, has_timestamps) = (self.cq_ring.get(), self.cq.has_timestamps != 0);
        let new = cq::give_ring(&self.host, Opcode::ResizeCq, old.cq, entries_log, has_timestamps);
        self.host.memory.revoke(old.iova);
        self.polled.replace(self.poll());
        self.cq_ring.set(new);
    }

    /// Makes one transition.
    #[track_caller]
    pub fn enter(&self, state: QpState, attributes: &ModifyQp) {
        let attributes = ModifyQp { qpn: self.qpn, state: state as u8, ..*attributes };
        self.host.command(Opcode::ModifyQp, &attributes);
        if state == QpState::Reset {
            self.sends.set(self.host.machine.first_index());
            self.receives.set(self.host.machine.first_index());
        }
    }

    /// Takes it from reset to ready to send.
    pub fn start(&self, attributes: &ModifyQp) {
        for state in [QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend] {
            self.enter(state, attributes);
        }
    }

    /// Destroys it and its completion queue. From then on, touching a ring is a stray access.
    pub fn destroy(&self) {
        self.host.command(Opcode::DestroyQp, &self.qpn);
        for ring in [self.arguments.send_iova, self.arguments.receive_iova, self.cq_ring.get().iova]
        {
            self.host.memory.revoke(ring);
        }
        self.host.command(Opcode::DestroyCq, &self.cq.cq);
    }

    /// Its state and the fault that stopped it, once the card is at rest.
    pub fn state(&self) -> (QpState, Option<Fault>) {
        self.host.machine.settle();
        let [state, fault] = self.host.command(Opcode::QueryQp, &self.qpn);
        (QpState::from_raw(state as u8).expect("the state is known"), Fault::from_raw(fault as u8))
    }

    /// Posts send WQEs, with one doorbell.
    pub fn post(&self, wqes: &[impl Into<Wide> + Copy]) {
        let CreateQp { send_iova, send_log, .. } = self.arguments;
        for wqe in wqes.iter().map(|&wqe| wqe.into()) {
            if self.has(QpFlags::WIDE_SENDS) {
                let slots = send_iova + ((wqe.data.len() as u64) << send_log);
                self.host.push(slots, send_log, &self.sends.clone(), &wqe.data);
                self.host.push(send_iova, send_log, &self.sends, wqe.entry.as_bytes());
            } else {
                self.host.push(send_iova, send_log, &self.sends, wqe.narrow().as_bytes());
            }
        }
        self.ring(bar::SEND_DOORBELLS, self.sends.get());
    }

    /// Posts a receive.
    pub fn post_receive(&self, sges: &[Sge]) {
        let CreateQp { receive_iova, receive_log, .. } = self.arguments;
        let wqe = work::receive(sges, self.has(QpFlags::WIDE_RECEIVES));
        self.host.push(receive_iova, receive_log, &self.receives, &wqe);
        self.ring(bar::RECEIVE_DOORBELLS, self.receives.get());
    }

    /// Writes its word in a page of doorbells.
    pub fn ring(&self, page: u32, value: u32) {
        self.host.write(page + 4 * self.qpn.slot(), value);
    }

    /// Takes the CQEs that are in memory now, and lets no time pass.
    pub fn poll(&self) -> Vec<Cqe> {
        let mut cqes = self.polled.take();
        let before = self.consumed.get();
        while let Some((cqe, time)) =
            cq::entry(&self.host, &self.cq_ring.get(), self.consumed.get())
        {
            self.timestamps.borrow_mut().extend(time);
            assert_eq!(cqe.qpn, self.qpn, "{cqe:?}");
            assert_eq!(cqe.status == 0, self.host.saw(cqe.fault).is_none(), "{cqe:?}");
            self.consumed.set(cqe.sequence);
            cqes.push(cqe);
        }
        if self.consumed.get() != before {
            self.ring(bar::CQ_CONSUMED, self.consumed.get());
        }
        cqes
    }

    fn completions(&self, receives: bool) -> Vec<Cqe> {
        self.host.machine.settle();
        let (wanted, others) = self.poll().into_iter().partition(|cqe| is_receive(cqe) == receives);
        self.polled.replace(others);
        wanted
    }

    /// Takes the send queue's CQEs, once the card is at rest.
    pub fn send_cqes(&self) -> Vec<Cqe> {
        self.completions(false)
    }

    /// Takes the receive queue's.
    pub fn receive_cqes(&self) -> Vec<Cqe> {
        self.completions(true)
    }

    /// The index and the fault of each send that has completed.
    pub fn ended_sends(&self) -> Vec<(u32, Option<Fault>)> {
        self.send_cqes().iter().map(|cqe| (cqe.index, Fault::from_raw(cqe.fault))).collect()
    }

    /// The same for receives.
    pub fn ended_receives(&self) -> Vec<(u32, Option<Fault>)> {
        self.receive_cqes().iter().map(|cqe| (cqe.index, Fault::from_raw(cqe.fault))).collect()
    }

    /// The indices of the sends that have completed, all of which must have succeeded.
    #[track_caller]
    pub fn sent(&self) -> Vec<u32> {
        let ended = self.ended_sends();
        assert!(ended.iter().all(|(_, fault)| fault.is_none()), "a send failed: {ended:?}");
        ended.iter().map(|&(index, _)| index).collect()
    }

    /// The lengths of the receives that have completed, all of which must have succeeded.
    #[track_caller]
    pub fn received(&self) -> Vec<u32> {
        let cqes = self.receive_cqes();
        assert!(cqes.iter().all(|cqe| cqe.status == 0), "a receive failed: {cqes:?}");
        cqes.iter().map(|cqe| cqe.length).collect()
    }
}

/// Whether a CQE is from a receive queue.
pub fn is_receive(cqe: &Cqe) -> bool {
    cqe.opcode >= WcOpcode::Receive as u8
}
