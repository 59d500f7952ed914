//! Management datagrams, which travel from QP1 to QP1.

use zerocopy::big_endian::{U16, U32, U64};

/// Bytes in a MAD.
pub const BYTES: usize = 256;
/// Bytes in a MAD after its header.
pub const DATA_BYTES: usize = BYTES - size_of::<Header>();
/// The Q_Key of QP1.
pub const QKEY: u32 = 0x8001_0000;
/// The only base version.
pub const BASE_VERSION: u8 = 1;

/// The management class of the connection manager.
pub const CLASS_CM: u8 = 0x07;
/// The management class of baseboard management, which marks responses in the modifier.
pub const CLASS_BASEBOARD: u8 = 0x05;

/// Whether a class is one of subnet management, which belongs on QP0. RoCE has none.
pub const fn is_subnet_management(class: u8) -> bool {
    matches!(class, 0x01 | 0x81)
}

/// In [`Header::status`]: nothing here knows this method and attribute.
pub const STATUS_UNSUPPORTED: u16 = 0x0C;

/// Reads an attribute.
pub const METHOD_GET: u8 = 0x01;
/// Writes an attribute.
pub const METHOD_SET: u8 = 0x02;
/// A message with no response at this layer. The CM uses nothing else.
pub const METHOD_SEND: u8 = 0x03;
/// Answers a trap.
pub const METHOD_TRAP_REPRESS: u8 = 0x07;
/// The bit that makes a method its own response.
pub const METHOD_RESPONSE: u8 = 0x80;

formats! {
    /// The header of every MAD.
    Header[24] {
        /// [`BASE_VERSION`].
        base_version: u8,
        /// The management class.
        class: u8,
        /// The version of that class.
        class_version: u8,
        /// What to do with the attribute.
        method: u8,
        /// Zero, or why a request failed.
        status: U16,
        /// Zero for the CM.
        class_specific: U16,
        /// Echoed by the answer.
        transaction_id: U64,
        /// What the data is.
        attribute: U16,
        /// Zero.
        reserved: U16,
        /// Qualifies the attribute.
        modifier: U32,
    }

    /// A whole MAD.
    Mad[BYTES] {
        /// Its header.
        header: Header,
        /// As the class and the attribute define it.
        data: [u8; DATA_BYTES],
    }
}

impl Header {
    /// Whether it answers a request with the same transaction ID. No CM message does.
    pub const fn is_response(&self) -> bool {
        self.method & METHOD_RESPONSE != 0
            || self.method == METHOD_TRAP_REPRESS
            || self.class == CLASS_BASEBOARD && self.modifier.get() & 1 != 0
    }
}
