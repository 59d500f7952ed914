//! The card's one address, VLAN and gateway, which no client may change under another.

use super::Manager;
use crate::client::messages::{NetworkCall, Notice, Settings};
use crate::net::Gateway;
use crate::vfio::User;
use crate::{Error, Result};

impl Manager {
    pub(super) fn configure(&mut self, number: u32, call: NetworkCall) -> Result<Settings> {
        let others = self.members.iter().filter(|&(&n, it)| n != number && it.is_on_network());
        let others = User::list(others.map(|(_, member)| &member.user));
        if let Some((present, wanted)) = contradiction(&self.settings, call)
            && !others.is_empty()
        {
            let problem = format!(
                "the card has {present} for {others}, so it cannot have {wanted}; use the same, \
                 stop that, or choose another card"
            );
            return Err(Error::unusable(self.card.name(), problem));
        }
        let done = match call {
            NetworkCall::Address(ip) if self.settings.ip == Some(ip) && !others.is_empty() => {
                Ok(())
            }
            NetworkCall::Address(ip) => self.control.set_address(ip),
            NetworkCall::Vlan(vlan) => self.control.set_vlan(vlan),
            NetworkCall::Gateway(router, bits) => self.control.set_gateway(router, bits),
        };
        self.member(number).has_used_network |= done.is_ok();
        self.publish_settings();
        done.map(|()| self.settings)
    }

    /// Takes the card off the network when the last client that used it there has gone.
    pub(super) fn leave_network_if_unused(&mut self) -> Result<()> {
        let is_used = self.mads.is_some() || self.members.values().any(|it| it.is_on_network());
        if !is_used && (self.settings.ip.is_some() || self.settings.vlan.is_some()) {
            self.control.leave_network()?;
            self.publish_settings();
        }
        Ok(())
    }

    fn publish_settings(&mut self) {
        let network = self.control.network();
        let (vlan, gateway) = (network.vlan, network.gateway.map(Gateway::parts));
        let new = Settings { ip: self.control.info().ip, vlan, gateway, ..self.settings };
        if new != self.settings {
            self.settings = Settings { version: new.version + 1, ..new };
            self.members.values_mut().for_each(|it| it.tell(Notice::Settings(self.settings)));
        }
    }
}

/// What the card has and what `call` wants in its place, if those differ.
fn contradiction(settings: &Settings, call: NetworkCall) -> Option<(String, String)> {
    let vlan = |id: Option<u16>| id.map_or("no VLAN".into(), |id| format!("VLAN {id}"));
    let gateway = |(router, bits)| format!("the gateway {router} with a prefix of {bits} bits");
    let (present, wanted) = match call {
        NetworkCall::Address(ip) => {
            (format!("the address {}", settings.ip?), format!("the address {ip}"))
        }
        NetworkCall::Vlan(id) => (vlan(settings.vlan), vlan(id)),
        NetworkCall::Gateway(router, bits) => (gateway(settings.gateway?), gateway((router, bits))),
    };
    (present != wanted).then_some((present, wanted))
}
