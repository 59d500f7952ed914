//! The memory that a client shares with its card.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use ferronic::vfio::protocol::{DMA_FILE_IO, DMA_READ, DMA_WRITE, DmaMap};
use memmap2::{MmapOptions, MmapRaw};
use rustix::io::Errno;

use super::posted::PostedWrites;
use super::watch::{Placer, Placers, Region};
use crate::{Dma, Iommu, Unmapped};

pub struct ClientMemory {
    card: usize,
    bus: Arc<Bus>,
    /// What the IOMMU maps, by first address: the last address, and the file that must stay mapped.
    ranges: BTreeMap<u64, (u64, Arc<MmapRaw>)>,
    /// QEMU sends the same file again for every page. A mapping of each would soon pass the
    /// kernel's limit on their number, so every file is mapped once, whole.
    files: HashMap<FileKey, Weak<MmapRaw>>,
    /// Likewise, a file that is read and written is kept open once.
    opened: Vec<(FileKey, Weak<File>)>,
    placers: Placers,
}

#[derive(PartialEq, Eq, Hash)]
struct FileKey {
    device: u64,
    inode: u64,
    length: u64,
    writable: bool,
}

impl FileKey {
    fn of(file: &File, writable: bool) -> io::Result<Self> {
        let about = file.metadata()?;
        Ok(Self { device: about.dev(), inode: about.ino(), length: about.len(), writable })
    }
}

/// The card's way to that memory, which is open only to a bus master.
struct Bus {
    iommu: Iommu,
    is_master: AtomicBool,
    posted: PostedWrites,
}

impl ClientMemory {
    pub fn new(card: usize, posted: PostedWrites) -> Self {
        let bus = Arc::new(Bus { iommu: Iommu::default(), is_master: false.into(), posted });
        let (ranges, files, opened, placers) = Default::default();
        Self { card, bus, ranges, files, opened, placers }
    }

    /// Makes every write so far visible to the clients.
    pub fn flush(&self) {
        self.bus.posted.flush();
    }

    pub fn placer(&mut self, sockets: [OwnedFd; 3]) -> Result<Arc<Placer>, Errno> {
        self.placers.find_or_add(sockets)
    }

    pub fn bus(&self) -> Arc<dyn Dma> {
        self.bus.clone()
    }

    pub fn set_bus_master(&self, is_master: bool) {
        self.flush();
        self.bus.is_master.store(is_master, Ordering::Relaxed);
    }

    pub fn map(&mut self, map: DmaMap, file: File) -> Result<(), Errno> {
        let DmaMap { flags, offset, address, size, .. } = map;
        let writable = is_writable(flags)?;
        let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::INVAL);
        if flags & DMA_FILE_IO != 0 {
            let file = self.keep_open(file, writable).map_err(errno)?;
            let mapped =
                self.bus.iommu.map_backed(address, (file, offset), size as usize, writable);
            return mapped.or(Err(Errno::EXIST));
        }
        let whole = self.map_file(&file, writable).map_err(errno)?;
        // Touching a page beyond the file's end would kill the server.
        if size == 0 || offset.checked_add(size).is_none_or(|end| end > whole.len() as u64) {
            return Err(Errno::INVAL);
        }
        let start = NonNull::new(whole.as_mut_ptr().wrapping_add(offset as usize));
        // SAFETY: the range lies in `whole`, which `ranges` keeps until the IOMMU has let go of it.
        unsafe { self.bus.iommu.map(address, start.ok_or(Errno::INVAL)?, size as usize, writable) }
            .map_err(|_| Errno::EXIST)?;
        self.ranges.insert(address, (address + (size - 1), whole));
        Ok(())
    }

    pub fn map_watched(&mut self, map: DmaMap, region: Region) -> Result<(), Errno> {
        let (size, writable) = (map.size as usize, is_writable(map.flags)?);
        let backing = self.bus.posted.backing(self.card, region);
        self.bus.iommu.map_backed(map.address, (backing, 0), size, writable).or(Err(Errno::EXIST))
    }

    /// Removes whatever lies in the range, which may be nothing, or parts of mappings.
    pub fn unmap(&mut self, first: u64, size: u64) {
        let Some(last) = size.checked_sub(1).map(|span| first.saturating_add(span)) else { return };
        self.flush();
        self.bus.iommu.unmap(first, size);
        self.placers.forget_unused();
        while let Some((&start, (end, whole))) = self.ranges.range(..=last).next_back()
            && *end >= first
        {
            let (end, whole) = (*end, whole.clone());
            self.ranges.remove(&start);
            if start < first {
                self.ranges.insert(start, (first - 1, whole.clone()));
            }
            if end > last {
                self.ranges.insert(last + 1, (end, whole));
            }
        }
    }

    pub fn unmap_all(&mut self) {
        self.unmap(0, u64::MAX);
        self.unmap(u64::MAX, 1);
        self.placers = Placers::default();
    }

    fn keep_open(&mut self, file: File, writable: bool) -> io::Result<Arc<File>> {
        let key = FileKey::of(&file, writable)?;
        self.opened.retain(|(_, file)| file.strong_count() > 0);
        let known = self.opened.iter().find(|(other, _)| *other == key);
        Ok(known.and_then(|(_, file)| file.upgrade()).unwrap_or_else(|| {
            let file = Arc::new(file);
            self.opened.push((key, Arc::downgrade(&file)));
            file
        }))
    }

    fn map_file(&mut self, file: &File, writable: bool) -> io::Result<Arc<MmapRaw>> {
        let key = FileKey::of(file, writable)?;
        if let Some(whole) = self.files.get(&key).and_then(Weak::upgrade) {
            return Ok(whole);
        }
        let mut options = MmapOptions::new();
        options.len(key.length as usize);
        let whole = if writable { options.map_raw(file) } else { options.map_raw_read_only(file) };
        let whole = Arc::new(whole?);
        if self.files.len() > 2 * self.ranges.len() {
            self.files.retain(|_, mapping| mapping.strong_count() > 0);
        }
        self.files.insert(key, Arc::downgrade(&whole));
        Ok(whole)
    }
}

/// A mapping must give some right.
fn is_writable(flags: u32) -> Result<bool, Errno> {
    (flags & (DMA_READ | DMA_WRITE) != 0).then_some(flags & DMA_WRITE != 0).ok_or(Errno::INVAL)
}

impl Drop for ClientMemory {
    fn drop(&mut self) {
        // The simulation may hold the bus for longer.
        self.unmap_all();
    }
}

impl Bus {
    fn iommu(&self) -> Result<&Iommu, Unmapped> {
        self.is_bus_master().then_some(&self.iommu).ok_or(Unmapped)
    }
}

impl Dma for Bus {
    fn is_bus_master(&self) -> bool {
        self.is_master.load(Ordering::Relaxed)
    }

    fn read(&self, iova: u64, buffer: &mut [u8]) -> Result<(), Unmapped> {
        self.iommu()?.read(iova, buffer)
    }

    fn write(&self, iova: u64, data: &[u8]) -> Result<(), Unmapped> {
        let iommu = self.iommu()?;
        if !iommu.posts_writes(iova) {
            self.posted.flush();
        }
        iommu.write(iova, data)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    fn map(
        memory: &mut ClientMemory,
        file: &File,
        address: u64,
        offset: u64,
        size: u64,
    ) -> Result<(), Errno> {
        let map = DmaMap { argsz: 32, flags: DMA_READ | DMA_WRITE, offset, address, size };
        memory.map(map, file.try_clone().unwrap())
    }

    fn four_pages() -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len(0x4000).unwrap();
        file
    }

    #[test]
    fn only_a_bus_master_reaches_the_file_and_only_inside_it() {
        let (mut memory, file) = (ClientMemory::new(0, PostedWrites::default()), four_pages());
        assert_eq!(map(&mut memory, &file, 0x8000, 0x3000, 0x2000), Err(Errno::INVAL));
        assert_eq!(map(&mut memory, &file, 0x8000, u64::MAX, 2), Err(Errno::INVAL));
        map(&mut memory, &file, 0x8000, 0x3000, 0x1000).unwrap();
        assert_eq!(map(&mut memory, &file, 0x8000, 0, 0x1000), Err(Errno::EXIST));

        assert_eq!(memory.bus().write(0x8010, b"no"), Err(Unmapped));
        memory.set_bus_master(true);
        memory.bus().write(0x8012, b"yes").unwrap();
        let mut written = [1; 5];
        file.read_exact_at(&mut written, 0x3010).unwrap();
        assert_eq!(&written, b"\0\0yes");
    }

    #[test]
    fn a_file_that_is_not_mapped_is_reached_only_in_its_ranges_and_kept_open_once() {
        let (mut memory, file) = (ClientMemory::new(0, PostedWrites::default()), four_pages());
        memory.set_bus_master(true);
        for (address, rights) in [(0x1000, DMA_WRITE), (0x5000, DMA_WRITE), (0x9000, DMA_READ)] {
            let flags = rights | DMA_FILE_IO;
            let map = DmaMap { argsz: 32, flags, offset: 0x2000, address, size: 0x3000 };
            memory.map(map, file.try_clone().unwrap()).unwrap();
        }
        assert_eq!(memory.opened.len(), 2, "one for writing, and one for reading");
        memory.unmap(0x1000, 0x1000);
        let (bus, mut bytes) = (memory.bus(), [0; 11]);
        bus.write(0x2005, b"eleven long").unwrap();
        bus.read(0xA005, &mut bytes).unwrap();
        assert_eq!(&bytes, b"eleven long");
        assert_eq!([0x1005, 0x4005, 0xA005].map(|at| bus.write(at, b"no")), [Err(Unmapped); 3]);
        assert_eq!(bus.read(0x3000, &mut bytes), Err(Unmapped), "the file ends there");
        memory.unmap_all();
        assert!(memory.opened.iter().all(|(_, file)| file.strong_count() == 0));
    }

    #[test]
    fn a_file_is_mapped_once_and_for_as_long_as_any_part_is_in_use() {
        let (mut memory, file) = (ClientMemory::new(0, PostedWrites::default()), four_pages());
        memory.set_bus_master(true);
        map(&mut memory, &file, 0x1000, 0, 0x3000).unwrap();
        map(&mut memory, &file, 0x9000, 0x3000, 0x1000).unwrap();
        let [whole] = &memory.files.values().cloned().collect::<Vec<_>>()[..] else { panic!() };
        assert_eq!(whole.strong_count(), 2);

        memory.unmap(0x2000, 0x1000);
        memory.unmap(0, 0x2000);
        memory.unmap(0x4000, 0u64.wrapping_sub(0x4000));
        let reached =
            [0x1000, 0x2000, 0x3000, 0x9000].map(|at| memory.bus().write(at, &[1]).is_ok());
        assert_eq!((reached, whole.strong_count()), ([false, false, true, false], 1));
        memory.unmap_all();
        assert_eq!(whole.strong_count(), 0);
    }
}
