//! The flags and kinds of value that several commands share.

mod network;

use std::fmt;
use std::time::Duration;

use ferronic::Card;
use ferronic::vfio::{self, Address};

pub use self::network::{Attachment, CardAddress, NetworkFlags};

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
            return Err(Usage(format!("name a card with --device or FERRONIC_DEVICE: {remedy}")));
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

/// Opens a card, and starts its firmware if need be.
pub fn open(address: &Address) -> ferronic::Result<Card> {
    Card::open_with_fallback(vfio::open(address)?, ferronic_sim::firmware())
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
    }

    #[test]
    fn senseless_values_are_refused() {
        assert!(["", "K", "-1", "4Q", "99999999T"].iter().all(|text| size(text).is_err()));
        assert!(["1.5", "-0.1", "NaN", "101%"].iter().all(|text| probability(text).is_err()));
        assert!(mtu("1500").unwrap_err().contains("use 1024"));
    }
}
