//! A second mapping of shared pages, which keeps them whatever the program does with its own.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{io, ptr};

use super::areas::Area;

/// Dropping it leaks the mapping, since the card might still reach that address.
pub enum Alias {
    Pages(Range<usize>),
    /// A whole System V segment, and the offset of the pages in it.
    Segment(usize, usize),
}

impl Alias {
    /// Maps `part` of a shared `area` again.
    pub fn new(area: &Area, part: &Range<usize>, writable: bool) -> io::Result<Self> {
        // `mremap` refuses huge pages. `shmat` takes them, but checks the caller's rights anew.
        Self::of_pages(part).or_else(|error| {
            let (id, offset) = area.segment.ok_or(error)?;
            Self::of_segment(id, offset + (part.start - area.range.start), writable)
        })
    }

    fn of_pages(pages: &Range<usize>) -> io::Result<Self> {
        let (old, length) = (pages.start as *mut c_void, pages.len());
        // SAFETY: with an old size of zero, this only adds a mapping at an unused address.
        let start = mapped(unsafe { libc::mremap(old, 0, length, libc::MREMAP_MAYMOVE) })?;
        Ok(Self::Pages(start..start + length))
    }

    fn of_segment(id: c_int, offset: usize, writable: bool) -> io::Result<Self> {
        let flags = if writable { 0 } else { libc::SHM_RDONLY };
        // SAFETY: this only adds a mapping at an unused address.
        Ok(Self::Segment(mapped(unsafe { libc::shmat(id, ptr::null(), flags) })?, offset))
    }

    /// Where the pages are.
    pub fn address(&self) -> usize {
        match self {
            Self::Pages(pages) => pages.start,
            Self::Segment(start, offset) => start + offset,
        }
    }

    /// The card must no longer reach it.
    pub fn remove(self) {
        // SAFETY: the mapping is this one's own, and nothing refers to it.
        unsafe {
            match self {
                Self::Pages(pages) => libc::munmap(pages.start as *mut c_void, pages.len()),
                Self::Segment(start, _) => libc::shmdt(start as *const c_void),
            }
        };
    }
}

fn mapped(start: *mut c_void) -> io::Result<usize> {
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start as usize) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::PAGE_SIZE;
    use crate::vfio::user::areas::Maps;

    #[test]
    fn a_segment_that_is_marked_for_removal_is_attached_again() {
        // SAFETY: the segment is this test's own, and has two pages.
        unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, 2 * PAGE_SIZE, 0o600);
            let start = mapped(libc::shmat(id, ptr::null(), 0)).unwrap();
            libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
            ((start + PAGE_SIZE) as *mut u8).write(7);
            assert_eq!(
                Maps::open().unwrap().split(start..start + 1).unwrap()[0].0.segment,
                Some((id, 0))
            );
            let alias = Alias::of_segment(id, PAGE_SIZE, false).unwrap();
            libc::shmdt(start as *const c_void);
            assert_eq!((alias.address() as *const u8).read(), 7);
            alias.remove();
        }
    }
}
