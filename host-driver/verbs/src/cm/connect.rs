//! Connecting, accepting, rejecting and disconnecting, for reliable connections.
//!
//! As in rdma-core, the CM knows a QP only by its number. If the ID has a QP, these calls move it
//! through its states. If not, the program does that with `rdma_init_qp_attr`.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use ferronic::cm_manual::{self, ManualConnection, Stage};
use ferronic::{Access, ConnectOptions, ConnectRequest, QpAttributes, QpState, Qpn, QueuePair};
use ferronic_bindings::host::limits::MAX_READS;

use super::channel::{conclude, start_and_wait};
use super::{Id, Request, State, with_id};
use crate::abi::{self, ConnParam};
use crate::call::{Failure, Result, or_minus_one, require};
use crate::verbs::Qp;

const MOST_RETRIES: u8 = 7;
/// Bytes of private data that each message has room for.
const REQUEST_DATA: usize = 56;
const ACCEPT_DATA: usize = 196;
const REJECT_DATA: usize = 148;

/// How far the program has been told that a connection has come.
pub enum Phase {
    /// The card's thread connects this QP when the REP comes.
    Connecting(Option<QueuePair>),
    /// `RDMA_CM_EVENT_CONNECT_RESPONSE` awaits `rdma_establish`.
    Responded,
    /// A message may overtake the RTU, so the program may have called `rdma_disconnect` already.
    Accepting {
        is_unwanted: bool,
    },
    Established,
    /// `RDMA_CM_EVENT_DISCONNECTED` has been sent.
    Disconnected,
}

/// What a program gives `rdma_connect` or `rdma_accept`, with the defaults filled in.
struct Offer {
    qp: Option<Arc<Qp>>,
    qpn: Qpn,
    initiator_depth: u8,
    responder_resources: u8,
    options: ConnectOptions,
}

impl Id {
    /// `usual` is the initiator depth and the responder resources of a program that names none.
    unsafe fn offer(&mut self, given: Option<&ConnParam>, usual: [u8; 2]) -> Result<Offer> {
        let qp = unsafe { Qp::hold_if_given((*self.public()).qp) }?;
        require(qp.is_some() || given.is_some(), "the ID has no QP, and no qp_num is given")?;
        let mut given = given.copied().unwrap_or(ConnParam {
            initiator_depth: abi::RDMA_MAX_INIT_DEPTH,
            responder_resources: abi::RDMA_MAX_RESP_RES,
            retry_count: MOST_RETRIES,
            rnr_retry_count: MOST_RETRIES,
            ..Default::default()
        });
        if let Some(qp) = &qp {
            // A program may have put its own QP there. rdma-core's `ucma_modify_qp_rtr` gives it its rights.
            let QpAttributes { state, access, .. } = qp.pair.attributes();
            if matches!(state, QpState::Reset | QpState::Init)
                && !access.contains(Access::REMOTE_WRITE)
            {
                qp.pair.init()?;
            }
            given.qp_num = qp.pair.qpn().get();
            given.srq = (!unsafe { (*qp.public()).srq }.is_null()).into();
        }
        self.qp = qp.as_ref().map(Arc::downgrade).unwrap_or_default();
        let depth = |name, given, usual: u8| match given {
            abi::RDMA_MAX_RESP_RES => Ok(usual.min(MAX_READS as u8)),
            _ if u32::from(given) <= MAX_READS => Ok(given),
            _ => Err(Failure::invalid(format_args!("{name} can be at most {MAX_READS}"))),
        };
        let initiator_depth = depth("initiator_depth", given.initiator_depth, usual[0])?;
        let responder_resources =
            depth("responder_resources", given.responder_resources, usual[1])?;
        let options = (self.connect_options()?)
            .initiator_depth(initiator_depth)
            .responder_resources(responder_resources)
            .retry_count(given.retry_count.min(MOST_RETRIES))
            .rnr_retry(given.rnr_retry_count.min(MOST_RETRIES))
            .flow_control(given.flow_control != 0)
            .srq(given.srq != 0);
        Ok(Offer { qp, qpn: Qpn::new(given.qp_num), initiator_depth, responder_resources, options })
    }

    unsafe fn connect(&mut self, given: Option<&ConnParam>) -> Result<()> {
        let data = unsafe { private_data(given, REQUEST_DATA) }?;
        let Offer { qp, qpn, options, .. } = unsafe { self.offer(given, [u8::MAX; 2]) }?;
        let pair = qp.map(|qp| qp.pair.clone());
        let is_ready = |pair: &QueuePair| pair.attributes().state == QpState::Init;
        require(pair.as_ref().is_none_or(is_ready), "the ID's QP is not in IBV_QPS_INIT")?;
        let connection = self.card()?.manager.connect_manually(qpn, self.peer, &options, data)?;
        self.state = State::Connected(connection, Phase::Connecting(pair));
        Ok(())
    }

    /// If the QP cannot be connected, the request is left for the program to reject.
    unsafe fn accept(&mut self, given: Option<&ConnParam>) -> Result<()> {
        let data = unsafe { private_data(given, ACCEPT_DATA) }?;
        let mut attributes = self.request().and_then(|_| self.qp_attributes())?;
        let usual = [attributes.initiator_depth, attributes.responder_resources];
        let offer = unsafe { self.offer(given, usual) }?;
        attributes.initiator_depth = offer.initiator_depth;
        attributes.responder_resources = offer.responder_resources;
        // The driver rejects a request for too large an MTU, with its own reason.
        let fits = attributes.mtu <= Some(self.card()?.context.port.mtu);
        if let Some(qp) = offer.qp.filter(|_| fits) {
            cm_manual::connect_qp(&qp.pair, &attributes)?;
            qp.show(QpState::ReadyToSend);
        }
        let accepted = self.take_request().accept_manually(offer.qpn, &offer.options, data);
        let connection = accepted.inspect_err(|_| drop(self.stop_qp()))?;
        self.state = State::Connected(connection, Phase::Accepting { is_unwanted: false });
        Ok(())
    }

    fn reject(&mut self, data: &[u8]) -> Result<()> {
        check_size(data, REJECT_DATA)?;
        if let Ok(connection) = self.response() {
            connection.reject(data)?;
            self.state = State::Finished;
            return Ok(());
        }
        self.request().and_then(|_| self.qp_attributes())?;
        Ok(self.take_request().reject(data)?)
    }

    /// Says whether an event is to come. Like Linux's, it ends only an established connection.
    fn disconnect(&mut self) -> Result<bool> {
        // `ucma_shutdown` stops the QP even if the call then fails, and programs drain it that way.
        self.stop_qp()?;
        let has_event_to_come = match &self.state {
            State::Connected(..) | State::TimeWait { .. } => true,
            State::Requested { .. } | State::Querying(_) | State::Answered { .. } => false,
            State::Finished => false,
            _ => return Err(Failure::invalid("the ID is not connected")),
        };
        match &mut self.state {
            State::Connected(_, Phase::Accepting { is_unwanted }) => *is_unwanted = true,
            State::Connected(connection, Phase::Established | Phase::Disconnected) => {
                connection.disconnect()?
            }
            _ => {}
        }
        Ok(has_event_to_come)
    }

    fn request(&self) -> Result<&ConnectRequest> {
        match &self.state {
            State::Requested { request: Request::Connection(request), .. } => Ok(request),
            _ => Err(Failure::invalid("the ID has no request to answer")),
        }
    }

    fn take_request(&mut self) -> ConnectRequest {
        match std::mem::replace(&mut self.state, State::Finished) {
            State::Requested { request: Request::Connection(request), .. } => request,
            _ => unreachable!("the caller has seen the request"),
        }
    }

    /// The connection, if its peer's acceptance awaits the program's answer.
    fn response(&self) -> Result<&ManualConnection> {
        match &self.state {
            State::Connected(connection, Phase::Responded)
                if matches!(connection.stage(), Stage::Replied) =>
            {
                Ok(connection)
            }
            _ => Err(Failure::invalid("the ID has no RDMA_CM_EVENT_CONNECT_RESPONSE to answer")),
        }
    }
}

/// The private data of a call, of which its message has room for `most` bytes.
pub unsafe fn private_data(given: Option<&ConnParam>, most: usize) -> Result<&[u8]> {
    let data = given.map_or(&[][..], |it| unsafe { bytes(it.private_data, it.private_data_len) });
    check_size(data, most).map(|()| data)
}

/// Comes before the driver's check, which would use the request up.
pub fn check_size(data: &[u8], most: usize) -> Result<()> {
    require(data.len() <= most, format_args!("it takes at most {most} bytes of private data"))
}

unsafe fn bytes<'a>(start: *const c_void, length: u8) -> &'a [u8] {
    if start.is_null() {
        &[]
    } else {
        unsafe { std::slice::from_raw_parts(start.cast(), length.into()) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_connect(id: *mut abi::CmId, given: Option<&ConnParam>) -> c_int {
    let start = |id: &mut Id| {
        require(matches!(id.state, State::RouteResolved), "the ID's route is not resolved")?;
        unsafe { if id.is_datagram { id.query(given) } else { id.connect(given) } }.map(|()| true)
    };
    start_and_wait("rdma_connect", id, || with_id(id, start), conclude)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_accept(id: *mut abi::CmId, given: Option<&ConnParam>) -> c_int {
    let start = |id: &mut Id| match id.is_datagram {
        true => unsafe { id.accept_query(given) }.map(|()| false),
        false => unsafe { id.accept(given) }.map(|()| true),
    };
    start_and_wait("rdma_accept", id, || with_id(id, start), conclude)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject(id: *mut abi::CmId, data: *const c_void, length: u8) -> c_int {
    or_minus_one("rdma_reject", || {
        let data = unsafe { bytes(data, length) };
        with_id(id, |id| if id.is_datagram { id.reject_query(data) } else { id.reject(data) })
    })
}

/// Only the peer gets an event for it.
#[unsafe(no_mangle)]
extern "C" fn rdma_establish(id: *mut abi::CmId) -> c_int {
    or_minus_one("rdma_establish", || {
        with_id(id, |id| {
            require(unsafe { (*id.public()).qp }.is_null(), "it is only for an ID without a QP")?;
            id.response()?.establish()?;
            if let State::Connected(_, phase) = &mut id.state {
                *phase = Phase::Established;
            }
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_disconnect(id: *mut abi::CmId) -> c_int {
    start_and_wait("rdma_disconnect", id, || with_id(id, Id::disconnect), conclude)
}

#[unsafe(no_mangle)]
extern "C" fn rdma_notify(id: *mut abi::CmId, event: u32) -> c_int {
    or_minus_one("rdma_notify", || {
        require(event == ferronic::EventKind::Established as u32, "it takes IBV_EVENT_COMM_EST")?;
        with_id(id, |id| match &id.state {
            State::Connected(connection, Phase::Accepting { .. }) => Ok(connection.confirm()?),
            State::Connected(_, Phase::Established) => Err(Failure::quiet(libc::EISCONN)),
            _ => Err(Failure::invalid("the ID has not accepted")),
        })
    })
}
