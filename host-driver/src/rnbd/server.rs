//! The server: who has which export open, and the messages that change it.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::wire::rnbd::{
    AccessMode, CACHE_FUA, CACHE_WRITE_BACK, Close, Io, Kind, Open, OpenResponse, SessionInfo,
    VERSION,
};
use ferronic_bindings::wire::terminated;
use zerocopy::{FromBytes, IntoBytes};

use super::export::{MAX_RANGE_SECTORS, refuse};
use super::{Export, OpenMode, SECTOR, device_id};
use crate::rtrs::{self, Direction, Incoming, ServerOptions, Service, Session};
use crate::throttle::Throttle;
use crate::{ConnectionManager, Error, Result};

/// What Linux's client can put in one request. We take any number, since the data is contiguous.
const MAX_SEGMENTS: u16 = 128;
/// File systems free whole blocks, usually of this size.
const DISCARD_GRANULARITY: u32 = 4096;

/// An RNBD server. A client's name for a device is only ever compared with those of the exports.
///
/// Any number of clients may read an export. As in Linux, writers exclude each other, so that two
/// hosts cannot mount one file system; but one host may have several, so that a program which was
/// killed does not lock out its successor.
pub struct Server {
    transport: rtrs::Server,
    devices: Devices,
}

struct Devices {
    all: Vec<Device>,
    now: Duration,
    log: Throttle,
}

struct Device {
    id: u32,
    export: Export,
    /// The sessions that have it open.
    users: BTreeMap<[u8; 16], User>,
}

struct User {
    mode: OpenMode,
    /// Two sessions with an address in common are of one host.
    addresses: Vec<Ipv4Addr>,
}

impl Server {
    /// Starts to serve `exports` on `port`, which is usually [`PORT`](super::PORT).
    pub fn listen(
        manager: &ConnectionManager,
        port: u16,
        exports: impl IntoIterator<Item = Export>,
        options: &ServerOptions,
    ) -> Result<Self> {
        let mut all: Vec<Device> = Vec::new();
        for export in exports {
            if all.len() == device_id::MAX_EXPORTS as usize {
                return Err(Error::limit("exports of one server", device_id::MAX_EXPORTS));
            }
            if all.iter().any(|device| device.export.name == export.name) {
                return Err(Error::Invalid(format!("two exports are named {:?}", export.name)));
            }
            let id = device_id::new(all.len(), export.size());
            all.push(Device { id, export, users: BTreeMap::new() });
        }
        let devices = Devices { all, now: Duration::ZERO, log: Throttle::new(log::Level::Warn) };
        Ok(Self { transport: rtrs::Server::listen(manager, port, options)?, devices })
    }

    /// Serves on another card too. A client's paths may arrive on any of them.
    pub fn add_card(&mut self, manager: &ConnectionManager) -> Result<()> {
        self.transport.add_card(manager)
    }

    /// Serves what has arrived, waiting for the files but not for the network. It returns when to
    /// call it again at the latest. An error means that every card has failed.
    pub fn poll(&mut self, now: Duration) -> Result<Duration> {
        self.devices.now = now;
        Ok(self.transport.poll(now, &mut self.devices)?.min(self.devices.log.poll(now)))
    }

    /// Paths of clients that are connected or connecting.
    pub fn paths(&self) -> usize {
        self.transport.paths()
    }

    /// Puts everything that clients have written on stable storage.
    pub fn flush(&self) -> Result<()> {
        self.devices.all.iter().try_for_each(|Device { export, .. }| {
            export.flush().map_err(|cause| Error::os(format!("flush {:?}", export.name), cause))
        })
    }
}

impl Service for Devices {
    fn serve(&mut self, request: &Incoming<'_>) -> io::Result<()> {
        match Kind::of(request.message) {
            Some(Kind::SessionInfo) => {
                let version = parse::<SessionInfo>(request)?.version.min(VERSION);
                let header = Kind::SessionInfoResponse.header();
                reply(request, SessionInfo { header, version, reserved: [0; 31] }.as_bytes())
            }
            Some(Kind::Open) => self.open(request),
            Some(Kind::Io) => self.perform(request),
            Some(Kind::Close) => {
                if let Some(device) = self.find(parse::<Close>(request)?.device.get()) {
                    device.users.remove(&request.session.uuid);
                }
                Ok(())
            }
            Some(Kind::SessionInfoResponse | Kind::OpenResponse) | None => refuse(libc::EINVAL),
        }
    }

    fn end_session(&mut self, session: &Session) {
        for device in &mut self.all {
            device.users.remove(&session.uuid);
        }
    }
}

impl Devices {
    fn find(&mut self, id: u32) -> Option<&mut Device> {
        self.all.get_mut(device_id::index(id)).filter(|device| device.id == id)
    }

    fn open(&mut self, request: &Incoming<'_>) -> io::Result<()> {
        let open: Open = parse(request)?;
        let (Some(name), Some(access)) =
            (terminated(&open.name), AccessMode::from_raw(open.access_mode))
        else {
            return refuse(libc::EINVAL);
        };
        let device = self.all.iter_mut().find(|device| device.export.name.as_bytes() == name);
        let opened = device.map_or(refuse(libc::ENOENT), |device| device.open(request, access));
        let (host, name, access) =
            (request.session.client, name.escape_ascii(), access.description());
        match &opened {
            Ok(()) => log::debug!("{host} opened \"{name}\" {access}"),
            Err(error) => {
                self.log
                    .log(self.now, format_args!("{host} cannot open \"{name}\" {access}: {error}"));
            }
        }
        opened
    }

    fn perform(&mut self, request: &Incoming<'_>) -> io::Result<()> {
        let io: Io = parse(request)?;
        let Some(device) = self.find(io.device.get()) else { return refuse(libc::ENOTCONN) };
        let Some(user) = device.users.get(&request.session.uuid) else {
            return refuse(libc::ENOTCONN);
        };
        let Err(error) = device.export.perform(&io, user.mode, request.direction, request.data)
        else {
            return Ok(());
        };
        let (name, host, Io { length, sector, .. }) =
            (&device.export.name, request.session.client, io);
        let line = format!("{host}: {length} bytes at sector {sector} of {name:?} failed: {error}");
        self.log.log(self.now, line);
        Err(error)
    }
}

impl Device {
    fn open(&mut self, request: &Incoming<'_>, access: AccessMode) -> io::Result<()> {
        let Session { uuid, addresses, .. } = request.session;
        let is_rival = |(other, user): &(&[u8; 16], &User)| {
            let same_host = user.addresses.iter().any(|address| addresses.contains(address));
            user.mode.is_writable() && !same_host && *other != uuid
        };
        let mode = match (access, self.users.iter().filter(is_rival).count()) {
            (AccessMode::ReadOnly, _) => OpenMode::ReadOnly,
            _ if !self.export.mode.is_writable() => return refuse(libc::EROFS),
            // A session that only repeats its open, as after a reconnect, keeps what it has.
            _ if self.users.get(uuid).is_some_and(|user| user.mode.is_writable()) => {
                OpenMode::ReadWrite
            }
            (AccessMode::ReadWrite, 0) | (AccessMode::Migration, 0 | 1) => OpenMode::ReadWrite,
            (AccessMode::ReadWrite | AccessMode::Migration, _) => return refuse(libc::EPERM),
        };
        let response = OpenResponse {
            header: Kind::OpenResponse.header(),
            device: self.id.into(),
            sectors: self.export.size().div_ceil(SECTOR).into(),
            max_sectors: ((rtrs::Server::MAX_IO_SIZE as u64 / SECTOR) as u32).into(),
            max_write_zeroes_sectors: MAX_RANGE_SECTORS.into(),
            max_discard_sectors: MAX_RANGE_SECTORS.into(),
            discard_granularity: DISCARD_GRANULARITY.into(),
            physical_block_size: (SECTOR as u16).into(),
            logical_block_size: (SECTOR as u16).into(),
            max_segments: MAX_SEGMENTS.into(),
            cache_policy: CACHE_FUA | CACHE_WRITE_BACK,
            ..OpenResponse::default()
        };
        reply(request, response.as_bytes())?;
        self.users.insert(*uuid, User { mode, addresses: addresses.clone() });
        Ok(())
    }
}

fn parse<M: FromBytes>(request: &Incoming<'_>) -> io::Result<M> {
    M::read_from_prefix(request.message).map_or(refuse(libc::EINVAL), |(message, _)| Ok(message))
}

fn reply(request: &Incoming<'_>, bytes: &[u8]) -> io::Result<()> {
    if request.direction != Direction::Read || request.data.len() < bytes.len() {
        return refuse(libc::EINVAL);
    }
    request.data.fill(0);
    request.data.write(0, bytes);
    Ok(())
}
