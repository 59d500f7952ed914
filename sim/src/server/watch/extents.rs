//! Where the pages of a region are now, after its process has moved some and given others up.

use std::ops::Range;

use ferronic::vfio::userfaultfd::Change;

/// In the order of their offsets.
pub struct Extents(Vec<Extent>);

struct Extent {
    /// Of its first byte in the region.
    offset: u64,
    addresses: Range<u64>,
}

impl Extents {
    pub fn new(addresses: Range<u64>) -> Self {
        Self(vec![Extent { offset: 0, addresses }])
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let extent = self.0[..self.0.partition_point(|it| it.offset <= offset)].last()?;
        let address = extent.addresses.start.checked_add(offset - extent.offset)?;
        extent.addresses.contains(&address).then_some(address)
    }

    pub fn apply(&mut self, Change { range, moved_to }: &Change) {
        let common =
            |it: &Extent| it.addresses.start.max(range.start)..it.addresses.end.min(range.end);
        if self.0.iter().all(|extent| common(extent).is_empty()) {
            return;
        }
        for extent in std::mem::take(&mut self.0) {
            let (hit, Range { start, end }) = (common(&extent), extent.addresses.clone());
            if hit.is_empty() {
                self.0.push(extent);
                continue;
            }
            let mut keep = |old: Range<u64>, now: u64| {
                let addresses = now..now.saturating_add(old.end - old.start);
                if !addresses.is_empty() {
                    self.0.push(Extent { offset: extent.offset + (old.start - start), addresses });
                }
            };
            keep(start..hit.start, start);
            if let Some(to) = moved_to {
                keep(hit.clone(), to.saturating_add(hit.start - range.start));
            }
            keep(hit.end..end, hit.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_followed_until_they_are_gone() {
        let mut extents = Extents::new(10..15);
        let mut after = |range, moved_to| {
            extents.apply(&Change { range, moved_to });
            [0, 1, 2, 3, 4, 5].map(|offset| extents.address_of(offset).unwrap_or(0))
        };
        assert_eq!(after(15..20, None), [10, 11, 12, 13, 14, 0]);
        assert_eq!(after(11..12, None), [10, 0, 12, 13, 14, 0]);
        assert_eq!(after(8..14, Some(28)), [30, 0, 32, 33, 14, 0]);
        assert_eq!(after(8..14, None), [30, 0, 32, 33, 14, 0]);
        assert_eq!(after(33..34, Some(11)), [30, 0, 32, 11, 14, 0]);
        assert_eq!(after(0..31, None), [0, 0, 32, 0, 0, 0]);
    }
}
