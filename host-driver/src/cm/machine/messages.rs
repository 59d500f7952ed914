//! Between a connection's settings and the messages that carry them.

use std::net::{Ipv4Addr, SocketAddrV4};

use ferronic_bindings::host::limits::MAX_READS;
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::cm::{
    self, Answers, Dreq, Gid, Ids, IpHeader, IpPrivateData, Mra, Path, Rej, Rep, Req,
};
use ferronic_bindings::wire::{padded, roce};
use zerocopy::transmute;

use super::cm_id::CmId;
use crate::cm::peer::PeerParameters;
use crate::{ConnectOptions, Error, Mtu, Reject, Result};

/// InfiniBand's code for 100 Gb/s.
const PACKET_RATE: u8 = 16;
/// The time code by which an MRA extends the peer's wait: 69 s, as in Linux.
const SERVICE_TIMEOUT: u8 = 24;
/// From this time code on, Linux takes a peer's ACK delay as a reason to wait longer.
const SLOW_ACKS: u8 = 16;

/// The modified EUI-64 of a MAC address, which is how Linux names a RoCE device.
pub fn guid([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_be_bytes([a ^ 2, b, c, 0xFF, 0xFE, d, e, f])
}

/// A message's field of private data.
pub fn private_field<const N: usize>(data: &[u8]) -> Result<[u8; N]> {
    padded(data).ok_or_else(|| Error::limit("bytes of private data", N as u32))
}

pub fn request(cm_id: &CmId, guid: u64, is_tagged: bool, qpn: Qpn, user: [u8; 56]) -> Req {
    let (options, source, destination) = (&cm_id.options, cm_id.local.ip(), cm_id.peer.ip());
    let mut primary = Path {
        local_lid: cm::PERMISSIVE_LID.into(),
        remote_lid: cm::PERMISSIVE_LID.into(),
        local_gid: Gid::from_ipv4(source.to_bits()),
        remote_gid: Gid::from_ipv4(destination.to_bits()),
        traffic_class: cm_id.route.traffic_class,
        hop_limit: cm_id.route.hop_limit,
        ..Path::default()
    };
    primary.set_flow(cm_id.route.flow_label, PACKET_RATE);
    // On a VLAN the service level is the tag's priority, as from Linux's `iboe_tos_to_sl`.
    primary.set_service_level(if is_tagged { cm_id.route.traffic_class >> 5 } else { 0 });
    primary.set_ack_timeout(options.ack_timeout);
    let header = IpHeader::new(source.to_bits(), cm_id.local.port(), destination.to_bits());
    let mut req = Req {
        local_id: cm_id.id.into(),
        service_id: cm::service_id(cm_id.peer.port()).into(),
        guid: guid.into(),
        qpn: qpn.into(),
        responder_resources: options.responder_resources,
        initiator_depth: options.initiator_depth,
        starting_psn: cm_id.psn.into(),
        pkey: (roce::DEFAULT_PKEY as u16).into(),
        primary,
        private_data: transmute!(IpPrivateData { header, user }),
        ..Req::default()
    };
    req.set_remote_response_timeout(options.handshake_timeout);
    req.set_local_response_timeout(options.handshake_timeout);
    req.set_max_cm_retries(options.handshake_retries);
    req.set_retry_count(options.retry_count);
    req.set_rnr_retry(options.rnr_retry);
    req.set_path_mtu(options.mtu.code());
    req.set_flow_control(options.flow_control.into());
    req.set_srq(options.srq.into());
    req
}

/// What a valid REQ asks for.
pub struct Asked {
    pub peer: SocketAddrV4,
    /// From our side: the depths are the most that the peer allows and needs.
    pub options: ConnectOptions,
    pub private_data: [u8; 56],
}

/// Checks a REQ that came from `source` to `ours`. An error is the reason to reject it with.
pub fn read_request(req: &Req, source: Ipv4Addr, ours: Ipv4Addr) -> Result<Asked, u16> {
    let IpPrivateData { header, user } = transmute!(req.private_data);
    let gids = [req.primary.local_gid, req.primary.remote_gid];
    if req.transport() != 0 {
        return Err(Reject::INVALID_TRANSPORT);
    }
    if gids != [source, ours].map(|ip| Gid::from_ipv4(ip.to_bits())) {
        return Err(Reject::INVALID_GID);
    }
    if !header.is_ipv4() {
        return Err(Reject::CONSUMER);
    }
    let options = ConnectOptions {
        mtu: Mtu::from_code(req.path_mtu()).ok_or(Reject::INVALID_MTU)?,
        ack_timeout: req.primary.ack_timeout(),
        retry_count: req.retry_count(),
        rnr_retry: req.rnr_retry(),
        initiator_depth: req.responder_resources,
        responder_resources: req.initiator_depth,
        handshake_timeout: req.local_response_timeout(),
        handshake_retries: req.max_cm_retries(),
        ..ConnectOptions::default()
    };
    let peer = SocketAddrV4::new(source, header.source_port.get());
    Ok(Asked { peer, options, private_data: user })
}

pub fn terms_of_request(req: &Req) -> PeerParameters {
    PeerParameters {
        qpn: req.qpn.qpn(),
        responder_resources: req.responder_resources,
        initiator_depth: req.initiator_depth,
        retry_count: req.retry_count(),
        rnr_retry: req.rnr_retry(),
        flow_control: req.flow_control() != 0,
        srq: req.srq() != 0,
    }
}

pub fn terms_of_reply(rep: &Rep) -> PeerParameters {
    PeerParameters {
        qpn: rep.qpn.qpn(),
        responder_resources: rep.responder_resources,
        initiator_depth: rep.initiator_depth,
        retry_count: 0,
        rnr_retry: rep.rnr_retry(),
        flow_control: rep.flow_control() != 0,
        srq: rep.srq() != 0,
    }
}

/// The passive side's settings, from what the peer `asked` and what its user `offers`.
pub fn agree(asked: &ConnectOptions, offers: &ConnectOptions) -> ConnectOptions {
    ConnectOptions {
        rnr_timer: offers.rnr_timer,
        congestion_control: offers.congestion_control,
        initiator_depth: asked.initiator_depth.min(offers.initiator_depth),
        responder_resources: asked.responder_resources.min(offers.responder_resources),
        ..*asked
    }
}

pub fn reply(cm_id: &CmId, guid: u64, qpn: Qpn, offers: &ConnectOptions, data: [u8; 196]) -> Rep {
    let mut rep = Rep {
        ids: cm_id.ids(),
        qpn: qpn.into(),
        starting_psn: cm_id.psn.into(),
        responder_resources: cm_id.options.responder_resources,
        initiator_depth: cm_id.options.initiator_depth,
        guid: guid.into(),
        private_data: data,
        ..Rep::default()
    };
    rep.set_rnr_retry(offers.rnr_retry);
    rep.set_flow_control(offers.flow_control.into());
    rep.set_srq(offers.srq.into());
    rep
}

/// The active side's settings, from what it `asked` and the peer's reply. With `takes_offer` it may have as
/// many READs in flight as the peer grants, even if it asked for fewer, as in Linux's `cm_rep_handler`.
pub fn read_reply(rep: &Rep, asked: &ConnectOptions, takes_offer: bool) -> ConnectOptions {
    let most_reads = if takes_offer { MAX_READS as u8 } else { asked.initiator_depth };
    let ack_timeout = match rep.target_ack_delay() {
        delay @ SLOW_ACKS.. if asked.ack_timeout != 0 => asked.ack_timeout.max(31.min(delay + 1)),
        _ => asked.ack_timeout,
    };
    ConnectOptions {
        ack_timeout,
        rnr_retry: rep.rnr_retry(),
        initiator_depth: most_reads.min(rep.responder_resources),
        responder_resources: rep.initiator_depth.min(MAX_READS as u8),
        ..*asked
    }
}

pub fn rejection(ids: Ids, answers: Answers, reason: u16, data: [u8; 148]) -> Rej {
    let mut rej = Rej { ids, reason: reason.into(), private_data: data, ..Rej::default() };
    rej.set_answers(answers as u8);
    rej
}

/// Takes back a REQ or a REP. We may not know the peer's ID, so it finds the connection by our GUID.
pub fn withdrawal(cm_id: &CmId, guid: u64) -> Rej {
    let mut rej = rejection(cm_id.ids(), Answers::Other, Reject::TIMEOUT, [0; _]);
    rej.info[..8].copy_from_slice(&guid.to_be_bytes());
    rej.set_info_length(8);
    rej
}

pub fn more_time(cm_id: &CmId, answers: Answers) -> Mra {
    let mut mra = Mra { ids: cm_id.ids(), ..Mra::default() };
    mra.set_answers(answers as u8);
    mra.set_service_timeout(SERVICE_TIMEOUT);
    mra
}

pub fn disconnection(cm_id: &CmId) -> Dreq {
    let remote_qpn = cm_id.remote.map(|remote| remote.qpn).unwrap_or_default().into();
    Dreq { ids: cm_id.ids(), remote_qpn, ..Dreq::default() }
}
