//! The card's place in a fabric: its VLAN, its gateway, its neighbours and its type of service.

use std::net::Ipv4Addr;

use ferronic_bindings::host::command::{Opcode, Refusal};
use ferronic_bindings::wire::ethernet::LAST_VLAN;

use super::Control;
use crate::congestion::Selection;
use crate::net::Gateway;
use crate::{Error, Result, lock};

#[derive(Clone, Copy, Default)]
pub(crate) struct Network {
    pub vlan: Option<u16>,
    pub gateway: Option<Gateway>,
    pub type_of_service: Option<u8>,
    /// `None` is the firmware's default.
    pub congestion: Option<Selection>,
}

impl Network {
    /// The neighbour that takes packets for `peer`.
    pub fn next_hop(&self, peer: Ipv4Addr) -> Ipv4Addr {
        self.gateway.map_or(peer, |gateway| gateway.next_hop(peer))
    }
}

impl Control {
    pub fn set_vlan(&self, vlan: Option<u16>) -> Result<()> {
        if let Some(id) = vlan.filter(|&id| !(1..=LAST_VLAN).contains(&id.into())) {
            return Err(Error::Invalid(format!("a VLAN's ID is from 1 to {LAST_VLAN}, not {id}")));
        }
        let _one_at_a_time = lock(&self.setting_address);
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

    pub fn set_gateway(&self, gateway: Ipv4Addr, prefix_len: u8) -> Result<()> {
        let _one_at_a_time = lock(&self.setting_address);
        let gateway = Gateway::new(self.address()?, prefix_len, gateway)?;
        lock(&self.network).gateway = Some(gateway);
        Ok(())
    }

    /// Gives up the address, the gateway and the VLAN.
    pub fn leave_network(&self) -> Result<()> {
        let _one_at_a_time = lock(&self.setting_address);
        self.take(Ipv4Addr::UNSPECIFIED)?;
        lock(&self.info).ip = None;
        lock(&self.network).gateway = None;
        self.tag(None)
    }

    pub fn set_type_of_service(&self, type_of_service: u8) {
        lock(&self.network).type_of_service = Some(type_of_service);
    }

    /// The card's neighbour at `ip`. If it has none, it sends one ARP request.
    pub fn ask_for(&self, ip: Ipv4Addr) -> Result<Option<[u8; 6]>> {
        match self.mailbox.command(Opcode::Resolve, &ip.to_bits()) {
            Ok([low, high]) => {
                let [_, _, mac @ ..] = (u64::from(high) << 32 | u64::from(low)).to_be_bytes();
                Ok(Some(mac))
            }
            Err(Error::Refused { refusal: Refusal::Unresolved, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Drops the next hop to a peer that has stopped answering, so that the next search asks the
    /// network: its address may have moved to another MAC (RFC 1122, 2.3.2.1).
    pub fn forget_neighbour(&self, peer: Ipv4Addr) {
        let ip = self.network().next_hop(peer);
        // A card that has failed says so at the next call.
        if let Err(error) = self.mailbox.command(Opcode::Forget, &ip.to_bits()) {
            log::debug!("{}: forgetting {ip}: {error}", self.registers.device().name());
        }
        self.interrupts.count_announcement();
    }

    pub fn network(&self) -> Network {
        *lock(&self.network)
    }

    fn tag(&self, vlan: Option<u16>) -> Result<()> {
        self.mailbox.command(Opcode::SetVlan, &u32::from(vlan.unwrap_or(0)))?;
        lock(&self.network).vlan = vlan;
        // Firmware has forgotten its neighbours, and so must the searches in the driver.
        self.interrupts.count_announcement();
        Ok(())
    }
}
