//! What the firmware does besides RDMA: ARP, pings and its log.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use ferronic::{ConnectOptions, ConnectionManager, Image};
use ferronic_bindings::host::bar;
use ferronic_bindings::wire::ethernet::{Arp, BROADCAST, Mac};
use ferronic_bindings::wire::frame::{Body, Frame, Ip};
use ferronic_bindings::wire::ip::Echo;
use ferronic_sim::{Config, Port, Testbed};

use crate::images::crashing_image;
use crate::pair::{Pair, random_bytes};

const CARD_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const STATION_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 77);
const STATION_MAC: Mac = [0x02, 0xA1, 0xB2, 0xC3, 0xD4, 0xE5];

fn one_card(harts: u32) -> Testbed {
    let mut config = Config::default();
    (config.cards, config.harts) = (1, harts);
    Testbed::with_config(&config).unwrap()
}

/// Sends frames from a station on the switch, and returns what it then receives.
fn exchange(testbed: &Testbed, port: Port, to: Mac, bodies: &[Body]) -> Vec<Vec<u8>> {
    let mut simulation = testbed.simulation();
    for &body in bodies {
        simulation.send(port, &Frame { destination: to, source: STATION_MAC, body }.to_bytes());
    }
    simulation.run_for(Duration::from_millis(1));
    std::iter::from_fn(|| simulation.receive(port)).collect()
}

#[test]
fn a_fifth_of_the_code_ram_is_left_for_what_users_add() {
    let (used, size) = (ferronic_sim::firmware().code().len(), bar::CODE_SIZE as usize);
    assert!(used <= size / 5 * 4, "the firmware takes {used} of {size} bytes");
}

/// A panic passes its location to the handler, so an image that can panic names a source file.
#[test]
fn no_panic_is_linked_into_the_firmware() {
    let names_a_file = |image: &Image| image.code().windows(3).any(|bytes| bytes == b".rs");
    assert!(names_a_file(&crashing_image()));
    assert!(!names_a_file(ferronic_sim::firmware()));
}

#[test]
fn a_polled_command_gives_up_on_harts_that_have_stopped() {
    let (pair, options) = (Pair::new(1), ConnectOptions::default());
    let [a, b] = [&pair.a, &pair.b].map(|host| ConnectionManager::new(&host.card).unwrap());
    let (listener, qps) = (b.listen(1).unwrap(), [pair.a.qp(), pair.b.qp()]);
    let address = SocketAddrV4::new(pair.b.card.address().unwrap(), 1);
    let _connection = a.connect(&qps[0], address, &options, &[]).unwrap();
    let request = (0..20).find_map(|_| {
        pair.idle(Duration::from_micros(100));
        a.poll(pair.a.card.now()).and(b.poll(pair.b.card.now())).unwrap();
        listener.next_request()
    });
    pair.b.card.device().write(bar::RUN, 0).unwrap();
    let error = request.unwrap().accept(&qps[1], &options, &[]).map(drop).unwrap_err();
    assert!(error.to_string().contains("to finish ConnectQp"), "{error}");
}

#[test]
fn the_log_survives_a_function_reset() {
    let testbed = one_card(2);
    drop(testbed.open(0).unwrap());
    let _card = testbed.open(0).unwrap();
    let log = testbed.firmware_log(0);
    assert_eq!(log.matches("address 192.0.2.1\n").count(), 2, "{log}");
    assert!(log.contains("started on 2 harts"), "{log}");
}

#[test]
fn arp_is_answered_for_the_cards_address_alone() {
    let testbed = one_card(1);
    let _card = testbed.open(0).unwrap();
    let port = testbed.simulation().add_port();
    let mac = testbed.simulation().mac(0);
    let ask = |ip: Ipv4Addr| Arp::request(STATION_MAC, STATION_IP.into(), ip.into());
    let requests = [ask(Ipv4Addr::new(192, 0, 2, 9)), ask(CARD_IP)];
    let replies = exchange(&testbed, port, BROADCAST, &requests.map(Body::Arp));
    let replies: Vec<_> = replies.iter().map(|bytes| Frame::parse(bytes).unwrap()).collect();
    let body = Body::Arp(ask(CARD_IP).reply(mac));
    assert_eq!(replies, [Frame { destination: STATION_MAC, source: mac, body }]);
}

#[test]
fn pings_come_back_with_their_data_and_a_flood_is_only_thinned() {
    let testbed = one_card(1);
    let _card = testbed.open(0).unwrap();
    let port = testbed.simulation().add_port();
    let mac = testbed.simulation().mac(0);
    let ip = Ip {
        source: STATION_IP,
        destination: CARD_IP,
        traffic_class: 0,
        hop_limit: 3,
        identification: 7,
        dont_fragment: true,
    };
    // Returns how many were answered.
    let ping = |lengths: &[usize]| {
        let data: Vec<_> = (0..).zip(lengths).map(|(seed, &n)| random_bytes(seed, n)).collect();
        let header = |sequence: u16| Echo { sequence: sequence.into(), ..Echo::default() };
        let request = |sequence| Echo { kind: Echo::REQUEST, ..header(sequence) };
        let pings: Vec<_> =
            (0..).zip(&data).map(|(n, data)| Body::Echo(ip, request(n), data)).collect();
        let replies = exchange(&testbed, port, mac, &pings);
        for reply in &replies {
            let frame = Frame::parse(reply).unwrap();
            let Body::Echo(ip, echo, bytes) = frame.body else { panic!("{frame:?}") };
            assert_eq!(
                (frame.destination, ip.source, ip.destination),
                (STATION_MAC, CARD_IP, STATION_IP)
            );
            assert_eq!(echo, header(echo.sequence.get()));
            assert_eq!(bytes, data[usize::from(echo.sequence.get())]);
        }
        replies.len()
    };
    assert_eq!(ping(&[0, 1, 56, 1471]), 4);
    assert_eq!(ping(&[4097, 4096]), 1);
    assert!((4..=20).contains(&ping(&[100; 20])));
    assert_eq!(ping(&[2, 3, 63, 65]), 4);
}
