//! The export of a copy, from connecting to saying goodbye.

use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::{Result, anyhow, bail};
use ferronic::rnbd::{self, Disk, OpenMode, Transfer};
use ferronic::rtrs::{Client, ClientOptions};
use ferronic::{Card, ConnectionManager, Error, Reject};

use crate::flags::{self, NetworkFlags, Usage};
use crate::stop::Stop;
use crate::{event_loop, output};

#[derive(clap::Args)]
pub struct RemoteFlags {
    /// The server's address
    #[arg(long, value_name = "IP", required = true, value_delimiter = ',')]
    pub server: Vec<Ipv4Addr>,
    /// The export's name. On Linux it is the device's path, below the server's dev_search_path
    #[arg(long)]
    pub name: String,
    /// The byte of the export at which to start
    #[arg(long, value_name = "N", default_value = "0", value_parser = flags::size)]
    pub offset: u64,
    /// The server's port
    #[arg(long, default_value_t = rnbd::PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    #[command(flatten)]
    pub network: NetworkFlags,
}

/// An open export. Dropping it closes the export and the session.
pub struct Remote {
    card: Card,
    pub disk: Disk,
    pub size: u64,
    mtu: u32,
}

impl Remote {
    pub fn open(flags: &RemoteFlags, mode: OpenMode, stop: &Stop) -> Result<Self> {
        let &[server] = flags.server.as_slice() else {
            bail!(Usage("a session has one path, so give one address with --server".into()));
        };
        let card = flags.network.open_one()?;
        if server == card.address()? {
            bail!(Usage(format!("{server} is both --server and --ip; give this card another")));
        }
        let options =
            ClientOptions::default().connect(event_loop::connect_options(&flags.network)?);
        let address = SocketAddrV4::new(server, flags.port);
        let session = Client::connect(&ConnectionManager::new(&card)?, address, &options)?;
        let disk = Disk::open(session, &flags.name, mode)?;
        let mut remote = Self { card, disk, size: 0, mtu: flags.network.mtu };
        let Self { card, disk, size, .. } = &mut remote;
        event_loop::run(card, stop, |now| {
            let deadline = disk.poll(now).map_err(|error| advise(error, flags))?;
            Ok(disk.info().is_none().then_some(deadline))
        })?;
        *size = disk.info().ok_or_else(|| anyhow!("interrupted while connecting"))?.size;
        Ok(remote)
    }

    pub fn copy(
        &mut self,
        mut transfer: Transfer,
        label: &str,
        bytes: u64,
        stop: &Stop,
    ) -> Result<()> {
        let progress = output::progress(label, bytes);
        let finished = event_loop::run(&self.card, stop, |now| {
            let polled = transfer.poll(&mut self.disk, now);
            let deadline = polled.map_err(|error| event_loop::suspect_mtu(error, self.mtu))?;
            progress.set_position(transfer.copied());
            Ok((!transfer.is_finished()).then_some(deadline))
        })?;
        if !finished {
            bail!("interrupted after {} of {bytes} bytes", transfer.copied());
        }
        Ok(())
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        event_loop::say_goodbye(&self.card, |now| {
            self.disk.close()?;
            let deadline = self.disk.poll(now)?;
            Ok((!self.disk.is_closed()).then_some(deadline))
        });
    }
}

/// Says what to do about an export that could not be opened. A failed request is already logged.
fn advise(error: Error, RemoteFlags { name, network, .. }: &RemoteFlags) -> anyhow::Error {
    let advice = match &error {
        Error::Request(request) if request.operation == "open" => match -request.error {
            libc::ENOENT => format!(
                "the server has no export named {name:?}; \
                 `ferronic serve` prints its export's name when it starts"
            ),
            libc::EROFS | libc::EACCES => {
                format!("{name:?} is read-only; to write it, serve it without --read-only")
            }
            libc::EPERM => format!(
                "another host has {name:?} open for writing; try again when it has finished, \
                 or in half a minute if it has died"
            ),
            _ => format!("the server cannot open {name:?}; its log may say why"),
        },
        Error::Path(path) => match &path.cause {
            Error::Rejected { reject, .. } if reject.reason() == Reject::INVALID_SERVICE_ID => {
                format!("{error}; start `ferronic serve` there, or check --port")
            }
            _ => return event_loop::suspect_mtu(error, network.mtu),
        },
        _ => return error.into(),
    };
    anyhow!(advice)
}
