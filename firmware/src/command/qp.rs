//! The commands that make, move and destroy a QP. They run on its own hart.

use ferronic_bindings::card::words::SignalFlags;
use ferronic_bindings::host::command::{Access, CreateQp, ModifyQp, QpState, Refusal, Transport};
use ferronic_bindings::host::limits::MAX_READS;
use ferronic_bindings::host::work::{ReceiveWqe, SendWqe};
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::mad;

use super::{DONE, Pending, Progress, check_ring, require};
use crate::dispatch::Firmware;
use crate::hardware::{Datapath, Hardware, Note};
use crate::hart::Hart;
use crate::qp::{self, Qp, Writers};
use crate::qp_ram::Qps;

const MAX_CODE: u8 = 31;
const MAX_RETRIES: u8 = 7;

fn find<'a>(qps: &'a mut Qps, qpn: Qpn) -> Result<&'a mut Qp, Refusal> {
    qps.get(qpn.slot()).filter(|qp| qp.qpn.get() == qpn.get()).ok_or(Refusal::NoSuchQp)
}

impl<H: Hardware> Firmware<'_, H> {
    pub(super) fn create_qp(&mut self, arguments: &CreateQp) -> Result<Progress, Refusal> {
        let arguments = &CreateQp { qpn: Qpn::new(arguments.qpn.get()), ..*arguments };
        let transport = Transport::from_raw(arguments.transport).ok_or(Refusal::BadAttribute)?;
        let number_fits = match transport {
            Transport::Management => arguments.qpn == Qpn::MANAGEMENT,
            Transport::Rc | Transport::Ud => arguments.qpn.slot() > Qpn::MANAGEMENT.slot(),
        };
        require(number_fits, Refusal::NumberOutOfRange)?;
        require(self.qps.get(arguments.qpn.slot()).is_none(), Refusal::NumberTaken)?;
        check_ring(arguments.send_iova, arguments.send_log.into(), size_of::<SendWqe>())?;
        check_ring(arguments.receive_iova, arguments.receive_log.into(), size_of::<ReceiveWqe>())?;
        self.count_users(arguments, 0)?;
        self.make_qp(arguments, transport).ok_or(Refusal::NumberOutOfRange)?;
        self.count_users(arguments, 1)?;
        DONE
    }

    /// Adds to the users of a QP's PD and CQs, if they all exist.
    #[inline(never)]
    fn count_users(&self, arguments: &CreateQp, amount: i32) -> Result<(), Refusal> {
        let (send_cq, receive_cq) = (arguments.send_cq.into(), arguments.receive_cq.into());
        let counts = [self.pd(arguments.pd)?, self.cq(send_cq)?, self.cq(receive_cq)?];
        counts.iter().for_each(|users| users.add(amount));
        Ok(())
    }

    #[inline(never)]
    fn make_qp(&mut self, arguments: &CreateQp, transport: Transport) -> Option<()> {
        let (hw, slot) = (self.hart.hw, arguments.qpn.slot());
        hw.shared().send_doorbells.at(slot).set(hw.first_index());
        hw.shared().receive_doorbells.at(slot).set(hw.first_index());
        self.qps.insert(slot, || Qp::new(hw, arguments, transport))
    }

    pub(super) fn query_qp(&mut self, qpn: Qpn) -> Result<Progress, Refusal> {
        let qp = find(&mut self.qps, qpn)?;
        Ok(Progress::Done([qp.state as u32, qp.fault.map_or(0, |fault| fault as u32)]))
    }

    pub(super) fn modify_qp(&mut self, attributes: &ModifyQp) -> Result<Progress, Refusal> {
        let qp = find(&mut self.qps, attributes.qpn)?;
        let state = QpState::from_raw(attributes.state).ok_or(Refusal::BadAttribute)?;
        require(qp::is_legal(qp.state, state), Refusal::BadTransition)?;
        require(are_in_range(qp, state, attributes), Refusal::BadAttribute)?;
        // A failed datagram is flushed only once its run has retired, and that comes by a signal.
        let resumes = (qp.state, state) == (QpState::SendError, QpState::ReadyToSend);
        require(!resumes || qp.requester.flow.is_idle(), Refusal::StillInUse)?;
        self.hart.hw.log(Note::QpMoved { qpn: qp.qpn, state });
        if state == QpState::Reset {
            return self.close_qp(attributes.qpn, false);
        }
        self.hart.enter(qp, state, attributes);
        DONE
    }

    /// Starts to destroy or to reset a QP.
    pub(super) fn close_qp(&mut self, qpn: Qpn, destroy: bool) -> Result<Progress, Refusal> {
        let qp = find(&mut self.qps, qpn)?;
        self.hart.halt(qp, QpState::Reset);
        qp.responder.flow.abort(self.hart.hw);
        if core::mem::take(&mut qp.in_line) {
            self.hart.runs.leave_line(qp.slot);
        }
        qp.unfenced.add(Writers::TEARDOWN);
        Ok(Progress::Waiting(Pending::Quiet { slot: qp.slot, destroy }))
    }

    /// Finishes that, if it is this QP's turn and the hardware is done with it.
    pub(crate) fn finish_closing(&mut self, signalled: u32) {
        let Pending::Quiet { slot, destroy } = self.commands.pending else { return };
        let Some(qp) = self.qps.get(slot).filter(|_| slot == signalled) else { return };
        qp.start_fence(self.hart.hw);
        if !qp.is_quiet() {
            return;
        }
        let (arguments, transport) = (qp.arguments(), qp.transport);
        if transport == Transport::Management {
            self.agent.clear(self.hart.hw);
        }
        let result = if destroy {
            self.qps.remove(slot);
            self.count_users(&arguments, -1)
        } else {
            self.make_qp(&arguments, transport).ok_or(Refusal::NoSuchQp)
        };
        self.reply(result.map(|()| [0; 2]));
    }
}

/// Checks the attributes that a legal transition reads.
fn are_in_range(qp: &Qp, state: QpState, attributes: &ModifyQp) -> bool {
    let rights =
        Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC;
    let access = rights.contains(attributes.access);
    let mtu = qp.transport == Transport::Management || (8..=12).contains(&attributes.mtu_log);
    let rnr_timer = attributes.rnr_timer <= MAX_CODE;
    match state {
        QpState::Init => access,
        QpState::ReadyToReceive => {
            mtu && rnr_timer && u32::from(attributes.responder_resources) <= MAX_READS
        }
        QpState::ReadyToSend if qp.state == QpState::ReadyToReceive => {
            access
                && rnr_timer
                && u32::from(attributes.initiator_depth) <= MAX_READS
                && attributes.ack_timeout <= MAX_CODE
                && attributes.retry_count.max(attributes.rnr_retry) <= MAX_RETRIES
        }
        QpState::ReadyToSend => access && rnr_timer,
        QpState::Reset | QpState::SendDrained | QpState::SendError | QpState::Error => true,
    }
}

impl<H: Hardware> Hart<H> {
    fn enter(&mut self, qp: &mut Qp, state: QpState, attributes: &ModifyQp) {
        let management = qp.transport == Transport::Management;
        match state {
            QpState::Init => {
                qp.access = attributes.access;
                qp.qkey = if management { mad::QKEY } else { attributes.qkey };
            }
            QpState::ReadyToReceive if management => {}
            QpState::ReadyToReceive => {
                (qp.peer, qp.peer_qpn) = (attributes.peer, Qpn::new(attributes.peer_qpn.get()));
                qp.mtu_log = attributes.mtu_log;
                qp.requester.flow.set_mtu(qp.mtu_log);
                qp.responder.flow.set_mtu(qp.mtu_log);
                qp.responder.start(attributes);
            }
            QpState::ReadyToSend => {
                qp.access = attributes.access;
                qp.responder.set_rnr_timer(attributes.rnr_timer);
                qp.requester.draining = false;
                if qp.state == QpState::ReadyToReceive {
                    qp.requester.start(attributes, qp.mtu_log);
                }
                if qp.state == QpState::SendError {
                    while qp.requester.completed != qp.sends.posted {
                        self.flush_sends(qp);
                    }
                    qp.fault = None;
                }
            }
            QpState::SendDrained => qp.requester.draining |= qp.state == QpState::ReadyToSend,
            QpState::Error => self.halt(qp, state),
            QpState::Reset | QpState::SendError => {}
        }
        qp.set_state(state);
        self.hw.raise(qp.slot, SignalFlags::RESUME);
    }
}
