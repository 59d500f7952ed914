//! MADs, the CM's messages and rdma_cm's header.

use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::cm::{
    self, Answers, Attribute, Drep, Dreq, Gid, Ids, IpHeader, IpPrivateData, Message, Path, Rej,
    Rep, Req, Rtu,
};
use ferronic_bindings::wire::mad::{self, Mad};
use ferronic_bindings::wire::{padded, roce};
use zerocopy::{FromBytes, IntoBytes, transmute};

use crate::{CLIENT, Capture, SERVER};

impl Capture {
    fn mads(&self) -> impl Iterator<Item = Mad> {
        self.packets().filter(|(_, p)| p.bth.qpn.qpn() == Qpn::MANAGEMENT).map(|(_, packet)| {
            let deth = packet.deth.unwrap();
            assert_eq!((deth.qkey.get(), deth.source_qpn.qpn()), (mad::QKEY, Qpn::MANAGEMENT));
            Mad::read_from_bytes(packet.payload).unwrap()
        })
    }

    /// The CM messages of one kind.
    pub fn messages<M: Message>(&self) -> impl Iterator<Item = M> {
        self.mads().filter_map(|mad| M::from_mad(&mad))
    }
}

/// Builds a REQ from rdma_cm's fixed choices, and from those that `seen` was free to make.
fn rebuild_request(seen: Req) -> Req {
    let data: IpPrivateData = transmute!(seen.private_data);
    let (source_port, port) = (data.header.source_port.get(), seen.service_id.get() as u16);
    let header = IpHeader::new(CLIENT.into(), source_port, SERVER.into());
    let mut primary = Path {
        local_lid: cm::PERMISSIVE_LID.into(),
        remote_lid: cm::PERMISSIVE_LID.into(),
        local_gid: Gid::from_ipv4(CLIENT.into()),
        remote_gid: Gid::from_ipv4(SERVER.into()),
        hop_limit: 64,
        ..Path::default()
    };
    primary.set_flow(cm::flow_label(source_port, port), seen.primary.packet_rate());
    primary.set_ack_timeout(17);
    let mut request = Req {
        local_id: seen.local_id,
        service_id: cm::service_id(port).into(),
        guid: seen.guid,
        qpn: seen.qpn,
        responder_resources: seen.responder_resources,
        initiator_depth: seen.initiator_depth,
        starting_psn: seen.starting_psn,
        pkey: (roce::DEFAULT_PKEY as u16).into(),
        primary,
        private_data: transmute!(IpPrivateData { header, user: data.user }),
        ..Req::default()
    };
    request.set_remote_response_timeout(20);
    request.set_local_response_timeout(20);
    request.set_max_cm_retries(15);
    request.set_flow_control(seen.flow_control());
    request.set_retry_count(seen.retry_count());
    request.set_rnr_retry(seen.rnr_retry());
    request.set_path_mtu(seen.path_mtu());
    request
}

fn rebuild_reply(seen: Rep) -> Rep {
    let Rep { ids, qpn, starting_psn, guid, private_data, .. } = seen;
    let mut reply = Rep { ids, qpn, starting_psn, guid, private_data, ..Rep::default() };
    reply.responder_resources = seen.responder_resources;
    reply.initiator_depth = seen.initiator_depth;
    reply.set_target_ack_delay(seen.target_ack_delay());
    reply.set_flow_control(seen.flow_control());
    reply.set_rnr_retry(seen.rnr_retry());
    reply
}

#[test]
fn every_cm_message_is_rebuilt_byte_for_byte() {
    let mut kinds = Vec::new();
    for capture in Capture::all() {
        for mad in capture.mads() {
            let id = mad.header.transaction_id.get();
            let (ids, _) = Ids::read_from_prefix(&mad.data).unwrap();
            let kind = Attribute::of(&mad.header).unwrap();
            let rebuilt = match kind {
                Attribute::Req => rebuild_request(transmute!(mad.data)).to_mad(id),
                Attribute::Rep => rebuild_reply(transmute!(mad.data)).to_mad(id),
                Attribute::Rtu => Rtu { ids, ..Rtu::default() }.to_mad(id),
                Attribute::Drep => Drep { ids, ..Drep::default() }.to_mad(id),
                Attribute::Dreq => {
                    let Dreq { remote_qpn, .. } = transmute!(mad.data);
                    Dreq { ids, remote_qpn, ..Dreq::default() }.to_mad(id)
                }
                Attribute::Rej => {
                    let Rej { reason, private_data, .. } = transmute!(mad.data);
                    let mut reject = Rej { ids, reason, private_data, ..Rej::default() };
                    reject.set_answers(Answers::Req as u8);
                    reject.to_mad(id)
                }
                Attribute::Mra => panic!("{} holds an MRA", capture.name),
            };
            assert_eq!(rebuilt.as_bytes(), mad.as_bytes(), "{kind:?} in {}", capture.name);
            assert!(!mad.header.is_response());
            kinds.push(kind);
        }
    }
    assert!(Attribute::ALL.iter().all(|kind| kinds.contains(kind) || *kind == Attribute::Mra));
}

#[test]
fn the_handshake_gives_the_numbers_that_the_packets_then_use() {
    let capture = Capture::load("rc-write");
    let request: Req = capture.messages().next().unwrap();
    let reply: Rep = capture.messages().next().unwrap();
    let write = capture.sent_by(CLIENT).next().unwrap();
    assert_eq!(reply.ids.remote, request.local_id);
    assert_eq!((write.bth.qpn, write.bth.psn), (reply.qpn, reply.starting_psn));
    assert_eq!(capture.sent_by(SERVER).next().unwrap().bth.qpn, request.qpn);
    assert_eq!(capture.messages::<Dreq>().next().unwrap().remote_qpn, reply.qpn);
    assert_eq!(128 << request.path_mtu(), 1024);
    let reth = write.reth.unwrap();
    let buffer = [reth.address.as_bytes(), reth.key.as_bytes()].concat();
    assert_eq!(Some(reply.private_data), padded(&buffer));
}

#[test]
fn rejects_carry_their_reason_and_private_data() {
    for (name, port, reason, status) in [
        ("cm-reject-8", 9, 8, 0),
        ("cm-reject-28-recfmt", 4420, 28, 2),
        ("cm-reject-28-hsqsize", 4420, 28, 4),
    ] {
        let capture = Capture::load(name);
        let request: Req = capture.messages().next().unwrap();
        let reject: Rej = capture.messages().next().unwrap();
        assert_eq!(cm::service_port(request.service_id.get()), Some(port));
        assert_eq!((reject.ids.remote, reject.reason.get()), (request.local_id, reason));
        assert_eq!(Some(reject.private_data), padded(&[0, 0, status]));
    }
}
