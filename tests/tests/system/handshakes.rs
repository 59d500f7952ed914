//! The connection manager against recorded messages of Linux, which the other card plays back.

use std::fs::File;
use std::net::SocketAddrV4;
use std::time::Duration;

use ferronic::{
    ConnectOptions, ConnectionManager, Error, MadAgent, MadEvent, Payload, Route, SendRequest,
};
use ferronic_bindings::wire::cm::{
    self, Drep, Dreq, Ids, IpPrivateData, Message, Rej, Rep, Req, Rtu,
};
use ferronic_bindings::wire::frame::Frame;
use ferronic_bindings::wire::mad::Mad;
use pcap_file::pcap::PcapReader;
use zerocopy::{FromBytes, IntoBytes, transmute};

use crate::pair::{Host, PATIENCE, Pair, route_to};

/// The first message of this kind in a capture, and its transaction ID.
fn recorded<M: Message>(capture: &str) -> (M, u64) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../hdl-bindings/tests/captures");
    let mut reader =
        PcapReader::new(File::open(format!("{folder}/{capture}.pcap")).unwrap()).unwrap();
    loop {
        let record = reader.next_packet().expect("the capture has such a message").unwrap();
        let frame = Frame::parse(record.data()).unwrap();
        let mad = frame.packet().and_then(|packet| Mad::read_from_bytes(packet.payload).ok());
        if let Some(mad) = mad
            && let Some(message) = M::from_mad(&mad)
        {
            return (message, mad.header.transaction_id.get());
        }
    }
}

/// Our connection manager on one card, and Linux's part on the other.
struct Stage {
    cm: ConnectionManager,
    linux: MadAgent,
    to_us: Route,
}

impl Stage {
    fn new(ours: &Host, linux: &Host) -> Self {
        Self {
            cm: ConnectionManager::with_receive_slots(&ours.card, 16).unwrap(),
            linux: MadAgent::new(&linux.card, 16).unwrap(),
            to_us: route_to(&ours.card),
        }
    }

    fn play(&mut self, mad: Mad) {
        self.linux.send(&self.to_us, &transmute!(mad)).unwrap();
    }

    fn until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        until(&self.cm, &mut ready)
    }

    /// Our next message, which must be of this kind, and its transaction ID.
    fn hear<M: Message>(&mut self) -> (M, u64) {
        let mad: Mad = until(&self.cm, || {
            loop {
                if let MadEvent::Received { mad, .. } = self.linux.poll().unwrap()? {
                    return Some(transmute!(*mad));
                }
            }
        });
        (M::from_mad(&mad).expect("it is the expected message"), mad.header.transaction_id.get())
    }
}

fn until<T>(cm: &ConnectionManager, mut ready: impl FnMut() -> Option<T>) -> T {
    let poll = || cm.poll(cm.card().now()).map(|_| ready());
    cm.card().wait_until("the handshake", PATIENCE, poll).unwrap()
}

#[test]
fn our_request_is_that_of_linux_and_its_reply_sets_up_the_queue_pair() {
    let pair = Pair::new(1);
    let mut stage = Stage::new(&pair.a, &pair.b);
    let (theirs, _) = recorded::<Req>("cm-connect-disconnect");
    let port = cm::service_port(theirs.service_id.get()).unwrap();
    let server = SocketAddrV4::new(pair.b.card.address().unwrap(), port);
    let options = ConnectOptions::default()
        .initiator_depth(theirs.initiator_depth)
        .responder_resources(theirs.responder_resources)
        .retry_count(theirs.retry_count())
        .rnr_retry(theirs.rnr_retry());
    let qp = pair.a.qp();
    let connection = stage.cm.connect(&qp, server, &options, &[1, 2, 3, 4, 5, 6, 7, 8]).unwrap();

    let (ours, transaction) = stage.hear::<Req>();
    let Req { local_id, guid, starting_psn, .. } = ours;
    let mut expected = Req { local_id, guid, starting_psn, qpn: qp.qpn().into(), ..theirs };
    let mut data: IpPrivateData = transmute!(theirs.private_data);
    let source_port = connection.local().port();
    data.header.source_port = source_port.into();
    expected.private_data = transmute!(data);
    expected.primary.set_flow(cm::flow_label(source_port, port), ours.primary.packet_rate());
    expected.set_flow_control(0);
    assert_eq!(ours, expected);

    let (mut reply, _) = recorded::<Rep>("cm-connect-disconnect");
    reply.ids.remote = local_id;
    stage.play(reply.to_mad(transaction));
    let ids = Ids::new(local_id.get(), reply.ids.local.get());
    assert_eq!(stage.hear(), (Rtu { ids, ..Rtu::default() }, transaction));
    assert_eq!(connection.private_data(), reply.private_data);

    let sent = pair.watch(|from_a, packet| from_a.then_some((packet.bth.qpn, packet.bth.psn)));
    qp.post_send(SendRequest::send(Payload::EMPTY)).unwrap();
    pair.idle(Duration::from_micros(50));
    assert_eq!(sent(), [(reply.qpn, reply.starting_psn)]);

    connection.disconnect().unwrap();
    assert_eq!(stage.hear::<Dreq>().0, Dreq { ids, remote_qpn: reply.qpn, ..Dreq::default() });
}

#[test]
fn our_answers_are_those_of_linux() {
    let pair = Pair::new(1);
    let mut stage = Stage::new(&pair.b, &pair.a);
    let (request, transaction) = recorded::<Req>("cm-reject-8");
    stage.play(request.to_mad(transaction));
    let (mut reject, _) = recorded::<Rej>("cm-reject-8");
    reject.ids.local = 0.into();
    assert_eq!(stage.hear(), (reject, transaction));

    let (request, transaction) = recorded::<Req>("cm-connect-disconnect");
    let (theirs, _) = recorded::<Rep>("cm-connect-disconnect");
    let listener = stage.cm.listen(cm::service_port(request.service_id.get()).unwrap()).unwrap();
    stage.play(request.to_mad(transaction));
    let asked = stage.until(|| listener.next_request());
    assert_eq!(asked.private_data()[..9], [1, 2, 3, 4, 5, 6, 7, 8, 0]);
    let (qp, options) = (pair.b.qp(), ConnectOptions::default().rnr_retry(theirs.rnr_retry()));
    let connection = asked.accept(&qp, &options, &theirs.private_data).unwrap();

    let (ours, echoed) = stage.hear::<Rep>();
    let Rep { guid, starting_psn, delay, .. } = ours;
    let mut expected = Rep { guid, starting_psn, delay, qpn: qp.qpn().into(), ..theirs };
    expected.ids.local = ours.ids.local;
    assert_eq!((ours, echoed), (expected, transaction));

    let ids = Ids::new(request.local_id.get(), ours.ids.local.get());
    stage.play(Rtu { ids, ..Rtu::default() }.to_mad(transaction));
    stage.until(|| connection.established().unwrap().then_some(()));
    stage.play(Dreq { ids, remote_qpn: ours.qpn, ..Dreq::default() }.to_mad(77));
    assert_eq!(stage.hear(), (Drep { ids: ours.ids, ..Drep::default() }, 77));
    assert!(connection.is_closed());
}

#[test]
fn a_reject_of_linux_gives_its_consumers_data() {
    let pair = Pair::new(1);
    let mut stage = Stage::new(&pair.a, &pair.b);
    let server = SocketAddrV4::new(pair.b.card.address().unwrap(), 4420);
    let connection = stage.cm.connect(&pair.a.qp(), server, &Default::default(), &[]).unwrap();
    let (request, transaction) = stage.hear::<Req>();
    let (mut reject, _) = recorded::<Rej>("cm-reject-28-hsqsize");
    reject.ids.remote = request.local_id;
    stage.play(reject.to_mad(transaction));
    let Error::Rejected { reject, .. } = stage.until(|| connection.established().err()) else {
        panic!("{connection:?}");
    };
    assert_eq!(reject.consumer_data().unwrap()[..4], [0, 0, 4, 0]);
}

#[test]
fn damaged_messages_do_not_stop_a_listener() {
    let pair = Pair::new(1);
    let mut stage = Stage::new(&pair.b, &pair.a);
    let (request, transaction) = recorded::<Req>("cm-connect-disconnect");
    let port = cm::service_port(request.service_id.get()).unwrap();
    let listener = stage.cm.listen(port).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut connections = Vec::new();
    for round in 0..60 {
        let fresh = Req {
            local_id: (round / 2).into(),
            qpn: ferronic::Qpn::new(round / 3).into(),
            ..request
        };
        let mut mad = fresh.to_mad(transaction);
        if random.bool() {
            mad.header.attribute = random.u16(0x10..0x1B).into();
        }
        (0..4).for_each(|_| mad.as_mut_bytes()[random.usize(24..170)] = random.u8(..));
        stage.play(mad);
        pair.idle(Duration::from_micros(40));
        stage.cm.poll(pair.testbed.now()).unwrap();
        while stage.linux.poll().unwrap().is_some() {}
        let asked = listener.next_request();
        connections.extend(asked.map(|asked| asked.accept(&pair.b.qp(), &Default::default(), &[])));
    }
    assert!(!connections.is_empty());
    drop((connections, stage.linux));

    let client = ConnectionManager::with_receive_slots(&pair.a.card, 16).unwrap();
    let server = SocketAddrV4::new(pair.b.card.address().unwrap(), port);
    let _connection = client.connect(&pair.a.qp(), server, &Default::default(), b"sound").unwrap();
    until(&stage.cm, || {
        client.poll(pair.testbed.now()).unwrap();
        listener.next_request().filter(|asked| asked.private_data().starts_with(b"sound"))
    });
}
