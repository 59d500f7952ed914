//! IPv4, ICMP echo and UDP. Addresses are numbers, with the first octet most significant.

use zerocopy::IntoBytes;
use zerocopy::big_endian::{U16, U32};

constants! {
    /// The ECN bits of the type of service (RFC 3168). Both are set in a packet that has been marked.
    ECN_BITS = 0b11;
    /// ECT(0): the sender slows down if it hears of a mark.
    ECN_CAPABLE = 0b10;
    /// The first byte of an IPv4 header without options.
    VERSION_AND_LENGTH = 0x45;
    /// The flag that forbids fragmentation.
    DONT_FRAGMENT = 0x4000;
    /// The protocol number of ICMP.
    PROTOCOL_ICMP = 1;
    /// The protocol number of UDP.
    PROTOCOL_UDP = 17;
}

formats! {
    /// An IPv4 header without options.
    Header[20] {
        /// [`VERSION_AND_LENGTH`].
        version_and_length: u8,
        /// The type of service.
        traffic_class: u8,
        /// Bytes in the packet, with this header.
        total_length: U16,
        /// Tells one packet's fragments from another's.
        identification: U16,
        /// Flags, and the fragment's offset.
        fragment: U16,
        /// The time to live.
        hop_limit: u8,
        /// What follows.
        protocol: u8,
        /// Of this header.
        checksum: U16,
        /// The sender.
        source: U32,
        /// The receiver.
        destination: U32,
    }

    /// The header of an ICMP echo request or reply.
    Echo[8] {
        /// [`Echo::REQUEST`] or [`Echo::REPLY`].
        kind: u8,
        /// Zero.
        code: u8,
        /// Of this header and the data.
        checksum: U16,
        /// Names the pinging program.
        identifier: U16,
        /// Counts its pings.
        sequence: U16,
    }

    /// A UDP header.
    Udp[8] {
        /// In RoCE, only entropy.
        source_port: U16,
        /// In RoCE, [`UDP_PORT`](super::roce::UDP_PORT).
        destination_port: U16,
        /// Bytes in the datagram, with this header and the ICRC.
        length: U16,
        /// In RoCE, zero.
        checksum: U16,
    }
}

impl Header {
    /// Whether this is only part of a packet.
    pub const fn is_fragment(&self) -> bool {
        self.fragment.get() & 0x3FFF != 0
    }

    /// Computes `checksum` from the other fields.
    pub fn seal(&mut self) {
        self.checksum = U16::ZERO;
        self.checksum = checksum(self.as_bytes()).into();
    }
}

impl Echo {
    /// A ping.
    pub const REQUEST: u8 = 8;
    /// Its answer.
    pub const REPLY: u8 = 0;

    /// The header that answers this request with the same data. Only the kind changes, so the
    /// checksum is adjusted without reading the data (RFC 1624).
    pub const fn reply(&self) -> Self {
        let checksum = !fold(!self.checksum.get() as u32 + !((Self::REQUEST as u16) << 8) as u32);
        // Data of all zeros needs the other form of zero, and any data accepts that form.
        let checksum = if checksum == 0 { 0xFFFF } else { checksum };
        Self { kind: Self::REPLY, checksum: U16::new(checksum), ..*self }
    }
}

/// The Internet checksum of up to 128 KiB. It is zero over bytes that hold their correct checksum.
pub fn checksum(bytes: &[u8]) -> u16 {
    let (words, rest) = bytes.as_chunks();
    let odd = rest.first().map_or(0, |&byte| u32::from(byte) << 8);
    !fold(words.iter().fold(odd, |sum, &word| sum.wrapping_add(u16::from_be_bytes(word).into())))
}

const fn fold(sum: u32) -> u16 {
    let sum = (sum & 0xFFFF) + (sum >> 16);
    (sum + (sum >> 16)) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_adjusted_echo_checksum_is_right_for_every_request() {
        for sequence in 0..=u16::MAX {
            let mut ping =
                Echo { kind: Echo::REQUEST, sequence: sequence.into(), ..Echo::default() };
            ping.checksum = checksum(ping.as_bytes()).into();
            assert_eq!(checksum(ping.reply().as_bytes()), 0, "sequence {sequence}");
        }
    }

    #[test]
    fn an_odd_byte_is_the_high_half_of_a_word() {
        assert_eq!(checksum(&[0x12, 0x34, 0x56]), !0x6834);
    }
}
