//! What a card's thread does for the IDs on it.

use std::ptr;
use std::time::Duration;

use ferronic::{ConnectRequest, Error};

use super::{Attachment, Id, State, TABLE, Table};
use crate::call::Failure;
use crate::port::Port;
use crate::{abi, lock};

/// Advances the card's connections and reports what has changed. Returns when to call it again.
pub fn serve(port: &Port) -> ferronic::Result<Duration> {
    let mut table = lock(&TABLE);
    let Some(card) = table.attached(port) else { return Ok(Duration::MAX) };
    let deadline = card.manager.poll(card.context.card.now())?;
    card.manager.arm()?;
    table.ids.values_mut().filter(|id| id.is_on(port)).for_each(Id::report_changes);
    let listening = table.ids.iter().filter(|(_, id)| matches!(id.state, State::Listening { .. }));
    for listener in listening.map(|(&address, _)| address).collect::<Vec<_>>() {
        while let Some(request) = table.next_request(listener, port) {
            table.announce(listener, &card, request);
        }
    }
    Ok(deadline)
}

/// Tells every ID that depends on a card that it has failed.
pub fn remove_device(port: &Port) {
    for id in lock(&TABLE).ids.values_mut() {
        let is_affected = match &id.state {
            State::Listening { listeners, .. } => listeners.iter().all(|(card, _)| card.is(port)),
            // The program may not know of it yet, and its answer will fail.
            State::Requested { .. } => false,
            _ => id.is_on(port),
        };
        if is_affected {
            id.state = State::Finished;
            id.report(abi::RDMA_CM_EVENT_DEVICE_REMOVAL, -libc::ENODEV);
        }
    }
}

impl Table {
    fn next_request(&self, address: usize, port: &Port) -> Option<ConnectRequest> {
        let State::Listening { listeners, backlog } = &self.ids[&address].state else {
            return None;
        };
        let is_undecided =
            |id: &&Id| matches!(id.state, State::Requested { listener, .. } if listener == address);
        let (_, listener) = listeners.iter().find(|(card, _)| card.is(port))?;
        (self.ids.values().filter(is_undecided).count() < *backlog)
            .then(|| listener.next_request())?
    }

    fn announce(&mut self, address: usize, card: &Attachment, request: ConnectRequest) {
        let listener = &self.ids[&address];
        // Whoever listens on 127.0.0.1 expects no other host. Dropping a request rejects it.
        if listener.local.ip().is_loopback() && request.peer().ip() != request.local().ip() {
            return;
        }
        let mut id = Id::new(listener.channel.clone(), false, ptr::null_mut());
        id.type_of_service = listener.type_of_service;
        id.set_card(card.clone());
        id.set_addresses(request.local(), request.peer());
        id.set_path(request.mtu());
        // As in Linux, these are ready to be handed to `rdma_accept`.
        let depths = (request.peer_responder_resources(), request.peer_initiator_depth());
        let mut event = id.event(abi::RDMA_CM_EVENT_CONNECT_REQUEST, depths);
        event.listen_id = listener.public();
        listener.report_with(event, request.private_data());
        id.state = State::Requested { request, listener: address };
        self.insert(id);
    }
}

impl Id {
    fn report_changes(&mut self) {
        let state = std::mem::replace(&mut self.state, State::Finished);
        let is_active = matches!(state, State::Connecting(_));
        self.state = match state {
            State::Connecting(connection) | State::Accepting(connection) => {
                match connection.established() {
                    Ok(false) if is_active => State::Connecting(connection),
                    Ok(false) => State::Accepting(connection),
                    Ok(true) => {
                        let event = self.event(
                            abi::RDMA_CM_EVENT_ESTABLISHED,
                            (connection.initiator_depth(), connection.responder_resources()),
                        );
                        self.report_with(
                            event,
                            if is_active { connection.private_data() } else { Vec::new() },
                        );
                        State::Established(connection)
                    }
                    Err(error) => return self.report_failure(error),
                }
            }
            other => other,
        };
        if matches!(&self.state, State::Established(connection) if connection.is_closed()) {
            self.state = State::Finished;
            self.report(abi::RDMA_CM_EVENT_DISCONNECTED, 0);
        }
    }

    fn report_failure(&self, error: Error) {
        log::warn!("{error}");
        let kind = match &error {
            Error::Rejected { reject, .. } => {
                let mut event = self.event(abi::RDMA_CM_EVENT_REJECTED, (0, 0));
                event.status = reject.reason().into();
                return self
                    .report_with(event, reject.consumer_data().unwrap_or_default().to_vec());
            }
            Error::NoNeighbour(_) | Error::NoGateway { .. } | Error::Handshake { .. } => {
                abi::RDMA_CM_EVENT_UNREACHABLE
            }
            _ => abi::RDMA_CM_EVENT_CONNECT_ERROR,
        };
        self.report(kind, -Failure::from(error).errno);
    }

    fn event(&self, event: u32, (initiator_depth, responder_resources): (u8, u8)) -> abi::CmEvent {
        let conn = abi::ConnParam { initiator_depth, responder_resources, ..Default::default() };
        abi::CmEvent { id: self.public(), event, conn, ..Default::default() }
    }
}
