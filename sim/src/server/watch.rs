//! Follows a client's private pages as it moves them or gives them up, in place of pinning them.
//!
//! The client hands over its `/proc/self/mem` and a userfaultfd. A thread of it that changes a
//! watched mapping waits until we have read the event, and we read events only between accesses.
//! So once its call has returned, no access goes to the old address.
//!
//! Linux replaces a mapping before it sends the event, and cannot make a write depend on that. Each
//! access therefore looks for a change before and after itself. A read that one overtook is thrown
//! away. Such a write may have landed in the new mapping, and can only be reported.
//!
//! Linux says only whether any change is under way, not where. So nothing is accessed or newly
//! watched until there is a moment with none.

mod extents;

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use ferronic::vfio::protocol::{self, DmaMap, Watch};
use ferronic::vfio::userfaultfd::{PageState, Userfaultfd};
use rustix::io::Errno;

use self::extents::Extents;
use crate::Unmapped;
use crate::iommu::Backing;

/// How long an access waits for a change to end. Unmapping gigabytes takes a part of this.
const PATIENCE: Duration = Duration::from_secs(5);
/// The same for a new region. Its client asks again, and the cards run meanwhile.
const WATCH_PATIENCE: Duration = Duration::from_millis(100);
/// How long to keep looking before a pause, which would miss the gap between two calls of a thread.
const SPIN: Duration = Duration::from_micros(100);
const PAUSE: Duration = Duration::from_micros(10);
/// How often an access is tried, if its page keeps moving.
const ATTEMPTS: usize = 4;

/// The watched processes, by their tokens. A mapping can have only one userfaultfd, so all cards
/// share them, as clones of this do.
#[derive(Clone, Default)]
pub struct Processes(Arc<Mutex<HashMap<u64, Weak<Process>>>>);

/// It lasts as long as its regions. Closing its userfaultfd ends the watch.
pub struct Process {
    memory: File,
    events: Userfaultfd,
    regions: Mutex<Regions>,
}

/// By their numbers.
type Regions = HashMap<u64, Extents>;

/// The pages of one request, by their offset in it.
pub struct Region {
    process: Arc<Process>,
    number: u64,
}

/// A bounded wait for a moment at which a process changes no mapping.
struct Wait {
    deadline: Instant,
    spin_until: Instant,
}

impl Wait {
    fn new(patience: Duration) -> Self {
        let now = Instant::now();
        Self { deadline: now + patience, spin_until: now }
    }
}

/// A process was still changing its mappings at the deadline, so its regions may be out of date.
struct Unsettled;

impl Processes {
    pub fn all(&self) -> Vec<Arc<Process>> {
        lock(&self.0).values().filter_map(Weak::upgrade).collect()
    }

    /// Starts to follow the pages of `map`. Only a new process's descriptors are kept. After
    /// `EAGAIN` the client may ask again.
    pub fn watch(&self, map: DmaMap, watch: Watch, fds: [OwnedFd; 2]) -> Result<Region, Errno> {
        // Our own thread would wait for itself when it next frees memory.
        if watch.process == protocol::process_token() {
            return Err(Errno::DEADLK);
        }
        let end = map.offset.checked_add(map.size).ok_or(Errno::INVAL)?;
        let process = self.find_or_add(watch.process, fds)?;
        let mut regions = lock(&process.regions);
        // An earlier change at these addresses is not about the new region.
        process.settle(&mut regions, &mut Wait::new(WATCH_PATIENCE)).or(Err(Errno::AGAIN))?;
        // Watching a part of a mapping splits it, and `mremap` then refuses the whole. Nor can a
        // part of a huge page be watched. But the client's other threads may have changed the rest
        // since it looked, so the part is the fallback.
        let is_covered = process.events.watch(watch.start, watch.size).is_ok()
            && watch.start <= map.offset
            && end - watch.start <= watch.size;
        if !is_covered {
            process.events.watch(map.offset, map.size)?;
        }
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        regions.insert(number, Extents::new(map.offset..end));
        drop(regions);
        Ok(Region { process, number })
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
    /// Lets the threads go on that wait for us.
    pub fn serve(&self) {
        self.take_changes(&mut lock(&self.regions));
    }

    fn take_changes(&self, regions: &mut Regions) -> bool {
        let changes = self.events.take_changes();
        for change in &changes {
            regions.values_mut().for_each(|extents| extents.apply(change));
        }
        !changes.is_empty()
    }

    /// Takes in the changes that have begun.
    fn settle(&self, regions: &mut Regions, wait: &mut Wait) -> Result<(), Unsettled> {
        while self.events.is_changing() {
            self.await_change(regions, wait)?;
        }
        Ok(())
    }

    /// Takes in the events that wait, or else pauses for their threads.
    fn await_change(&self, regions: &mut Regions, wait: &mut Wait) -> Result<(), Unsettled> {
        if Instant::now() >= wait.deadline {
            return Err(Unsettled);
        }
        if self.take_changes(regions) {
            wait.spin_until = Instant::now() + SPIN;
        } else if Instant::now() >= wait.spin_until {
            std::thread::sleep(PAUSE);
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
    /// Runs `access` at the present address of `offset`, and again if the page moves meanwhile. If
    /// it goes, that is an error. `overtaken` is told of an access that may have met other memory.
    fn reach(
        &self,
        offset: u64,
        mut access: impl FnMut(u64) -> Result<(), Unmapped>,
        overtaken: impl Fn(u64),
    ) -> Result<(), Unmapped> {
        let process = &*self.process;
        let regions = &mut *lock(&process.regions);
        let locate = |regions: &Regions| regions[&self.number].address_of(offset).ok_or(Unmapped);
        let wait = &mut Wait::new(PATIENCE);
        let refuse = |Unsettled| {
            log::warn!(
                "refused a card's access to a program that has been changing its mappings for \
                 {PATIENCE:?} without a pause"
            );
            Unmapped
        };
        for _ in 0..ATTEMPTS {
            let (address, state) = loop {
                let address = locate(regions)?;
                match process.events.state_of(address) {
                    PageState::Changing => process.await_change(regions, wait).map_err(refuse)?,
                    state => break (address, state),
                }
            };
            // A change has just begun, or `shmat` with `SHM_REMAP` has made one without an event.
            if state == PageState::Unwatched {
                process.settle(regions, wait).map_err(refuse)?;
                continue;
            }
            let outcome = access(address);
            if !process.events.is_changing() {
                return outcome;
            }
            let settled = process.settle(regions, wait);
            if outcome.is_ok() {
                if settled.is_ok() && locate(regions) == Ok(address) {
                    return Ok(());
                }
                overtaken(address);
            }
            settled.map_err(refuse)?;
        }
        Err(Unmapped)
    }
}

impl Backing for Region {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Unmapped> {
        let mut bytes = vec![0; buffer.len()];
        self.reach(offset, |address| self.process.memory.read(address, &mut bytes), drop)?;
        buffer.copy_from_slice(&bytes);
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), Unmapped> {
        let overtaken = |address| {
            log::warn!(
                "a program changed its mappings while a card wrote at {address:#x}; if it mapped \
                 other memory there at that moment, that may hold the {} bytes",
                data.len()
            );
        };
        self.reach(offset, |address| self.process.memory.write(address, data), overtaken)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        lock(&self.process.regions).remove(&self.number);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
