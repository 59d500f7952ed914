//! What a card does for the CM: firmware's repeats and its matching of answers, and ARP.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::host::work::Awaits;
use ferronic_bindings::wire::cm::{Attribute, Ids, Message, Mra};
use zerocopy::FromBytes;

use super::network::{Network, Packet};
use crate::Route;
use crate::cm::machine::{CommId, Outcome, Request};
use crate::route::Lookup;
use crate::verbs::time_of_code;

pub const ARP_TIMEOUT: Duration = Duration::from_secs(3);
const ARP_LATENCY: Duration = Duration::from_millis(1);

pub struct FakeCard {
    pub ip: Ipv4Addr,
    requests: BTreeMap<CommId, Repeated>,
    pub neighbours: BTreeMap<Ipv4Addr, [u8; 6]>,
    /// When each search that is under way will end.
    searches: BTreeMap<Ipv4Addr, Duration>,
}

struct Repeated {
    request: Request,
    due: Duration,
    /// What an MRA has added to each wait.
    extension: Duration,
    /// How it ends at `due`, if it has no retry left then.
    outcome: Outcome,
}

/// What an arriving MAD is to the requests.
pub enum Match {
    Nothing,
    /// An MRA, which has made this request wait longer.
    Delay(CommId),
    /// The answer, which has ended its request.
    Answer,
}

/// The IDs with which a CM message starts.
pub fn ids_of(packet: &Packet) -> Ids {
    Ids::read_from_prefix(&packet.mad.data).unwrap().0
}

impl FakeCard {
    pub fn new(ip: Ipv4Addr) -> Self {
        let (requests, neighbours, searches) = Default::default();
        Self { ip, requests, neighbours, searches }
    }

    /// Without a slot, the request waits for as long as its tries would take, and never leaves.
    pub fn request(&mut self, now: Duration, request: Request, has_slot: bool, net: &mut Network) {
        let (due, extension) = (now + request.timeout, Duration::ZERO);
        let mut repeated = Repeated { request, due, extension, outcome: Outcome::TimedOut };
        if has_slot {
            net.send(now, packet(self.ip, &request));
        } else {
            repeated.due += request.timeout * request.retries.into();
            (repeated.request.retries, repeated.outcome) = (0, Outcome::NoSlot);
        }
        assert!(self.requests.insert(request.id, repeated).is_none(), "an ID has two requests");
    }

    /// Says whether there was such a request.
    pub fn cancel(&mut self, id: CommId) -> bool {
        self.requests.remove(&id).is_some()
    }

    pub fn find(&mut self, now: Duration, packet: &Packet) -> Match {
        let id = ids_of(packet).remote.get();
        let Some(repeated) = self.requests.get_mut(&id).filter(|repeated| {
            repeated.request.route.ip == packet.source
                && matches!(repeated.outcome, Outcome::TimedOut)
        }) else {
            return Match::Nothing;
        };
        match (Attribute::of(&packet.mad.header), repeated.request.awaits) {
            (Some(Attribute::Mra), Awaits::ConnectReply) => {
                let mra = Mra::from_mad(&packet.mad).unwrap();
                repeated.extension = time_of_code(mra.service_timeout());
                repeated.due = now + repeated.request.timeout + repeated.extension;
                Match::Delay(id)
            }
            (Some(Attribute::Rep | Attribute::Rej), Awaits::ConnectReply)
            | (Some(Attribute::Rtu | Attribute::Rej), Awaits::ReadyToUse)
            | (Some(Attribute::Drep), Awaits::DisconnectReply) => {
                // Like firmware, it reports the end of the request after the answer.
                (repeated.request.retries, repeated.due) = (0, now);
                repeated.outcome = Outcome::Answered;
                Match::Answer
            }
            _ => Match::Nothing,
        }
    }

    /// Repeats what is due, and gives the next request that has ended.
    pub fn poll(&mut self, now: Duration, net: &mut Network) -> Option<(CommId, Outcome)> {
        for (&id, repeated) in self.requests.iter_mut().filter(|(_, r)| r.due <= now) {
            let Some(retries) = repeated.request.retries.checked_sub(1) else {
                return self.requests.remove(&id).map(|ended| (id, ended.outcome));
            };
            repeated.request.retries = retries;
            repeated.due = now + repeated.request.timeout + repeated.extension;
            net.send(now, packet(self.ip, &repeated.request));
        }
        None
    }

    pub fn deadline(&self) -> Duration {
        self.requests.values().map(|repeated| repeated.due).min().unwrap_or(Duration::MAX)
    }

    pub fn lookup(&mut self, now: Duration, peer: Ipv4Addr, net: &Network) -> Lookup {
        if let Some(&mac) = self.neighbours.get(&peer) {
            return Lookup::Found(Route::new(peer, mac));
        }
        let station = net.stations.get(&peer);
        let wait = if station.is_some() { ARP_LATENCY } else { ARP_TIMEOUT };
        let end = *self.searches.entry(peer).or_insert(now + wait);
        if now < end {
            return Lookup::Pending { retry: end };
        }
        self.searches.remove(&peer);
        let Some(&mac) = station else { return Lookup::Unreachable };
        self.neighbours.insert(peer, mac);
        Lookup::Found(Route::new(peer, mac))
    }
}

fn packet(source: Ipv4Addr, Request { route, mad, .. }: &Request) -> Packet {
    Packet { source, destination: route.ip, mac: route.mac, mad: *mad }
}
