//! The server: hands each of RNBD's messages to its export, and stops cleanly.

mod device;
mod queue;
mod task;
mod turns;

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use ferronic_bindings::wire::rnbd::{
    AccessMode, Claim, Close, EXTENSION_MAGIC, Io, Kind, Open, SessionInfo, VERSION,
};
use ferronic_bindings::wire::terminated;
use zerocopy::{FromBytes, IntoBytes};

use self::device::Device;
use super::{ANOTHER_DISK, Export, TURN_PASSED, device_id};
use crate::rtrs::{self, Direction, Incoming, ServerOptions, Service, Session};
use crate::throttle::Throttle;
use crate::{ConnectionManager, Error, Result};

/// An RNBD server. A client's name for a device is only ever compared with those of the exports.
///
/// Any number of clients may read an export, and one session at a time may write it. A writer of
/// another host is refused. One of the same host ends the first, so that a program which was killed
/// does not lock out its successor.
pub struct Server {
    transport: rtrs::Server,
    devices: Devices,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    Finishing,
    Syncing,
    Disconnecting,
}

struct Devices {
    all: Vec<Device>,
    /// Each export's place among them.
    names: BTreeMap<Vec<u8>, usize>,
    now: Duration,
    log: Throttle,
}

impl Server {
    /// Starts to serve `exports` on `port`, which is usually [`PORT`](super::PORT).
    pub fn listen(
        manager: &ConnectionManager,
        port: u16,
        exports: impl IntoIterator<Item = Export>,
        options: &ServerOptions,
    ) -> Result<Self> {
        let transport = rtrs::Server::listen(manager, port, options)?;
        let (mut all, mut names) = (Vec::<Device>::new(), BTreeMap::new());
        for export in exports {
            if all.len() == device_id::MAX_EXPORTS as usize {
                return Err(Error::limit("exports of one server", device_id::MAX_EXPORTS));
            }
            // Two writable names of one disk are one device, or it would have two writers.
            let is_alias = |device: &Device| {
                let is_same_disk = device.geometry.identity == export.storage.geometry().identity;
                is_same_disk && device.is_writable && export.mode.is_writable()
            };
            let index = all.iter().position(is_alias).unwrap_or(all.len());
            if names.insert(export.name.clone().into_bytes(), index).is_some() {
                return Err(Error::Invalid(format!("two exports are named {:?}", export.name)));
            }
            if index == all.len() {
                all.push(Device::new(index, export, transport.waker()));
            }
        }
        let log = Throttle::new(log::Level::Warn);
        let devices = Devices { all, names, now: Duration::ZERO, log };
        Ok(Self { transport, devices, phase: Phase::Serving })
    }

    /// Serves on another card too. A client's paths may arrive on any of them.
    pub fn add_card(&mut self, manager: &ConnectionManager) -> Result<()> {
        self.transport.add_card(manager)
    }

    /// Serves what has arrived, and waits for neither the network nor the files: when one of those
    /// finishes, a wait on the server's cards ends. It returns when to call it again at the latest.
    /// An error means that every card has failed.
    pub fn poll(&mut self, now: Duration) -> Result<Duration> {
        self.devices.now = now;
        self.devices.poll();
        let deadline = self.transport.poll(now, &mut self.devices)?.min(self.devices.poll());
        if self.phase == Phase::Serving || self.devices.all.iter().any(|one| !one.queue.is_idle()) {
            return Ok(deadline);
        }
        self.phase = match self.phase {
            Phase::Finishing => {
                self.devices.all.iter_mut().for_each(|device| device.queue.start_sync());
                Phase::Syncing
            }
            Phase::Syncing => {
                self.transport.close();
                Phase::Disconnecting
            }
            Phase::Serving | Phase::Disconnecting => return Ok(deadline),
        };
        Ok(now)
    }

    /// Paths of clients that are connected or connecting.
    pub fn paths(&self) -> usize {
        self.transport.paths()
    }

    /// Starts to stop: it finishes and answers the requests that it has, syncs, and disconnects.
    /// Afterwards, [`flush`](Self::flush) tells at once whether all is safe.
    pub fn close(&mut self) {
        if self.phase == Phase::Serving {
            self.transport.pause();
            self.phase = Phase::Finishing;
        }
    }

    /// Whether [`close`](Self::close) has run its course.
    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Disconnecting && self.transport.is_closed()
    }

    /// Puts every write that has been answered on stable storage, and blocks meanwhile. An export
    /// that fails does not keep it from the others.
    pub fn flush(&self) -> Result<()> {
        let sync = |Device { queue, name, .. }: &Device| {
            queue.sync().map_err(|cause| Error::os(format!("flush {name:?}"), cause))
        };
        self.devices.all.iter().map(sync).fold(Ok(()), Result::and)
    }
}

impl Service for Devices {
    fn serve(&mut self, request: &Incoming<'_>) -> io::Result<()> {
        match Kind::of(request.message) {
            Some(Kind::SessionInfo) => {
                let version = parse::<SessionInfo>(request.message)?.version.min(VERSION);
                let header = Kind::SessionInfoResponse.header();
                reply(request, SessionInfo { header, version, reserved: [0; 31] }.as_bytes())
            }
            Some(Kind::Open) => self.open(request),
            Some(Kind::Io) => self.submit(request),
            Some(Kind::Close) => {
                let id = parse::<Close>(request.message)?.device.get();
                find(&mut self.all, id).into_iter().for_each(|device| device.close(request));
                Ok(())
            }
            Some(Kind::SessionInfoResponse | Kind::OpenResponse) | None => refuse(libc::EINVAL),
        }
    }

    fn end_session(&mut self, session: &Session) {
        self.all.iter_mut().for_each(|device| device.forget(session));
    }

    fn keeps_order(&self) -> bool {
        true
    }
}

impl Devices {
    fn poll(&mut self) -> Duration {
        let Self { all, now, log, .. } = self;
        let deadlines = all.iter_mut().map(|device| device.poll(*now, log));
        deadlines.fold(Duration::MAX, Duration::min).min(log.poll(*now))
    }

    fn open(&mut self, request: &Incoming<'_>) -> io::Result<()> {
        let open: Open = parse(request.message)?;
        let (Some(name), Some(access)) =
            (terminated(&open.name), AccessMode::from_raw(open.access_mode))
        else {
            return refuse(libc::EINVAL);
        };
        let claim = parse::<Claim>(&request.message[size_of::<Open>()..]).ok();
        let claim = claim.filter(|claim| claim.magic == EXTENSION_MAGIC);
        let device = self.names.get(name).map(|&index| &mut self.all[index]);
        let opened = device.map_or(refuse(libc::ENOENT), |one| one.open(request, access, claim));
        let (host, name, access) =
            (request.session.client, name.escape_ascii(), access.description());
        match opened.as_ref().map_err(in_words) {
            Ok(()) => log::debug!("{host} opened \"{name}\" {access}"),
            Err(error) => {
                self.log
                    .log(self.now, format_args!("{host} cannot open \"{name}\" {access}: {error}"));
            }
        }
        opened
    }

    fn submit(&mut self, request: &Incoming<'_>) -> io::Result<()> {
        let io: Io = parse(request.message)?;
        let Some(device) = find(&mut self.all, io.device.get()) else {
            return refuse(libc::ENOTCONN);
        };
        device.submit(io, request).inspect_err(|error| {
            self.log.log(self.now, device.explain(request.session.client, Some(io), error));
        })
    }
}

fn find(devices: &mut [Device], id: u32) -> Option<&mut Device> {
    devices.get_mut(device_id::index(id)).filter(|device| device.id == id)
}

/// What an error means here. The system's words for two of our errnos would mislead.
fn in_words(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(TURN_PASSED) => "its turn to write has passed to another session".into(),
        Some(ANOTHER_DISK) => "it had another disk open under that name".into(),
        _ => error.to_string(),
    }
}

fn refuse<T>(errno: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(errno))
}

fn parse<M: FromBytes>(message: &[u8]) -> io::Result<M> {
    M::read_from_prefix(message).map_or(refuse(libc::EINVAL), |(message, _)| Ok(message))
}

fn check_room(request: &Incoming<'_>, bytes: usize) -> io::Result<()> {
    let has_room = request.direction == Direction::Read && request.data.len() >= bytes;
    if has_room { Ok(()) } else { refuse(libc::EINVAL) }
}

fn reply(request: &Incoming<'_>, bytes: &[u8]) -> io::Result<()> {
    check_room(request, bytes.len())?;
    request.data.fill(0);
    request.data.write(0, bytes);
    Ok(())
}
