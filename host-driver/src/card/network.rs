//! The card's place in a fabric: its VLAN, its gateway, and the defaults of its connections.

use std::net::Ipv4Addr;

use ferronic_bindings::host::command::Opcode;
use ferronic_bindings::wire::ethernet::LAST_VLAN;

use super::Card;
use crate::congestion::Selection;
use crate::route::Gateway;
use crate::{Error, Result, lock};

#[derive(Clone, Copy, Default)]
pub(crate) struct Network {
    pub vlan: Option<u16>,
    pub gateway: Option<Gateway>,
    pub type_of_service: Option<u8>,
    /// `None` is the firmware's default.
    pub congestion: Option<Selection>,
}

impl Card {
    /// Puts the card on a VLAN from 1 to 4094, or with `None` on none. It then tags all that it
    /// sends, and takes only frames with that tag.
    ///
    /// Call it before [`set_address`](Self::set_address). A card that has an address asks whether
    /// that is free on the new VLAN, and if not it stays on the old one.
    pub fn set_vlan(&self, vlan: Option<u16>) -> Result<()> {
        if let Some(id) = vlan.filter(|&id| !(1..=LAST_VLAN).contains(&id.into())) {
            return Err(Error::Invalid(format!("a VLAN's ID is from 1 to {LAST_VLAN}, not {id}")));
        }
        let _one_at_a_time = lock(&self.0.setting_address);
        let old = self.network().vlan;
        match self.info().ip {
            _ if vlan == old => Ok(()),
            None => self.tag(vlan),
            Some(ip) => {
                // A card that still had the address would defend it against its rightful owner.
                self.take(Ipv4Addr::UNSPECIFIED)?;
                self.tag(vlan)?;
                let Some(mac) = self.claim(ip, false)? else { return Ok(()) };
                self.take(Ipv4Addr::UNSPECIFIED)?;
                self.tag(old)?;
                self.claim(ip, true)?;
                Err(Error::AddressInUse { ip, mac })
            }
        }
    }

    /// Sends through `gateway` to every peer whose address differs from the card's in its first
    /// `prefix_len` bits. Without a gateway, every peer counts as on the link.
    ///
    /// The card must have its address, and loses the gateway if it takes one outside that prefix.
    /// Connections that exist keep their way.
    pub fn set_gateway(&self, gateway: Ipv4Addr, prefix_len: u8) -> Result<()> {
        let _one_at_a_time = lock(&self.0.setting_address);
        let gateway = Gateway::new(self.address()?, prefix_len, gateway)?;
        lock(&self.0.network).gateway = Some(gateway);
        Ok(())
    }

    /// Sets the IP type of service of new connections whose options name none, and of the routes
    /// that [`resolve`](Self::resolve) finds. Its top three bits are also the priority, in a VLAN
    /// tag and for PFC. Firmware chooses the two ECN bits.
    ///
    /// Without it, a connection that we start has 0, and one that we accept has its peer's.
    pub fn set_type_of_service(&self, type_of_service: u8) {
        lock(&self.0.network).type_of_service = Some(type_of_service);
    }

    /// The neighbour that takes packets for `peer`.
    pub(crate) fn next_hop(&self, peer: Ipv4Addr) -> Ipv4Addr {
        self.network().gateway.map_or(peer, |gateway| gateway.next_hop(peer))
    }

    pub(crate) fn network(&self) -> Network {
        *lock(&self.0.network)
    }

    fn tag(&self, vlan: Option<u16>) -> Result<()> {
        self.control().command(Opcode::SetVlan, &u32::from(vlan.unwrap_or(0)))?;
        lock(&self.0.network).vlan = vlan;
        // Firmware has forgotten its neighbours, and so must the searches in the driver.
        self.control().count_announcement();
        Ok(())
    }
}
