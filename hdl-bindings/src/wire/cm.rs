//! The connection manager's messages, each the data of one MAD. "Local" always means the sender.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::mad::{self, DATA_BYTES, Mad};
use super::{U24, bit_fields};

/// The only version of the class.
pub const CLASS_VERSION: u8 = 2;
/// The LID of a path that is routed by IP address.
pub const PERMISSIVE_LID: u16 = 0xFFFF;
/// rdma_cm's port space for reliable connections.
pub const PORT_SPACE_TCP: u16 = 0x0106;

codes! {
    /// Which message a MAD of the CM holds.
    Attribute {
        /// REQ
        Req = 0x10,
        /// MRA
        Mra = 0x11,
        /// REJ
        Rej = 0x12,
        /// REP
        Rep = 0x13,
        /// RTU
        Rtu = 0x14,
        /// DREQ
        Dreq = 0x15,
        /// DREP
        Drep = 0x16,
    }
}

codes! {
    /// The message that an MRA or a REJ answers.
    Answers {
        /// A REQ.
        Req = 0,
        /// A REP.
        Rep = 1,
        /// Neither.
        Other = 2,
    }
}

formats! {
    /// The start of every message. In a REQ, `remote` is not an ID.
    Ids[8] {
        /// The sender's communication ID.
        local: U32,
        /// The receiver's.
        remote: U32,
    }

    /// A global identifier, which in RoCEv2 is an IP address.
    Gid[16] {
        /// [`Gid::IPV4_PREFIX`] for IPv4.
        prefix: [u8; 12],
        /// The IPv4 address.
        ip: U32,
    }

    /// The way between a connection's ends.
    Path[44] {
        /// [`PERMISSIVE_LID`].
        local_lid: U16,
        /// [`PERMISSIVE_LID`].
        remote_lid: U16,
        /// The sender's address.
        local_gid: Gid,
        /// The receiver's address.
        remote_gid: Gid,
        /// The flow label and the packet rate.
        flow: U32,
        /// The IP header's type of service.
        traffic_class: u8,
        /// The IP header's time to live.
        hop_limit: u8,
        /// The service level, and whether the path stays in its subnet.
        service: u8,
        /// The ACK timeout.
        timeout: u8,
    }

    /// Asks for a connection.
    Req[DATA_BYTES] {
        /// The sender's communication ID.
        local_id: U32,
        /// Zero.
        reserved: u8,
        /// Whose connection options the modifier holds, or zero.
        vendor: U24,
        /// See [`service_id`].
        service_id: U64,
        /// Names the sender's card.
        guid: U64,
        /// Zero.
        reserved_word: U32,
        /// Unused by RC.
        qkey: U32,
        /// The sender's QP.
        qpn: U24,
        /// READs and atomics that the sender serves at once.
        responder_resources: u8,
        /// Unused by RC.
        local_eecn: U24,
        /// READs and atomics that the sender wants in flight.
        initiator_depth: u8,
        /// Unused by RC.
        remote_eecn: U24,
        /// The remote response timeout, the transport and flow control.
        service: u8,
        /// The first PSN that the sender will **accept**.
        starting_psn: U24,
        /// The local response timeout and the retry count.
        retries: u8,
        /// The partition key.
        pkey: U16,
        /// The path MTU and the RNR retry count.
        mtu_and_rnr: u8,
        /// The CM's retry count, and whether the sender has a shared receive queue.
        cm_retries: u8,
        /// The path to use.
        primary: Path,
        /// Zero.
        alternate: Path,
        /// An [`IpPrivateData`], if the service is rdma_cm's.
        private_data: [u8; 92],
    }

    /// Asks for more time.
    Mra[DATA_BYTES] {
        /// The connection.
        ids: Ids,
        /// The message that it answers.
        message: u8,
        /// How long to wait.
        timeout: u8,
        /// For the application.
        private_data: [u8; 222],
    }

    /// Refuses a connection.
    Rej[DATA_BYTES] {
        /// The connection.
        ids: Ids,
        /// The message that it answers.
        message: u8,
        /// The length of `info`.
        lengths: u8,
        /// Why.
        reason: U16,
        /// More about the reason. For a timeout, the sender's GUID.
        info: [u8; 72],
        /// For the application.
        private_data: [u8; 148],
    }

    /// Accepts a connection.
    Rep[DATA_BYTES] {
        /// The connection.
        ids: Ids,
        /// Unused by RC.
        qkey: U32,
        /// The sender's QP.
        qpn: U24,
        /// The high byte of the vendor whose options the modifier holds.
        vendor_high: u8,
        /// Unused by RC.
        eecn: U24,
        /// The middle byte of that vendor.
        vendor_middle: u8,
        /// The first PSN that the sender will **accept**.
        starting_psn: U24,
        /// The low byte of that vendor.
        vendor_low: u8,
        /// READs and atomics that the sender serves at once.
        responder_resources: u8,
        /// READs and atomics that the sender may have in flight.
        initiator_depth: u8,
        /// The target ACK delay, failover and flow control.
        delay: u8,
        /// The RNR retry count, and whether the sender has a shared receive queue.
        retries: u8,
        /// Names the sender's card.
        guid: U64,
        /// For the application.
        private_data: [u8; 196],
    }

    /// Confirms a REP: the connection is ready to use.
    Rtu[DATA_BYTES] {
        /// The connection.
        ids: Ids,
        /// For the application.
        private_data: [u8; 224],
    }

    /// Asks to disconnect.
    Dreq[DATA_BYTES] {
        /// The connection.
        ids: Ids,
        /// The **receiver's** QP.
        remote_qpn: U24,
        /// Zero.
        reserved: u8,
        /// For the application.
        private_data: [u8; 220],
    }

    /// Confirms a DREQ.
    Drep[DATA_BYTES] {
        /// The connection.
        ids: Ids,
        /// For the application.
        private_data: [u8; 224],
    }

    /// rdma_cm's header, which starts a REQ's private data.
    IpHeader[36] {
        /// Zero.
        version: u8,
        /// [`IpHeader::IPV4`].
        ip_version: u8,
        /// The sender's port.
        source_port: U16,
        /// The sender's address. For IPv4 its prefix is zero, unlike a real GID's.
        source: Gid,
        /// The receiver's address, in the same form.
        destination: Gid,
    }

    /// The private data of a REQ from rdma_cm.
    IpPrivateData[92] {
        /// The addresses.
        header: IpHeader,
        /// For the application.
        user: [u8; 56],
    }
}

bit_fields!(Path {
    /// The service level.
    service_level, set_service_level = service[7:4];
    /// 1 if the path crosses no router.
    subnet_local, set_subnet_local = service[3:3];
    /// The time code of the receiver's ACK timeout.
    ack_timeout, set_ack_timeout = timeout[7:3];
});

bit_fields!(Req {
    /// The time code within which the receiver should answer.
    remote_response_timeout, set_remote_response_timeout = service[7:3];
    /// 0 for RC.
    transport, set_transport = service[2:1];
    /// 1 if the sender gives credits in its ACKs.
    flow_control, set_flow_control = service[0:0];
    /// The time code within which the sender answers.
    local_response_timeout, set_local_response_timeout = retries[7:3];
    /// Retries of both QPs after a timeout or a sequence error.
    retry_count, set_retry_count = retries[2:0];
    /// The path MTU: codes 1 to 5 are 256 to 4096 bytes.
    path_mtu, set_path_mtu = mtu_and_rnr[7:4];
    /// The receiver's retries after an RNR NAK.
    rnr_retry, set_rnr_retry = mtu_and_rnr[2:0];
    /// How often either side may send a CM message again.
    max_cm_retries, set_max_cm_retries = cm_retries[7:4];
    /// 1 if the sender's QP has a shared receive queue.
    srq, set_srq = cm_retries[3:3];
});

bit_fields!(Mra {
    /// An [`Answers`].
    answers, set_answers = message[7:6];
    /// The time code within which the real answer will come.
    service_timeout, set_service_timeout = timeout[7:3];
});

bit_fields!(Rej {
    /// An [`Answers`].
    answers, set_answers = message[7:6];
    /// Bytes of `info` in use, as the sender claims.
    info_length, set_info_length = lengths[7:1];
});

bit_fields!(Rep {
    /// The time code within which the sender's card acknowledges.
    target_ack_delay, set_target_ack_delay = delay[7:3];
    /// 0 if the alternate path is accepted or absent.
    failover, set_failover = delay[2:1];
    /// 1 if the sender gives credits in its ACKs.
    flow_control, set_flow_control = delay[0:0];
    /// The receiver's retries after an RNR NAK.
    rnr_retry, set_rnr_retry = retries[7:5];
    /// 1 if the sender's QP has a shared receive queue.
    srq, set_srq = retries[4:4];
});

/// A message of the CM.
pub trait Message: Copy + FromBytes + IntoBytes + Immutable {
    /// Its attribute ID.
    const ATTRIBUTE: Attribute;

    /// The MAD that carries this message.
    fn to_mad(&self, transaction_id: u64) -> Mad {
        let header = header(Self::ATTRIBUTE as u16, transaction_id);
        Mad { header, data: super::padded(self.as_bytes()).unwrap_or([0; DATA_BYTES]) }
    }

    /// The message in `mad`, if it is of this kind.
    fn from_mad(mad: &Mad) -> Option<Self> {
        let matches = Attribute::of(&mad.header) == Some(Self::ATTRIBUTE);
        Self::read_from_bytes(&mad.data).ok().filter(|_| matches)
    }
}

pub(super) fn header(attribute: u16, transaction_id: u64) -> mad::Header {
    mad::Header {
        base_version: mad::BASE_VERSION,
        class: mad::CLASS_CM,
        class_version: CLASS_VERSION,
        method: mad::METHOD_SEND,
        transaction_id: transaction_id.into(),
        attribute: attribute.into(),
        ..mad::Header::default()
    }
}

macro_rules! messages {
    ($($name:ident)*) => {$(
        impl Message for $name {
            const ATTRIBUTE: Attribute = Attribute::$name;
        }
    )*};
}
messages!(Req Mra Rej Rep Rtu Dreq Drep);

impl Attribute {
    /// The CM message that follows `header`, if it is one.
    pub fn of(header: &mad::Header) -> Option<Self> {
        let is_cm = header.base_version == mad::BASE_VERSION
            && header.class == mad::CLASS_CM
            && header.class_version == CLASS_VERSION
            && header.method == mad::METHOD_SEND;
        Self::from_raw(header.attribute.get().try_into().ok()?).filter(|_| is_cm)
    }
}

impl Ids {
    /// The sender's ID and the receiver's.
    pub const fn new(local: u32, remote: u32) -> Self {
        Self { local: U32::new(local), remote: U32::new(remote) }
    }
}

impl Gid {
    /// What maps an IPv4 address into IPv6.
    pub const IPV4_PREFIX: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF];

    /// The GID of an IPv4 address.
    pub const fn from_ipv4(ip: u32) -> Self {
        Self { prefix: Self::IPV4_PREFIX, ip: U32::new(ip) }
    }

    /// The address, if it is IPv4.
    pub fn ipv4(&self) -> Option<u32> {
        (self.prefix == Self::IPV4_PREFIX).then_some(self.ip.get())
    }
}

impl Path {
    /// The 20-bit flow label.
    pub const fn flow_label(&self) -> u32 {
        self.flow.get() >> 12
    }

    /// The code of the link's speed.
    pub const fn packet_rate(&self) -> u8 {
        (self.flow.get() & 0x3F) as u8
    }

    /// Sets the flow label and the packet rate.
    pub const fn set_flow(&mut self, label: u32, packet_rate: u8) {
        self.flow = U32::new(label << 12 | packet_rate as u32 & 0x3F);
    }
}

impl IpHeader {
    /// The `ip_version` of IPv4.
    pub const IPV4: u8 = 0x40;

    /// The header of a connection over IPv4.
    pub const fn new(source: u32, source_port: u16, destination: u32) -> Self {
        Self {
            version: 0,
            ip_version: Self::IPV4,
            source_port: U16::new(source_port),
            source: Gid { prefix: [0; 12], ip: U32::new(source) },
            destination: Gid { prefix: [0; 12], ip: U32::new(destination) },
        }
    }

    /// Whether it has the known version, and IPv4 addresses.
    pub const fn is_ipv4(&self) -> bool {
        self.version == 0 && self.ip_version & 0xF0 == Self::IPV4
    }
}

/// The service ID of a port that takes reliable connections.
pub const fn service_id(port: u16) -> u64 {
    (PORT_SPACE_TCP as u64) << 16 | port as u64
}

/// The port that a service ID names, if it is one for reliable connections.
pub const fn service_port(id: u64) -> Option<u16> {
    if id >> 16 == PORT_SPACE_TCP as u64 { Some(id as u16) } else { None }
}

/// The flow label that rdma_cm gives a connection between these ports.
pub const fn flow_label(source_port: u16, destination_port: u16) -> u32 {
    (31 * source_port as u32 + destination_port as u32) & 0xF_FFFF
}
