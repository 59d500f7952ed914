//! Hosts on one network, in simulated time, and what must hold between them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::wire::cm::Attribute;

use super::card::ids_of;
use super::host::{End, Host};
use super::network::{Faults, Network};
use crate::cm::machine::remotes::TIME_WAIT;
use crate::cm::machine::{CommId, CommIds};
use crate::{ConnectionCounts, ConnectionState};

pub const PORT: u16 = 7;
pub const HOSTS: usize = 3;

pub struct World {
    pub now: Duration,
    pub hosts: Vec<Host>,
    pub network: Network,
    pub random: Rng,
    /// The connections of hosts that have since restarted.
    lost: BTreeMap<CommId, End>,
    /// The senders of the REJs and DREQs that have reached their destination.
    heard_ending: BTreeSet<CommId>,
}

/// Where a host listens. Nothing answers ARP for one beyond the last.
pub fn address(host: usize) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1 + host as u8), PORT)
}

impl World {
    pub fn new(seed: u64, faults: Faults) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut network = Network::new(faults, random.fork());
        let hosts = Vec::from_iter((0..HOSTS).map(|host| {
            let (ip, mac) = (*address(host).ip(), [2, 0, 0, 0, 0, host as u8]);
            network.stations.insert(ip, mac);
            Host::new(ip, mac, CommIds::ALL, random.fork())
        }));
        let (lost, heard_ending) = Default::default();
        Self { now: Duration::ZERO, hosts, network, random, lost, heard_ending }
    }

    /// Replaces a host by one that remembers nothing, on a card with this MAC address.
    pub fn restart(&mut self, host: usize, mac: [u8; 6]) {
        let ip = *address(host).ip();
        self.network.stations.insert(ip, mac);
        let mut new = Host::new(ip, mac, CommIds::ALL, self.random.fork());
        (new.trouble, new.checks_time) = (self.hosts[host].trouble, self.hosts[host].checks_time);
        self.lost.extend(std::mem::replace(&mut self.hosts[host], new).ends);
    }

    /// Tells every host of this one's MAC address, as an ARP announcement does.
    pub fn announce(&mut self, host: usize) {
        let mac = self.hosts[host].mac;
        for other in &mut self.hosts {
            other.card.neighbours.insert(*address(host).ip(), mac);
            other.machine.recheck_routes(self.now);
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        self.run_until(end);
        self.now = end;
    }

    /// Runs until nothing is in flight and no timer is set.
    pub fn settle(&mut self) {
        self.run_until(self.now + Duration::from_secs(1 << 20));
        assert_eq!(self.deadline(), Duration::MAX, "it never comes to rest");
    }

    pub fn state(&self, host: usize, id: CommId) -> ConnectionState {
        self.hosts[host].machine.get(id).public_state()
    }

    /// At rest, the two ends of each connection must tell the same story.
    pub fn check_agreement(&self) {
        let live = BTreeMap::from_iter(self.hosts.iter().flat_map(|host| &host.ends));
        let find = |id| live.get(&id).copied().or(self.lost.get(&id)).expect("the peer exists");
        let sent_ending = BTreeSet::from_iter(
            (self.network.history.iter())
                .filter(|packet| is_ending(Attribute::of(&packet.mad.header)))
                .map(|packet| ids_of(packet).local.get()),
        );
        for (&&id, end) in &live {
            assert!(end.ended || end.established, "a handshake has come to no end");
            assert_eq!(end.flushed, end.ended && end.qpn.is_some(), "a disconnect is unfinished");
            let Some(peer_id) = end.peer else { continue };
            let peer = find(peer_id);
            assert_ne!(end.is_active, peer.is_active);
            assert!(peer.established || end.is_active, "the passive end is established alone");
            assert!(peer.peer.is_none_or(|named| named == id), "its peer has another peer");
            check_qp(end, peer);
            // Nothing can tell an end about a peer that has crashed, or whose last words were lost.
            if !end.ended && peer.ended && !self.lost.contains_key(&peer_id) {
                assert!(sent_ending.contains(&peer_id), "an end has gone without a word");
                assert!(!self.heard_ending.contains(&peer_id), "an end has ignored its peer's");
            }
        }
    }

    /// Once the users have let go of everything, the machines must hold nothing.
    pub fn check_nothing_is_left(&mut self) {
        self.settle();
        self.now += TIME_WAIT;
        for host in &mut self.hosts {
            host.machine.poll(self.now);
            assert!(host.machine.next_action().is_none());
            let nothing =
                ConnectionCounts { connections: 0, known_requests: 0, peer_qps: 0, messages: 0 };
            assert_eq!(host.machine.counts(0), nothing);
            assert!(host.ends.values().all(|end| end.ended), "a connection has reported no end");
        }
    }

    fn run_until(&mut self, end: Duration) {
        loop {
            self.hosts.iter_mut().for_each(|host| host.poll(self.now, &mut self.network));
            if let Some(packet) = self.network.take_arrived(self.now) {
                let is_for =
                    |host: &&mut Host| (host.card.ip, host.mac) == (packet.destination, packet.mac);
                if let Some(host) = self.hosts.iter_mut().find(is_for) {
                    host.receive(self.now, &packet);
                    if is_ending(Attribute::of(&packet.mad.header)) {
                        self.heard_ending.insert(ids_of(&packet).local.get());
                    }
                }
            } else if self.deadline() <= end {
                self.now = self.deadline();
            } else {
                return;
            }
        }
    }

    fn deadline(&self) -> Duration {
        self.hosts.iter().map(Host::deadline).fold(self.network.deadline(), Duration::min)
    }
}

fn is_ending(message: Option<Attribute>) -> bool {
    matches!(message, Some(Attribute::Rej | Attribute::Dreq))
}

/// What an established end sends must be what its peer's QP takes.
fn check_qp(end: &End, peer: &End) {
    let (ours, theirs) = (end.settings.unwrap(), peer.settings.expect("the peer's QP is in RTS"));
    assert_eq!((Some(ours.peer_qpn), Some(theirs.peer_qpn)), (peer.qpn, end.qpn));
    assert_eq!((ours.send_psn, ours.receive_psn), (theirs.receive_psn, theirs.send_psn));
    assert_eq!(ours.options.mtu, theirs.options.mtu);
    assert!(ours.options.initiator_depth <= theirs.options.responder_resources);
}
