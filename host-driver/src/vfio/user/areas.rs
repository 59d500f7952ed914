//! What kind of mappings a range of this process's addresses lies in.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::ops::Range;
use std::sync::Mutex;

use crate::device::PAGE_SIZE;
use crate::lock;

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
        let is_segment = words.next().is_some_and(|name| name.starts_with("/SYSV"));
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
        let mut file = lock(&self.0);
        file.rewind()?;
        let (mut parts, mut next) = (Vec::new(), range.start);
        for line in BufReader::new(&*file).split(b'\n') {
            let area = Area::parse(&String::from_utf8_lossy(&line?));
            if let Some(area) = area.filter(|area| area.range.contains(&next)) {
                let part = next..area.range.end.min(range.end);
                next = part.end;
                parts.push((area, part));
            }
            if next == range.end {
                return Ok(parts);
            }
        }
        Err(io::Error::from_raw_os_error(libc::EFAULT))
    }
}

/// Whether these pages hold constants or variables of the program, or of one of its libraries.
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
        c_int::from(segments.any(|segment| {
            let start = base.wrapping_add(segment.p_vaddr as usize);
            let end = (start + segment.p_memsz as usize).next_multiple_of(PAGE_SIZE);
            start - start % PAGE_SIZE <= pages.start && pages.end <= end
        }))
    }
    // SAFETY: `holds` only reads the range, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(holds), (&raw const *pages).cast_mut().cast()) != 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_is_known_by_its_name() {
        let area = |is_shared, segment| Some(Area { range: 0x1000..0x3000, is_shared, segment });
        let segment = "1000-3000 rw-s 00002000 00:01 17    /SYSV00000000 (deleted)";
        assert_eq!(Area::parse(segment), area(true, Some((17, 0x2000))));
        assert_eq!(Area::parse("1000-3000 r--s 00002000 fe:00 17    /a file"), area(true, None));
        assert_eq!(Area::parse("1000-3000 rw-p 00000000 00:00 0 "), area(false, None));
    }
}
