//! `ferronic log`: the firmware's log, decoded.

use std::path::PathBuf;
use std::time::Duration;

use ferronic::vfio::Monitor;
use ferronic::{LogEntry, LogReader};
use ferronic_bindings::host::bar;
use serde_json::json;

use crate::flags::CardFlags;
use crate::stop::Stop;
use crate::{image, output};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    card: CardFlags,
    /// Keep printing messages as they come
    #[arg(short, long)]
    follow: bool,
    /// Decode with this image's strings, and not with those that the card shows
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
}

pub fn run(Arguments { card, follow, image }: Arguments) -> anyhow::Result<()> {
    let address = card.only_device()?;
    let mut reader = match image {
        Some(path) => LogReader::new(&image::read(&path)?),
        None => LogReader::for_any_image(),
    };
    let stop = follow.then(Stop::on_signals).transpose()?;
    print_news(&mut reader, Monitor::open(address)?, card.json)?;

    while stop.as_ref().is_some_and(|stop| !stop.is_requested()) && !output::is_closed() {
        std::thread::sleep(FOLLOW_INTERVAL);
        // Owners come and go while we follow, and we must never stand in the way of one.
        if let Some(monitor) = Monitor::open_in_passing(address)? {
            print_news(&mut reader, monitor, card.json)?;
        }
    }
    Ok(())
}

fn print_news(reader: &mut LogReader, card: Monitor, as_json: bool) -> anyhow::Result<()> {
    for entry in read_news(reader, card)? {
        match entry {
            LogEntry::OtherBuild { .. } => anyhow::bail!("{entry}; give that with --image"),
            _ if !as_json => say!("{entry}"),
            LogEntry::Message { time_us, level, text, .. } => {
                output::json(&json!({ "time_us": time_us, "level": level, "message": text }));
            }
            LogEntry::Lost { bytes, .. } => output::json(&json!({ "lost_bytes": bytes })),
            _ => output::json(&json!({ "undecodable": true })),
        }
    }
    Ok(())
}

/// Lets go of the card before anything is printed, which takes as long as a pager is open.
fn read_news(reader: &mut LogReader, mut card: Monitor) -> ferronic::Result<Vec<LogEntry>> {
    // Each read is a round trip to another process, so the manifest and the ring are read ahead.
    let (mut block, mut block_start) = ([0; 128], None);
    let block_bytes = size_of_val(&block) as u32;
    reader.read(|offset| {
        if !(bar::MANIFEST..bar::LOG + bar::LOG_SIZE).contains(&offset) {
            let mut word = [0];
            return card.read_words(offset, &mut word).map(|()| word[0]);
        }
        let start = offset - offset % block_bytes;
        if block_start.replace(start) != Some(start) {
            card.read_words(start, &mut block)?;
        }
        Ok(block[(offset - start) as usize / 4])
    })
}
