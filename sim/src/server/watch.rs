//! Keeps a card to the private pages that a client registered, and from later ones at their address.
//!
//! The client hands over its `/proc/self/mem` and a userfaultfd. A thread of it that gives up or
//! moves watched pages waits until we have read the event, and those pages then leave every region.
//!
//! Linux replaces a mapping before it sends the event, so each access has a check of its page before
//! and after it. A read that fails the second is thrown away. A write could not be taken back, so
//! what lies between the checks is only the pinning of the page, by the client's [`Placer`].
//!
//! Linux says only whether any change is under way, not where. So a check needs a moment with none.

mod extents;
mod placer;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use ferronic::device::PAGE_SIZE;
use ferronic::vfio::protocol::{self, DmaMap, Watch};
use ferronic::vfio::userfaultfd::{PageState, Userfaultfd};
use rustix::io::Errno;

use self::extents::Extents;
pub use self::placer::{Placer, Placers};
use crate::Unmapped;
use crate::iommu::Backing;

/// How long an access waits for a change to end. Unmapping gigabytes takes a part of this.
const PATIENCE: Duration = Duration::from_secs(5);
/// The same for a new region. Its client asks again, and the cards run meanwhile.
const WATCH_PATIENCE: Duration = Duration::from_millis(100);
/// How long to keep looking before a pause, which would miss the gap between two calls of a thread.
const SPIN: Duration = Duration::from_micros(100);
const PAUSE: Duration = Duration::from_micros(10);
/// After this many changes in one wait, the addresses of further ones are no longer watched, so that
/// a program runs out of changes to make. It is not done sooner because it splits their mapping.
const CROWD: usize = 32;

const PAGE: u64 = PAGE_SIZE as u64;

/// Bytes for one page of a region.
pub struct Piece {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Piece {
    /// The offset of its page.
    pub fn page(&self) -> u64 {
        self.offset - self.offset % PAGE
    }
}

/// The watched processes, by their tokens. A mapping can have only one userfaultfd, so all cards
/// share them, as clones of this do.
#[derive(Clone, Default)]
pub struct Processes(Arc<Mutex<HashMap<u64, Weak<Process>>>>);

/// It lasts as long as its regions. Closing its userfaultfd ends the watch.
pub struct Process {
    memory: File,
    events: Userfaultfd,
    /// By their numbers.
    regions: Mutex<HashMap<u64, Extents>>,
}

/// The pages of one request, by their offset in it.
pub struct Region {
    process: Arc<Process>,
    number: u64,
    /// Its first address in the process.
    pub start: u64,
    placer: Option<Arc<Placer>>,
}

/// A process was still changing its mappings at the deadline, so its regions may be out of date.
struct Unsettled;

impl Processes {
    pub fn all(&self) -> Vec<Arc<Process>> {
        lock(&self.0).values().filter_map(Weak::upgrade).collect()
    }

    /// Starts to watch the pages of `map`. Only a new process's descriptors are kept. After
    /// `EAGAIN` the client may ask again.
    pub fn watch(
        &self,
        map: DmaMap,
        watch: Watch,
        fds: [OwnedFd; 2],
        placer: Option<Arc<Placer>>,
    ) -> Result<Region, Errno> {
        // Our own thread would wait for itself when it next frees memory.
        if watch.process == protocol::process_token() {
            return Err(Errno::DEADLK);
        }
        if [map.address, map.offset].iter().any(|start| !start.is_multiple_of(PAGE)) {
            return Err(Errno::INVAL);
        }
        let range = |start: u64, size| start.checked_add(size).map(|end| start..end);
        let pages = range(map.offset, map.size).ok_or(Errno::INVAL)?;
        let area = range(watch.start, watch.size).ok_or(Errno::INVAL)?;
        let area = area.start.min(pages.start)..area.end.max(pages.end);
        let process = self.find_or_add(watch.process, fds)?;
        // This also takes in earlier changes at these addresses, which are not about the new region.
        process.forget_replaced(&area, pages.start).or(Err(Errno::AGAIN))?;
        // Watching a part of a mapping splits it, and `mremap` then refuses the whole. Nor can a
        // part of a huge page be watched. But the client's other threads may have changed the rest
        // since it looked, so the part is the fallback.
        process.events.watch(&area).or_else(|_| process.events.watch(&pages))?;
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        lock(&process.regions).insert(number, Extents::new(pages));
        Ok(Region { process, number, start: map.offset, placer })
    }

    fn find_or_add(&self, token: u64, fds: [OwnedFd; 2]) -> Result<Arc<Process>, Errno> {
        let mut processes = lock(&self.0);
        if let Some(process) = processes.get(&token).and_then(Weak::upgrade) {
            return Ok(process);
        }
        let [memory, events] = fds;
        let (memory, events) = (memory.into(), Userfaultfd::adopt(events)?);
        let process = Arc::new(Process { memory, events, regions: Mutex::default() });
        processes.retain(|_, process| process.strong_count() > 0);
        processes.insert(token, Arc::downgrade(&process));
        Ok(process)
    }
}

impl Process {
    /// Lets the threads go on that wait for us. Returns the addresses that they have changed.
    pub fn serve(&self) -> Vec<Range<u64>> {
        let changes = self.events.take_changes();
        changes.iter().for_each(|range| self.forget(range));
        changes
    }

    fn forget(&self, range: &Range<u64>) {
        lock(&self.regions).values_mut().for_each(|extents| extents.remove(range));
    }

    /// Takes in the changes that have begun, and says whether `address` is then watched.
    fn settle(&self, address: u64, patience: Duration) -> Result<bool, Unsettled> {
        let started = Instant::now();
        let (mut spin_until, mut count) = (started, 0);
        loop {
            match self.events.state_of(address) {
                PageState::Changing if started.elapsed() < patience => {}
                PageState::Changing => return Err(Unsettled),
                state => return Ok(state == PageState::Watched),
            }
            for range in self.serve() {
                count += 1;
                if count > CROWD {
                    // No region has these pages now. If this fails, they only stay watched.
                    let _ = self.events.unwatch(&range);
                }
                spin_until = Instant::now() + SPIN;
            }
            if Instant::now() >= spin_until {
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// `shmat` with `SHM_REMAP` replaces pages without an event. Only their not being watched shows
    /// it, so they must leave their regions before `area`, the mapping at `address`, is watched.
    fn forget_replaced(&self, area: &Range<u64>, address: u64) -> Result<(), Unsettled> {
        if self.settle(address, WATCH_PATIENCE)? {
            return Ok(());
        }
        let suspects: Vec<_> =
            lock(&self.regions).values().flat_map(|it| it.within(area)).collect();
        for page in suspects.into_iter().flat_map(|range| range.step_by(PAGE_SIZE)) {
            if !self.settle(page, WATCH_PATIENCE)? {
                self.forget(&(page..page.saturating_add(PAGE)));
            }
        }
        Ok(())
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl Region {
    /// Fails if the page is known to be gone.
    pub fn address_of(&self, offset: u64) -> Result<u64, Unmapped> {
        let address = self.start + offset;
        lock(&self.process.regions)[&self.number]
            .contains(address)
            .then_some(address)
            .ok_or(Unmapped)
    }

    /// Succeeds only if the registered page has been at its address up to now.
    fn check(&self, offset: u64) -> Result<u64, Unmapped> {
        match self.process.settle(self.address_of(offset)?, PATIENCE) {
            Ok(true) => self.address_of(offset),
            Ok(false) => Err(Unmapped),
            Err(Unsettled) => {
                log::warn!(
                    "refused a card's access to a program that has been changing its mappings for \
                     {PATIENCE:?} without a pause"
                );
                Err(Unmapped)
            }
        }
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Unmapped> {
        let mut bytes = vec![0; buffer.len()];
        self.process.memory.read(self.check(offset)?, &mut bytes)?;
        self.check(offset).map(|_| buffer.copy_from_slice(&bytes))
    }

    /// Writes the pieces in their order, but for those whose pages are gone. They must fit one
    /// [`Placement`](protocol::Placement) that starts at the page of the first.
    pub fn write(&self, pieces: &[Piece]) {
        let rest = &pieces[self.write_pinned(pieces)..];
        // One page may have kept the others from being pinned.
        for of_page in rest.chunk_by(|one, other| one.page() == other.page()) {
            let rest = &of_page[self.write_pinned(of_page)..];
            if !rest.is_empty() {
                // A page that has gone might as well have gone just after these writes.
                let _ = self.write_unpinned(rest);
            }
        }
    }

    /// Returns how many of the pieces have landed.
    fn write_pinned(&self, pieces: &[Piece]) -> usize {
        let Some((placer, first)) = self.placer.as_ref().zip(pieces.first()) else { return 0 };
        let pages = first.page()..pieces.iter().map(Piece::page).fold(0, u64::max) + PAGE;
        let check = || pages.clone().step_by(PAGE_SIZE).all(|page| self.check(page).is_ok());
        if !check() || placer.pin(self.start + pages.start..self.start + pages.end).is_err() {
            return 0;
        }
        placer.place(pages.start, if check() { pieces } else { &[] })
    }

    /// For a program that is stopped, or a page that it has write-protected. A board's write would
    /// land, so this one must not be lost.
    fn write_unpinned(&self, pieces: &[Piece]) -> Result<(), Unmapped> {
        let offset = pieces[0].page();
        let page = self.check(offset)?;
        for Piece { offset, bytes } in pieces {
            if let Err(error) = self.process.memory.write_all_at(bytes, self.start + offset) {
                // A program that has ended is no news.
                if error.kind() != std::io::ErrorKind::WriteZero
                    && self.check(pieces[0].offset).is_ok()
                {
                    log::warn!("a card's write to a program's page at {page:#x} is lost: {error}");
                }
                return Err(Unmapped);
            }
        }
        self.check(offset).map(drop).inspect_err(|_| {
            log::warn!(
                "a program gave up its page at {page:#x}, which could not be pinned, while a card \
                 wrote to it; if it mapped other memory there at that moment, that may hold the bytes"
            );
        })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        lock(&self.process.regions).remove(&self.number);
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
