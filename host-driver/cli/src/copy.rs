//! `ferronic put` and `ferronic get`: copy a file to or from an export.

pub mod local;
mod remote;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use ferronic::rnbd::{OpenMode, Transfer};

use self::local::{Destination, Source};
use self::remote::{Remote, RemoteFlags};
use crate::stop::Stop;
use crate::{flags, output};

#[derive(clap::Args)]
pub struct PutArguments {
    /// The file to write to the export. No other byte of the export changes
    local: PathBuf,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(clap::Args)]
pub struct GetArguments {
    /// The file to make. One that exists is replaced only once every byte has arrived
    local: PathBuf,
    /// Bytes to read [default: up to the export's end]
    #[arg(long, value_name = "N", value_parser = flags::size)]
    length: Option<u64>,
    #[command(flatten)]
    remote: RemoteFlags,
}

pub fn put(PutArguments { local, remote: flags }: PutArguments) -> Result<()> {
    let (started, stop) = (Instant::now(), Stop::on_signals()?);
    let Source { file, length } = Source::open(&local)?;
    let mut remote = Remote::open(&flags, OpenMode::ReadWrite, &stop)?;
    let (name, offset, size) = (&flags.name, flags.offset, remote.size);
    if offset.checked_add(length).is_none_or(|end| end > size) {
        bail!(
            "{} does not fit: it has {length} bytes, and {name:?} has {} from offset {offset} on. \
             Nothing was written; use a larger export or a lower --offset",
            local.display(),
            size.saturating_sub(offset)
        );
    }
    let transfer = Transfer::put(&remote.disk, &file, offset, length)?;
    (remote.copy(transfer, "put", length, &stop))
        .with_context(|| format!("{name:?} may hold only part of {}", local.display()))?;
    report("wrote", "to", &flags, length, started);
    Ok(())
}

pub fn get(GetArguments { local, length, remote: flags }: GetArguments) -> Result<()> {
    let (started, stop) = (Instant::now(), Stop::on_signals()?);
    let destination = Destination::create(&local)?;
    let mut remote = Remote::open(&flags, OpenMode::ReadOnly, &stop)?;
    let length = readable(&flags, length, remote.size)?;
    let transfer = Transfer::get(&remote.disk, destination.file(), flags.offset, length)?;
    remote
        .copy(transfer, "get", length, &stop)
        .with_context(|| unfinished(&local, &destination))?;
    // The server need not wait for our disk.
    drop(remote);
    destination.keep()?;
    report("read", "from", &flags, length, started);
    Ok(())
}

/// How many bytes a get is to read.
fn readable(
    RemoteFlags { name, offset, .. }: &RemoteFlags,
    wanted: Option<u64>,
    size: u64,
) -> Result<u64> {
    let Some(rest) = size.checked_sub(*offset) else {
        bail!("{name:?} has only {size} bytes; lower --offset");
    };
    match wanted {
        Some(length) if length > rest => {
            bail!("{name:?} has only {rest} bytes from offset {offset} on; lower or omit --length")
        }
        _ => Ok(wanted.unwrap_or(rest)),
    }
}

fn unfinished(local: &Path, destination: &Destination) -> String {
    let state = match destination {
        Destination::Device(_) => "may hold only part of the export",
        Destination::File { .. } => "was left as it was",
    };
    format!("{} {state}", local.display())
}

fn report(verb: &str, preposition: &str, flags: &RemoteFlags, bytes: u64, started: Instant) {
    let RemoteFlags { name, offset, .. } = flags;
    let (server, wall_s) = (flags.server[0], started.elapsed().as_secs_f64());
    if flags.network.card.json {
        output::json(&serde_json::json!({
            "bytes": bytes, "offset": offset, "name": name, "server": server, "wall_s": wall_s,
        }));
    } else {
        say!("{verb} {bytes} bytes {preposition} {name:?} on {server}, at offset {offset}");
    }
}
