//! The format strings of the firmware's log, as an image stores them.
//!
//! `defmt-decoder` can serialise its own table, but in a shape that it is free to change and that
//! repeats every symbol's name. So images hold the shape below, and this file converts both ways.

use std::collections::BTreeMap;

use defmt_decoder::{Encoding, Table};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ImageError;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LogTable {
    /// The format of the time that starts each message.
    pub timestamp: Option<String>,
    /// By `defmt` index: the kind of string, such as `Info` or `Derived`, and the string.
    pub strings: BTreeMap<u16, (String, String)>,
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

impl LogTable {
    pub(super) fn from_elf(elf: &[u8]) -> Result<Self, ImageError> {
        let table = Table::parse(elf)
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
        })
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, ImageError> {
        serde_json::from_slice::<Self>(bytes)
            .ok()
            .filter(|table| table.decoder().is_some())
            .ok_or(ImageError::Corrupt("its log table cannot be read"))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("numbers and strings always make JSON")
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
