//! A card as a vfio-user client sees it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use ferronic::vfio::protocol::{self, Header, Receiver, RegionAccess};
use ferronic_bindings::host::{bar, limits};
use vfio_user::Client;
use zerocopy::IntoBytes;

use crate::support::{PATIENCE, Sim, eventually};

const BAR: u32 = 0;
const CONFIG: u32 = 7;

fn read(client: &mut Client, region: u32, offset: u32) -> u32 {
    let mut word = 0u32;
    client.region_read(region, offset.into(), word.as_mut_bytes()).unwrap();
    word
}

fn write(client: &mut Client, region: u32, offset: u32, word: u32) {
    client.region_write(region, offset.into(), word.as_bytes()).unwrap();
}

fn capability(client: &mut Client, id: u32) -> u32 {
    let mut offset = read(client, CONFIG, 0x34);
    while read(client, CONFIG, offset) & 0xFF != id {
        offset = read(client, CONFIG, offset) >> 8 & 0xFF;
        assert_ne!(offset, 0, "capability {id:#x} is missing");
    }
    offset
}

/// The client is the `vfio_user` crate's, so that our two ends cannot share a mistake.
#[test]
fn another_client_enumerates_and_resets_the_function() {
    let sim = Sim::with_one_card();
    let client = &mut Client::new(sim.card(0).as_ref()).unwrap();
    assert_eq!(client.region(BAR).unwrap().size, u64::from(bar::SIZE));
    assert_eq!(client.get_irq_info(2).unwrap().count, limits::VECTORS);
    assert_eq!(read(client, BAR, bar::ID), bar::MAGIC);

    write(client, CONFIG, 0, u32::MAX);
    assert_eq!(read(client, CONFIG, 0), 0xFE40_1234);
    write(client, CONFIG, 0x10, u32::MAX);
    assert_eq!(read(client, CONFIG, 0x10), bar::SIZE.wrapping_neg() | 0b100);
    let msix = capability(client, 0x11);
    assert_eq!(read(client, CONFIG, msix) >> 16, limits::VECTORS - 1);
    assert_eq!(read(client, CONFIG, msix + 4), bar::MSIX_TABLE);

    let log_written = |client: &mut Client| read(client, BAR, bar::STATUS + 12);
    let (express, before) = (capability(client, 0x10), log_written(client));
    write(client, CONFIG, 4, 0b110);
    assert_eq!(read(client, CONFIG, 4) & 0xFFFF, 0b110);
    write(client, CONFIG, express + 8, 1 << 15);
    assert_eq!(read(client, CONFIG, 4) & 0xFFFF, 0);
    eventually("the firmware to log its restart", || (log_written(client) > before).then_some(()));
}

#[test]
fn a_card_that_is_given_up_is_no_bus_master_until_it_is_reset() {
    let sim = Sim::with_one_card();
    let card = ferronic::Card::open(sim.claim(0).unwrap(), None).unwrap();
    let watcher = &mut Client::new(sim.card(0).as_ref()).unwrap();
    let mut is_master = || read(watcher, CONFIG, 4) & 0b100 != 0;
    let pd = card.alloc_pd().unwrap();
    assert!(is_master());

    // Behind the driver's back, so that freeing the domain fails.
    let device = card.device().clone();
    device.reset().unwrap();
    let read_bar = |offset| device.read(offset).unwrap();
    eventually("the reset", || {
        (read_bar(bar::RESET) == 0 && read_bar(bar::READY) != 0).then_some(())
    });
    drop(pd);
    assert!(card.alloc_pd().is_err() && !is_master());

    drop(card);
    let card = ferronic::Card::open(device, None).unwrap();
    card.alloc_pd().unwrap();
    assert!(is_master());
}

#[test]
fn bad_requests_are_refused_and_the_server_goes_on() {
    let sim = Sim::with_one_card();
    let connect = || {
        let socket = UnixStream::connect(sim.card(0)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    };
    let message = |command, payload: &[u8]| {
        protocol::encode(Header { command, ..Header::default() }, payload)
    };
    let access = |offset, region, count| RegionAccess { offset, region, count }.as_bytes().to_vec();

    let end = u64::from(bar::SIZE);
    let outside =
        [(end, BAR, 4), (end - 4, BAR, 8), (u64::MAX - 3, BAR, 8), (4093, CONFIG, 4), (0, 3, 4)];
    let misshapen = [(2, BAR, 4), (0, BAR, 1), (0, BAR, 0), (0, BAR, bar::SIZE)];
    let reads = [&outside[..], &misshapen].concat().into_iter().map(|(offset, region, count)| {
        message(protocol::REGION_READ, &access(offset, region, count))
    });
    let without_data = message(protocol::REGION_WRITE, &access(0, BAR, 4));
    let cut_short = (0..20).filter(|&c| c != protocol::DEVICE_RESET).map(|c| message(c, &[1]));
    let mut socket = connect();
    for request in reads.chain([without_data]).chain(cut_short) {
        socket.write_all(&request).unwrap();
        let reply = Receiver::default().receive(&socket).unwrap().unwrap().header;
        assert!(reply.flags & protocol::FAILED != 0 && reply.errno != 0, "{request:?}");
    }

    socket.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap(), 0, "it is hung up on");
    // One client never takes its replies, and another stops in mid-request.
    let (mut deaf, mut mute) = (connect(), connect());
    deaf.write_all(&message(protocol::REGION_READ, &access(0, CONFIG, 4096)).repeat(1000)).unwrap();
    mute.write_all(&[0; 5]).unwrap();
    sim.open(0).alloc_pd().unwrap();
}
