//! `ferronic nbd`: offers a remote export to NBD clients, on a Unix socket.
//!
//! Each client has a thread that reads its commands and one that writes its replies. The main thread
//! owns the cards and the disk.

mod client;
mod handshake;
mod pipeline;
mod socket;

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use anyhow::Result;
use ferronic::rnbd::OpenMode;
use ferronic::rtrs::PathStatistics;
use signal_hook::consts::SIGUSR1;

use self::client::Office;
use self::handshake::Offer;
use self::pipeline::Pipeline;
use self::socket::Socket;
use crate::remote::{Paths, ReadOnly, Remote, RemoteFlags};
use crate::stop::Stop;
use crate::{event_loop, output};

#[derive(clap::Args)]
#[command(after_help = "Clients reach it as nbd+unix:///?socket=S. SIGUSR1 shows its statistics.")]
pub struct Arguments {
    /// The Unix socket to make
    #[arg(long, value_name = "S")]
    socket: PathBuf,
    /// Open the export for reading only, so that another host may write it
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

pub fn run(Arguments { socket, mut read_only, remote: flags }: Arguments) -> Result<()> {
    let (stop, asked) = (Stop::on_signals()?, Arc::new(AtomicBool::new(false)));
    signal_hook::flag::register(SIGUSR1, asked.clone())?;
    let socket = Socket::bind(socket)?;
    let paths = Paths::new(&flags)?;
    let mode = if read_only { OpenMode::ReadOnly } else { OpenMode::ReadWrite };
    let (mut remote, info) = match paths.open(mode, &stop) {
        Err(error) if error.is::<ReadOnly>() && !read_only => {
            log::warn!("{error}; going on as with --read-only");
            read_only = true;
            paths.open(OpenMode::ReadOnly, &stop)?
        }
        opened => opened?,
    };
    let mut pipeline = Pipeline::new(&remote.disk, info)?;

    let ((commands, inbox), (bell, ringing)) = (mpsc::channel(), UnixStream::pair()?);
    bell.set_nonblocking(true)?;
    ringing.set_nonblocking(true)?;
    let offer = Offer { name: flags.name.clone(), info, read_only };
    socket.serve(Office { offer, commands, bell })?;
    log::info!("offering {} bytes at nbd+unix:///?socket={}", info.size, socket.path().display());
    output::ready();

    let (cards, json) = (remote.cards.clone(), flags.network.card.json);
    let served = event_loop::run_all(&cards, &[ringing.as_fd()], &stop, |now| {
        if asked.swap(false, Ordering::Relaxed) {
            show_statistics(&remote, json);
        }
        while (&ringing).read(&mut [0; 256]).is_ok_and(|rings| rings > 0) {}
        inbox.try_iter().for_each(|command| pipeline.push(command));
        let polled = pipeline.poll(&mut remote.disk, now);
        Ok(Some(polled.map_err(|error| event_loop::suspect_mtu(error, flags.network.mtu))?))
    });
    drop(socket);
    show_statistics(&remote, json);
    served.map(drop)
}

fn show_statistics(remote: &Remote, json: bool) {
    if json {
        return output::json(&serde_json::json!({ "paths": remote.statistics() }));
    }
    for path in remote.disk.paths() {
        let PathStatistics { location, reads, read_bytes, writes, written_bytes, .. } = &path;
        let PathStatistics { state, in_flight, errors, failovers, reconnects, .. } = &path;
        log::info!(
            "{location} {state:?}: reads={reads} read_bytes={read_bytes} writes={writes} \
             written_bytes={written_bytes} in_flight={in_flight} errors={errors} \
             failovers={failovers} reconnects={reconnects}"
        );
    }
}
