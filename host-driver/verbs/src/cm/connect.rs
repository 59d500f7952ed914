//! Listening, connecting, accepting, rejecting and disconnecting.

use std::ffi::{c_int, c_void};
use std::net::{Ipv4Addr, SocketAddrV4};

use ferronic::{ConnectOptions, ConnectRequest, QueuePair};
use ferronic_bindings::host::limits::MAX_READS;

use super::addresses::is_any_card;
use super::channel::complete;
use super::{Id, State, TABLE, with_id};
use crate::abi::{self, ConnParam};
use crate::call::{Failure, Result, or_minus_one, require};
use crate::verbs::Qp;
use crate::{lock, port};

/// Undecided requests of one listener, unless it asks for fewer. Further ones wait in the driver.
const BACKLOG: usize = 1024;
const MOST_RETRIES: u8 = 7;
/// Bytes of private data that each message has room for.
const REQUEST_DATA: usize = 56;
const ACCEPT_DATA: usize = 196;
const REJECT_DATA: usize = 148;

impl Id {
    /// What the driver needs to connect or to accept.
    unsafe fn terms<'a>(
        &self,
        given: Option<&'a ConnParam>,
    ) -> Result<(QueuePair, ConnectOptions, &'a [u8])> {
        let qp = unsafe { Qp::borrow((*self.public()).qp) };
        let qp = qp.map_err(|_| {
            Failure::unsupported("connecting a QP that rdma_create_qp did not make")
        })?;
        let mut options = ConnectOptions::default().mtu(self.card()?.context.port.mtu);
        if let Some(timeout) = self.ack_timeout {
            options = options.ack_timeout(timeout);
        }
        if let Some(type_of_service) = self.type_of_service {
            options = options.type_of_service(type_of_service);
        }
        let Some(given) = given else { return Ok((qp.pair.clone(), options, &[])) };
        let depth = |depth| if depth == abi::RDMA_MAX_RESP_RES { MAX_READS as u8 } else { depth };
        let most = depth(given.initiator_depth).max(depth(given.responder_resources));
        require(
            u32::from(most) <= MAX_READS,
            format_args!("at most {MAX_READS} READs can be in flight"),
        )?;
        let options = options
            .initiator_depth(depth(given.initiator_depth))
            .responder_resources(depth(given.responder_resources))
            .retry_count(given.retry_count.min(MOST_RETRIES))
            .rnr_retry(given.rnr_retry_count.min(MOST_RETRIES));
        Ok((qp.pair.clone(), options, unsafe { bytes(given.private_data, given.private_data_len) }))
    }

    fn take_request(&mut self) -> Result<ConnectRequest> {
        match std::mem::replace(&mut self.state, State::Finished) {
            State::Requested { request, .. } => Ok(request),
            other => {
                self.state = other;
                Err(Failure::invalid("the ID has no request to answer"))
            }
        }
    }
}

unsafe fn bytes<'a>(start: *const c_void, length: u8) -> &'a [u8] {
    if start.is_null() {
        &[]
    } else {
        unsafe { std::slice::from_raw_parts(start.cast(), length.into()) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_listen(id: *mut abi::CmId, backlog: c_int) -> c_int {
    or_minus_one("rdma_listen", || {
        let mut table = lock(&TABLE);
        if matches!(table.id(id)?.state, State::New) {
            table.bind(id, SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0))?;
        }
        require(matches!(table.id(id)?.state, State::Bound), "the ID is in use already")?;
        let (local, mut listeners) = (table.id(id)?.local, Vec::new());
        for device in port::devices()? {
            if is_any_card(*local.ip()) || *local.ip() == device.ip() {
                let card = table.attach(device)?;
                let listener = card.manager.listen(local.port()).map_err(|error| match error {
                    // Binding sees only this process's ports.
                    ferronic::Error::Invalid(_) => Failure::new(libc::EADDRINUSE, error),
                    error => error.into(),
                })?;
                listeners.push((card, listener));
            }
        }
        let backlog = if backlog > 0 { BACKLOG.min(backlog as usize) } else { BACKLOG };
        table.id(id)?.state = State::Listening { listeners, backlog };
        log::debug!("listening at {local}");
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_connect(id: *mut abi::CmId, given: Option<&ConnParam>) -> c_int {
    or_minus_one("rdma_connect", || {
        with_id(id, |id| {
            require(matches!(id.state, State::RouteResolved), "the ID's route is not resolved")?;
            let (qp, options, data) = unsafe { id.terms(given) }?;
            check_size(data, REQUEST_DATA)?;
            let connection = id.card()?.manager.connect(&qp, id.peer, &options, data)?;
            id.set_addresses(connection.local(), id.peer);
            id.state = State::Connecting(connection);
            Ok(())
        })?;
        complete(id)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_accept(id: *mut abi::CmId, given: Option<&ConnParam>) -> c_int {
    or_minus_one("rdma_accept", || {
        with_id(id, |id| {
            let (qp, options, data) = unsafe { id.terms(given) }?;
            check_size(data, ACCEPT_DATA)?;
            id.state = State::Accepting(id.take_request()?.accept(&qp, &options, data)?);
            Ok(())
        })?;
        complete(id)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject(id: *mut abi::CmId, data: *const c_void, length: u8) -> c_int {
    or_minus_one("rdma_reject", || {
        let data = unsafe { bytes(data, length) };
        check_size(data, REJECT_DATA)?;
        with_id(id, |id| Ok(id.take_request()?.reject(data)?))
    })
}

/// Comes before the driver's check, which would use the request up.
fn check_size(data: &[u8], most: usize) -> Result<()> {
    require(data.len() <= most, format_args!("it takes at most {most} bytes of private data"))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_disconnect(id: *mut abi::CmId) -> c_int {
    or_minus_one("rdma_disconnect", || {
        let has_event_to_come = with_id(id, |id| match &id.state {
            State::Connecting(connection)
            | State::Accepting(connection)
            | State::Established(connection) => {
                connection.disconnect()?;
                Ok(true)
            }
            // The peer was first, and its event has been sent.
            State::Finished => Ok(false),
            _ => Err(Failure::invalid("the ID is not connected")),
        })?;
        if has_event_to_come { complete(id) } else { Ok(()) }
    })
}

/// The only event that a program may pass on is that a message has arrived.
#[unsafe(no_mangle)]
extern "C" fn rdma_notify(id: *mut abi::CmId) -> c_int {
    or_minus_one("rdma_notify", || {
        with_id(id, |id| match &id.state {
            State::Accepting(connection) => Ok(connection.confirm()?),
            State::Established(_) => Err(Failure::quiet(libc::EISCONN)),
            _ => Err(Failure::invalid("the ID has not accepted")),
        })
    })
}
