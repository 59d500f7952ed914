//! The local bytes of a work request, and the regions that they keep registered.

use ferronic_bindings::host::limits::{MAX_MESSAGE, MAX_SGES, NARROW_SGES};
use ferronic_bindings::host::work::Sge;
use ferronic_bindings::ids::Key;

use super::{MemoryRegion, Slice};
use crate::chores::Chores;
use crate::{Card, Error, Result};

const SGES: usize = MAX_SGES as usize;
const NARROW: usize = NARROW_SGES as usize;

/// The local bytes of a work request: slices, or bytes carried inline. A queue takes 4 slices and 64 inline
/// bytes, or up to 8 and 240 if [its options](super::QpOptions::send_slices) ask for more.
///
/// It is made from a [`Slice`], an array, a slice or an iterator of them, or a whole [`MemoryRegion`].
#[derive(Clone, Copy, Debug)]
pub struct Payload<'a>(Source<'a>);

#[derive(Clone, Copy, Debug)]
enum Source<'a> {
    Empty,
    /// The usual case, which spares filling an array.
    One(Entry<'a>),
    /// A count beyond the array is reported by the post, so that building a request cannot fail.
    Many([Entry<'a>; SGES], usize),
    Inline(&'a [u8]),
}

/// A slice in the card's form.
#[derive(Clone, Copy, Debug)]
struct Entry<'a> {
    region: Option<&'a MemoryRegion>,
    sge: Sge,
}

impl<'a> Entry<'a> {
    const UNUSED: Self =
        Self { region: None, sge: Sge { address: 0, length: 0, key: Key::new(0) } };

    #[inline]
    fn new(Slice { region, address, length, key }: Slice<'a>) -> Self {
        // A length that does not fit is still too long for a message.
        Self { region, sge: Sge { address, length: length.try_into().unwrap_or(u32::MAX), key } }
    }
}

impl<'a> Payload<'a> {
    /// No bytes.
    pub const EMPTY: Self = Self(Source::Empty);

    /// Bytes for a SEND or a WRITE that are copied when it is posted, and need no region.
    #[inline]
    pub fn inline(bytes: &'a [u8]) -> Self {
        Self(Source::Inline(bytes))
    }

    #[inline]
    pub(super) fn inline_bytes(&self) -> Option<&'a [u8]> {
        if let Source::Inline(bytes) = self.0 { Some(bytes) } else { None }
    }

    /// Checks its slices for a queue that takes `most`, fills `sges` with the first, and returns their count.
    #[inline]
    pub(super) fn encode(&self, card: &Card, most: usize, sges: &mut [Sge]) -> Result<u8> {
        if matches!(self.0, Source::Many(_, count) if count > most) {
            return Err(Error::limit("slices in one work request of this queue", most as u32));
        }
        let (entries, mut total) = (self.entries(), 0);
        for entry in entries {
            if let Some(region) = entry.region {
                card.owns(region.card(), "memory region")?;
            }
            total += u64::from(entry.sge.length);
        }
        if total > MAX_MESSAGE.into() {
            return Err(Error::limit("bytes in one message", MAX_MESSAGE));
        }
        sges.iter_mut().zip(entries).for_each(|(sge, entry)| *sge = entry.sge);
        Ok(entries.len() as u8)
    }

    /// The entries that a narrow WQE has no room for, if there are any.
    pub(super) fn later_sges(&self) -> Option<[Sge; SGES - NARROW]> {
        match &self.0 {
            Source::Many(entries, count) if *count > NARROW => {
                Some(std::array::from_fn(|index| entries[NARROW + index].sge))
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn hold(&self) -> HeldRegions {
        if let Source::One(entry) = self.0 {
            return HeldRegions { first: [entry.region.cloned(), None, None, None], later: None };
        }
        let entries = self.entries();
        let region = |index: usize| entries.get(index)?.region.cloned();
        let later = entries.iter().skip(NARROW).any(|entry| entry.region.is_some());
        HeldRegions {
            first: std::array::from_fn(region),
            later: later.then(|| Box::new(std::array::from_fn(|index| region(NARROW + index)))),
        }
    }

    #[inline]
    fn entries(&self) -> &[Entry<'a>] {
        match &self.0 {
            Source::Empty | Source::Inline(_) => &[],
            Source::One(entry) => std::slice::from_ref(entry),
            Source::Many(entries, count) => &entries[..SGES.min(*count)],
        }
    }
}

impl<'a> FromIterator<Slice<'a>> for Payload<'a> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Slice<'a>>>(slices: I) -> Self {
        let mut slices = slices.into_iter();
        let Some(first) = slices.next() else { return Self::EMPTY };
        let Some(second) = slices.next() else { return first.into() };
        let (mut entries, mut count) = ([Entry::UNUSED; SGES], 0);
        for slice in [first, second].into_iter().chain(slices).take(SGES + 1) {
            if let Some(entry) = entries.get_mut(count) {
                *entry = Entry::new(slice);
            }
            count += 1;
        }
        Self(Source::Many(entries, count))
    }
}

impl<'a> From<&[Slice<'a>]> for Payload<'a> {
    #[inline]
    fn from(slices: &[Slice<'a>]) -> Self {
        slices.iter().copied().collect()
    }
}

impl<'a, const N: usize> From<[Slice<'a>; N]> for Payload<'a> {
    fn from(slices: [Slice<'a>; N]) -> Self {
        slices.into_iter().collect()
    }
}

impl<'a> From<Slice<'a>> for Payload<'a> {
    #[inline]
    fn from(slice: Slice<'a>) -> Self {
        Self(Source::One(Entry::new(slice)))
    }
}

impl<'a> From<&'a MemoryRegion> for Payload<'a> {
    fn from(region: &'a MemoryRegion) -> Self {
        region.slice(..).into()
    }
}

/// The regions of a payload that has been posted.
#[derive(Default)]
pub(super) struct HeldRegions {
    first: [Option<MemoryRegion>; NARROW],
    /// Boxed, so that narrow requests do not pay for them.
    later: Option<Box<[Option<MemoryRegion>; SGES - NARROW]>>,
}

impl HeldRegions {
    /// Lets go of them without blocking.
    #[inline(always)]
    pub fn release(self, chores: &Chores) {
        let release = |region: Option<MemoryRegion>| region.map(|region| region.release(chores));
        let [first, second, third, fourth] = self.first;
        // An iterator over the array costs more than all four tests.
        let _ = (release(first), release(second), release(third), release(fourth));
        if let Some(later) = self.later {
            let _ = later.map(release);
        }
    }
}
