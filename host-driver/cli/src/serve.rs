//! `ferronic serve`: exports files as RNBD block devices.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use ferronic::Error;
use ferronic::rnbd::{self, Export, OpenMode, Server};
use ferronic::rtrs::ServerOptions;

use crate::flags::{NetworkFlags, Usage};
use crate::stop::Stop;
use crate::{claim, event_loop, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// The files or block devices. Their sizes are fixed at the start
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// What clients call it; one for each FILE [default: the file's base name]
    #[arg(long)]
    name: Vec<String>,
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
    let Arguments { files, name, read_only, always_invalidate, port, network } = arguments;
    let mode = if read_only { OpenMode::ReadOnly } else { OpenMode::ReadWrite };
    let opened =
        names(&files, name)?.into_iter().zip(&files).map(|(name, file)| open(&name, file, mode));
    let (exports, _claims): (Vec<_>, Vec<_>) = opened.collect::<Result<_>>()?;
    let offers: Vec<_> =
        exports.iter().map(|one| format!("{} bytes as {:?}", one.size(), one.name())).collect();

    let stop = Stop::on_signals()?;
    crate::statistics::show_on_signal(network.card.devices()?)?;
    let managers = event_loop::managers(&network)?;
    let options = ServerOptions::default()
        .always_invalidate(always_invalidate)
        .connect(event_loop::connect_options(&network)?);
    let mut server = Server::listen(&managers[0], port, exports, &options)?;
    managers[1..].iter().try_for_each(|manager| server.add_card(manager))?;
    let cards: Vec<_> = managers.iter().map(|manager| manager.card().clone()).collect();
    for card in &cards {
        for offer in &offers {
            log::info!("serving {offer} at {}:{port}", card.address()?);
        }
    }
    output::ready();
    let served = event_loop::finish(&cards, &[], |now| {
        if stop.is_requested() {
            server.close();
        }
        let deadline = server.poll(now)?;
        Ok((!server.is_closed()).then_some(deadline))
    });
    server.flush()?;
    served
}

/// A name for each file.
fn names(files: &[PathBuf], given: Vec<String>) -> Result<Vec<String>, Usage> {
    let base_name = |file: &PathBuf| file.file_name()?.to_str().map(String::from);
    let names = if given.is_empty() { files.iter().map(base_name).collect() } else { Some(given) };
    let Some(names) = names.filter(|names| names.len() == files.len()) else {
        return Err(Usage("give one --name for each file".into()));
    };
    match (1..names.len()).find(|&index| names[..index].contains(&names[index])) {
        Some(twice) => Err(Usage(format!(
            "two exports would be named {:?}; give each file a --name of its own",
            names[twice]
        ))),
        None => Ok(names),
    }
}

/// Also returns the file that holds its locks. A server admits one writer, which a second server of
/// the same file would not know of.
fn open(name: &str, path: &Path, mode: OpenMode) -> Result<(Export, File)> {
    let export = Export::open(name, path, mode).map_err(|error| advise(error, path, mode))?;
    let file = File::open(path)?;
    if !claim::for_serving(&file, mode == OpenMode::ReadWrite) {
        let or_else = if mode == OpenMode::ReadWrite { ", or add --read-only" } else { "" };
        bail!(
            "another process or export has locked {} for writing; stop it{or_else}",
            path.display()
        );
    }
    Ok((export, file))
}

fn advise(error: Error, file: &Path, mode: OpenMode) -> anyhow::Error {
    let Error::Os { cause, .. } = &error else { return error.into() };
    match (cause.kind(), mode) {
        (ErrorKind::NotFound, _) => {
            anyhow!(
                "{error}; to make an empty disk, run `truncate -s 64M {}`",
                ferronic::shell_path(file)
            )
        }
        (ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem, OpenMode::ReadWrite) => {
            anyhow!("{error}; if clients need not write it, add --read-only")
        }
        _ => error.into(),
    }
}
