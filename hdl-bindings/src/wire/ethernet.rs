//! Ethernet and ARP.

use zerocopy::big_endian::{U16, U32};

constants! {
    /// The EtherType of IPv4.
    TYPE_IPV4 = 0x0800;
    /// The EtherType of ARP.
    TYPE_ARP = 0x0806;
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
