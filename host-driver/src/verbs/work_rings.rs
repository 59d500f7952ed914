//! A QP as the card knows it: a number and two rings. The caller tracks what is in them.

use std::sync::Arc;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{Access, CreateQp, ModifyQp, QpState, Transport};
use ferronic_bindings::host::limits::QUEUE_ALIGN;
use ferronic_bindings::host::work::{ReceiveWqe, SendWqe};
use ferronic_bindings::ids::Qpn;
use zerocopy::FromZeros;

use super::{CompletionRing, ProtectionDomain, ring_log};
use crate::Result;
use crate::dma::DmaMemory;

pub(crate) struct WorkRings {
    pd: ProtectionDomain,
    qpn: Qpn,
    /// The send ring, and then the receive ring.
    memory: DmaMemory,
    receive_start: usize,
    send_entries: u32,
    receive_entries: u32,
    _completion_rings: [Arc<CompletionRing>; 2],
}

impl WorkRings {
    /// Creates a QP in Init with this access and Q_Key, or without them in Reset. Each queue is given as its depth and where it reports.
    pub fn new(
        pd: &ProtectionDomain,
        transport: Transport,
        admission: Option<(Access, u32)>,
        (send_depth, send_ring): (usize, &Arc<CompletionRing>),
        (receive_depth, receive_ring): (usize, &Arc<CompletionRing>),
    ) -> Result<Self> {
        let card = pd.card();
        card.owns(send_ring.card(), "completion queue")?;
        card.owns(receive_ring.card(), "completion queue")?;
        let (send_log, receive_log) = (ring_log(send_depth)?, ring_log(receive_depth)?);
        let receive_start =
            (size_of::<SendWqe>() << send_log).next_multiple_of(QUEUE_ALIGN as usize);
        let memory =
            card.dma()?.allocate(receive_start + (size_of::<ReceiveWqe>() << receive_log))?;
        let state = admission.map_or(QpState::Reset, |_| QpState::Init);
        let (access, qkey) = admission.unwrap_or((Access::NONE, 0));
        let arguments = CreateQp {
            qpn: Qpn::new(0),
            transport: transport as u8,
            send_log,
            receive_log,
            state: state as u8,
            access,
            qkey,
            reserved: 0,
            send_iova: memory.iova(),
            receive_iova: memory.iova() + receive_start as u64,
            pd: pd.number(),
            send_cq: send_ring.number() as u16,
            receive_cq: receive_ring.number() as u16,
        };
        let qpn = card.control().create_qp(arguments)?;
        Ok(Self {
            pd: pd.clone(),
            qpn,
            memory,
            receive_start,
            send_entries: 1 << send_log,
            receive_entries: 1 << receive_log,
            _completion_rings: [send_ring.clone(), receive_ring.clone()],
        })
    }

    pub fn pd(&self) -> &ProtectionDomain {
        &self.pd
    }

    pub fn qpn(&self) -> Qpn {
        self.qpn
    }

    /// Enters `state`, with the attributes that `set` fills in.
    pub fn modify(&self, state: QpState, set: impl FnOnce(&mut ModifyQp)) -> Result<()> {
        let mut change = ModifyQp { qpn: self.qpn, state: state as u8, ..ModifyQp::new_zeroed() };
        set(&mut change);
        self.pd.card().control().modify_qp(&change)
    }

    pub fn write_send(&self, index: u32, wqe: &SendWqe) {
        self.memory.store((index % self.send_entries) as usize * size_of::<SendWqe>(), wqe);
    }

    pub fn write_receive(&self, index: u32, wqe: &ReceiveWqe) {
        let place = (index % self.receive_entries) as usize * size_of::<ReceiveWqe>();
        self.memory.store(self.receive_start + place, wqe);
    }

    pub fn announce_sends(&self, posted: u32) -> Result<()> {
        self.pd.card().doorbells().ring(bar::SEND_DOORBELLS, self.qpn.slot(), posted)
    }

    /// The same for one new WQE, which the card may then send without reading the ring.
    pub fn push_send(&self, posted: u32, wqe: &SendWqe) -> Result<()> {
        let place = (posted.wrapping_sub(1) % self.send_entries) as usize * size_of::<SendWqe>();
        self.pd.card().doorbells().push(
            self.qpn.slot(),
            posted,
            wqe,
            self.memory.iova() + place as u64,
        )
    }

    pub fn announce_receives(&self, posted: u32) -> Result<()> {
        self.pd.card().doorbells().ring(bar::RECEIVE_DOORBELLS, self.qpn.slot(), posted)
    }
}

impl Drop for WorkRings {
    fn drop(&mut self) {
        self.pd.card().control().destroy_qp(self.qpn);
    }
}
