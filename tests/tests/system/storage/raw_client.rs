//! The server against a client made of plain verbs, which does what ours never would.

use ferronic::rtrs::{ServerOptions, reject_errno};
use ferronic::{
    Access, Completion, Connection, Error, Key, MemoryRegion, Payload, QueuePair, ReceiveRequest,
    RemoteBuffer, Result, SendRequest, WcStatus,
};
use ferronic_bindings::wire::rnbd::{self, SessionInfo};
use ferronic_bindings::wire::rtrs::{
    self, Addressing, ConnectRequest, Descriptor, Immediate, InfoRequest, InfoResponse,
    KeyResponse, Kind, ReadHeader, WriteHeader,
};
use ferronic_sim::Config;
use zerocopy::{FromBytes, IntoBytes};

use super::Site;
use super::cables::Cut;
use crate::pair::{Host, quick};

const CHUNK: u32 = 256 << 10;
const ADDRESSING: Addressing = Addressing::new(64, CHUNK as u64).unwrap();

struct RawClient {
    connection: Connection,
    qp: QueuePair,
    /// Every receive lands here.
    inbox: MemoryRegion,
    host: Host,
}

fn connect_data(id: u8) -> ConnectRequest {
    ConnectRequest {
        magic: rtrs::MAGIC.into(),
        version: rtrs::VERSION.into(),
        connections: 1.into(),
        path: [id; 16],
        session: [id; 16],
        flags: rtrs::FIRST_CONNECTION,
        ..ConnectRequest::default()
    }
}

impl RawClient {
    fn connect(site: &mut Site, data: ConnectRequest) -> Result<Self> {
        Self::connect_from(site, 0, data)
    }

    fn connect_from(site: &mut Site, card: usize, data: ConnectRequest) -> Result<Self> {
        let manager = site.hosts[card].clone();
        let host = Host::new(manager.card().clone());
        let (qp, inbox) = (host.qp(), host.region(4096));
        qp.post_receives(&[ReceiveRequest::new(0, &inbox); 4])?;
        let connection = manager.connect(&qp, site.address, &quick(), data.as_bytes())?;
        site.run(|now| {
            let deadline = manager.poll(now)?;
            Ok((!connection.established()?).then_some(deadline))
        })?;
        Ok(Self { connection, qp, inbox, host })
    }

    /// Connects and names its session. It also returns the first chunk.
    fn ready(site: &mut Site, id: u8) -> (Self, RemoteBuffer) {
        Self::connect(site, connect_data(id)).unwrap().name_session(site)
    }

    fn name_session(self, site: &mut Site) -> (Self, RemoteBuffer) {
        let client = self;
        client.post(SendRequest::send(&client.host.region_of(InfoRequest::default().as_bytes())));
        assert!(client.next(site).is_success());
        let bytes = client.inbox.to_vec(size_of::<InfoResponse>()..);
        let (Descriptor { address, key, .. }, _) = Descriptor::read_from_prefix(&bytes).unwrap();
        (client, RemoteBuffer { address: address.get(), key: Key::new(key.get()) })
    }

    fn post(&self, request: SendRequest) {
        self.qp.post_send(request.signaled(false)).unwrap();
    }

    fn next(&self, site: &mut Site) -> Completion {
        let (manager, mut completion) = (site.hosts[0].clone(), None);
        site.run(|now| {
            let deadline = manager.poll(now)?;
            completion = self.host.cq.poll()?;
            Ok(completion.is_none().then_some(deadline))
        })
        .unwrap();
        completion.unwrap()
    }

    /// Checks that the server disconnects at once, and not through some timer.
    #[track_caller]
    fn assert_dropped(self, site: &mut Site) {
        let start = site.testbed.now();
        assert_eq!(self.next(site).status, WcStatus::WrFlushErr);
        assert!(self.connection.is_closed() && (site.testbed.now() - start).as_secs() == 0);
        assert_eq!(site.server.paths(), 0);
    }
}

#[test]
fn bad_connect_data_is_rejected_with_an_errno() {
    let mut site = Site::new(&[]);
    let (first, new) =
        (ConnectRequest { connections: 2.into(), ..connect_data(1) }, connect_data(2));
    let _connecting = RawClient::connect(&mut site, first).unwrap();
    let second = ConnectRequest { connection: 1.into(), ..first };
    for (data, errno) in [
        (ConnectRequest::default(), libc::ECONNRESET),
        (ConnectRequest { version: 0x0100.into(), ..new }, libc::ECONNRESET),
        (ConnectRequest { connection: 1.into(), ..new }, libc::ECONNRESET),
        (ConnectRequest { connections: 5000.into(), ..new }, libc::ECONNRESET),
        (ConnectRequest { flags: 0, ..new }, libc::ENXIO),
        (first, libc::ECONNRESET),
        (ConnectRequest { connections: 3.into(), ..second }, libc::ECONNRESET),
        (ConnectRequest { session: [2; 16], ..second }, libc::ECONNRESET),
        (ConnectRequest { path: [2; 16], ..first }, libc::EEXIST),
    ] {
        let Err(Error::Rejected { reject, .. }) = RawClient::connect(&mut site, data) else {
            panic!("{data:?} was not rejected");
        };
        assert_eq!((reject_errno(&reject), site.server.paths()), (Some(-errno), 1), "{data:?}");
    }
    // The client that never finished connecting is dropped too.
    site.await_no_paths();
}

#[test]
fn a_client_that_breaks_the_protocol_is_dropped() {
    let mut site = Site::new(&[7; 512]);
    let at = |offset| ADDRESSING.request(0, offset).raw();
    let write = |kind: Kind, user_length: u16| {
        WriteHeader { kind: kind.field(), user_length: user_length.into() }.as_bytes().to_vec()
    };
    let read = |count: u16, length: u32| {
        let header =
            ReadHeader { kind: Kind::Read.field(), count: count.into(), ..Default::default() };
        [header.as_bytes(), Descriptor { length: length.into(), ..Default::default() }.as_bytes()]
            .concat()
    };
    for (bytes, immediate) in [
        (write(Kind::Write, 1), at(0)),
        (write(Kind::InfoRequest, 0), at(0)),
        (read(2, 0), at(0)),
        (read(1, u32::MAX), at(0)),
        (vec![], at(CHUNK - 1)),
        (vec![], at(CHUNK + 1)),
        (vec![], Immediate::Response { chunk: 0, errno: 0, invalidated: false }.raw()),
        (vec![], 15 << 28),
    ] {
        let (client, chunk) = RawClient::ready(&mut site, 1);
        client.post(SendRequest::write(Payload::inline(&bytes), chunk).immediate(immediate));
        client.assert_dropped(&mut site);
    }
    let client = RawClient::connect(&mut site, connect_data(1)).unwrap();
    client.post(SendRequest::send(Payload::inline(b"\0\0short")));
    client.assert_dropped(&mut site);

    let mut disk = site.open_disk();
    assert_eq!(site.get(&mut disk, 0, 512).unwrap(), [7; 512]);
}

/// Reads as Linux's client does, into a buffer whose key the server must invalidate.
#[test]
fn both_keys_of_a_read_are_dead_once_it_is_answered() {
    let options = ServerOptions::default().always_invalidate(true);
    let mut site = Site::with(&Config::default(), &options, &[]);
    let (client, chunk) = RawClient::ready(&mut site, 1);
    let (fast, reply) = (client.host.pd.alloc_fast_region().unwrap(), client.host.region(36));
    let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
    client.post(SendRequest::register(&fast, reply.slice(..), access));

    let hello =
        SessionInfo { header: rnbd::Kind::SessionInfo.header(), version: 9, reserved: [0; 31] };
    let header = ReadHeader {
        kind: Kind::Read.field(),
        user_length: 36.into(),
        flags: rtrs::NEED_INVALIDATE.into(),
        count: 1.into(),
    };
    let (address, key) = (reply.address().into(), fast.key().get().into());
    let descriptor = Descriptor { address, key, length: 36.into() };
    let bytes = [hello.as_bytes(), header.as_bytes(), descriptor.as_bytes()].concat();
    let request = SendRequest::write(Payload::inline(&bytes), chunk.offset(36))
        .immediate(ADDRESSING.request(0, 72).raw());
    client.post(request);

    assert_eq!(client.next(&mut site).invalidated, Some(fast.key()));
    let answer = client.next(&mut site).immediate.and_then(Immediate::from_raw);
    assert_eq!(answer, Some(Immediate::Response { chunk: 0, errno: 0, invalidated: true }));
    assert_eq!(reply.to_vec(..5), [1, 0, 0, 0, 2]);
    let renewal = KeyResponse::read_from_bytes(&client.inbox.to_vec(..8)).unwrap();
    assert_ne!(renewal.key, chunk.key.get());

    client.post(request);
    assert_eq!(client.next(&mut site).status, WcStatus::RemAccessErr);
    site.await_no_paths();
}

/// Linux's client sends a request again at once, in the same chunk of another path.
#[test]
fn a_path_ends_when_its_waiting_request_arrives_on_another() {
    let options = ServerOptions::default().always_invalidate(true);
    let mut site = Site::with_three_cards(&options, &[]);
    let (old, old_chunk) = RawClient::ready(&mut site, 1);
    let sibling = ConnectRequest { path: [2; 16], flags: 0, ..connect_data(1) };
    let (new, new_chunk) =
        RawClient::connect_from(&mut site, 2, sibling).unwrap().name_session(&mut site);
    let header = WriteHeader { kind: Kind::Write.field(), user_length: 0.into() };
    let request = |to, chunk| {
        SendRequest::write(Payload::inline(header.as_bytes()), to)
            .immediate(ADDRESSING.request(chunk, 0).raw())
    };
    let second = old.inbox.to_vec(size_of::<InfoResponse>() + size_of::<Descriptor>()..);
    let (Descriptor { address, key, .. }, _) = Descriptor::read_from_prefix(&second).unwrap();

    // The answer for chunk 1 is never acknowledged, and the revocation of chunk 0 waits behind it.
    site.cut(0, Cut::Incoming);
    let second = RemoteBuffer { address: address.get(), key: Key::new(key.get()) };
    for (to, chunk) in [(second, 1), (old_chunk, 0)] {
        old.post(request(to, chunk));
        let end = site.testbed.now() + std::time::Duration::from_micros(40);
        site.run(|now| Ok((now < end).then_some(end))).unwrap();
    }
    assert_eq!(site.server.paths(), 2);
    new.post(request(new_chunk, 0));
    assert!(new.next(&mut site).is_success());
    assert_eq!(site.server.paths(), 1);
}
