//! The cards that `ferronic exec` has named, each in a line of `FERRONIC_CARDS`.

use std::ffi::CString;
use std::net::Ipv4Addr;
use std::str::FromStr;
use std::sync::LazyLock;

use ferronic::vfio::Address;
use ferronic::{CongestionControl, Mtu};
use ipnet::Ipv4Net;

pub struct Settings {
    pub index: u32,
    pub name: CString,
    pub address: Address,
    pub network: Ipv4Net,
    pub mtu: Mtu,
    pub gateway: Option<Ipv4Addr>,
    pub vlan: Option<u16>,
    pub type_of_service: Option<u8>,
    pub congestion_control: Option<CongestionControl>,
    /// The kernel's interface that has the card's address, if there is one.
    pub interface: Option<CString>,
}

/// `None` if the variable is missing or damaged.
pub fn cards() -> Option<&'static [Settings]> {
    static CARDS: LazyLock<Option<Vec<Settings>>> = LazyLock::new(|| {
        let cards = std::env::var("FERRONIC_CARDS").ok()?;
        (0..).zip(cards.lines()).map(|(index, line)| parse(index, line)).collect()
    });
    CARDS.as_deref()
}

/// Reads `CIDR MTU GATEWAY VLAN TOS CC INTERFACE DEVICE`, in which what was not given is empty.
fn parse(index: u32, line: &str) -> Option<Settings> {
    let mut words = line.splitn(8, ' ');
    Some(Settings {
        index,
        name: CString::new(format!("ferronic{index}")).ok()?,
        network: words.next()?.parse().ok()?,
        mtu: words.next()?.parse().ok()?,
        gateway: optional(words.next()?)?,
        vlan: optional(words.next()?)?,
        type_of_service: optional(words.next()?)?,
        congestion_control: optional(words.next()?)?,
        interface: optional(words.next()?)?,
        address: words.next()?.parse().ok()?,
    })
}

fn optional<T: FromStr>(word: &str) -> Option<Option<T>> {
    if word.is_empty() { Some(None) } else { word.parse().ok().map(Some) }
}
