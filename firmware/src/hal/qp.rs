//! What hardware keeps for the current QP: its header template, its work queues and its CQs.

use core::mem::offset_of;

use ferronic_bindings::card::words::{QpCqs, QpSettings, QueueAction, QueueControl, QueueStatus};
use ferronic_bindings::host::command::{Route, Transport};
use ferronic_bindings::host::completion::Cqe;
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::ip::{ECN_BITS, ECN_CAPABLE};

use super::hardware::{Hardware, split, stage_data};

/// The QP that the last event was about, unless another has been selected since.
#[derive(Clone, Copy)]
pub struct CurrentQp<H>(pub H);

impl<H: Hardware> CurrentQp<H> {
    pub fn select(self, slot: u32) {
        self.0.write(|r| &r.select, slot);
    }

    pub fn set_identity(self, qpn: Qpn, [send, receive]: [u16; 2]) {
        self.0.write(|r| &r.qpn, qpn.get());
        self.0.write(|r| &r.cqs, QpCqs { send: send.into(), receive: receive.into() }.pack());
    }

    /// With a `connection`, which is RC or UC, it takes such packets from the address in its route.
    #[inline(always)]
    pub fn set_settings(self, pd: u32, mtu_log: u8, connection: Option<Transport>) {
        let connected = connection.is_some().into();
        let unreliable = (connection == Some(Transport::Uc)).into();
        let settings = QpSettings { pd, mtu_log: mtu_log.into(), connected, unreliable };
        self.0.write(|r| &r.settings, settings.pack());
    }

    /// Sets where its packets go, which no switch may mark. Descriptors that are queued already keep their
    /// own copy.
    #[inline(always)]
    pub fn set_destination(self, route: &Route, qpn: Qpn) {
        self.set_destination_with_ecn(route, qpn, false);
    }

    /// The same, but a switch may mark them if the QP `obeys_cnps`.
    #[inline(always)]
    pub fn set_destination_with_ecn(self, route: &Route, qpn: Qpn, obeys_cnps: bool) {
        let ecn = if obeys_cnps { ECN_CAPABLE as u8 } else { 0 };
        let traffic_class = route.traffic_class & !ECN_BITS as u8 | ecn;
        let words: [u32; 4] = zerocopy::transmute!(Route { traffic_class, ..*route });
        for (index, word) in words.into_iter().enumerate() {
            self.0.write(|r| &r.route[index], word);
        }
        self.0.write(|r| &r.peer_qpn, qpn.get());
    }
}

/// The READs and atomics that the current QP has in flight. Each has the count of those before it as
/// its number.
#[derive(Clone, Copy)]
pub struct ExpectedResponses<H>(pub H);

impl<H: Hardware> ExpectedResponses<H> {
    pub fn clear(self) {
        self.0.write(|r| &r.forget_reads, 0);
    }

    /// Adds the WQE of the last lookup. If it is a READ into one piece of memory, that admits its response.
    pub fn push(self, number: u8, first_psn: Psn) {
        self.0.write(|r| &r.expect_response, first_psn.to_register() | u32::from(number));
    }

    /// Admits the response to one that the QP has, and asks for again from this PSN on.
    pub fn resume(self, number: u8, psn: Psn) {
        self.0.write(|r| &r.expect_rest, psn.to_register() | u32::from(number));
    }

    /// Makes the next of those two cover only this many packets of the lookup.
    pub fn limit(self, packets: u32) {
        self.0.write(|r| &r.read_packets, packets);
    }

    /// The number of the oldest that lacks some of its response.
    pub fn oldest(self) -> u8 {
        self.0.read(|r| &r.answered_reads) as u8
    }

    /// Says that the current packet ends the response to that one.
    pub fn pop(self) {
        self.0.write(|r| &r.answer_read, 0);
    }
}

/// What hardware has measured of the current QP's path.
#[derive(Clone, Copy)]
pub struct RoundTripTimer<H>(pub H);

impl<H: Hardware> RoundTripTimer<H> {
    /// The latest round trip in hart cycles, or zero for none.
    pub fn cycles(self) -> u32 {
        self.0.read(|r| &r.round_trip)
    }

    pub fn forget(self) {
        self.0.write(|r| &r.forget_round_trip, 0);
    }
}

/// One of a QP's two work queues.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Send,
    Receive,
}

/// Where a work queue's WQEs are.
#[derive(Clone, Copy)]
pub struct Ring {
    pub iova: u64,
    pub entries_log: u8,
    pub is_wide: bool,
}

/// A work queue of the current QP.
#[derive(Clone, Copy)]
pub struct WorkQueue<H>(pub H, pub Side);

impl<H: Hardware> WorkQueue<H> {
    fn order(self, action: QueueAction) -> QueueControl {
        QueueControl { action: action as u32, receive: self.1 as u32, ..QueueControl::default() }
    }

    fn control(self, action: QueueAction) {
        self.0.write(|r| &r.queue_control, self.order(action).pack());
    }

    #[inline(always)]
    fn open(self, ring: Ring, order: QueueControl) {
        let (entries_log, wide) = (ring.entries_log.into(), ring.is_wide.into());
        stage_data(self.0, split(ring.iova));
        self.0.write(|r| &r.queue_control, QueueControl { entries_log, wide, ..order }.pack());
    }

    /// A push lacks a WQE's `detail`, so only an RC QP's send queue `takes_pushes`.
    #[inline(always)]
    pub fn open_sends(self, ring: Ring, takes_pushes: bool) {
        let takes_pushes = takes_pushes.into();
        self.open(ring, QueueControl { takes_pushes, ..self.order(QueueAction::Open) });
    }

    /// If the queue `is_shared`, it holds one WQE of an SRQ at a time, and only the ring's width counts.
    #[inline(always)]
    pub fn open_receives(self, ring: Ring, pd: u32, is_shared: bool) {
        self.open(
            ring,
            QueueControl { pd, shared: is_shared.into(), ..self.order(QueueAction::Open) },
        );
    }

    pub fn close(self) {
        self.control(QueueAction::Close);
    }

    /// Has a receive queue's doorbells notify the hart.
    pub fn watch(self) {
        self.control(QueueAction::Watch);
    }

    /// Has the card read its WQEs from the ring again.
    pub fn refetch(self) {
        self.control(QueueAction::Refetch);
    }

    /// How many WQEs the host has ever posted, wrapping.
    pub fn posted(self) -> u32 {
        self.0.read(|r| &r.posted[self.1 as usize])
    }

    pub fn status(self) -> QueueStatus {
        QueueStatus(self.0.read(|r| &r.queue_status[self.1 as usize]))
    }

    /// Names the first WQE that is still needed.
    pub fn release(self, first: u32) {
        self.0.write(|r| &r.release[self.1 as usize], first);
    }

    /// Stages the immediate data of the next CQE, which its flags must call for.
    pub fn stage_immediate(self, immediate: u32) {
        self.0.write(|r| &r.data[offset_of!(Cqe, immediate) / 4], immediate);
    }

    /// Likewise for the sender of a datagram.
    pub fn stage_source(self, qpn: Qpn, ip: u32) {
        self.0.write(|r| &r.data[offset_of!(Cqe, source_qpn) / 4], qpn.get());
        self.0.write(|r| &r.data[offset_of!(Cqe, source_ip) / 4], ip);
    }

    /// Appends a CQE, behind every byte that has been placed. `outcome` is its word from `opcode` on.
    pub fn complete(self, index: u32, length: u32, outcome: u32) {
        self.0.write(|r| &r.data[offset_of!(Cqe, index) / 4], index);
        self.0.write(|r| &r.data[offset_of!(Cqe, length) / 4], length);
        self.0.write(|r| &r.complete[self.1 as usize], outcome);
    }
}
