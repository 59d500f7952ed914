//! RTRS, RNBD and rping.

use std::collections::HashMap;

use ferronic_bindings::wire::cm::{IpPrivateData, Rep, Req};
use ferronic_bindings::wire::roce::{Opcode, Parts};
use ferronic_bindings::wire::rtrs::{self, Addressing, Descriptor, Immediate};
use ferronic_bindings::wire::{padded, rnbd, rping, terminate, terminated};
use zerocopy::{FromBytes, IntoBytes, transmute};

use crate::{CLIENT, Capture, SERVER};

/// A whole SEND or WRITE.
#[derive(Default)]
struct Transfer {
    /// A WRITE's address and key.
    target: Option<(u64, u32)>,
    immediate: Option<Immediate>,
    invalidate: Option<u32>,
    data: Vec<u8>,
}

/// The transfers of a capture in order, each with whether the client sent it.
fn transfers(capture: &Capture) -> Vec<(bool, Transfer)> {
    let mut unfinished: HashMap<_, Transfer> = HashMap::new();
    let mut all = Vec::new();
    for (ip, packet) in capture.packets().filter(|(_, p)| p.deth.is_none() && p.aeth.is_none()) {
        let flow = (ip.source, packet.bth.qpn.get());
        let mut transfer = unfinished.remove(&flow).unwrap_or_default();
        transfer.target = packet.reth.map(|h| (h.address.get(), h.key.get())).or(transfer.target);
        transfer.invalidate = packet.invalidate.map(|header| header.key.get());
        transfer.data.extend(packet.payload);
        if let Some(raw) = packet.immediate.map(|header| header.data.get()) {
            transfer.immediate = Immediate::from_raw(raw);
            assert_eq!(transfer.immediate.map(Immediate::raw), Some(raw));
        }
        if packet.opcode().unwrap().parts().contains(Parts::LAST) {
            all.push((ip.source == CLIENT, transfer));
        } else {
            unfinished.insert(flow, transfer);
        }
    }
    all
}

/// Rebuilds the connect data of both connections, and returns the server's.
fn check_connect_data(capture: &Capture, flags: u32) -> rtrs::ConnectResponse {
    let mut names = None;
    for (connection, request) in (0..).zip(capture.messages::<Req>()) {
        let IpPrivateData { user, .. } = transmute!(request.private_data);
        let seen: rtrs::ConnectRequest = transmute!(user);
        let (path, session) = *names.get_or_insert((seen.path, seen.session));
        let rebuilt = rtrs::ConnectRequest {
            magic: rtrs::MAGIC.into(),
            version: rtrs::VERSION.into(),
            connection: connection.into(),
            connections: 2.into(),
            reconnects: 1.into(),
            path,
            session,
            flags: rtrs::FIRST_CONNECTION,
            ..Default::default()
        };
        assert_eq!(rebuilt, seen);
    }
    let response = rtrs::ConnectResponse {
        magic: rtrs::MAGIC.into(),
        version: rtrs::VERSION.into(),
        queue_depth: 512.into(),
        max_io_size: 126_976.into(),
        max_header_size: 4096.into(),
        flags: flags.into(),
        ..Default::default()
    };
    let replies: Vec<_> = capture.messages::<Rep>().map(|reply| reply.private_data).collect();
    assert_eq!(replies, [padded(response.as_bytes()).unwrap(); 2]);
    response
}

/// The address and key of each chunk.
fn check_info(request: &[u8], response: &[u8], chunk_bytes: u32) -> Vec<(u64, u32)> {
    let name = terminate(b"linux-peer").unwrap();
    let kind = rtrs::Kind::InfoRequest.field();
    assert_eq!(rtrs::InfoRequest { kind, name, ..Default::default() }.as_bytes(), request);
    let (header, rest) = rtrs::InfoResponse::read_from_prefix(response).unwrap();
    let descriptors = <[Descriptor]>::ref_from_bytes(rest).unwrap();
    assert_eq!(rtrs::Kind::of(response), Some(rtrs::Kind::InfoResponse));
    assert_eq!(usize::from(header.count.get()), descriptors.len());
    let cut = |d: &Descriptor| {
        let (address, key) = (d.address.get(), d.key.get());
        (0..d.length.get() / chunk_bytes).map(move |i| (address + u64::from(i * chunk_bytes), key))
    };
    descriptors.iter().flat_map(cut).collect()
}

/// Says what an RNBD request asks for. Linux leaves padding uninitialised, so only fields count.
fn describe_request(message: &[u8]) -> String {
    match rnbd::Kind::of(message).unwrap() {
        rnbd::Kind::SessionInfo => {
            format!("version {}", rnbd::SessionInfo::ref_from_bytes(message).unwrap().version)
        }
        rnbd::Kind::Open => {
            let open = rnbd::Open::ref_from_bytes(message).unwrap();
            let mode = rnbd::AccessMode::from_raw(open.access_mode).unwrap().description();
            format!("open {} {mode}", terminated(&open.name).unwrap().escape_ascii())
        }
        rnbd::Kind::Io => {
            let io = rnbd::Io::ref_from_bytes(message).unwrap();
            let operation = rnbd::Operation::from_raw(io.operation.get() as u8).unwrap();
            format!("{} {} at {} of {}", operation.description(), io.length, io.sector, io.device)
        }
        rnbd::Kind::Close => {
            format!("close {}", rnbd::Close::ref_from_bytes(message).unwrap().device)
        }
        reply => panic!("the client sent {reply:?}"),
    }
}

/// Follows a session, checks that each transfer goes where the messages before it said, and tells
/// its story.
fn follow(name: &str, flags: u32) -> Vec<String> {
    let capture = Capture::load(name);
    let limits = check_connect_data(&capture, flags);
    let chunk_bytes = limits.max_io_size.get() + limits.max_header_size.get();
    let addressing = Addressing::new(limits.queue_depth.get(), chunk_bytes.into()).unwrap();
    let transfers = transfers(&capture);
    let mut chunks = check_info(&transfers[0].1.data, &transfers[1].1.data, chunk_bytes);
    assert_eq!(chunks.len(), 512);

    let mut story = Vec::new();
    let mut reads: HashMap<u32, (Descriptor, bool)> = HashMap::new();
    for (from_client, transfer) in &transfers[2..] {
        match transfer.immediate {
            Some(Immediate::Request(place)) => {
                let (chunk, offset) = addressing.split(place);
                assert_eq!(addressing.request(chunk as u16, offset), Immediate::Request(place));
                let (start, key) = chunks[chunk as usize];
                let (address, used_key) = transfer.target.unwrap();
                assert!(*from_client && used_key == key);
                let (before, header) =
                    transfer.data.split_at((start + u64::from(offset) - address) as usize);
                let (common, _) = rtrs::WriteHeader::read_from_prefix(header).unwrap();
                let message = &before[before.len() - usize::from(common.user_length.get())..];
                if rtrs::Kind::of(header) == Some(rtrs::Kind::Read) {
                    let (read, rest) = rtrs::ReadHeader::read_from_prefix(header).unwrap();
                    let descriptor = Descriptor::read_from_bytes(rest).unwrap();
                    assert_eq!((read.flags.get(), read.count.get()), (rtrs::NEED_INVALIDATE, 1));
                    assert_eq!(address - start, descriptor.length.get().into());
                    reads.insert(
                        chunk,
                        (descriptor, rnbd::Kind::of(message) == Some(rnbd::Kind::Open)),
                    );
                } else {
                    assert_eq!((common.kind, header.len()), (rtrs::Kind::Write.field(), 4));
                    assert_eq!(address, start);
                }
                story.push(describe_request(message));
            }
            Some(Immediate::Response { chunk, errno, invalidated }) => {
                assert_eq!(reads.remove(&chunk).is_some(), invalidated);
                if flags == rtrs::NEW_KEY {
                    let renewal = rtrs::KeyResponse::read_from_bytes(&transfer.data).unwrap();
                    assert_eq!(renewal.kind, rtrs::Kind::KeyResponse.field());
                    assert_eq!(u32::from(renewal.chunk.get()), chunk);
                    chunks[chunk as usize].1 = renewal.key.get();
                }
                story.extend((errno != 0).then(|| format!("errno {errno}")));
            }
            Some(beat) => story.push(format!("{beat:?}")),
            None => {
                let key = transfer.invalidate.or(transfer.target.map(|(_, key)| key));
                let (buffer, open) =
                    reads.values().find(|(d, _)| Some(d.key.get()) == key).unwrap();
                assert!(transfer.target.is_none_or(|(address, _)| address == buffer.address.get()));
                if *open && transfer.target.is_some() {
                    let device = rnbd::OpenResponse::read_from_bytes(&transfer.data).unwrap();
                    assert_eq!(device.header.kind, rnbd::Kind::OpenResponse.header().kind);
                    story.push(format!(
                        "{} sectors of {}",
                        device.sectors, device.logical_block_size
                    ));
                }
            }
        }
    }
    story
}

#[test]
fn rnbd_sessions_decode_with_and_without_new_keys() {
    for (name, flags) in [("rnbd-invalidate-n", 0), ("rnbd-invalidate-y", rtrs::NEW_KEY)] {
        let story = follow(name, flags);
        assert_eq!(story[..3], ["version 2", "open disk read-write", "131072 sectors of 512"]);
        for line in ["write 512 at 0 of 0", "read 16384 at 0 of 0", "Heartbeat", "HeartbeatAck"] {
            assert!(story.iter().any(|told| told == line), "no {line:?} in {story:?}");
        }
        assert_eq!(story.last().unwrap(), "close 0");
    }
}

#[test]
fn a_missing_device_is_enoent() {
    assert_eq!(follow("rnbd-missing-device", rtrs::NEW_KEY).last().unwrap(), "errno 2");
}

#[test]
fn rping_advertises_the_buffers_that_the_server_then_uses() {
    let capture = Capture::load("rping-1001-mtu256");
    let sends = capture.sent_by(CLIENT).filter(|p| p.opcode() == Some(Opcode::SendOnly));
    let advertised: Vec<_> = sends.map(|packet| packet.payload).collect();
    let used: Vec<_> = (capture.sent_by(SERVER).filter_map(|packet| packet.reth))
        .map(|reth| rping::Buffer { address: reth.address, key: reth.key, length: 1001.into() })
        .collect();
    assert_eq!(used.len(), 4);
    assert_eq!(used.as_bytes(), advertised.concat());
}
