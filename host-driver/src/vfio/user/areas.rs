//! What kind of mappings a range of this process's addresses lies in.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Mutex;

use linux_raw_sys::general::{PROCFS_IOCTL_MAGIC, procmap_query, procmap_query_flags};
use rustix::ioctl::opcode;

use crate::device::PAGE_SIZE;
use crate::lock;

/// How the name of a System V segment starts.
const SEGMENT_PREFIX: &str = "/SYSV";

/// A line of `/proc/self/maps`.
#[derive(Debug, PartialEq)]
pub struct Area {
    pub range: Range<usize>,
    pub is_shared: bool,
    /// The ID of its System V segment, and its offset there.
    pub segment: Option<(c_int, usize)>,
}

impl Area {
    fn parse(line: &str) -> Option<Self> {
        let hex = |word| usize::from_str_radix(word, 16).ok();
        let mut words = line.split_ascii_whitespace();
        let (start, end) = words.next()?.split_once('-')?;
        let (rights, offset, inode) = (words.next()?, words.next()?, words.nth(1)?);
        let is_segment = words.next().is_some_and(|name| name.starts_with(SEGMENT_PREFIX));
        Some(Self {
            range: hex(start)?..hex(end)?,
            is_shared: rights.ends_with('s'),
            segment: inode.parse().ok().zip(hex(offset)).filter(|_| is_segment),
        })
    }
}

/// `/proc/self/maps`, which stays readable after a `chroot`.
pub struct Maps(Mutex<File>);

impl Maps {
    pub fn open() -> io::Result<Self> {
        File::open("/proc/self/maps").map(Mutex::new).map(Self)
    }

    /// The areas that meet `range`, each with its part of it. Together those parts are all of it.
    pub fn split(&self, range: Range<usize>) -> io::Result<Vec<(Area, Range<usize>)>> {
        let file = lock(&self.0);
        let (mut parts, mut next) = (Vec::new(), range.start);
        while next < range.end {
            let area = query(&file, next).or_else(|_| search(&file, next))?;
            let part = next..area.range.end.min(range.end);
            next = part.end;
            parts.push((area, part));
        }
        Ok(parts)
    }
}

/// Asks for the area at `address`, which Linux 6.11 answers however many there are.
fn query(maps: &File, address: usize) -> io::Result<Area> {
    const PROCMAP_QUERY: u32 = opcode::read_write::<procmap_query>(PROCFS_IOCTL_MAGIC, 17) as _;
    let mut name = [0u8; libc::PATH_MAX as usize];
    // SAFETY: zero is valid in every field.
    let mut query: procmap_query = unsafe { std::mem::zeroed() };
    (query.size, query.query_addr) = (size_of::<procmap_query>() as u64, address as u64);
    (query.vma_name_addr, query.vma_name_size) = (name.as_mut_ptr() as u64, name.len() as u32);
    // SAFETY: the kernel writes only the query and the name, within their sizes.
    if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let segment = (query.inode as c_int, query.vma_offset as usize);
    Ok(Area {
        range: query.vma_start as usize..query.vma_end as usize,
        is_shared: query.vma_flags & procmap_query_flags::PROCMAP_QUERY_VMA_SHARED as u64 != 0,
        segment: name.starts_with(SEGMENT_PREFIX.as_bytes()).then_some(segment),
    })
}

/// Reads every line up to that of the area at `address`.
fn search(mut maps: &File, address: usize) -> io::Result<Area> {
    maps.rewind()?;
    for line in BufReader::new(maps).split(b'\n') {
        let area = Area::parse(&String::from_utf8_lossy(&line?));
        if let Some(area) = area.filter(|area| area.range.contains(&address)) {
            return Ok(area);
        }
    }
    Err(io::Error::from_raw_os_error(libc::EFAULT))
}

/// Whether these pages hold constants or variables of the program itself. A library's can be unmapped.
pub fn is_static(pages: &Range<usize>) -> bool {
    unsafe extern "C" fn holds(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        pages: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes an object with its headers, and passes on our own pointer.
        let (base, headers, pages) = unsafe {
            let object = &*object;
            let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            (object.dlpi_addr as usize, headers, &*pages.cast::<Range<usize>>())
        };
        let mut segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let is_held = segments.any(|segment| {
            let start = base.wrapping_add(segment.p_vaddr as usize);
            let end = (start + segment.p_memsz as usize).next_multiple_of(PAGE_SIZE);
            start - start % PAGE_SIZE <= pages.start && pages.end <= end
        });
        // The program comes first, and either result ends the loader's walk.
        if is_held { 1 } else { -1 }
    }
    // SAFETY: `holds` only reads the range, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(holds), (&raw const *pages).cast_mut().cast()) == 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_gives_the_same_area_as_the_query() {
        let pages = memmap2::MmapRaw::map_raw(&crate::dma::pages(2 * PAGE_SIZE).unwrap()).unwrap();
        let (maps, start) = (Maps::open().unwrap(), pages.as_ptr().addr());
        let area = || Area { range: start..start + pages.len(), is_shared: true, segment: None };
        let second = start + PAGE_SIZE..start + pages.len();
        assert_eq!(search(&lock(&maps.0), second.start).unwrap(), area());
        assert_eq!(maps.split(second.clone()).unwrap(), [(area(), second)]);
        assert_eq!(maps.split(0..1).unwrap_err().raw_os_error(), Some(libc::EFAULT));
    }

    #[test]
    fn a_segment_is_known_by_its_name() {
        let area = |is_shared, segment| Some(Area { range: 0x1000..0x3000, is_shared, segment });
        let segment = "1000-3000 rw-s 00002000 00:01 17    /SYSV00000000 (deleted)";
        assert_eq!(Area::parse(segment), area(true, Some((17, 0x2000))));
        assert_eq!(Area::parse("1000-3000 r--s 00002000 fe:00 17    /a file"), area(true, None));
        assert_eq!(Area::parse("1000-3000 rw-p 00000000 00:00 0 "), area(false, None));
    }
}
