//! `ferronic serve`: exports a file as an RNBD block device.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use ferronic::Error;
use ferronic::rnbd::{self, Export, OpenMode, Server};
use ferronic::rtrs::ServerOptions;

use crate::flags::{NetworkFlags, Usage};
use crate::stop::Stop;
use crate::{event_loop, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file or block device. Its size is fixed at the start
    file: PathBuf,
    /// What clients call it [default: the file's base name]
    #[arg(long)]
    name: Option<String>,
    /// Refuse clients that want to write
    #[arg(long)]
    read_only: bool,
    /// Revoke a buffer's key while its request is served, as Linux's server does by default
    #[arg(long)]
    always_invalidate: bool,
    /// The port to listen on
    #[arg(long, default_value_t = rnbd::PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    #[command(flatten)]
    network: NetworkFlags,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { file, name, read_only, always_invalidate, port, network } = arguments;
    let base_name = || file.file_name()?.to_str().map(String::from);
    let name = name.or_else(base_name).ok_or(Usage("give the export a name with --name".into()))?;
    let mode = if read_only { OpenMode::ReadOnly } else { OpenMode::ReadWrite };
    let export = Export::open(&name, &file, mode).map_err(|error| advise(error, &file, mode))?;
    let size = export.size();
    let _claim = (!read_only).then(|| claim(&file)).transpose()?;

    let stop = Stop::on_signals()?;
    let managers = event_loop::managers(&network)?;
    let options = ServerOptions::default()
        .always_invalidate(always_invalidate)
        .connect(event_loop::connect_options(&network)?);
    let mut server = Server::listen(&managers[0], port, [export], &options)?;
    managers[1..].iter().try_for_each(|manager| server.add_card(manager))?;
    let cards: Vec<_> = managers.iter().map(|manager| manager.card().clone()).collect();
    for card in &cards {
        log::info!("serving {size} bytes as {name:?} at {}:{port}", card.address()?);
    }
    output::ready();
    let served = event_loop::run_all(&cards, &[], &stop, |now| Ok(Some(server.poll(now)?)));
    server.flush()?;
    served.map(drop)
}

/// A server admits one writer, which a second server of the same file would not know of.
fn claim(path: &Path) -> Result<File> {
    let file = File::open(path)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        bail!(
            "another process has locked {} for writing; stop it, or add --read-only",
            path.display()
        );
    }
    Ok(file)
}

fn advise(error: Error, file: &Path, mode: OpenMode) -> anyhow::Error {
    let Error::Os { cause, .. } = &error else { return error.into() };
    match (cause.kind(), mode) {
        (ErrorKind::NotFound, _) => {
            anyhow!("{error}; to make an empty disk, run `truncate -s 64M {}`", file.display())
        }
        (ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem, OpenMode::ReadWrite) => {
            anyhow!("{error}; if clients need not write it, add --read-only")
        }
        _ => error.into(),
    }
}
