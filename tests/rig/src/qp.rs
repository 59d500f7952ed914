//! A raw host's queue pairs, each with a completion queue of its own.

use std::cell::{Cell, RefCell};
use std::net::Ipv4Addr;
use std::rc::Rc;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{
    CreateCq, CreateQp, ModifyQp, Opcode, QpState, Route, Transport,
};
use ferronic_bindings::host::completion::{Cqe, Fault, WcOpcode};
use ferronic_bindings::host::limits::{MAX_QPS, MAX_READS};
use ferronic_bindings::host::work::{ReceiveWqe, SendWqe, Sge};
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::ethernet::Mac;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::{ALL_RIGHTS, Grant, Host, PD, work};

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
    consumed: Cell<u32>,
    /// CQEs that have been read from the ring, and not yet asked for.
    polled: RefCell<Vec<Cqe>>,
}

impl Qp {
    /// A queue pair in the reset state, with rings of 16 entries.
    pub fn new(host: &Rc<Host>, transport: Transport) -> Self {
        let number = 5 * MAX_QPS + host.new_slot();
        let management = transport == Transport::Management;
        let qpn = if management { Qpn::MANAGEMENT } else { Qpn::new(number) };
        Self::with(host, transport, qpn, [4, 4, 6])
    }

    /// One with this number, and these sizes of its send, receive and completion rings.
    pub fn with(host: &Rc<Host>, transport: Transport, qpn: Qpn, logs: [u8; 3]) -> Self {
        let [send_log, receive_log, cq_log] = logs;
        let cq_bytes = size_of::<Cqe>() << cq_log;
        let iova = host.lend(cq_bytes, Grant::Write);
        let cq =
            CreateCq { iova, cq: qpn.slot(), entries_log: cq_log.into(), vector: CQ_VECTOR as u16 };
        host.command(Opcode::CreateCq, &cq);
        let arguments = CreateQp {
            qpn,
            transport: transport as u8,
            send_log,
            receive_log,
            send_iova: host.lend(size_of::<SendWqe>() << send_log, Grant::Read),
            receive_iova: host.lend(size_of::<ReceiveWqe>() << receive_log, Grant::Read),
            pd: PD.into(),
            send_cq: cq.cq as u16,
            receive_cq: cq.cq as u16,
            ..CreateQp::new_zeroed()
        };
        host.command(Opcode::CreateQp, &arguments);
        let [sends, receives, consumed] = [host.machine.first_index(); 3].map(Cell::new);
        let (host, polled) = (host.clone(), RefCell::default());
        Self { host, qpn, arguments, cq, sends, receives, consumed, polled }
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
        for ring in [self.arguments.send_iova, self.arguments.receive_iova, self.cq.iova] {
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
    pub fn post(&self, wqes: &[SendWqe]) {
        let CreateQp { send_iova, send_log, .. } = self.arguments;
        wqes.iter().for_each(|wqe| self.push(send_iova, send_log, &self.sends, wqe.as_bytes()));
        self.ring(bar::SEND_DOORBELLS, self.sends.get());
    }

    /// Posts a receive.
    pub fn post_receive(&self, sges: &[Sge]) {
        let CreateQp { receive_iova, receive_log, .. } = self.arguments;
        self.push(receive_iova, receive_log, &self.receives, work::list(sges).as_bytes());
        self.ring(bar::RECEIVE_DOORBELLS, self.receives.get());
    }

    fn push(&self, ring: u64, entries_log: u8, posted: &Cell<u32>, wqe: &[u8]) {
        let entry = posted.replace(posted.get().wrapping_add(1)) % (1 << entries_log);
        self.host.memory.store(ring + u64::from(entry) * wqe.len() as u64, wqe);
    }

    /// Writes its word in a page of doorbells.
    pub fn ring(&self, page: u32, value: u32) {
        self.host.write(page + 4 * self.qpn.slot(), value);
    }

    /// Takes the CQEs that are in memory now, and lets no time pass.
    pub fn poll(&self) -> Vec<Cqe> {
        let mut cqes = self.polled.take();
        let before = self.consumed.get();
        loop {
            let entry = u64::from(self.consumed.get() % (1 << self.cq.entries_log));
            let iova = self.cq.iova + entry * size_of::<Cqe>() as u64;
            let bytes = self.host.memory.load(iova, size_of::<Cqe>());
            let cqe = Cqe::read_from_bytes(&bytes).expect("that is the size of a CQE");
            if cqe.sequence != self.consumed.get().wrapping_add(1) {
                break;
            }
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
