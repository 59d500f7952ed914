//! Where a card is, as people type it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::Error;

/// Where a card is. Make one with [`str::parse`].
///
/// Text of the form `0000:3b:00.0` or `3B:00.0` is a PCI address, and any other is a path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// A PCI function, named as in sysfs.
    #[non_exhaustive]
    Pci(String),
    /// The socket of a vfio-user server, such as `ferronic sim`.
    Socket(PathBuf),
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let only_pci_characters = text.chars().all(|c| c.is_ascii_hexdigit() || ":.".contains(c));
        if text.is_empty() || only_pci_characters && text.contains(':') {
            return sysfs_name(text).map(Self::Pci).ok_or_else(|| {
                Error::Invalid(format!(
                    "`{text}` is neither a PCI address, such as 3b:00.0, nor a socket's path"
                ))
            });
        }
        Ok(Self::Socket(text.into()))
    }
}

fn sysfs_name(text: &str) -> Option<String> {
    let number = |digits, limit| u32::from_str_radix(digits, 16).ok().filter(|&n| n <= limit);
    let (rest, function) = text.rsplit_once('.')?;
    let (rest, slot) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let (domain, bus) = (number(domain, u32::MAX)?, number(bus, 0xFF)?);
    Some(format!("{domain:04x}:{bus:02x}:{:02x}.{}", number(slot, 0x1F)?, number(function, 7)?))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pci(name) => name.fmt(f),
            Self::Socket(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_type_them() {
        for text in ["0000:3b:00.1", "3B:00.1", "3b:0.1"] {
            assert_eq!(text.parse::<Address>().unwrap(), Address::Pci("0000:3b:00.1".into()));
        }
        assert_eq!("10000:01:1f.7".parse::<Address>().unwrap().to_string(), "10000:01:1f.7");
        for text in ["card0.sock", "./3b:00.1", "/run/a:b/cafe.0", "cafe"] {
            assert_eq!(text.parse::<Address>().unwrap(), Address::Socket(text.into()));
        }
        for text in ["", "3b:00", "3b:20.0", "3b:00.8", "100:00.0", "0:0:3b:00.0"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
