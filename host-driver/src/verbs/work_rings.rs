//! A QP as the card knows it: a number and two rings. The caller tracks what is in them.

use std::mem::offset_of;
use std::sync::Arc;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{Access, CreateQp, ModifyQp, QpFlags, QpState};
use ferronic_bindings::host::limits::{
    MAX_INLINE, MAX_SGES, NARROW_INLINE, NARROW_SGES, QUEUE_ALIGN,
};
use ferronic_bindings::host::work::{ReceiveWqe, SendWqe, WideSendWqe};
use ferronic_bindings::ids::Qpn;
use zerocopy::FromZeros;

use super::receive_ring::ReceiveRing;
use super::{
    CompletionRing, ProtectionDomain, QpCapacities, QpOptions, ReceiveRequest, SendRequest,
    SharedReceiveQueue, is_wide, ring_log,
};
use crate::Result;
use crate::dma::DmaMemory;

pub(crate) struct WorkRings {
    pd: ProtectionDomain,
    qpn: Qpn,
    /// The send ring, its inline slots if it is wide, and then the receive ring.
    memory: DmaMemory,
    send_entries: u32,
    has_wide_sends: bool,
    receives: ReceiveRing,
    srq: Option<SharedReceiveQueue>,
    _completion_rings: [Arc<CompletionRing>; 2],
}

impl WorkRings {
    /// Creates a QP whose queues report to `send_ring` and `receive_ring`.
    pub fn new(
        pd: &ProtectionDomain,
        options: &QpOptions,
        [send_ring, receive_ring]: [&Arc<CompletionRing>; 2],
        srq: Option<&SharedReceiveQueue>,
    ) -> Result<Self> {
        let card = pd.card();
        card.owns(send_ring.card(), "completion queue")?;
        card.owns(receive_ring.card(), "completion queue")?;
        srq.map_or(Ok(()), |srq| card.owns(srq.card(), "shared receive queue"))?;
        let send_log = ring_log(options.send_depth)?;
        let has_wide_sends = is_wide(options.send_slices, options.inline_bytes)?;
        let bytes =
            if has_wide_sends { 2 * size_of::<WideSendWqe>() } else { size_of::<SendWqe>() };
        let send_end = (bytes << send_log).next_multiple_of(QUEUE_ALIGN as usize);
        let receives = match srq {
            None => ReceiveRing::new(send_end, options.receive_depth, options.receive_slices)?,
            Some(_) => ReceiveRing::new(0, 0, 0)?,
        };
        let memory = card.dma()?.allocate(receives.end().max(send_end))?;
        let (state, access, qkey) = match options.starts_in_reset {
            true => (QpState::Reset, Access::NONE, 0),
            false => (QpState::Init, options.access, options.qkey),
        };
        let qpn = card.control().create_qp(CreateQp {
            qpn: Qpn::new(0),
            transport: options.transport as u8,
            send_log,
            receive_log: receives.entries_log,
            state: state as u8,
            access,
            qkey,
            flags: QpFlags::WIDE_SENDS.when(has_wide_sends)
                | QpFlags::WIDE_RECEIVES.when(receives.is_wide)
                | QpFlags::SHARED_RECEIVES.when(srq.is_some()),
            srq: srq.map_or(0, |srq| srq.number() as u8),
            send_iova: memory.iova(),
            receive_iova: if srq.is_some() { 0 } else { memory.iova() + send_end as u64 },
            pd: pd.number(),
            send_cq: send_ring.number() as u16,
            receive_cq: receive_ring.number() as u16,
        })?;
        Ok(Self {
            pd: pd.clone(),
            qpn,
            memory,
            send_entries: 1 << send_log,
            has_wide_sends,
            receives,
            srq: srq.cloned(),
            _completion_rings: [send_ring.clone(), receive_ring.clone()],
        })
    }

    pub fn srq(&self) -> Option<&SharedReceiveQueue> {
        self.srq.as_ref()
    }

    pub fn capacities(&self) -> QpCapacities {
        let (send_slices, inline_bytes) =
            if self.has_wide_sends { (MAX_SGES, MAX_INLINE) } else { (NARROW_SGES, NARROW_INLINE) };
        QpCapacities {
            send_slices: send_slices as usize,
            receive_slices: if self.srq.is_some() { 0 } else { self.receives.slices() },
            inline_bytes: inline_bytes as usize,
        }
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
        self.memory.store(self.send_place(index), wqe);
    }

    /// Writes what a wide ring holds of a request beyond its [`SendWqe`].
    #[inline]
    pub fn write_rest_of_send(&self, index: u32, request: &SendRequest) {
        if !self.has_wide_sends {
            return;
        }
        if let Some(bytes) = request.inline_bytes() {
            self.memory.write(self.inline_place(index), bytes);
        } else if let Some(sges) = request.payload().later_sges() {
            self.memory.store(self.send_place(index) + offset_of!(WideSendWqe, more_sges), &sges);
        }
    }

    /// For a narrow ring.
    pub fn write_receive(&self, index: u32, wqe: &ReceiveWqe) {
        self.memory.store(self.receives.place(index), wqe);
    }

    pub fn write_receive_request(&self, index: u32, request: &ReceiveRequest) -> Result<()> {
        self.receives.write(self.pd.card(), &self.memory, index, request)
    }

    pub fn announce_sends(&self, posted: u32) -> Result<()> {
        self.pd.card().doorbells().ring(bar::SEND_DOORBELLS, self.qpn.slot(), posted)
    }

    /// The same for one new WQE, which the card may then send without reading the ring.
    pub fn push_send(&self, posted: u32, wqe: &SendWqe) -> Result<()> {
        let inline_iova = self.memory.iova() + self.inline_place(posted.wrapping_sub(1)) as u64;
        self.pd.card().doorbells().push(self.qpn.slot(), posted, wqe, inline_iova)
    }

    pub fn announce_receives(&self, posted: u32) -> Result<()> {
        self.pd.card().doorbells().ring(bar::RECEIVE_DOORBELLS, self.qpn.slot(), posted)
    }

    fn send_place(&self, index: u32) -> usize {
        let bytes =
            if self.has_wide_sends { size_of::<WideSendWqe>() } else { size_of::<SendWqe>() };
        (index & (self.send_entries - 1)) as usize * bytes
    }

    fn inline_place(&self, index: u32) -> usize {
        let ring_bytes = self.send_entries as usize * size_of::<WideSendWqe>();
        self.send_place(index)
            + if self.has_wide_sends { ring_bytes } else { offset_of!(SendWqe, sges) }
    }
}

impl Drop for WorkRings {
    fn drop(&mut self) {
        self.pd.card().control().destroy_qp(self.qpn);
    }
}
