//! A disk with a volatile cache, which can crash, fail and be slow in simulated time.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ferronic::rnbd::storage::{Geometry, Storage};
use ferronic::rnbd::{Export, OpenMode};
use ferronic::rtrs::{Buffer, ServerOptions};

use super::{DISK, Site};

const SECTOR: usize = 512;

#[derive(Clone)]
pub struct Volatile(Arc<Mutex<State>>);

pub struct State {
    pub geometry: Geometry,
    /// What reads see, and what a crash leaves.
    pub cache: Vec<u8>,
    pub platter: Vec<u8>,
    /// For each sector, whether the next sync writes it.
    dirty: Vec<bool>,
    /// The sectors that were dirty when the running sync was asked for. It need write no others.
    syncing: Option<Vec<bool>>,
    pub record: Vec<u8>,
    durable_record: Vec<u8>,
    pub keeps_record: bool,
    pub sync_time: Duration,
    /// How long the next calls that are not syncs take, the first last. Later ones take a random time
    /// up to `jitter`.
    pub io_times: Vec<Duration>,
    pub jitter: Duration,
    /// As in Linux, a sync that fails leaves its pages clean, and the next one succeeds.
    pub fails_next_sync: bool,
    pub write_error: Option<i32>,
    /// What it says that it has left in its cache for each range that it zeroes.
    pub zeroing_dirties: u64,
    /// The name of each call so far.
    pub calls: Vec<&'static str>,
    random: fastrand::Rng,
}

impl Volatile {
    pub fn new(contents: &[u8]) -> Self {
        let size = contents.len() as u64;
        Self(Arc::new(Mutex::new(State {
            geometry: Geometry { identity: [1; 16], size, logical_block: 512, physical_block: 512 },
            cache: contents.into(),
            platter: contents.into(),
            dirty: vec![false; contents.len().div_ceil(SECTOR)],
            syncing: None,
            record: Vec::new(),
            durable_record: Vec::new(),
            keeps_record: true,
            sync_time: Duration::ZERO,
            io_times: Vec::new(),
            jitter: Duration::ZERO,
            fails_next_sync: false,
            write_error: None,
            zeroing_dirties: 0,
            calls: Vec::new(),
            random: fastrand::Rng::with_seed(size),
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn export(&self) -> Export {
        Export::of(DISK, Arc::new(self.clone()), OpenMode::ReadWrite).unwrap()
    }

    /// Three cards, of which the second serves this disk.
    pub fn site(&self) -> Site {
        let mut site = Site::with_three_cards(&ServerOptions::default(), &[]);
        site.restart(self.export());
        site
    }

    /// The power fails. Each dirty sector, and the record, has reached the platter if `is_kept` says
    /// so. It returns whether the record is intact.
    pub fn crash(&self, mut is_kept: impl FnMut() -> bool) -> bool {
        let state = &mut *self.state();
        let kept: Vec<_> = state.dirty.iter().map(|&is_dirty| is_dirty && is_kept()).collect();
        state.write_back(&kept);
        state.cache = state.platter.clone();
        state.dirty.fill(false);
        let is_intact = state.record == state.durable_record || is_kept();
        if is_intact {
            state.durable_record = state.record.clone();
        }
        (state.record, state.syncing) = (state.durable_record.clone(), None);
        is_intact
    }

    pub fn count(&self, call: &str) -> usize {
        self.state().calls.iter().filter(|&&name| name == call).count()
    }

    fn change(&self, call: &'static str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut state, start) = (self.state(), offset as usize);
        state.calls.push(call);
        if let Some(errno) = state.write_error {
            return Err(io::Error::from_raw_os_error(errno));
        }
        state.cache[start..][..bytes.len()].copy_from_slice(bytes);
        state.dirty[start / SECTOR..(start + bytes.len()).div_ceil(SECTOR)].fill(true);
        Ok(())
    }
}

impl State {
    fn write_back(&mut self, sectors: &[bool]) {
        let pairs = self.platter.chunks_mut(SECTOR).zip(self.cache.chunks(SECTOR));
        for ((platter, cache), _) in pairs.zip(sectors).filter(|(_, is_chosen)| **is_chosen) {
            platter.copy_from_slice(cache);
        }
    }
}

impl Storage for Volatile {
    fn geometry(&self) -> Geometry {
        self.state().geometry
    }

    fn read(&self, offset: u64, data: &Buffer) -> io::Result<()> {
        let mut state = self.state();
        state.calls.push("read");
        data.write(0, &state.cache[offset as usize..][..data.len()]);
        Ok(())
    }

    fn write(&self, offset: u64, data: &Buffer) -> io::Result<()> {
        self.change("write", offset, &data.to_vec())
    }

    fn zero(&self, range: Range<u64>, keep_space: bool) -> io::Result<u64> {
        let call = if keep_space { "allocate" } else { "zero" };
        self.change(call, range.start, &vec![0; (range.end - range.start) as usize])?;
        Ok(self.state().zeroing_dirties)
    }

    fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.change("discard", range.start, &vec![0; (range.end - range.start) as usize])
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.state();
        state.calls.push("sync");
        let sectors = state.syncing.take().unwrap_or_else(|| state.dirty.clone());
        state.dirty.iter_mut().zip(&sectors).for_each(|(dirty, synced)| *dirty &= !synced);
        if std::mem::take(&mut state.fails_next_sync) {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        state.write_back(&sectors);
        state.durable_record = state.record.clone();
        Ok(())
    }

    fn load_record(&self) -> Vec<u8> {
        self.state().record.clone()
    }

    fn store_record(&self, record: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        if state.keeps_record {
            state.record = record.into();
        }
        Ok(())
    }

    fn sync_record(&self) -> io::Result<()> {
        let state = &mut *self.state();
        state.durable_record = state.record.clone();
        Ok(())
    }

    fn delay(&self, is_sync: bool) -> Duration {
        let state = &mut *self.state();
        if is_sync {
            state.syncing = Some(state.dirty.clone());
            return state.sync_time;
        }
        state.io_times.pop().unwrap_or_else(|| state.jitter.mul_f64(state.random.f64()))
    }
}
