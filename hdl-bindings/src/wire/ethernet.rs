//! Ethernet, priority flow control and ARP.

use zerocopy::big_endian::{U16, U32};

constants! {
    /// The EtherType that starts an 802.1Q tag.
    TYPE_VLAN = 0x8100;
    /// The highest ID that a VLAN can have.
    LAST_VLAN = 4094;
    /// The EtherType of IPv4.
    TYPE_IPV4 = 0x0800;
    /// The EtherType of ARP.
    TYPE_ARP = 0x0806;
    /// The EtherType of MAC control frames, which no switch forwards.
    TYPE_CONTROL = 0x8808;
    /// The MAC control opcode of priority flow control.
    PRIORITY_PAUSE = 0x0101;
    /// The first two octets of the address to which control frames go.
    CONTROL_MAC_HIGH = 0x0180;
    /// The other four.
    CONTROL_MAC_LOW = 0xC200_0001;
}

/// A MAC address, in wire order.
pub type Mac = [u8; 6];

/// The address of every station.
pub const BROADCAST: Mac = [0xFF; 6];

formats! {
    /// An Ethernet header without a VLAN tag.
    Header[14] {
        /// The receiver.
        destination: Mac,
        /// The sender.
        source: Mac,
        /// What follows.
        ether_type: U16,
    }

    /// A priority flow control frame (IEEE 802.1Qbb), without its padding.
    Pause[34] {
        /// To the control address, with [`TYPE_CONTROL`].
        header: Header,
        /// [`PRIORITY_PAUSE`].
        opcode: U16,
        /// A bit for each priority that it speaks of.
        priorities: U16,
        /// For each priority, how long to start no frame, in 512 bit times. Zero ends a pause.
        quanta: [U16; 8],
    }

    /// An ARP message for IPv4 over Ethernet.
    Arp[28] {
        /// [`Arp::IPV4_OVER_ETHERNET`]: both kinds of address, and their lengths.
        format: [u8; 6],
        /// [`Arp::REQUEST`] or [`Arp::REPLY`].
        operation: U16,
        /// The sender's MAC address.
        sender_mac: Mac,
        /// The sender's IP address.
        sender_ip: U32,
        /// Zero in a request.
        target_mac: Mac,
        /// The address asked for, or that of the asker.
        target_ip: U32,
    }
}

impl Pause {
    /// Pauses every priority for the same time.
    pub const fn of_all(source: Mac, quanta: u16) -> Self {
        let ([_, _, a, b], [c, d, e, f]) =
            (CONTROL_MAC_HIGH.to_be_bytes(), CONTROL_MAC_LOW.to_be_bytes());
        let (destination, ether_type) = ([a, b, c, d, e, f], U16::new(TYPE_CONTROL as u16));
        Self {
            header: Header { destination, source, ether_type },
            opcode: U16::new(PRIORITY_PAUSE as u16),
            priorities: U16::new(0xFF),
            quanta: [U16::new(quanta); 8],
        }
    }
}

impl Arp {
    /// The only format in use.
    pub const IPV4_OVER_ETHERNET: [u8; 6] = [0, 1, 8, 0, 6, 4];
    /// Who has the target address?
    pub const REQUEST: u16 = 1;
    /// The sender has it.
    pub const REPLY: u16 = 2;

    /// Asks who has `target_ip`.
    pub const fn request(sender_mac: Mac, sender_ip: u32, target_ip: u32) -> Self {
        Self {
            format: Self::IPV4_OVER_ETHERNET,
            operation: U16::new(Self::REQUEST),
            sender_mac,
            sender_ip: U32::new(sender_ip),
            target_mac: [0; 6],
            target_ip: U32::new(target_ip),
        }
    }

    /// The answer to this request from the station at `mac`.
    pub const fn reply(&self, mac: Mac) -> Self {
        Self {
            format: Self::IPV4_OVER_ETHERNET,
            operation: U16::new(Self::REPLY),
            sender_mac: mac,
            sender_ip: self.target_ip,
            target_mac: self.sender_mac,
            target_ip: self.sender_ip,
        }
    }
}
