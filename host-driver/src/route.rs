//! Finding the way to a peer. Firmware speaks ARP, and the driver decides when to ask again.

mod gateway;

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::host::command::{self, Opcode, Refusal};
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce;

pub use self::gateway::Gateway;
use crate::device::Wake;
use crate::{Card, Error, Result};

/// The wait after the first ARP request. Each later one is four times as long, up to the last.
const FIRST_WAIT: Duration = Duration::from_micros(200);
const LAST_WAIT: Duration = Duration::from_millis(500);
/// When a neighbour is given up, as in Linux.
const ARP_TIMEOUT: Duration = Duration::from_secs(3);
/// How long an answer is used before the card is asked again, unless it has news.
const FRESH: Duration = Duration::from_secs(1);
const HOP_LIMIT: u8 = 64;

/// How packets reach a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The peer's address.
    pub ip: Ipv4Addr,
    /// The MAC address of the next hop.
    pub mac: [u8; 6],
    /// The IP header's type of service. Firmware chooses its two ECN bits.
    pub traffic_class: u8,
    /// The IP header's time to live.
    pub hop_limit: u8,
    /// Twenty bits from which the UDP source port is made. With zero, the two QPNs are used.
    pub flow_label: u32,
}

impl Route {
    /// The route to a peer whose MAC address is known.
    pub fn new(ip: Ipv4Addr, mac: [u8; 6]) -> Self {
        Self { ip, mac, traffic_class: 0, hop_limit: HOP_LIMIT, flow_label: 0 }
    }

    /// The card's form. The source port is the one that Linux would choose.
    pub(crate) fn encode(&self, local: Qpn, peer: Qpn) -> command::Route {
        let mut flow = u64::from(self.flow_label);
        if flow == 0 {
            flow = u64::from(local.get()) * u64::from(peer.get());
            flow ^= flow >> 20;
            flow ^= flow >> 40;
        }
        let [first, second, rest @ ..] = self.mac;
        command::Route {
            ip: self.ip.to_bits(),
            mac_low: u32::from_be_bytes(rest),
            mac_high: u16::from_be_bytes([first, second]),
            source_port: roce::source_port(flow as u32),
            traffic_class: self.traffic_class,
            hop_limit: self.hop_limit,
            reserved: [0; 2],
        }
    }
}

/// Shows a MAC address as `02:fe:00:00:00:01`.
pub(crate) struct MacAddress(pub [u8; 6]);

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|octet| format!("{octet:02x}")).join(":"))
    }
}

/// Refuses an address that no single host on the network can have, and ARP would wait for in vain.
pub(crate) fn check_peer(ip: Ipv4Addr) -> Result<()> {
    let kind = match ip {
        Ipv4Addr::UNSPECIFIED => "the unspecified address",
        Ipv4Addr::BROADCAST => "the broadcast address",
        _ if ip.is_multicast() => "a multicast address",
        _ if ip.is_loopback() => "a loopback address",
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!("{ip} is {kind}, which no peer can have; give the peer's own")))
}

impl Card {
    /// The card's neighbour at `ip`. If it has none, it sends one ARP request.
    pub(crate) fn ask_for(&self, ip: Ipv4Addr) -> Result<Option<[u8; 6]>> {
        match self.control().command(Opcode::Resolve, &ip.to_bits()) {
            Ok([low, high]) => {
                let [_, _, mac @ ..] = (u64::from(high) << 32 | u64::from(low)).to_be_bytes();
                Ok(Some(mac))
            }
            Err(Error::Refused { refusal: Refusal::Unresolved, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Finds a peer, or the gateway that it is behind, by ARP, blocking for up to three seconds. An
    /// address that cannot be one host's, such as a broadcast address, is [`Error::Invalid`].
    pub fn resolve(&self, ip: Ipv4Addr) -> Result<Route> {
        check_peer(ip)?;
        let mut neighbours = Neighbours::new(self);
        loop {
            match neighbours.lookup(ip, self.now())? {
                Lookup::Found(route) => return Ok(route),
                Lookup::Unreachable => return Err(self.unreachable(ip)),
                Lookup::Pending { retry } => self.wait_for_interrupt(retry)?,
            }
        }
    }

    /// The error for a peer whose next hop has not answered ARP.
    pub(crate) fn unreachable(&self, peer: Ipv4Addr) -> Error {
        match self.next_hop(peer) {
            gateway if gateway != peer => Error::NoGateway { gateway, peer },
            _ => Error::NoNeighbour(peer),
        }
    }
}

/// Where the search for a neighbour stands.
#[derive(Clone, Copy)]
pub(crate) enum Lookup {
    Found(Route),
    /// Look again after an interrupt, or at `retry`.
    Pending {
        retry: Duration,
    },
    Unreachable,
}

/// Searches that do not block. Everyone who looks for one next hop shares one search.
pub(crate) struct Neighbours {
    card: Card,
    searches: BTreeMap<Ipv4Addr, Search>,
}

struct Search {
    result: Lookup,
    started: Duration,
    /// When it is forgotten, unless it is looked at again.
    expires: Duration,
    wait: Duration,
    /// The card's announcements when it was last asked. A new one may be this neighbour.
    announcements: u64,
}

impl Neighbours {
    pub fn new(card: &Card) -> Self {
        Self { card: card.clone(), searches: BTreeMap::new() }
    }

    pub fn lookup(&mut self, peer: Ipv4Addr, now: Duration) -> Result<Lookup> {
        let traffic_class = self.card.network().type_of_service.unwrap_or(0);
        Ok(match self.search(self.card.next_hop(peer), now)? {
            Lookup::Found(hop) => Lookup::Found(Route { ip: peer, traffic_class, ..hop }),
            unfinished => unfinished,
        })
    }

    fn search(&mut self, ip: Ipv4Addr, now: Duration) -> Result<Lookup> {
        let control = self.card.control();
        if self.searches.get(&ip).is_none_or(|search| search.expires < now) {
            self.searches.retain(|_, search| search.expires >= now);
        }
        if let Some(&Search { result: Lookup::Found(_), announcements, .. }) =
            self.searches.get(&ip)
        {
            // The interrupt for a neighbour's new MAC address may not have been taken yet.
            control.listen(Duration::ZERO, Wake::Interrupt, None)?;
            if announcements != control.announcements() {
                self.searches.remove(&ip);
            }
        }
        let search = self.searches.entry(ip).or_insert(Search {
            result: Lookup::Pending { retry: now },
            started: now,
            expires: now + FRESH,
            wait: FIRST_WAIT,
            announcements: 0,
        });
        let Lookup::Pending { mut retry } = search.result else { return Ok(search.result) };
        if now < retry && search.announcements == control.announcements() {
            return Ok(search.result);
        }
        if now >= retry {
            retry = now + search.wait;
            search.wait = LAST_WAIT.min(4 * search.wait);
        }
        search.expires = now + FRESH;
        search.result = match self.card.ask_for(ip)? {
            Some(mac) => Lookup::Found(Route::new(ip, mac)),
            None if now < search.started + ARP_TIMEOUT => Lookup::Pending { retry },
            None => {
                // Everyone who is waiting now hears of it, and the next caller starts afresh.
                search.expires = now;
                Lookup::Unreachable
            }
        };
        search.announcements = control.announcements();
        Ok(search.result)
    }
}
