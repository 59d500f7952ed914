//! Lets a simulator reach memory that the program has registered, and no later mapping in its place.
//!
//! The simulator reads and writes `/proc/self/mem`, which goes by address and pins nothing. So
//! shared pages get a second mapping that the program does not know of. Private pages cannot have
//! one: the simulator gets a userfaultfd, which tells it when they go, and a [`Placer`] for its writes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, io};

use rustix::io::Errno;
use rustix::process::geteuid;
use zerocopy::IntoBytes;

use super::alias::Alias;
use super::areas::{self, Area, Maps};
use super::fork::{self, Unforked};
use super::placer::Placer;
use crate::device::HostMemory;
use crate::vfio::connection::Connection;
use crate::vfio::control;
use crate::vfio::protocol::{self, DmaMap, Watch};
use crate::vfio::userfaultfd::Userfaultfd;
use crate::{Error, Result, lock};

/// The variable with which a user accepts memory that cannot be kept safe.
const ALLOW_UNWATCHED: &str = "FERRONIC_ALLOW_UNWATCHED_MEMORY";

/// How long to keep asking a simulator that finds our mappings changing.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct OwnMemory {
    /// A child that drops its privileges must not keep `/proc/self/mem`, which stays its parent's memory.
    _withheld: Option<fork::Withheld>,
    /// `/proc/self/mem` and its map. They are opened at once, since a process that has changed its
    /// user or its root may not.
    files: Result<(File, Maps), Refusal>,
    /// The token of the process that those describe, even in its children.
    process: u64,
    /// By the first I/O address of their region.
    aliases: Mutex<HashMap<u64, Vec<Alias>>>,
    /// It starts with the first private pages that the card may write.
    placer: Mutex<Option<Arc<Placer>>>,
}

/// Why some memory cannot be lent.
#[derive(Clone)]
struct Refusal {
    /// What the error number does not say.
    reason: Option<String>,
    errno: Errno,
}

impl Refusal {
    fn new(reason: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self { reason: Some(reason.into()), ..cause.into().into() }
    }
}

impl From<io::Error> for Refusal {
    fn from(cause: io::Error) -> Self {
        Self { reason: None, errno: Errno::from_io_error(&cause).unwrap_or(Errno::IO) }
    }
}

/// Whether the server that `connection` was made to runs as this process's user.
pub fn is_own_server(connection: &Connection) -> bool {
    /// A user namespace shows all the users that it does not map as this one.
    const OVERFLOW_UID: u32 = 65534;
    let maps_all = || {
        let map = fs::read_to_string("/proc/self/uid_map");
        map.ok().is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
    };
    control::peer(connection).is_some_and(|server| {
        server.uid == geteuid().as_raw() && (server.uid != OVERFLOW_UID || maps_all())
    })
}

impl OwnMemory {
    pub fn new(is_own_server: bool) -> Self {
        fork::install_handlers();
        let files = if is_own_server {
            let file = File::options().read(true).write(true).open("/proc/self/mem");
            let reason = "/proc/self/mem did not open; mount /proc, and open the card before \
                          changing the program's user or root";
            file.and_then(|file| Ok((file, Maps::open()?)))
                .map_err(|cause| Refusal::new(reason, cause))
        } else {
            let reason = "its simulator belongs to another user, and would get all of this \
                          program's memory; run both as one user";
            Err(Refusal::new(reason, Errno::PERM))
        };
        let (aliases, placer) = Default::default();
        let _withheld = files.as_ref().ok().map(|(file, _)| fork::Withheld::new(file));
        Self { _withheld, files, process: protocol::process_token(), aliases, placer }
    }

    /// Refuses a child of `fork`, which would lend its parent's memory to the card called `name`.
    pub fn check_process(&self, name: &str) -> Result<()> {
        if self.process == protocol::process_token() {
            return Ok(());
        }
        let action =
            format!("let {name} reach memory (it was opened before a fork; open it again)");
        Err(Error::os(action, Errno::NOTSUP))
    }

    /// Maps `memory` at `iova`. After a failure a part of it may be mapped, so the caller unmaps it.
    pub fn map(&self, connection: &Connection, iova: u64, memory: HostMemory) -> Result<()> {
        let start = memory.start.addr().get();
        let explain = |Refusal { reason, errno }| {
            let (name, length) = (connection.name(), memory.length);
            let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            Error::os(format!("let {name} reach {length} bytes at {start:#x}{reason}"), errno)
        };
        let (file, maps) = self.files.as_ref().map_err(|refusal| explain(refusal.clone()))?;
        let parts = check_rights(memory).and_then(|()| maps.split(start..start + memory.length));
        for (area, pages) in parts.map_err(|cause| explain(cause.into()))? {
            let address = iova + (pages.start - start) as u64;
            let part = Part { connection, file, address, pages, writable: memory.writable };
            let outcome = if area.is_shared {
                self.map_aliased(iova, &part, &area)?
            } else {
                self.map_watched(&part, &area)?
            };
            if let Err(refusal) = outcome {
                if !part.may_go_unguarded() {
                    let advise = |reason| {
                        format!(
                            "{reason}; with {ALLOW_UNWATCHED}=1 it is accepted, but its key may reach \
                             whatever is later mapped there"
                        )
                    };
                    return Err(explain(Refusal { reason: refusal.reason.map(advise), ..refusal }));
                }
                part.map_at(part.pages.start)?;
            }
        }
        Ok(())
    }

    /// The server has unmapped the region at `iova`.
    pub fn release(&self, iova: u64) {
        let aliases = lock(&self.aliases).remove(&iova);
        aliases.into_iter().flatten().for_each(Alias::remove);
    }

    fn map_aliased(&self, region: u64, part: &Part, area: &Area) -> Result<Result<(), Refusal>> {
        match Alias::new(area, &part.pages, part.writable) {
            Ok(alias) => {
                let address = alias.address();
                lock(&self.aliases).entry(region).or_default().push(alias);
                part.map_at(address).map(Ok)
            }
            // `shmdt` sends no event.
            Err(cause) if area.segment.is_some() => {
                Ok(Err(Refusal::new("the segment cannot be attached again", cause)))
            }
            Err(_) => self.map_watched(part, area),
        }
    }

    fn map_watched(&self, part: &Part, area: &Area) -> Result<Result<(), Refusal>> {
        match part.writable.then(|| self.placer(part.pages.start)).transpose() {
            Err(refusal) if !part.may_go_unguarded() => Ok(Err(refusal)),
            placer => part.map_watched(area, placer.ok().flatten().as_deref()),
        }
    }

    fn placer(&self, page: usize) -> Result<Arc<Placer>, Refusal> {
        let mut placer = lock(&self.placer);
        if let Some(placer) = &*placer {
            return Ok(placer.clone());
        }
        let started = Placer::start(page).map_err(|cause| {
            let reason = match Errno::from_io_error(&cause) {
                Some(Errno::PERM | Errno::ACCESS | Errno::NOSYS) => {
                    "the kernel or a sandbox denies io_uring, which pins a page while a simulator \
                     writes to it"
                }
                Some(Errno::NOMEM) => "no page can be pinned; raise `ulimit -l`",
                _ => "the thread that pins a page while a simulator writes to it did not start",
            };
            Refusal::new(reason, cause)
        })?;
        Ok(placer.insert(Arc::new(started)).clone())
    }
}

/// The pages of a region that lie in one area, on their way to the server.
struct Part<'a> {
    connection: &'a Connection,
    file: &'a File,
    /// The first I/O address.
    address: u64,
    pages: Range<usize>,
    writable: bool,
}

impl Part<'_> {
    /// Whether the user accepts the risk, or the pages stay for as long as the program does.
    fn may_go_unguarded(&self) -> bool {
        env::var_os(ALLOW_UNWATCHED).is_some_and(|value| value == "1")
            || areas::is_static(&self.pages)
    }

    fn request(&self, offset: usize) -> DmaMap {
        let write = if self.writable { protocol::DMA_WRITE } else { 0 };
        DmaMap {
            argsz: size_of::<DmaMap>() as u32,
            flags: protocol::DMA_READ | write | protocol::DMA_FILE_IO,
            offset: offset as u64,
            address: self.address,
            size: self.pages.len() as u64,
        }
    }

    /// Lets the card reach whatever is at `start`.
    fn map_at(&self, start: usize) -> Result<()> {
        let (map, fds) = (self.request(start), [self.file.as_fd()]);
        let reply = self.connection.request(protocol::DMA_MAP, map.as_bytes(), &fds)?;
        let action = || format!("map memory for {}", self.connection.name());
        reply.map(drop).map_err(|errno| Error::os(action(), errno))
    }

    fn map_watched(&self, area: &Area, placer: Option<&Placer>) -> Result<Result<(), Refusal>> {
        let deadline = Instant::now() + PATIENCE;
        // The simulator has waited before each such answer.
        while Instant::now() < deadline {
            match self.try_map_watched(area, placer)? {
                Err(Refusal { errno: Errno::AGAIN, .. }) => {}
                outcome => return Ok(outcome),
            }
        }
        let name = self.connection.name();
        let action = format!("map memory for {name} while other threads keep changing mappings");
        Err(Error::os(action, Errno::AGAIN))
    }

    fn try_map_watched(&self, area: &Area, placer: Option<&Placer>) -> Result<Result<(), Refusal>> {
        let events = match Unforked::new(Userfaultfd::new) {
            Ok(events) => events,
            Err(cause) if Errno::from_io_error(&cause) == Some(Errno::NOTSUP) => {
                let reason = "this kernel's userfaultfd has no write-protect mode, which arm64 has \
                              from Linux 6.10";
                return Ok(Err(Refusal::new(reason, cause)));
            }
            Err(cause) => {
                let reason = "the kernel or a sandbox denies userfaultfd, which tells a simulator \
                              of memory that is unmapped";
                return Ok(Err(Refusal::new(reason, cause)));
            }
        };
        let (start, size) = (area.range.start as u64, area.range.len() as u64);
        let watch = Watch { process: protocol::process_token(), start, size };
        let payload = [self.request(self.pages.start).as_bytes(), watch.as_bytes()].concat();
        let mut fds = vec![self.file.as_fd()];
        fds.extend(placer.into_iter().flat_map(Placer::fds));
        // With a copy left here, or in a child, `munmap` would wait for ever for a dead simulator.
        let reply = self.connection.hand_over(protocol::DMA_MAP_WATCHED, &payload, &fds, events)?;
        Ok(reply.map(drop).map_err(|errno| {
            let reason = match errno {
                Errno::BUSY => "another simulator, or the program's own userfaultfd, watches it",
                Errno::INVAL => {
                    "userfaultfd cannot watch it; huge pages need Linux 5.19, and a file's mapping \
                     6.7"
                }
                Errno::NOTSUP => "its simulator is of an older release",
                Errno::DEADLK => "its simulator runs in this process, and cannot watch that",
                _ => "its simulator cannot watch it",
            };
            Refusal::new(reason, errno)
        }))
    }
}

/// `/proc/self/mem` ignores the pages' protection, so this checks it, as pinning them would.
fn check_rights(memory: HostMemory) -> io::Result<()> {
    let advice = if memory.writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    // SAFETY: this advice changes no byte, and fails for pages that are not there.
    match unsafe { libc::madvise(memory.start.as_ptr().cast(), memory.length, advice) } {
        0 => Ok(()),
        _ => Err(Errno::FAULT.into()),
    }
}
