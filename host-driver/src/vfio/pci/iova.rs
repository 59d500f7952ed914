//! Finds I/O virtual addresses that both the IOMMU and the card can use, and maps memory there.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

use ferronic_bindings::host::limits::IOVA_BITS;
use vfio_bindings::bindings::vfio::{
    VFIO_BASE, VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE, VFIO_IOMMU_INFO_CAPS,
    VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, VFIO_TYPE, vfio_iommu_type1_dma_map,
    vfio_iommu_type1_dma_unmap,
};
use vfio_ioctls::VfioContainer;
use zerocopy::{FromBytes, IntoBytes};

use crate::device::{HostMemory, PAGE_SIZE};

const IOMMU_GET_INFO: u32 = (VFIO_TYPE as u32) << 8 | (VFIO_BASE + 12);
const IOMMU_MAP_DMA: u32 = (VFIO_TYPE as u32) << 8 | (VFIO_BASE + 13);
const IOMMU_UNMAP_DMA: u32 = (VFIO_TYPE as u32) << 8 | (VFIO_BASE + 14);
/// Starting above 4 GiB makes an address that lost its upper half fault, and not hit other memory.
const WANTED: Range<u64> = 1 << 32..1 << IOVA_BITS;

/// `struct vfio_iommu_type1_info`, which its chain of capabilities follows.
#[derive(FromBytes)]
#[repr(C)]
struct Info {
    _argsz: u32,
    flags: u32,
    _page_sizes: u64,
    first_capability: u32,
}

/// `struct vfio_info_cap_header`.
#[derive(FromBytes)]
#[repr(C)]
struct Capability {
    id: u16,
    _version: u16,
    next: u32,
}

/// The largest stretch of addresses that the IOMMU translates and nothing has reserved.
pub(super) fn usable_range(container: &VfioContainer) -> io::Result<Range<u64>> {
    let mut info = [0u32; 1024];
    info[0] = size_of_val(&info) as u32;
    // SAFETY: the kernel writes no more than the size that the first word gives.
    if unsafe { libc::ioctl(container.as_raw_fd(), IOMMU_GET_INFO as _, info.as_mut_ptr()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    largest_range(info.as_bytes()).ok_or_else(|| {
        io::Error::other("the kernel reports none above 4 GiB; it must be Linux 5.4 or newer")
    })
}

/// Pins and maps memory. `vfio-ioctls` cannot map pages that are read-only.
///
/// # Safety
/// As for [`Device::map`](crate::Device::map).
pub(super) unsafe fn map(container: &OwnedFd, iova: u64, memory: HostMemory) -> io::Result<()> {
    let map = |flags| {
        let request = vfio_iommu_type1_dma_map {
            argsz: size_of::<vfio_iommu_type1_dma_map>() as u32,
            flags,
            vaddr: memory.start.as_ptr() as u64,
            iova,
            size: memory.length as u64,
        };
        // SAFETY: the kernel only reads the request, and the caller vouches for the memory.
        let status = unsafe { libc::ioctl(container.as_raw_fd(), IOMMU_MAP_DMA as _, &request) };
        if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // Writable comes first: a page pinned for reading is left behind by a later copy-on-write.
    match map(VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE) {
        Err(error) if !memory.writable && error.raw_os_error() == Some(libc::EFAULT) => {
            map(VFIO_DMA_MAP_FLAG_READ)
        }
        outcome => outcome,
    }
}

/// Undoes one [`map`], which another process may have made.
pub(super) fn unmap(container: &OwnedFd, iova: u64, length: usize) -> io::Result<()> {
    let (argsz, size) = (size_of::<vfio_iommu_type1_dma_unmap>() as u32, length as u64);
    let mut request = vfio_iommu_type1_dma_unmap { argsz, iova, size, ..Default::default() };
    // SAFETY: the kernel reads the request, and writes only its size.
    if unsafe { libc::ioctl(container.as_raw_fd(), IOMMU_UNMAP_DMA as _, &mut request) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let absent = || io::Error::new(io::ErrorKind::NotFound, "it is not all mapped");
    if request.size == size { Ok(()) } else { Err(absent()) }
}

fn largest_range(info: &[u8]) -> Option<Range<u64>> {
    let (Info { flags, first_capability, .. }, _) = Info::read_from_prefix(info).ok()?;
    let mut offset = if flags & VFIO_IOMMU_INFO_CAPS != 0 { first_capability } else { 0 };
    while offset != 0 {
        let (capability, body) = Capability::read_from_prefix(info.get(offset as usize..)?).ok()?;
        if u32::from(capability.id) == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE {
            let ([count, _], ranges) = <[u32; 2]>::read_from_prefix(body).ok()?;
            let ranges = ranges.chunks_exact(16).take(count as usize);
            return ranges
                .filter_map(|range| clip(<[u64; 2]>::read_from_bytes(range).ok()?))
                .max_by_key(|range| range.end - range.start);
        }
        offset = capability.next;
    }
    None
}

/// The wanted whole pages from `first` to `last`, both included.
fn clip([first, last]: [u64; 2]) -> Option<Range<u64>> {
    let page = PAGE_SIZE as u64;
    let start = first.clamp(WANTED.start, WANTED.end).next_multiple_of(page);
    let end = last.saturating_add(1).min(WANTED.end) / page * page;
    (start < end).then_some(start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kernel's answer, with another capability ahead of the ranges.
    fn info(ranges: &[[u64; 2]]) -> Vec<u8> {
        let head =
            [4096, 3, 4096, 0, 24, 0, 0x1_0003, 36, 65535, 0x1_0001, 0, ranges.len() as u32, 0];
        [head.as_bytes(), ranges.as_bytes()].concat()
    }

    #[test]
    fn the_range_avoids_reserved_windows_and_fits_the_card() {
        let intel = [[0, 0xFEDF_FFFF], [0xFEF0_0000, (1 << 39) - 1]];
        assert_eq!(largest_range(&info(&intel)), Some(1 << 32..1 << 39));
        let amd = [[0, 0xFEDF_FFFF], [0xFEF0_0000, 0xFC_FFFF_FFFF], [1 << 40, u64::MAX]];
        assert_eq!(largest_range(&info(&amd)), Some(1 << 40..1 << 48));
        assert_eq!(largest_range(&info(&[[0, 0xFEDF_FFFF], [1 << 50, u64::MAX]])), None);
    }
}
