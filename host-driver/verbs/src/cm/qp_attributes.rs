//! `rdma_init_qp_attr`: what a program gives `ibv_modify_qp` to connect a QP of its own.
//!
//! The masks and values are those of Linux's `ib_cm_init_qp_attr` and `cma_ib_init_qp_attr`.

use std::ffi::c_int;

use ferronic::{QpAttributes, QpState};

use super::addresses::address_of;
use super::{Id, Request, State, with_id};
use crate::abi::{self, *};
use crate::call::{Failure, Result, or_minus_one};
use crate::verbs::{PORT, mtu_code};

/// The code for 655 ms, with which six RNR retries last for about 4 s.
const RNR_TIMER: u8 = 0;

impl Id {
    /// What the handshake and the ID's options have settled for its QP.
    pub(super) fn qp_attributes(&self) -> Result<QpAttributes> {
        let settled = match &self.state {
            State::Requested { request: Request::Connection(request), .. } => {
                request.qp_attributes().ok_or("the peer has withdrawn its request")
            }
            State::Connected(connection, _) => {
                connection.qp_attributes().ok_or("the peer has not answered yet, or has left")
            }
            _ => Err("the ID has no request and no connection"),
        };
        settled.map(|attributes| self.with_options(attributes)).map_err(Failure::invalid)
    }

    pub(super) fn with_options(&self, mut attributes: QpAttributes) -> QpAttributes {
        attributes.rnr_timer = RNR_TIMER;
        attributes.ack_timeout_code =
            self.options.ack_timeout.unwrap_or(attributes.ack_timeout_code);
        if let Some((route, _)) = &mut attributes.peer {
            route.traffic_class = self.options.type_of_service.unwrap_or(route.traffic_class);
        }
        attributes
    }

    /// The attributes for the transition to `qp_state`, and their mask.
    fn transition(&self, qp_state: u32) -> Result<(QpAttr, u32)> {
        const ENTRY: u32 = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
        const PEER: u32 = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        const RESPONDER: u32 = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        const REQUESTER: u32 =
            IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

        self.card()?;
        let blank = QpAttr { qp_state, ..Default::default() };
        if self.is_datagram {
            let attributes = QpAttr { port_num: PORT, qkey: RDMA_UDP_QKEY, ..blank };
            return Ok((attributes, ENTRY | IBV_QP_QKEY));
        }
        match u8::try_from(qp_state).ok().and_then(QpState::from_raw) {
            // Before the handshake it grants the peer nothing.
            Some(QpState::Init) => {
                let qp_access_flags = self.qp_attributes().map_or(0, |it| it.access.0.into());
                let attributes = QpAttr { port_num: PORT, qp_access_flags, ..blank };
                Ok((attributes, ENTRY | IBV_QP_ACCESS_FLAGS))
            }
            Some(QpState::ReadyToReceive) => {
                let settled = self.qp_attributes()?;
                let (route, qpn) = settled.peer.expect("a handshake settles the peer");
                let attributes = QpAttr {
                    ah_attr: address_of(&route),
                    path_mtu: settled.mtu.map_or(0, |mtu| mtu_code(mtu.bytes())),
                    dest_qp_num: qpn.get(),
                    rq_psn: settled.receive_psn.get(),
                    max_dest_rd_atomic: settled.responder_resources,
                    min_rnr_timer: settled.rnr_timer,
                    ..blank
                };
                Ok((attributes, IBV_QP_STATE | PEER | RESPONDER))
            }
            Some(QpState::ReadyToSend) => {
                let settled = self.qp_attributes()?;
                let attributes = QpAttr {
                    sq_psn: settled.send_psn.get(),
                    timeout: settled.ack_timeout_code,
                    retry_cnt: settled.retry_count,
                    rnr_retry: settled.rnr_retry,
                    max_rd_atomic: settled.initiator_depth,
                    ..blank
                };
                Ok((attributes, IBV_QP_STATE | IBV_QP_SQ_PSN | REQUESTER))
            }
            _ => Err(Failure::invalid("qp_state must be IBV_QPS_INIT, IBV_QPS_RTR or IBV_QPS_RTS")),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_init_qp_attr(
    id: *mut abi::CmId,
    attributes: *mut QpAttr,
    mask: *mut u32,
) -> c_int {
    or_minus_one("rdma_init_qp_attr", || unsafe {
        (*attributes, *mask) = with_id(id, |id| id.transition((*attributes).qp_state))?;
        Ok(())
    })
}
