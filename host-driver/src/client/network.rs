//! A client's view of the network. The address, the VLAN and the gateway are the card's, and the
//! defaults of new connections are its own.

use std::net::Ipv4Addr;
use std::sync::Arc;

use super::Client;
use super::messages::{Call, NetworkCall, Settings};
use crate::congestion::{CongestionAlgorithm, CongestionControl, Selection};
use crate::control::{CardInfo, NO_ADDRESS, Network};
use crate::net::Gateway;
use crate::{Result, lock};

impl Client {
    pub fn info(&self) -> CardInfo {
        CardInfo { ip: self.settings().ip, ..self.info.clone() }
    }

    pub fn set_address(&self, ip: Ipv4Addr) -> Result<()> {
        self.configure(NetworkCall::Address(ip))
    }

    pub fn address(&self) -> Result<Ipv4Addr> {
        if self.settings().ip.is_none() {
            // Another client may have set it since we last waited.
            self.caller.with_inbox(|_| true, |_| ())?;
        }
        self.settings().ip.ok_or_else(|| self.registers().unusable(NO_ADDRESS))
    }

    pub fn set_vlan(&self, vlan: Option<u16>) -> Result<()> {
        self.configure(NetworkCall::Vlan(vlan))
    }

    pub fn set_gateway(&self, gateway: Ipv4Addr, prefix_len: u8) -> Result<()> {
        self.configure(NetworkCall::Gateway(gateway, prefix_len))
    }

    pub fn set_type_of_service(&self, type_of_service: u8) {
        lock(&self.defaults).type_of_service = Some(type_of_service);
    }

    pub fn network(&self) -> Network {
        let Settings { ip, vlan, gateway, .. } = self.settings();
        let gateway = ip.zip(gateway);
        let gateway = gateway.and_then(|(ip, (router, bits))| Gateway::new(ip, bits, router).ok());
        Network { vlan, gateway, ..*lock(&self.defaults) }
    }

    pub fn ask_for(&self, ip: Ipv4Addr) -> Result<Option<[u8; 6]>> {
        self.caller.call(Call::AskFor(ip))
    }

    pub fn forget_neighbour(&self, peer: Ipv4Addr) {
        // A card that has failed says so at the next call.
        self.caller.call::<()>(Call::ForgetNeighbour(peer)).ok();
        self.interrupts.count_announcement();
    }

    pub fn congestion_algorithms(&self) -> Result<Arc<[CongestionAlgorithm]>> {
        if let Some(known) = self.algorithms.get() {
            return Ok(known.clone());
        }
        let algorithms: Vec<_> = self.caller.call(Call::CongestionAlgorithms)?;
        Ok(self.algorithms.get_or_init(|| algorithms.into()).clone())
    }

    pub fn set_congestion_control(&self, choice: &CongestionControl) -> Result<()> {
        let selection = Selection::new(&self.congestion_algorithms()?, choice)?;
        lock(&self.defaults).congestion = selection;
        Ok(())
    }

    fn settings(&self) -> Settings {
        self.caller.link.inbox().settings
    }

    fn configure(&self, call: NetworkCall) -> Result<()> {
        let settings = self.caller.call(Call::Network(call))?;
        // A new VLAN has other neighbours.
        self.interrupts.count_announcement();
        self.caller.with_inbox(|_| true, |inbox| inbox.update(settings))
    }
}
