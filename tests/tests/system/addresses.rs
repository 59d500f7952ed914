//! An address belongs to one card, and peers follow it when it moves to another.

mod moves;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use ferronic::device::{HostMemory, Vectors, Wake};
use ferronic::{Card, Device, Error, SendRequest};
use ferronic_bindings::wire::ethernet::{Arp, BROADCAST, Mac};
use ferronic_bindings::wire::frame::{Body, Frame, Ip};
use ferronic_bindings::wire::ip::Echo;
use ferronic_sim::{Config, Port, Testbed, Verdict, firmware};

use crate::pair::{Host, Pair, quick};

const IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const OTHER_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 77);
/// These lie below and above the MAC address of every simulated card.
const LOW_MAC: Mac = [0x02, 0x01, 0xB2, 0xC3, 0xD4, 0xE5];
const HIGH_MAC: Mac = [0x06, 0xA1, 0xB2, 0xC3, 0xD4, 0xE5];

fn testbed(cards: usize) -> Testbed {
    let mut config = Config::default();
    config.cards = cards;
    Testbed::with_config(&config).unwrap()
}

/// An open card that has no address yet.
fn blank(testbed: &Testbed, card: usize) -> Card {
    Card::open(testbed.device(card), Some(firmware())).unwrap()
}

#[track_caller]
fn assert_refused(card: &Card, wanted: Ipv4Addr, owner: Mac) {
    let before = card.info().ip;
    match card.set_address(wanted) {
        Err(Error::AddressInUse { ip, mac, .. }) => assert_eq!((ip, mac), (wanted, owner)),
        other => panic!("{other:?}"),
    }
    assert_eq!(card.info().ip, before);
}

fn probe(mac: Mac, ip: Ipv4Addr) -> Arp {
    Arp::request(mac, 0, ip.into())
}

fn announcement(mac: Mac, ip: Ipv4Addr) -> Arp {
    Arp::request(mac, ip.into(), ip.into())
}

/// A port of the switch, through which a test plays other hosts.
struct Station<'a>(&'a Testbed, Port);

impl<'a> Station<'a> {
    fn new(testbed: &'a Testbed) -> Self {
        let port = testbed.simulation().add_port();
        Self(testbed, port)
    }

    fn send(&self, destination: Mac, source: Mac, body: Body) {
        self.0.simulation().send(self.1, &Frame { destination, source, body }.to_bytes());
    }

    fn broadcast(&self, arp: Arp) {
        self.send(BROADCAST, arp.sender_mac, Body::Arp(arp));
    }

    /// Makes its next frame leave after `delay`, behind one that is for nobody.
    fn pause(&self, delay: Duration) {
        self.0.simulation().set_pace(self.1, delay);
        self.send(HIGH_MAC, HIGH_MAC, Body::Arp(probe(HIGH_MAC, OTHER_IP)));
    }

    /// All that it has received by a while from now, which must be ARP.
    fn heard(&self) -> Vec<Arp> {
        let mut simulation = self.0.simulation();
        simulation.run_for(Duration::from_millis(10));
        let arp = |bytes: Vec<u8>| match Frame::parse(&bytes).unwrap().body {
            Body::Arp(arp) => arp,
            other => panic!("{other:?}"),
        };
        std::iter::from_fn(|| simulation.receive(self.1)).map(arp).collect()
    }

    /// The MAC addresses that answer for `ip`.
    fn owners(&self, ip: Ipv4Addr) -> Vec<Mac> {
        self.heard();
        self.broadcast(probe(HIGH_MAC, ip));
        self.heard().iter().map(|reply| reply.sender_mac).collect()
    }
}

#[test]
fn a_free_address_is_probed_for_and_then_announced() {
    let testbed = testbed(1);
    let (station, card) = (Station::new(&testbed), blank(&testbed, 0));
    let (mac, started) = (card.info().mac, testbed.now());
    card.set_address(IP).unwrap();
    assert!(testbed.now() - started < Duration::from_millis(5));
    let announcements = vec![announcement(mac, IP); 2];
    assert_eq!(station.heard(), [vec![probe(mac, IP); 6], announcements.clone()].concat());

    card.set_address(IP).unwrap();
    assert_eq!(station.heard(), announcements, "it has the address already");
    assert_eq!(station.owners(IP), [mac]);
}

#[test]
fn an_address_in_use_is_refused_until_its_owner_has_gone() {
    let testbed = testbed(2);
    let (station, owner) = (Station::new(&testbed), Host::new(testbed.open(0).unwrap()));
    let (card, owners_mac) = (blank(&testbed, 1), owner.card.info().mac);
    let message = card.set_address(IP).unwrap_err().to_string();
    assert!(message.starts_with("192.0.2.1 is already in use by 02:fe:00:00:00:01;"), "{message}");
    assert!(card.address().is_err());
    assert_eq!(station.owners(IP), [owners_mac]);

    card.set_address(OTHER_IP).unwrap();
    assert_refused(&card, IP, owners_mac);
    assert_eq!(card.resolve(IP).unwrap().mac, owners_mac, "it works with the address that it had");
    assert_eq!(owner.count("address_conflicts"), 0);

    drop(owner);
    card.set_address(IP).unwrap();
    assert_eq!((station.owners(IP), station.owners(OTHER_IP)), (vec![card.info().mac], vec![]));
}

#[test]
fn an_owner_is_found_although_five_probes_or_answers_are_lost() {
    let testbed = testbed(2);
    let (owner, card) = (testbed.open(0).unwrap(), blank(&testbed, 1));
    for sender in [0, 1] {
        let (port, mut to_lose) = (testbed.simulation().card_port(sender), 0..5);
        testbed.simulation().set_filter(move |transit| {
            let is_lost = transit.from == port && to_lose.next().is_some();
            if is_lost { Verdict::Drop } else { Verdict::Pass }
        });
        assert_refused(&card, IP, owner.info().mac);
    }
}

#[test]
fn a_card_answers_nothing_for_an_address_that_it_only_probes_for() {
    let testbed = testbed(1);
    let (station, card) = (Station::new(&testbed), blank(&testbed, 0));
    let mac = card.info().mac;
    station.pause(Duration::from_micros(100));
    let ip = Ip {
        source: OTHER_IP,
        destination: IP,
        traffic_class: 0,
        hop_limit: 3,
        identification: 7,
        dont_fragment: true,
    };
    station.send(
        mac,
        HIGH_MAC,
        Body::Echo(ip, Echo { kind: Echo::REQUEST, ..Echo::default() }, &[]),
    );
    station.broadcast(Arp::request(HIGH_MAC, OTHER_IP.into(), IP.into()));
    station.broadcast(Arp::request(HIGH_MAC, OTHER_IP.into(), 0));
    // Neither a probe for another address nor the card's own, reflected, is an objection.
    station.broadcast(probe(LOW_MAC, OTHER_IP));
    station.send(BROADCAST, HIGH_MAC, Body::Arp(probe(mac, IP)));
    card.set_address(IP).unwrap();
    assert_eq!(station.heard(), [vec![probe(mac, IP); 6], vec![announcement(mac, IP); 2]].concat());
}

#[test]
fn of_two_stations_that_probe_at_once_the_higher_gives_way() {
    let testbed = testbed(1);
    let (station, card) = (Station::new(&testbed), blank(&testbed, 0));
    let mac = card.info().mac;
    // The second comes after the card's last probe.
    for delay in [100, 3500] {
        station.heard();
        station.pause(Duration::from_micros(delay));
        station.broadcast(probe(LOW_MAC, IP));
        assert_refused(&card, IP, LOW_MAC);
    }
    assert!(station.owners(IP).is_empty());

    // One that should give way and does not gets the address.
    station.pause(Duration::from_micros(300));
    (0..20).for_each(|_| station.broadcast(probe(HIGH_MAC, IP)));
    assert_refused(&card, IP, HIGH_MAC);
    station.heard();

    station.pause(Duration::from_micros(100));
    station.broadcast(probe(HIGH_MAC, IP));
    card.set_address(IP).unwrap();
    assert_eq!(station.heard(), [vec![probe(mac, IP); 7], vec![announcement(mac, IP); 2]].concat());
}

/// A card as a process sees it through a starved `ferronic sim`: the host's clock runs far ahead.
struct Starved(Arc<dyn Device>);

impl Starved {
    const SLOWDOWN: u32 = 10_000;
}

impl Device for Starved {
    fn wake(&self) {
        self.0.wake();
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn read(&self, offset: u32) -> ferronic::Result<u32> {
        self.0.read(offset)
    }

    fn write(&self, offset: u32, value: u32) -> ferronic::Result<()> {
        self.0.write(offset, value)
    }

    unsafe fn map(&self, iova: u64, memory: HostMemory<'_>) -> ferronic::Result<()> {
        // SAFETY: our caller makes the same promise.
        unsafe { self.0.map(iova, memory) }
    }

    fn unmap(&self, iova: u64, length: usize) -> ferronic::Result<()> {
        self.0.unmap(iova, length)
    }

    fn now(&self) -> Duration {
        self.0.now() * Self::SLOWDOWN
    }

    fn wait(&self, deadline: Duration, wake: Wake) -> ferronic::Result<Vectors> {
        self.0.wait(deadline / Self::SLOWDOWN + Duration::from_nanos(1), wake)
    }
}

#[test]
fn a_late_answer_counts_however_fast_the_hosts_clock_runs() {
    let testbed = testbed(1);
    let card = Card::open(Arc::new(Starved(testbed.device(0))), None).unwrap();
    let station = Station::new(&testbed);
    station.pause(Duration::from_micros(700));
    station.broadcast(probe(card.info().mac, IP).reply(HIGH_MAC));
    assert_refused(&card, IP, HIGH_MAC);
}

#[test]
fn a_flood_of_conflicts_is_counted_and_seldom_answered_and_harms_nothing() {
    let pair = Pair::new(1);
    let (qp, _peer) = pair.connect(&quick());
    let (source, target) = (pair.a.region(4096), pair.b.region(4096));
    let (station, mac) = (Station::new(&pair.testbed), pair.a.card.info().mac);
    // These go to the card alone. Both requests and replies give a station away.
    let claims = [announcement(HIGH_MAC, IP), probe(mac, IP).reply(HIGH_MAC)];
    let flood = |count| {
        for claim in claims.iter().cycle().take(count) {
            station.send(mac, HIGH_MAC, Body::Arp(*claim));
        }
    };
    pair.testbed.simulation().set_pace(station.1, Duration::from_micros(4));
    flood(200);
    pair.a.perform(&qp, SendRequest::write(&source, target.remote(0)));
    assert_eq!(station.heard(), [announcement(mac, IP)]);
    pair.idle(Duration::from_millis(9980));
    flood(2);
    assert_eq!(station.heard(), []);
    pair.idle(Duration::from_secs(2));
    flood(2);
    assert_eq!(station.heard(), [announcement(mac, IP)]);

    let [heard, throttled] = ["address_conflicts", "rx_throttled"].map(|name| pair.a.count(name));
    assert!(heard > 30 && heard + throttled == 204, "{heard} and {throttled}");
    assert_eq!(pair.a.card.next_event().unwrap(), None);
    let log = pair.testbed.firmware_log(0);
    assert_eq!(log.matches("address also used by 06:a1:b2:c3:d4:e5").count(), 2, "{log}");
    assert_eq!(station.owners(IP), [mac]);
}

#[test]
fn an_address_that_no_peer_can_have_is_refused_in_the_call() {
    use ferronic::{ConnectionManager, rtrs};

    let testbed = testbed(1);
    let host = Host::new(testbed.open(0).unwrap());
    let (manager, station) = (ConnectionManager::new(&host.card).unwrap(), Station::new(&testbed));
    let (qp, options) = (host.qp(), rtrs::ClientOptions::default());
    let mut client =
        rtrs::Client::connect(&manager, "192.0.2.2:1".parse().unwrap(), &options).unwrap();
    for text in ["0.0.0.0", "255.255.255.255", "224.0.0.1", "127.0.0.1"] {
        let peer = format!("{text}:1234").parse().unwrap();
        for error in [
            manager.connect(&qp, peer, &quick(), &[]).err(),
            host.card.resolve(*peer.ip()).err(),
            rtrs::Client::connect(&manager, peer, &options).err(),
            client.add_path(&manager, peer).err(),
        ] {
            assert!(
                matches!(&error, Some(Error::Invalid(why)) if why.starts_with(text)),
                "{error:?}"
            );
        }
    }
    assert_eq!(station.heard(), []);
}
