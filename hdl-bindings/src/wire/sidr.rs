//! Service ID resolution (SIDR): the CM's two messages that find the datagram QP behind a port.
//!
//! They are not among [`cm::Attribute`], so firmware takes both as unsolicited MADs.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::transmute;

use super::U24;
use super::cm::{self, IpHeader};
use super::mad::{self, DATA_BYTES, Mad};

/// rdma_cm's port space for datagrams.
pub const PORT_SPACE_UDP: u16 = 0x0111;

/// The service has a QP, which the reply names.
pub const SUCCESS: u8 = 0;
/// Nothing listens there.
pub const UNSUPPORTED: u8 = 1;
/// The application has refused.
pub const REJECTED: u8 = 2;

const REQ_ATTRIBUTE: u16 = 0x17;
const REP_ATTRIBUTE: u16 = 0x18;

formats! {
    /// SIDR_REQ, with the private data of rdma_cm.
    Req[DATA_BYTES] {
        /// The sender's communication ID.
        request_id: U32,
        /// The partition key.
        pkey: U16,
        /// Zero.
        reserved: U16,
        /// See [`service_id`].
        service_id: U64,
        /// The addresses.
        header: IpHeader,
        /// For the application.
        private_data: [u8; 180],
    }

    /// SIDR_REP.
    Rep[DATA_BYTES] {
        /// The request's.
        request_id: U32,
        /// [`SUCCESS`], or why not.
        status: u8,
        /// Bytes of `info` in use.
        info_length: u8,
        /// Two bytes of the vendor whose options the modifier holds.
        vendor_high: U16,
        /// The service's QP.
        qpn: U24,
        /// The low byte of that vendor.
        vendor_low: u8,
        /// The request's.
        service_id: U64,
        /// The Q_Key that the QP accepts.
        qkey: U32,
        /// More about the status.
        info: [u8; 72],
        /// For the application.
        private_data: [u8; 136],
    }
}

/// Either message.
#[derive(Clone, Copy, Debug)]
pub enum Message {
    /// Asks for a service's QP.
    Req(Req),
    /// Names it, or refuses.
    Rep(Rep),
}

impl Message {
    /// The message in `mad`, if it is one of these.
    pub fn from_mad(mad: &Mad) -> Option<Self> {
        let header = &mad.header;
        match (header.base_version, header.class, header.class_version, header.method) {
            (mad::BASE_VERSION, mad::CLASS_CM, cm::CLASS_VERSION, mad::METHOD_SEND) => {}
            _ => return None,
        }
        match header.attribute.get() {
            REQ_ATTRIBUTE => Some(Self::Req(transmute!(mad.data))),
            REP_ATTRIBUTE => Some(Self::Rep(transmute!(mad.data))),
            _ => None,
        }
    }

    /// The MAD that carries it.
    pub fn to_mad(self, transaction_id: u64) -> Mad {
        let (attribute, data) = match self {
            Self::Req(req) => (REQ_ATTRIBUTE, transmute!(req)),
            Self::Rep(rep) => (REP_ATTRIBUTE, transmute!(rep)),
        };
        Mad { header: cm::header(attribute, transaction_id), data }
    }
}

/// The service ID of a port that takes datagrams.
pub const fn service_id(port: u16) -> u64 {
    (PORT_SPACE_UDP as u64) << 16 | port as u64
}

/// The port that a service ID names, if it is one for datagrams.
pub const fn service_port(id: u64) -> Option<u16> {
    if id >> 16 == PORT_SPACE_UDP as u64 { Some(id as u16) } else { None }
}
