//! Joins the state machine to a card: feeds it the card's events, and carries out its actions.
//!
//! No rule of the protocol is here. Every call leaves the machine with no action outstanding.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use ferronic_bindings::wire::{cm, sidr};

use super::machine::{self, Action, CommId, CommIds, Interface, Machine, Outcome, QpSettings};
use super::status::ConnectionCounts;
use super::transport::{Event, Transport};
use crate::client::messages::Claim;
use crate::route::{self, Lookup, Neighbours};
use crate::{Card, ConnectOptions, Error, MadAgent, Qpn, QueuePair, Result};

/// Events in one poll, so that a flood cannot keep the caller from its other work.
const EVENTS_PER_POLL: usize = 1024;

pub(super) struct Shell {
    machine: Machine,
    transport: Box<dyn Transport>,
    card: Card,
    neighbours: Neighbours,
    /// The card's count of news from neighbours, when the machine was last told.
    announcements: u64,
    /// The QP of each connection, from `connect` or `accept` until it is flushed.
    qps: BTreeMap<CommId, QueuePair>,
}

impl Shell {
    pub fn new(card: &Card, transport: Box<dyn Transport>) -> Result<Self> {
        let interface = interface(card, card.address()?, machine::guid(card.info().mac));
        let comm_ids = transport.agent().take_comm_ids()?.unwrap_or(CommIds::ALL);
        let seed = card.random();
        Ok(Self {
            machine: Machine::new(interface, comm_ids, seed),
            transport,
            card: card.clone(),
            neighbours: Neighbours::new(card),
            announcements: 0,
            qps: BTreeMap::new(),
        })
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn agent(&self) -> &MadAgent {
        self.transport.agent()
    }

    pub fn counts(&self) -> ConnectionCounts {
        self.machine.counts(self.agent().unfinished())
    }

    pub fn poll(&mut self, now: Duration) -> Result<Duration> {
        self.update_interface();
        let is_drained = self.take_events(now)?;
        self.machine.poll(now);
        self.run(now)?;
        // This comes last, since each lookup above may have brought news.
        let announcements = self.card.control().announcements();
        if std::mem::replace(&mut self.announcements, announcements) != announcements {
            self.machine.recheck_routes(now);
            self.run(now)?;
        }
        Ok(if is_drained { self.machine.deadline().min(self.transport.deadline()) } else { now })
    }

    pub fn listen(&mut self, port: u16, backlog: usize) -> Result<()> {
        self.machine.listen(port, backlog)?;
        let claimed = self.agent().claim_service(cm::service_id(port), Claim::Listening);
        claimed.inspect_err(|_| self.stop_listening(port))
    }

    pub fn stop_listening(&mut self, port: u16) {
        self.release_service(cm::service_id(port));
        note(self.call(|machine, now| machine.stop_listening(now, port)));
    }

    pub fn listen_for_sidr(&mut self, port: u16, backlog: usize) -> Result<()> {
        self.machine.sidr.listen(port, backlog)?;
        let claimed = self.agent().claim_service(sidr::service_id(port), Claim::Listening);
        claimed.inspect_err(|_| self.machine.stop_sidr_listening(port))
    }

    /// Stops the requests for a service ID from coming here.
    pub fn release_service(&self, service: u64) {
        note(self.agent().release_service(service, Claim::Listening));
    }

    pub fn next_sidr_request(&mut self, port: u16) -> Option<CommId> {
        self.machine.sidr.next_request(port)
    }

    pub fn query(
        &mut self,
        peer: SocketAddrV4,
        options: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<CommId> {
        self.card.address()?;
        self.update_interface();
        let now = self.card.now();
        let id = self.machine.query(now, peer, options, private_data)?;
        self.run(now).inspect_err(|_| self.machine.sidr.end_query(id)).map(|()| id)
    }

    pub fn next_request(&mut self, port: u16) -> Option<CommId> {
        self.machine.next_request(port)
    }

    pub fn connect(
        &mut self,
        qp: &QueuePair,
        peer: SocketAddrV4,
        options: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<CommId> {
        route::check_peer(*peer.ip())?;
        self.check_usable(qp, options)?;
        self.card.address()?;
        self.update_interface();
        let id = self.machine.connect(qp.qpn(), peer, options, private_data)?;
        self.qps.insert(id, qp.clone());
        self.run(self.card.now()).inspect_err(|_| self.release(id)).map(|()| id)
    }

    pub fn accept(
        &mut self,
        id: CommId,
        qp: &QueuePair,
        offers: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<()> {
        self.check_usable(qp, offers)?;
        self.update_interface();
        let now = self.card.now();
        let accepted = self.machine.accept(now, id, qp.qpn(), offers, private_data);
        if accepted.is_ok() {
            self.qps.insert(id, qp.clone());
        }
        self.run(now).and(accepted)?;
        // If the card has refused to connect the QP, that has ended the connection.
        self.machine.get(id).established().map(drop)
    }

    pub fn connect_manually(
        &mut self,
        qpn: Qpn,
        peer: SocketAddrV4,
        options: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<CommId> {
        route::check_peer(*peer.ip())?;
        options.check()?;
        self.card.address()?;
        self.update_interface();
        let id = self.machine.connect(qpn, peer, options, private_data)?;
        self.machine.set_manual(id);
        self.run(self.card.now()).inspect_err(|_| self.release(id)).map(|()| id)
    }

    pub fn accept_manually(
        &mut self,
        id: CommId,
        qpn: Qpn,
        offers: &ConnectOptions,
        private_data: &[u8],
    ) -> Result<()> {
        offers.check()?;
        self.update_interface();
        self.machine.set_manual(id);
        self.call(|machine, now| machine.accept(now, id, qpn, offers, private_data))?
    }

    /// Like [`call`](Self::call), for a handle that is being dropped.
    pub fn tidy(&mut self, call: impl FnOnce(&mut Machine)) {
        note(self.call(|machine, _| call(machine)));
    }

    pub fn release(&mut self, id: CommId) {
        note(self.call(|machine, now| machine.release(now, id)));
    }

    /// Makes a call on the machine, and carries out what follows from it.
    pub fn call<T>(&mut self, call: impl FnOnce(&mut Machine, Duration) -> T) -> Result<T> {
        let now = self.card.now();
        let value = call(&mut self.machine, now);
        self.run(now).map(|()| value)
    }

    /// Says whether it has taken them all.
    fn take_events(&mut self, now: Duration) -> Result<bool> {
        for _ in 0..EVENTS_PER_POLL {
            let Some(event) = self.transport.poll()? else { return Ok(true) };
            match event {
                Event::Received(source, mad) => self.machine.receive(self.card.now(), source, &mad),
                Event::Ended(id, outcome) => {
                    self.machine.request_ended(self.card.now(), id, outcome)
                }
            }
            self.run(now)?;
        }
        Ok(false)
    }

    /// Carries out every action, even after one has failed, so that each QP is still let go of.
    ///
    /// All lookups of one call count as made at `started`. The end of a search is reported only for
    /// an instant, and every peer behind a silent gateway must hear of it.
    fn run(&mut self, started: Duration) -> Result<()> {
        let mut first = Ok(());
        while let Some(action) = self.machine.next_action() {
            first = first.and(self.perform(action, started));
        }
        first
    }

    fn perform(&mut self, action: Action, started: Duration) -> Result<()> {
        match action {
            Action::Send { route, mad } => self.transport.send(&route, &mad)?,
            Action::Request(request) => self.transport.request(&request).inspect_err(|error| {
                let outcome = Outcome::Failed(error.clone());
                self.machine.request_ended(self.card.now(), request.id, outcome);
            })?,
            Action::Cancel(id) => self.transport.cancel(id)?,
            Action::Resolve(peer) => {
                let lookup = self.neighbours.lookup(peer, started)?;
                self.machine.resolved(self.card.now(), peer, lookup);
            }
            Action::Recheck { peer, doubted } => {
                // Looking comes before forgetting, or the answer to the last doubt could be lost.
                let mut lookup = self.neighbours.lookup(peer, started)?;
                if matches!(lookup, Lookup::Found(route) if Some(route.mac) == doubted) {
                    self.card.forget_neighbour(peer);
                    lookup = self.neighbours.lookup(peer, started)?;
                }
                self.machine.rechecked(self.card.now(), peer, lookup);
            }
            Action::ConnectQp(id, settings) => {
                let QpSettings { route, peer_qpn, receive_psn, send_psn, options } = settings;
                let result =
                    self.qps[&id].connect(&route, peer_qpn, (receive_psn, send_psn), &options);
                self.machine.qp_connected(self.card.now(), id, result);
            }
            Action::FlushQp(id) => self.qps.remove(&id).map_or(Ok(()), |qp| flush(&qp))?,
            Action::Established(id) => log::trace!("connection {id:#010x} is established"),
            Action::Ended(id) => log::trace!("connection {id:#010x} has ended"),
        }
        Ok(())
    }

    /// A card has no address for a moment while it changes its VLAN, and the last one then stands.
    fn update_interface(&mut self) {
        let Interface { ip, guid, .. } = self.machine.interface;
        self.machine.interface = interface(&self.card, self.card.address().unwrap_or(ip), guid);
    }

    fn check_usable(&self, qp: &QueuePair, options: &ConnectOptions) -> Result<()> {
        self.card.owns(qp.card(), "queue pair")?;
        if !qp.is_unconnected_rc() {
            return Err(Error::Invalid(format!("QP {} is not a new reliable one", qp.qpn())));
        }
        self.card.check_options(options)
    }
}

impl Drop for Shell {
    /// The agent lets these last MADs leave before it closes.
    fn drop(&mut self) {
        note(self.call(|machine, _| machine.shut_down()));
    }
}

fn interface(card: &Card, ip: Ipv4Addr, guid: u64) -> Interface {
    let network = card.network();
    let (gateway, type_of_service) = (network.gateway, network.type_of_service);
    Interface { ip, guid, is_tagged: network.vlan.is_some(), gateway, type_of_service }
}

/// Flushes a QP's work. The card refuses that if its user has reset it, and then it has none.
fn flush(qp: &QueuePair) -> Result<()> {
    match qp.fail() {
        Err(Error::Refused { .. }) => Ok(()),
        result => result,
    }
}

/// Notes a failure that has no caller to go to. It is the card's, so the next call reports it.
fn note(result: Result<()>) {
    if let Err(error) = result {
        log::debug!("while ending a connection: {error}");
    }
}
