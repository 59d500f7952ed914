//! What an image says about itself: its counters, and the format strings of its log.
//!
//! `defmt-decoder` can serialise its own table, but in a shape that it is free to change and that
//! repeats every symbol's name. So images hold the shape below, and this file converts both ways.

use std::collections::BTreeMap;

use defmt_decoder::{Encoding, Table};
use ferronic_bindings::host::bar;
use object::{Object, ObjectSymbol};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::elf::Elf;
use super::{ImageError, deflated};

/// An image's counters and log strings. A card shows that of the image that it runs, so
/// [`inspect`](crate::inspect) can explain firmware that this program has never seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The format of the time that starts each message.
    pub(crate) timestamp: Option<String>,
    /// By `defmt` index: the kind of string, such as `Info` or `Derived`, and the string.
    pub(crate) strings: BTreeMap<u16, (String, String)>,
    /// By its word among a hart's counts: a counter's name, and what it counts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) counters: BTreeMap<u16, (String, String)>,
}

/// What we keep of a serialised [`Table`].
#[derive(Deserialize)]
struct DecoderTable {
    timestamp: Option<DecoderEntry>,
    entries: BTreeMap<u16, DecoderEntry>,
}

#[derive(Deserialize)]
struct DecoderEntry {
    string: DecoderString,
}

#[derive(Deserialize)]
struct DecoderString {
    tag: String,
    string: String,
}

impl Manifest {
    pub(super) fn from_elf(elf: &Elf) -> Result<Self, ImageError> {
        let table = Table::parse(elf.data())
            .map_err(|error| ImageError::Elf(format!("{error:#}")))?
            .filter(|table| table.encoding() == Encoding::Rzcobs)
            .ok_or_else(|| {
                ImageError::Elf("it has no rzCOBS defmt table; is it stripped?".into())
            })?;
        let kept: DecoderTable = serde_json::to_vec(&table)
            .and_then(|json| serde_json::from_slice(&json))
            .map_err(|_| ImageError::Elf("images have no place for `defmt::bitflags!`".into()))?;
        let strings = kept.entries.into_iter();
        Ok(Self {
            timestamp: kept.timestamp.map(|entry| entry.string.string),
            strings: strings.map(|(index, e)| (index, (e.string.tag, e.string.string))).collect(),
            counters: counters_of(elf)?,
        })
    }

    /// As firmware copies it to the BAR: a word with a number of bytes, and those.
    pub(super) fn for_card(&self) -> Result<Vec<u8>, ImageError> {
        let bytes = deflated::pack(self);
        let (length, limit) = (4 + bytes.len() as u64, bar::MANIFEST_SIZE.into());
        if length > limit {
            return Err(ImageError::Oversized {
                part: "text of the log and the counters",
                length,
                limit,
            });
        }
        Ok([&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat())
    }

    /// From the bytes that follow that word.
    pub(crate) fn from_card(bytes: &[u8]) -> Option<Self> {
        deflated::unpack::<Self>(bytes).filter(|manifest| manifest.decoder().is_some())
    }

    /// The table as `defmt-decoder` wants it, unless a string is of an unknown kind.
    pub(crate) fn decoder(&self) -> Option<Table> {
        let entry = |tag: &str, string: &str| json!({ "string": { "tag": tag, "string": string }, "raw_symbol": "" });
        let entries: BTreeMap<_, _> =
            self.strings.iter().map(|(index, (tag, string))| (index, entry(tag, string))).collect();
        let table = json!({
            "timestamp": self.timestamp.as_deref().map(|format| entry("Timestamp", format)),
            "entries": entries,
            "bitflags": {},
            "encoding": "Rzcobs",
        });
        serde_json::from_str(&table.to_string()).ok()
    }
}

/// The firmware's `counters!` names each one's symbol `counter:NAME: meaning`, and its address is its offset.
fn counters_of(elf: &Elf) -> Result<BTreeMap<u16, (String, String)>, ImageError> {
    let mut counters = BTreeMap::new();
    for symbol in elf.symbols() {
        let text = symbol.name().ok().and_then(|name| name.strip_prefix("counter:"));
        let Some((name, meaning)) = text.and_then(|text| text.split_once(':')) else { continue };
        let name = name.to_lowercase();
        if counters.values().any(|(other, _)| *other == name) {
            return Err(ImageError::Elf(format!("it has two counters called {name}")));
        }
        counters.insert((symbol.address() / 4) as u16, (name, meaning.trim().to_owned()));
    }
    Ok(counters)
}
