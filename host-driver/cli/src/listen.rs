//! `ferronic listen`: judges connection requests as a protocol's server would. It moves no data.

mod guest;

use std::net::SocketAddrV4;
use std::time::Duration;

use anyhow::{Result, bail};
use ferronic::ulp::{Ulp, nvme, rds};
use ferronic::{ConnectOptions, ConnectRequest, ConnectionManager, Mtu, ProtectionDomain, Reject};

use self::guest::Guest;
use crate::flags::{NetworkFlags, Usage};
use crate::stop::Stop;
use crate::{connect, event_loop, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// The port [default: that of the --ulp]
    #[arg(required_unless_present = "ulp", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Check each request as a server of nvme or rds does [default: accept all]
    #[arg(long, value_name = "PROTOCOL")]
    ulp: Option<Ulp>,
    #[command(flatten)]
    network: NetworkFlags,
    #[command(flatten, next_help_heading = "With --ulp nvme")]
    nvme: NvmeFlags,
}

#[derive(clap::Args, Default, PartialEq)]
struct NvmeFlags {
    /// The most entries in an admin queue [default: 32]
    #[arg(long, value_name = "N")]
    admin_queue_size: Option<u16>,
    /// The most entries in an I/O queue [default: 1024]
    #[arg(long, value_name = "N")]
    io_queue_size: Option<u16>,
    /// The highest number of an I/O queue [default: 128]
    #[arg(long, value_name = "N")]
    io_queues: Option<u16>,
    /// The most queues of all hosts together [default: 1000]
    #[arg(long, value_name = "N")]
    connections: Option<usize>,
    /// Reject the first requests with these statuses in turn, to see what a host makes of them
    #[arg(long, value_name = "STATUS,...", value_delimiter = ',')]
    reject: Vec<u16>,
}

struct Server {
    ulp: Option<Ulp>,
    target: nvme::Target,
    forced: std::vec::IntoIter<u16>,
    pd: ProtectionDomain,
    mtu: Mtu,
    json: bool,
    guests: Vec<Guest>,
}

/// What became of one request. The fields are the keys of the JSON, and mean what `connect`'s do.
#[derive(serde::Serialize)]
struct Report {
    peer: SocketAddrV4,
    accepted: bool,
    reason: Option<u16>,
    status: Option<String>,
    status_code: Option<i32>,
    /// The request's.
    data: String,
}

pub fn run(Arguments { port, ulp, network, nvme }: Arguments) -> Result<()> {
    match ulp {
        Some(Ulp::Nvme) => {}
        Some(Ulp::Rtrs) => bail!(Usage("`ferronic serve` is the server of RTRS".into())),
        _ if nvme != NvmeFlags::default() => {
            bail!(Usage("the limits of queues, and --reject, need --ulp nvme".into()))
        }
        None | Some(Ulp::Rds) => {}
        Some(other) => bail!(Usage(format!("{} has nothing to check; omit --ulp", other.name()))),
    }
    let port = port.or(ulp.map(Ulp::port)).expect("clap requires one of them");
    let stop = Stop::on_signals()?;
    crate::statistics::show_on_signal(network.card.devices()?)?;
    let card = network.open_one()?;
    let manager = ConnectionManager::new(&card)?;
    let listener = manager.listen(port)?;
    let mut server = Server {
        ulp,
        target: nvme.target(),
        forced: nvme.reject.into_iter(),
        pd: card.alloc_pd()?,
        mtu: Mtu::new(network.mtu as usize)?,
        json: network.card.json,
        guests: Vec::new(),
    };
    log::info!("listening at {}:{port}", card.address()?);
    output::ready();
    event_loop::run(&card, &stop, |now| {
        let next = manager.poll(now)?;
        server.guests.retain_mut(Guest::poll);
        let Some(request) = listener.next_request() else { return Ok(Some(next)) };
        server.judge(request)?;
        Ok(Some(Duration::ZERO))
    })?;
    Ok(())
}

impl NvmeFlags {
    fn target(&self) -> nvme::Target {
        let mut target = nvme::Target::default();
        target.admin_queue_size = self.admin_queue_size.unwrap_or(target.admin_queue_size);
        target.io_queue_size = self.io_queue_size.unwrap_or(target.io_queue_size);
        target.io_queues = self.io_queues.unwrap_or(target.io_queues);
        target.connections = self.connections.unwrap_or(target.connections);
        target
    }
}

impl Server {
    /// Accepts or rejects a request, and reports which. An error is the card's.
    fn judge(&mut self, request: ConnectRequest) -> Result<()> {
        let (peer, asked) = (request.peer(), request.private_data());
        let mut report = Report {
            peer,
            accepted: false,
            reason: None,
            status: None,
            status_code: None,
            data: hex::encode(&asked),
        };
        let prepared = self.check(&request).and_then(|(answer, queue)| {
            let queues = guest::Queues::new(&self.pd, queue).map_err(|error| {
                log::warn!("no queues for {peer}: {error}");
                let status = nvme::Status::NO_RESOURCES;
                queue.map(|_| status.reject_data().to_vec()).unwrap_or_default()
            })?;
            Ok((answer, queues))
        });
        let line = match prepared {
            Ok((answer, queues)) => {
                let mtu_fits = request.mtu() <= self.mtu;
                match request.accept(&queues.qp, &ConnectOptions::default().mtu(self.mtu), &answer)
                {
                    Ok(connection) => {
                        self.guests.push(Guest::new(connection, queues));
                        report.accepted = true;
                        format!("accepted {peer}{}", connect::mention(&asked))
                    }
                    Err(error) => {
                        report.reason = (!mtu_fits).then_some(Reject::INVALID_MTU);
                        error.to_string()
                    }
                }
            }
            Err(data) => {
                request.reject(&data)?;
                let reject = Reject::new(Reject::CONSUMER, &data);
                let status = self.ulp.and_then(|ulp| ulp.status(&reject));
                let why = status.as_ref().map_or("no status".into(), ToString::to_string);
                report.reason = Some(reject.reason());
                report.status_code = status.as_ref().map(|status| status.code);
                report.status = status.map(|status| status.message);
                format!("rejected {peer} with {why}")
            }
        };
        if self.json {
            output::json(&report);
        } else {
            say!("{line}");
        }
        Ok(())
    }

    /// The private data to accept with, and NVMe's queue; or the private data to reject with.
    fn check(
        &mut self,
        request: &ConnectRequest,
    ) -> Result<(Vec<u8>, Option<nvme::Queue>), Vec<u8>> {
        match self.ulp {
            Some(Ulp::Nvme) => {
                let queue = match self.forced.next() {
                    Some(code) => Err(nvme::Status::new(code)),
                    None => self.target.check(request, self.guests.len()),
                };
                let queue = queue.map_err(nvme::Status::reject_data)?;
                Ok((queue.accept_data().into(), Some(queue)))
            }
            Some(Ulp::Rds) => {
                Ok((rds::answer(&request.private_data()).ok_or(rds::INCOMPATIBLE)?.into(), None))
            }
            _ => Ok((Vec::new(), None)),
        }
    }
}
