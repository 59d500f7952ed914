//! Reads the firmware's log from its ring in the BAR, and decodes it.

use std::fmt;
use std::mem::offset_of;
use std::panic::catch_unwind;

use defmt_decoder::Table;
use ferronic_bindings::host::bar;
use ferronic_bindings::host::status::Status;

use crate::inspect::{self, escape_controls};
use crate::{Image, Manifest};

const BUILD_ID: u32 = bar::STATUS + offset_of!(Status, build_id) as u32;
const WRITTEN: u32 = bar::STATUS + offset_of!(Status, log_written) as u32;

/// Room for the longest message. One that is being written is not counted yet, but has already
/// replaced the oldest bytes of the ring.
const UNCOUNTED: u32 = 1024;
const TRUSTED: u32 = bar::LOG_SIZE - UNCOUNTED;

/// One line of the firmware's log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogEntry {
    /// What the firmware said.
    #[non_exhaustive]
    Message {
        /// The card's time, in microseconds since power-on.
        time_us: u64,
        /// `trace`, `debug`, `info`, `warn` or `error`.
        level: &'static str,
        /// The message, with control characters escaped.
        text: String,
    },
    /// Newer messages replaced these before they were read.
    #[non_exhaustive]
    Lost {
        /// How much of the encoded log is missing.
        bytes: u32,
    },
    /// A message that the image's table does not explain.
    Undecodable,
    /// The card runs another build than the reader's image, so nothing can be decoded.
    #[non_exhaustive]
    OtherBuild {
        /// The build ID that the card reports.
        running: u32,
        /// The build ID of the reader's image, or zero for none.
        image: u32,
    },
}

/// Follows one card's log. It only reads the card, so any number of readers can follow one log.
pub struct LogReader {
    /// The build ID of the image that it can decode, and that image's strings.
    known: Option<(u32, Table)>,
    /// Whether it asks the card for the strings of any other.
    follows_card: bool,
    /// The value of the firmware's byte count up to which the log has been returned.
    position: u32,
}

impl LogReader {
    /// A reader for a card that runs `image`. It starts at the oldest message that is left.
    pub fn new(image: &Image) -> Self {
        Self {
            known: Some((image.build_id(), decoder(image.manifest()))),
            follows_card: false,
            position: 0,
        }
    }

    /// A reader for whatever the card runs, which takes the strings from the card itself.
    pub fn for_any_image() -> Self {
        Self { known: None, follows_card: true, position: 0 }
    }

    /// What was logged since the last call. `read_word` reads the BAR at an offset.
    pub fn read<E>(
        &mut self,
        mut read_word: impl FnMut(u32) -> Result<u32, E>,
    ) -> Result<Vec<LogEntry>, E> {
        let (end, running) = (read_word(WRITTEN)?, read_word(BUILD_ID)?);
        let image = self.known.as_ref().map_or(0, |known| known.0);
        if running != image && self.follows_card {
            let manifest = inspect::manifest(|offset, words| {
                (offset..)
                    .step_by(4)
                    .zip(words)
                    .try_for_each(|(at, word)| read_word(at).map(|it| *word = it))
            })?;
            if let Some(manifest) = manifest {
                // Another image starts the log afresh.
                (self.known, self.position) = (Some((running, decoder(&manifest))), 0);
            }
        }
        if end == self.position {
            return Ok(Vec::new());
        }
        let Some((_, table)) = self.known.as_ref().filter(|known| known.0 == running) else {
            self.position = end;
            return Ok(vec![LogEntry::OtherBuild { running, image }]);
        };
        // A count that went backwards belongs to firmware that has started afresh.
        let went_back = end.wrapping_sub(self.position).cast_signed() < 0;
        let unread = if went_back { end } else { end.wrapping_sub(self.position) };

        let length = unread.min(TRUSTED);
        let bytes = read_ring(&mut read_word, end.wrapping_sub(length), length)?;
        // The firmware does not wait for us, so it may have overwritten what we were copying.
        let written_since = read_word(WRITTEN)?.wrapping_sub(end);
        let intact = length.min(TRUSTED.saturating_sub(written_since));
        let mut bytes = &bytes[(length - intact) as usize..];

        let mut entries = Vec::new();
        if intact < unread {
            let first_whole = bytes.iter().position(|&byte| byte == 0);
            bytes = &bytes[first_whole.map_or(bytes.len(), |separator| separator + 1)..];
            entries.push(LogEntry::Lost { bytes: unread - bytes.len() as u32 });
        }
        let messages = bytes.split_inclusive(|&byte| byte == 0).filter(|&message| message != [0]);
        entries.extend(messages.map(|message| {
            // The decoder panics at some values, such as a date that is out of range.
            catch_unwind(|| decode(table, message)).unwrap_or(LogEntry::Undecodable)
        }));
        self.position = end;
        Ok(entries)
    }
}

fn decoder(manifest: &Manifest) -> Table {
    manifest.decoder().expect("a manifest has been checked")
}

fn decode(table: &Table, message: &[u8]) -> LogEntry {
    let mut decoder = table.new_stream_decoder();
    decoder.received(message);
    let Ok(frame) = decoder.decode() else { return LogEntry::Undecodable };
    // The decoder gives the time only as text: microseconds, or seconds with six decimals.
    let time = frame.display_timestamp().map(|time| time.to_string().replace('.', ""));
    LogEntry::Message {
        time_us: time.and_then(|digits| digits.parse().ok()).unwrap_or(0),
        level: frame.level().map_or("info", |level| level.as_str()),
        text: escape_controls(&frame.display_message().to_string()),
    }
}

fn read_ring<E>(
    read_word: &mut impl FnMut(u32) -> Result<u32, E>,
    start: u32,
    length: u32,
) -> Result<Vec<u8>, E> {
    let skipped = start % 4;
    let mut bytes = Vec::new();
    for offset in (0..skipped + length).step_by(4) {
        let place = (start - skipped).wrapping_add(offset) % bar::LOG_SIZE;
        bytes.extend(read_word(bar::LOG + place)?.to_le_bytes());
    }
    Ok(bytes[skipped as usize..][..length as usize].to_vec())
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message { time_us, level, text } => {
                let (seconds, micros) = (time_us / 1_000_000, time_us % 1_000_000);
                write!(f, "{seconds:4}.{micros:06} {:5} {text}", level.to_uppercase())
            }
            Self::Lost { bytes } => {
                write!(f, "(messages lost: {bytes} bytes were overwritten before they were read)")
            }
            Self::Undecodable => f.write_str("(a message that could not be decoded)"),
            Self::OtherBuild { running, image: 0 } => {
                write!(
                    f,
                    "the card runs firmware build {running:08x}, which does not show the strings of its log"
                )
            }
            Self::OtherBuild { running, image } => write!(
                f,
                "the card runs firmware build {running:08x}, and this image is build {image:08x}: \
                 only the image that the card runs can decode its log"
            ),
        }
    }
}

#[cfg(test)]
mod tests;
