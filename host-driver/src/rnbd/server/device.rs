//! One export while it is served: who has it open, and their requests.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::wire::rnbd::{
    AccessMode, CACHE_FUA, CACHE_WRITE_BACK, Claim, EXTENSION_MAGIC, Grant, Io, Kind, OpenResponse,
};
use zerocopy::IntoBytes;

use super::queue::Queue;
use super::task::{MAX_RANGE_SECTORS, Task};
use super::turns::{Arrival, Denial, Turns, Whereabouts};
use super::{check_room, refuse, reply};
use crate::rnbd::storage::Geometry;
use crate::rnbd::{ANOTHER_DISK, Export, OpenMode, SECTOR, TURN_PASSED, device_id};
use crate::rtrs::{self, Incoming, Reply, Session};
use crate::throttle::Throttle;
use crate::waker::Waker;

/// What Linux's client can put in one request. We take any number, since the data is contiguous.
const MAX_SEGMENTS: u16 = 128;
/// File systems free whole blocks, usually of this size.
const DISCARD_GRANULARITY: u16 = 4096;

pub struct Device {
    pub id: u32,
    pub name: String,
    pub is_writable: bool,
    pub geometry: Geometry,
    pub queue: Queue<Owner>,
    /// The sessions that have it open, whether or not they still have their turn.
    users: BTreeMap<[u8; 16], User>,
    turns: Turns,
    /// Whether the record is being synced, with nobody waiting for that.
    is_syncing_record: bool,
}

struct User {
    mode: OpenMode,
    /// Two sessions with an address in common are of one host.
    addresses: Vec<Ipv4Addr>,
    /// Whether it sends its unflushed writes again if we crash. Otherwise it would never learn that
    /// they are lost, so each one is synced before it is answered.
    repeats_writes: bool,
}

/// Who awaits a task, and what the log calls that.
pub struct Owner {
    reply: Option<Reply>,
    host: Ipv4Addr,
    /// `None` for the record's tasks.
    io: Option<Io>,
}

impl Device {
    pub fn new(index: usize, Export { name, mode, storage }: Export, waker: &Waker) -> Self {
        let (geometry, is_writable) = (storage.geometry(), mode.is_writable());
        Self {
            id: device_id::new(index, geometry.size),
            users: BTreeMap::new(),
            turns: Turns::decode(&storage.load_record()),
            queue: Queue::new(storage, is_writable, waker),
            is_syncing_record: false,
            name,
            is_writable,
            geometry,
        }
    }

    pub fn open(
        &mut self,
        request: &Incoming<'_>,
        access: AccessMode,
        claim: Option<Claim>,
    ) -> io::Result<()> {
        let grant_bytes = claim.map_or(0, |_| size_of::<Grant>());
        check_room(request, size_of::<OpenResponse>() + grant_bytes)?;
        let arrival = match claim {
            None => Arrival::Unknown,
            Some(claim) if claim.disk == [0; 16] => Arrival::First,
            Some(claim) if claim.disk == self.geometry.identity => Arrival::Returning,
            Some(_) => return refuse(ANOTHER_DISK),
        };
        let Session { uuid, addresses, .. } = request.session;
        let before = self.turns.clone();
        let (mode, alone) = match access {
            AccessMode::ReadOnly => (OpenMode::ReadOnly, false),
            _ if !self.is_writable => return refuse(libc::EROFS),
            _ => (OpenMode::ReadWrite, self.take_turn(request.session, arrival, access)?),
        };
        let user = User { mode, addresses: addresses.clone(), repeats_writes: claim.is_some() };
        self.users.insert(*uuid, user);

        let (disk, alone) = (self.geometry.identity, alone.into());
        let quiet_period = self.turns.quiet_period().into();
        let grant = Grant { magic: EXTENSION_MAGIC, disk, alone, quiet_period, reserved: [0; 3] };
        reply(request, &[self.describe().as_bytes(), &grant.as_bytes()[..grant_bytes]].concat())?;
        self.record(&before, request);
        Ok(())
    }

    pub fn close(&mut self, request: &Incoming<'_>) {
        let before = self.turns.clone();
        self.users.remove(&request.session.uuid);
        self.turns.give_up(request.session.uuid);
        self.record(&before, request);
    }

    /// A session has ended without closing the export. It may come back for its turn.
    pub fn forget(&mut self, session: &Session) {
        self.users.remove(&session.uuid);
    }

    /// Checks a block request, and queues it.
    pub fn submit(&mut self, io: Io, request: &Incoming<'_>) -> io::Result<()> {
        let Some(user) = self.users.get(&request.session.uuid) else {
            return refuse(libc::ENOTCONN);
        };
        if user.mode.is_writable() && !self.turns.holds(request.session.uuid) {
            return refuse(TURN_PASSED);
        }
        let mut task = Task::check(&io, request, user.mode, &self.geometry)?;
        task.syncs_after |= task.is_change() && !user.repeats_writes;
        self.push(task, Some(io), request);
        Ok(())
    }

    /// Answers what has finished, and returns when to call it again at the latest.
    pub fn poll(&mut self, now: Duration, log: &mut Throttle) -> Duration {
        let mut deadline = self.queue.poll(now);
        while let Some((Owner { reply, host, io }, result)) = self.queue.next_finished() {
            if let Err(error) = &result {
                log.log(now, self.explain(host, io, error));
            }
            let Some(reply) = reply else {
                self.is_syncing_record = false;
                continue;
            };
            // So a crash before the writer's first flush does not cost it its turn.
            if io.is_none() && !std::mem::replace(&mut self.is_syncing_record, true) {
                let nobody = Owner { reply: None, host, io };
                self.queue.push(Task::SYNC_RECORD, reply.data().clone(), nobody);
                deadline = now;
            }
            reply.finish(result);
        }
        deadline
    }

    /// The log line of a failed request, or else of a record that could not be stored.
    pub fn explain(&self, host: Ipv4Addr, io: Option<Io>, error: &io::Error) -> String {
        let (name, error) = (&self.name, super::in_words(error));
        match io {
            Some(Io { length, sector, .. }) => {
                format!("{host}: {length} bytes at sector {sector} of {name:?} failed: {error}")
            }
            None => format!("{host}: cannot record who writes {name:?}: {error}"),
        }
    }

    fn take_turn(
        &mut self,
        session: &Session,
        arrival: Arrival,
        access: AccessMode,
    ) -> io::Result<bool> {
        let find = |holder| match self.users.get(&holder) {
            None => Whereabouts::Absent,
            Some(user) if user.addresses.iter().any(|one| session.addresses.contains(one)) => {
                Whereabouts::SameHost
            }
            Some(_) => Whereabouts::OtherHost,
        };
        match self.turns.take(session.uuid, arrival, access, find) {
            Ok(alone) => Ok(alone),
            Err(Denial::Taken) => refuse(libc::EPERM),
            Err(Denial::Passed) => refuse(TURN_PASSED),
        }
    }

    /// If the turns have changed, the request is answered only once the next server would know. If a
    /// session has been ousted, that goes for the one after a crash too.
    fn record(&mut self, before: &Turns, request: &Incoming<'_>) {
        let is_writer = self.turns.holds(request.session.uuid);
        // A writer that repeats its open may have lost the answer while the record was on its way.
        if self.is_writable && (self.turns != *before || is_writer) {
            let task = Task::record(self.turns.encode(), self.turns.has_ousted_since(before));
            self.push(task, None, request);
        }
    }

    fn push(&mut self, task: Task, io: Option<Io>, request: &Incoming<'_>) {
        let owner = Owner { reply: Some(request.defer()), host: request.session.client, io };
        self.queue.push(task, request.data.clone(), owner);
    }

    fn describe(&self) -> OpenResponse {
        let Geometry { size, logical_block, physical_block, .. } = self.geometry;
        let max_bytes = rtrs::Server::MAX_IO_SIZE;
        let max_bytes = max_bytes - max_bytes % usize::from(logical_block);
        OpenResponse {
            header: Kind::OpenResponse.header(),
            device: self.id.into(),
            sectors: size.div_ceil(SECTOR).into(),
            max_sectors: ((max_bytes as u64 / SECTOR) as u32).into(),
            max_write_zeroes_sectors: MAX_RANGE_SECTORS.into(),
            max_discard_sectors: MAX_RANGE_SECTORS.into(),
            discard_granularity: u32::from(physical_block.max(DISCARD_GRANULARITY)).into(),
            physical_block_size: physical_block.into(),
            logical_block_size: logical_block.into(),
            max_segments: MAX_SEGMENTS.into(),
            cache_policy: CACHE_FUA | CACHE_WRITE_BACK,
            ..OpenResponse::default()
        }
    }
}
