//! The flags that put a card on a network.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::Deref;

use anyhow::Result;
use ferronic::vfio::Address;
use ferronic::{Card, CongestionControl, Error, Gateway};
use ferronic_bindings::wire::ethernet::LAST_VLAN;
use ipnet::Ipv4Net;

use super::{CardFlags, Usage, mtu, open};
use crate::peer;

/// The flags of every command that uses a card on the network.
#[derive(clap::Args)]
pub struct NetworkFlags {
    #[command(flatten)]
    pub card: CardFlags,
    /// The card's address, such as 192.0.2.1/24; one for each --device
    #[arg(long, value_name = "CIDR", value_parser = cidr)]
    pub ip: Vec<CardAddress>,
    /// The router for peers outside the prefix of --ip; one for all cards, or one or `none` for each
    #[arg(long, value_name = "IP", value_parser = gateway)]
    gateway: Vec<OrNone<Ipv4Addr>>,
    /// The VLAN, from 1 to 4094; one for all cards, or one or `none` for each
    #[arg(long, value_name = "ID", value_parser = vlan, allow_negative_numbers = true)]
    vlan: Vec<OrNone<u16>>,
    /// The path MTU: 256, 512, 1024, 2048 or 4096. A 1500-byte network needs 1024
    #[arg(long, default_value = "4096", value_parser = mtu)]
    pub mtu: u32,
    /// The IP type of service of new connections, such as 106. Its top three bits are the priority
    #[arg(long, value_name = "N", value_parser = type_of_service, allow_negative_numbers = true)]
    pub tos: Option<u8>,
    /// The congestion control of new connections; `ferronic congestion` lists the choices
    #[arg(long, value_name = "NAME[,KEY=VALUE...]")]
    pub cc: Option<CongestionControl>,
}

/// A value that may be `none`. Under its own name, clap would take it for one that may be left out.
type OrNone<T> = Option<T>;

/// What the flags say of one card.
pub struct Attachment<'a> {
    pub device: &'a Address,
    pub ip: Ipv4Net,
    pub gateway: Option<Ipv4Addr>,
    pub vlan: Option<u16>,
}

/// A value of `--ip`.
#[derive(Clone, Copy, Debug)]
pub struct CardAddress {
    network: Ipv4Net,
    /// Whether the prefix was typed. The default one says nothing about the real network.
    pub has_prefix: bool,
}

impl Deref for CardAddress {
    type Target = Ipv4Net;

    fn deref(&self) -> &Ipv4Net {
        &self.network
    }
}

impl fmt::Display for CardAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.network.fmt(f)
    }
}

impl CardAddress {
    fn check_gateway(&self, gateway: Ipv4Addr) -> Result<(), Usage> {
        if !self.has_prefix {
            return Err(Usage(format!(
                "--gateway needs a prefix on --ip, as in --ip {self}, to tell which peers are on \
                 the link"
            )));
        }
        let checked = Gateway::new(self.addr(), self.prefix_len(), gateway);
        checked.map(drop).map_err(|error| Usage(error.to_string()))
    }
}

impl NetworkFlags {
    /// Whether any flag gives a card a place on the network.
    pub fn is_wanted(&self) -> bool {
        !(self.ip.is_empty() && self.gateway.is_empty() && self.vlan.is_empty())
    }

    /// Opens the card of a command that takes just one.
    pub fn open_one(&self) -> Result<Card> {
        self.card.only_device()?;
        Ok(self.open_all()?.remove(0))
    }

    /// Each card with its place on the network.
    pub fn cards(&self) -> Result<Vec<Attachment<'_>>, Usage> {
        let devices = self.card.devices()?;
        if devices.len() != self.ip.len() {
            let remedy = "give one --ip for each --device, as in --ip 192.0.2.1/24";
            return Err(Usage(remedy.into()));
        }
        let attach = |(index, (device, ip)): (usize, (_, &CardAddress))| {
            let gateway = self.value_for(index, "--gateway", &self.gateway)?;
            gateway.map(|gateway| ip.check_gateway(gateway)).transpose()?;
            let vlan = self.value_for(index, "--vlan", &self.vlan)?;
            Ok(Attachment { device, ip: **ip, gateway, vlan })
        };
        devices.iter().zip(&self.ip).enumerate().map(attach).collect()
    }

    /// Opens each card, starts its firmware if need be, and puts it on its network.
    pub fn open_all(&self) -> Result<Vec<Card>> {
        let attachments = self.cards()?;
        // Every card judges `--cc` before any sends a frame.
        let cards =
            attachments.iter().map(|attachment| self.with_defaults(open(attachment.device)?));
        let cards = cards.collect::<Result<Vec<_>>>()?;
        for (card, Attachment { ip, gateway, vlan, .. }) in cards.iter().zip(attachments) {
            card.set_vlan(vlan)?;
            card.set_address(ip.addr())?;
            gateway.map(|gateway| card.set_gateway(gateway, ip.prefix_len())).transpose()?;
        }
        Ok(cards)
    }

    /// Applies `--cc`, `--tos` and `--vlan` to a card in this process, which has its address.
    pub fn apply(&self, card: Card) -> Result<Card> {
        if !self.gateway.is_empty() {
            Err(Usage("--gateway is for cards that are named with --device and --ip".into()))?;
        }
        let card = self.with_defaults(card)?;
        card.set_vlan(self.value_for(0, "--vlan", &self.vlan)?)?;
        Ok(card)
    }

    /// Makes `--cc` and `--tos` the defaults of a card's connections.
    pub fn with_defaults(&self, card: Card) -> Result<Card> {
        match self.cc.map(|choice| card.set_congestion_control(&choice)).transpose() {
            Err(Error::Invalid(problem)) => Err(Usage(format!("--cc: {problem}")))?,
            outcome => outcome?,
        };
        self.tos.inspect(|&tos| card.set_type_of_service(tos));
        Ok(card)
    }

    /// One card's value of a flag that is given once for all cards, or once for each.
    fn value_for<T: Copy>(
        &self,
        card: usize,
        flag: &str,
        values: &[Option<T>],
    ) -> Result<Option<T>, Usage> {
        match values {
            [] => Ok(None),
            [only] => Ok(*only),
            each if each.len() == self.card.device.len() => Ok(each[card]),
            _ => Err(Usage(format!("give {flag} once for all cards, or once for each --device"))),
        }
    }
}

fn cidr(text: &str) -> Result<CardAddress, String> {
    let has_prefix = text.contains('/');
    let whole = if has_prefix { text.to_owned() } else { format!("{text}/24") };
    let is_host = |ip: Ipv4Addr| !(ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast());
    let network = whole.parse::<Ipv4Net>().ok().filter(|network| is_host(network.addr()));
    let address = network.map(|network| CardAddress { network, has_prefix });
    address.ok_or_else(|| "give the IPv4 address of one host, such as 192.0.2.1/24".into())
}

fn gateway(text: &str) -> Result<Option<Ipv4Addr>, String> {
    match is_none(text) {
        true => Ok(None),
        false => match peer::host_and_port(text)? {
            (ip, None) => Ok(Some(ip)),
            (ip, Some(_)) => Err(format!("a gateway has no port; give only {ip}")),
        },
    }
}

fn vlan(text: &str) -> Result<Option<u16>, String> {
    match number(text) {
        Some(id @ 1..=LAST_VLAN) => Ok(Some(id as u16)),
        _ if is_none(text) => Ok(None),
        _ => Err(format!("give a VLAN's ID from 1 to {LAST_VLAN}, or `none` for no tag")),
    }
}

fn type_of_service(text: &str) -> Result<u8, String> {
    number(text).and_then(|number| number.try_into().ok()).ok_or_else(|| {
        "give a type of service from 0 to 255, such as 106 or 0x68; it is the DSCP times 4".into()
    })
}

fn is_none(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("none")
}

/// Reads a decimal or a hexadecimal number.
fn number(text: &str) -> Option<u32> {
    let text = text.trim().to_ascii_lowercase();
    text.strip_prefix("0x").map_or(text.parse(), |digits| u32::from_str_radix(digits, 16)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(*cidr("192.0.2.1").unwrap(), *cidr("192.0.2.1/24").unwrap());
        assert_eq!(cidr("10.1.2.3/8").unwrap().to_string(), "10.1.2.3/8");
        assert_eq!(["106", "0x6A", " 0X6a"].map(type_of_service), [const { Ok(106) }; 3]);
        assert_eq!(["1", "4094", "None"].map(vlan), [Some(1), Some(4094), None].map(Ok));
        assert_eq!(["10.0.0.1", "none"].map(gateway), [Some([10, 0, 0, 1].into()), None].map(Ok));
    }

    #[test]
    fn senseless_values_are_refused() {
        assert!(["0.0.0.0", "224.0.0.1/4", "::1", "1.2.3.4/33"].iter().all(|t| cidr(t).is_err()));
        assert!(["", "-1", "256", "0x100", "af31"].iter().all(|t| type_of_service(t).is_err()));
        assert!(["", "0", "4095", "65537", "1.5"].iter().all(|text| vlan(text).is_err()));
        assert!(["", "0.0.0.0", "10.0.0.1:7", "router"].iter().all(|text| gateway(text).is_err()));
    }
}
