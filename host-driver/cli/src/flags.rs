//! The flags and kinds of value that several commands share.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::Deref;
use std::time::Duration;

use ferronic::Card;
use ferronic::vfio::{self, Address};
use ipnet::Ipv4Net;

pub const MTU_ADVICE: &str = "a 1500-byte network needs --mtu 1024";

/// Wrong usage that shows only after parsing. The exit status is 2, as for any other.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// The flags of every command that uses a card.
#[derive(clap::Args)]
pub struct CardFlags {
    /// The card: a PCI address such as 3b:00.0, or a simulator's socket such as DIR/card0.sock
    #[arg(long, value_name = "D")]
    pub device: Vec<Address>,
    /// Print results as JSON
    #[arg(long)]
    pub json: bool,
}

impl CardFlags {
    /// The cards, of which there must be at least one.
    pub fn devices(&self) -> Result<&[Address], Usage> {
        if self.device.is_empty() {
            let remedy = "a PCI address, or a socket that `ferronic sim --dir DIR` serves";
            return Err(Usage(format!("name a card with --device: {remedy}")));
        }
        if (1..self.device.len()).any(|end| self.device[..end].contains(&self.device[end])) {
            return Err(Usage("one card is named twice with --device".into()));
        }
        Ok(&self.device)
    }

    /// The card of a command that takes just one.
    pub fn only_device(&self) -> Result<&Address, Usage> {
        match self.devices()? {
            [only] => Ok(only),
            _ => Err(Usage("this command takes one --device".into())),
        }
    }
}

/// The flags of every command that uses a card on the network.
#[derive(clap::Args)]
pub struct NetworkFlags {
    #[command(flatten)]
    pub card: CardFlags,
    /// The card's address, such as 192.0.2.1/24; one for each --device
    #[arg(long, value_name = "CIDR", value_parser = cidr)]
    pub ip: Vec<CardAddress>,
    /// The path MTU: 256, 512, 1024, 2048 or 4096. A 1500-byte network needs 1024
    #[arg(long, default_value = "4096", value_parser = mtu)]
    pub mtu: u32,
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

impl NetworkFlags {
    /// Opens the card of a command that takes just one.
    pub fn open_one(&self) -> anyhow::Result<Card> {
        self.card.only_device()?;
        Ok(self.open_all()?.remove(0))
    }

    /// Each card with its address.
    pub fn cards(&self) -> Result<impl Iterator<Item = (&Address, &Ipv4Net)>, Usage> {
        let devices = self.card.devices()?;
        if devices.len() != self.ip.len() {
            let remedy = "give one --ip for each --device, as in --ip 192.0.2.1/24";
            return Err(Usage(remedy.into()));
        }
        Ok(devices.iter().zip(self.ip.iter().map(Deref::deref)))
    }

    /// Opens each card, starts its firmware if need be, and gives it its address.
    pub fn open_all(&self) -> anyhow::Result<Vec<Card>> {
        let open = |(address, ip): (&Address, &Ipv4Net)| {
            let card = Card::open(vfio::open(address)?, Some(ferronic_sim::firmware()))?;
            card.set_address(ip.addr())?;
            Ok(card)
        };
        self.cards()?.map(open).collect()
    }
}

/// Reads a number of bytes, such as `4096`, `4k`, `4KiB` or `1.5M`. Every unit is a power of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    let parsed = parse_size::Config::new().with_binary().parse_size(text.trim());
    parsed.map_err(|error| format!("{error}; give a size such as 4096, 4K or 16MiB"))
}

/// Reads a time, such as `1ms` or `2.5s`. A bare number counts seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let unit = if text.ends_with(|last: char| last.is_ascii_digit()) { "s" } else { "" };
    humantime::parse_duration(&(text.to_lowercase() + unit))
        .map_err(|error| format!("{error}; give a time such as 500us, 1ms or 5s"))
}

/// Reads a probability, such as `0.01` or `1%`.
pub fn probability(text: &str) -> Result<f64, String> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let probability = number.parse::<f64>().ok().map(|number| number / whole);
    probability
        .filter(|probability| (0.0..=1.0).contains(probability))
        .ok_or_else(|| "give a probability from 0 to 1, such as 0.01 or 1%".into())
}

fn mtu(text: &str) -> Result<u32, String> {
    match size(text) {
        Ok(bytes @ (256 | 512 | 1024 | 2048 | 4096)) => Ok(bytes as u32),
        _ => Err("the path MTU is 256, 512, 1024, 2048 or 4096; \
                  use 1024 on a 1500-byte network, and 4096 on a 9000-byte one"
            .into()),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        for text in ["4096", "4K", "4k", "4KiB", "4kb", "4 KiB"] {
            assert_eq!((size(text), mtu(text)), (Ok(4096), Ok(4096)), "{text}");
        }
        for text in ["2.5", "2.5s", "2500MS", "2s 500000us"] {
            assert_eq!(duration(text), Ok(Duration::from_millis(2500)), "{text}");
        }
        assert_eq!(size("1.5M"), Ok(3 << 19));
        assert_eq!((probability("0.25"), probability("25%")), (Ok(0.25), Ok(0.25)));
        assert_eq!(*cidr("192.0.2.1").unwrap(), *cidr("192.0.2.1/24").unwrap());
        assert_eq!(cidr("10.1.2.3/8").unwrap().to_string(), "10.1.2.3/8");
    }

    #[test]
    fn senseless_values_are_refused() {
        assert!(["", "K", "-1", "4Q", "99999999T"].iter().all(|text| size(text).is_err()));
        assert!(["1.5", "-0.1", "NaN", "101%"].iter().all(|text| probability(text).is_err()));
        assert!(["0.0.0.0", "224.0.0.1/4", "::1", "1.2.3.4/33"].iter().all(|t| cidr(t).is_err()));
        assert!(mtu("1500").unwrap_err().contains("use 1024"));
    }
}
