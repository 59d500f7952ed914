//! The moves between a QP's states that the host may ask for, and what each sets up.

use ferronic_bindings::card::words::QueueStatus;
use ferronic_bindings::host::command::{Access, ModifyQp, QpState, Transport};
use ferronic_bindings::host::limits::MAX_READS;
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::mad;

use super::context::Qp;
use crate::hal::{CurrentQp, Dma, Events, Hardware, Side, WorkQueue};
use crate::queues::Resources;

const MAX_TIMER_CODE: u8 = 31;
const MAX_RETRIES: u8 = 7;

/// Whether the host may move a QP between these states, as in Linux's `qp_state_table`.
pub fn is_legal(from: QpState, to: QpState) -> bool {
    use QpState::*;
    match to {
        Reset => true,
        Init => matches!(from, Reset | Init),
        ReadyToReceive => from == Init,
        ReadyToSend => matches!(from, ReadyToReceive | ReadyToSend | SendDrained | SendError),
        SendDrained => matches!(from, ReadyToSend | SendDrained),
        SendError => false,
        Error => from != Reset,
    }
}

impl Qp {
    /// Checks the attributes that a legal transition reads.
    pub fn accepts(&self, state: QpState, new: &ModifyQp) -> bool {
        let rights = Access::LOCAL_WRITE
            | Access::REMOTE_WRITE
            | Access::REMOTE_READ
            | Access::REMOTE_ATOMIC;
        let access = rights.contains(new.access);
        let mtu =
            self.attributes.transport == Transport::Management || (8..=12).contains(&new.mtu_log);
        let rnr_timer = new.rnr_timer <= MAX_TIMER_CODE;
        match state {
            QpState::Init => access,
            QpState::ReadyToReceive => {
                mtu && rnr_timer && u32::from(new.responder_resources) <= MAX_READS
            }
            QpState::ReadyToSend if self.attributes.state == QpState::ReadyToReceive => {
                access
                    && rnr_timer
                    && u32::from(new.initiator_depth) <= MAX_READS
                    && new.ack_timeout <= MAX_TIMER_CODE
                    && new.retry_count.max(new.rnr_retry) <= MAX_RETRIES
            }
            QpState::ReadyToSend => access && rnr_timer,
            QpState::Reset | QpState::SendDrained | QpState::SendError | QpState::Error => true,
        }
    }

    /// Makes a legal transition, other than that to reset.
    pub fn enter(
        &mut self,
        hw: impl Hardware,
        hart: &mut Resources,
        state: QpState,
        new: &ModifyQp,
    ) {
        let (from, slot) = (self.attributes.state, self.attributes.slot);
        let is_management = self.attributes.transport == Transport::Management;
        match state {
            QpState::Init => {
                self.attributes.access = new.access;
                self.attributes.qkey = if is_management { mad::QKEY } else { new.qkey };
                if from == QpState::Reset {
                    self.open_queues(hw);
                }
            }
            QpState::ReadyToReceive if is_management => {}
            QpState::ReadyToReceive => self.start_receiving(hw, new),
            QpState::ReadyToSend => {
                self.attributes.access = new.access;
                self.responder.set_rnr_timer(new.rnr_timer);
                self.start_or_drain(state);
                if from == QpState::ReadyToReceive {
                    self.requester.start(new, self.attributes.mtu_log);
                    self.datagrams.start(Psn::new(new.send_psn));
                }
                if from == QpState::SendError {
                    while self.flush_sends(hw, hart) {}
                    self.fault = None;
                }
                // Nothing else needs looking at, which spares each new connection an event.
                if WorkQueue(hw, Side::Send).posted() != self.sq.completed {
                    Events(hw).resume(slot);
                }
            }
            QpState::SendDrained if from == QpState::ReadyToSend => {
                self.start_or_drain(state);
                Events(hw).resume(slot);
            }
            QpState::Error => self.halt(hw, hart, state),
            QpState::Reset | QpState::SendDrained | QpState::SendError => {}
        }
        self.attributes.state = state;
    }

    fn start_or_drain(&mut self, state: QpState) {
        self.requester.enter(state, &self.sq);
        self.datagrams.is_draining = state == QpState::SendDrained;
    }

    fn open_queues(&self, hw: impl Hardware) {
        let (arguments, is_rc) = (&self.arguments, self.attributes.transport == Transport::Rc);
        WorkQueue(hw, Side::Send).open(arguments.send_iova, arguments.send_log, is_rc);
        WorkQueue(hw, Side::Receive).open(arguments.receive_iova, arguments.receive_log, false);
        if self.attributes.transport == Transport::Management {
            // Each new receive may be the slot that a MAD waits for.
            WorkQueue(hw, Side::Receive).watch();
        }
    }

    fn start_receiving(&mut self, hw: impl Hardware, new: &ModifyQp) {
        let attributes = &mut self.attributes;
        (attributes.mtu_log, attributes.mtu) = (new.mtu_log, 1 << new.mtu_log);
        attributes.peer_ip = new.peer.ip;
        self.is_connected = attributes.transport == Transport::Rc;
        self.responder.start(new);
        CurrentQp(hw).set_destination(&new.peer, Qpn::new(new.peer_qpn.get()));
        CurrentQp(hw).set_settings(attributes.pd, new.mtu_log, self.is_connected);
        // The frame that waits now may be this QP's, and has been judged a stranger's.
        Dma(hw).stop_placing();
    }

    /// Starts to reset or destroy it.
    pub fn close(&mut self, hw: impl Hardware, hart: &mut Resources) {
        self.halt(hw, hart, QpState::Reset);
        self.responder.stream.abort(hw);
        WorkQueue(hw, Side::Send).close();
        WorkQueue(hw, Side::Receive).close();
    }

    /// Whether the hardware has finished reading for a QP that is closed. If not, the QP is looked at again
    /// when it may have.
    pub fn await_quiet(&mut self, hw: impl Hardware, hart: &mut Resources) -> bool {
        let (slot, scheduler) = (self.attributes.slot, &mut hart.scheduler);
        let is_fetching = |side| WorkQueue(hw, side).status().contains(QueueStatus::FETCHING);
        self.sq.stream.await_idle(hw, scheduler, slot)
            && self.responder.stream.await_idle(hw, scheduler, slot)
            && !is_fetching(Side::Send)
            && !is_fetching(Side::Receive)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_legal_transitions_are_those_of_the_verbs() {
        let legal: Vec<String> = QpState::ALL
            .iter()
            .map(|&from| {
                let targets = QpState::ALL.iter().filter(|&&to| is_legal(from, to));
                targets.map(|&to| (to as u8).to_string()).collect()
            })
            .collect();
        assert_eq!(legal, ["01", "0126", "036", "0346", "0346", "036", "06"]);
    }
}
