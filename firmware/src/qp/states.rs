//! The moves between a QP's states that the host may ask for, and what each sets up.

use ferronic_bindings::card::words::QueueStatus;
use ferronic_bindings::host::command::{Access, ModifyQp, QpState, Transport};
use ferronic_bindings::host::limits::MAX_READS;
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::mad;

use super::context::Qp;
use crate::hal::{CurrentQp, Dma, Events, Hardware, Ring, Side, WorkQueue};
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

pub fn is_valid_access(access: Access) -> bool {
    (Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC)
        .contains(access)
}

/// Checks what every move to RTS reads.
fn can_resume(new: &ModifyQp) -> bool {
    is_valid_access(new.access) && new.rnr_timer <= MAX_TIMER_CODE
}

/// Checks what the move from RTR to RTS reads.
#[inline(always)]
fn can_start_sending(new: &ModifyQp) -> bool {
    can_resume(new)
        && u32::from(new.initiator_depth) <= MAX_READS
        && new.ack_timeout <= MAX_TIMER_CODE
        && new.retry_count.max(new.rnr_retry) <= MAX_RETRIES
}

impl Qp {
    /// Checks the attributes that a legal transition reads.
    pub fn accepts(&self, state: QpState, new: &ModifyQp) -> bool {
        match state {
            QpState::Init => is_valid_access(new.access),
            QpState::ReadyToReceive => self.can_start_receiving(new),
            QpState::ReadyToSend if self.attributes.state == QpState::ReadyToReceive => {
                can_start_sending(new)
            }
            QpState::ReadyToSend => can_resume(new),
            QpState::Reset | QpState::SendDrained | QpState::SendError | QpState::Error => true,
        }
    }

    /// Checks the attributes that [`Self::connect`] reads.
    #[inline(always)]
    pub fn accepts_connection(&self, new: &ModifyQp) -> bool {
        self.can_start_receiving(new) && can_start_sending(new)
    }

    #[inline(always)]
    fn can_start_receiving(&self, new: &ModifyQp) -> bool {
        (!self.has_path() || (8..=12).contains(&new.mtu_log))
            && new.rnr_timer <= MAX_TIMER_CODE
            && u32::from(new.responder_resources) <= MAX_READS
    }

    /// Whether the host gives it an MTU, and perhaps a peer.
    #[inline(always)]
    fn has_path(&self) -> bool {
        matches!(self.attributes.transport, Transport::Rc | Transport::Uc | Transport::Ud)
    }

    /// Goes from Init through RTR to RTS.
    #[inline(always)]
    pub fn connect(&mut self, hw: impl Hardware, new: &ModifyQp) {
        self.start_receiving(hw, new);
        self.allow_sending(new);
        self.start_sending(new);
        self.notice_sends(hw);
        self.attributes.state = QpState::ReadyToSend;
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
        match state {
            QpState::Init => self.enter_init(hw, new.access, new.qkey),
            QpState::ReadyToReceive => self.start_receiving(hw, new),
            QpState::ReadyToSend => {
                self.allow_sending(new);
                if from == QpState::ReadyToReceive {
                    self.start_sending(new);
                }
                if from == QpState::SendError {
                    while self.flush_sends(hw, hart) {
                        hw.keep_alive();
                    }
                    self.fault = None;
                }
                self.notice_sends(hw);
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

    /// Moves from Reset or Init to Init.
    pub fn enter_init(&mut self, hw: impl Hardware, access: Access, qkey: u32) {
        let is_management = self.attributes.transport == Transport::Management;
        self.attributes.access = access;
        self.attributes.qkey = if is_management { mad::QKEY } else { qkey };
        if core::mem::replace(&mut self.attributes.state, QpState::Init) == QpState::Reset {
            self.open_queues(hw);
        }
    }

    /// The part of every move to RTS.
    #[inline(always)]
    fn allow_sending(&mut self, new: &ModifyQp) {
        self.attributes.access = new.access;
        self.responder.set_rnr_timer(new.rnr_timer);
        self.start_or_drain(QpState::ReadyToSend);
    }

    #[inline(always)]
    fn start_sending(&mut self, new: &ModifyQp) {
        self.responder.confirm();
        self.requester.start(new, self.attributes.mtu_log);
        self.unreliable.start(Psn::new(new.send_psn));
    }

    /// Has the QP looked at again only if sends wait, which spares each new connection an event.
    fn notice_sends(&self, hw: impl Hardware) {
        if WorkQueue(hw, Side::Send).posted() != self.sq.completed {
            Events(hw).resume(self.attributes.slot);
        }
    }

    fn start_or_drain(&mut self, state: QpState) {
        self.requester.enter(state, &self.sq);
        self.unreliable.is_draining = state == QpState::SendDrained;
    }

    fn open_queues(&mut self, hw: impl Hardware) {
        let (arguments, is_rc) = (&self.arguments, self.attributes.transport == Transport::Rc);
        let ring = Ring {
            iova: arguments.send_iova,
            entries_log: arguments.send_log,
            is_wide: self.sq.is_wide,
        };
        WorkQueue(hw, Side::Send).open_sends(ring, is_rc);
        self.rq.open(hw, arguments);
        if self.attributes.transport == Transport::Management {
            // Each new receive may be the slot that a MAD waits for.
            WorkQueue(hw, Side::Receive).watch();
        }
    }

    #[inline(always)]
    fn start_receiving(&mut self, hw: impl Hardware, new: &ModifyQp) {
        if !self.has_path() {
            return;
        }
        let attributes = &mut self.attributes;
        (attributes.mtu_log, attributes.mtu) = (new.mtu_log, 1 << new.mtu_log);
        attributes.peer_ip = new.peer.ip;
        self.is_connected = attributes.transport == Transport::Rc;
        self.responder.start(new);
        let obeys_cnps = self.is_connected && self.requester.feedback.obeys_cnps();
        CurrentQp(hw).set_destination_with_ecn(&new.peer, Qpn::new(new.peer_qpn.get()), obeys_cnps);
        let connection = Some(attributes.transport).filter(|&transport| transport != Transport::Ud);
        CurrentQp(hw).set_settings(attributes.pd, new.mtu_log, connection);
        // The frame that waits now may be this QP's, and has been judged a stranger's.
        Dma(hw).stop_placing();
    }

    /// Closes its queues, if it has not got beyond Init. Returns whether it has then never had a WQE, so that
    /// the hardware has nothing of it to finish.
    pub fn close_unused(&mut self, hw: impl Hardware, hart: &mut Resources) -> bool {
        match self.attributes.state {
            QpState::Reset => true,
            QpState::Init => {
                // Its congestion control may have set a pace or a timer already.
                self.requester(hw, hart).stop_pacing();
                let queues = [Side::Send, Side::Receive].map(|side| WorkQueue(hw, side));
                queues.iter().for_each(|queue| queue.close());
                queues.iter().all(|queue| queue.posted() == hw.first_index())
            }
            _ => false,
        }
    }

    /// Starts to reset or destroy it.
    pub fn close(&mut self, hw: impl Hardware, hart: &mut Resources) {
        self.halt(hw, hart, QpState::Reset);
        self.responder.stream.abort(hw);
        WorkQueue(hw, Side::Send).close();
        self.rq.close(hw);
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
