//! What is left of a region, after its process has given some pages up.

use std::ops::Range;

/// Addresses, in rising order.
pub struct Extents(Vec<Range<u64>>);

impl Extents {
    pub fn new(addresses: Range<u64>) -> Self {
        Self(vec![addresses])
    }

    pub fn contains(&self, address: u64) -> bool {
        let next = self.0.partition_point(|extent| extent.end <= address);
        self.0.get(next).is_some_and(|extent| extent.contains(&address))
    }

    pub fn within(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let common = |extent: &Range<u64>| extent.start.max(range.start)..extent.end.min(range.end);
        self.0.iter().map(common).filter(|part| !part.is_empty())
    }

    pub fn remove(&mut self, range: &Range<u64>) {
        if self.within(range).next().is_some() {
            let rest = |it: &Range<u64>| {
                [it.start..it.end.min(range.start), it.start.max(range.end)..it.end]
            };
            self.0 = self.0.iter().flat_map(rest).filter(|part| !part.is_empty()).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_pages_that_were_given_up_are_gone() {
        let mut extents = Extents::new(10..15);
        let mut after = |range| {
            extents.remove(&range);
            (0..20).filter(|&address| extents.contains(address)).collect::<Vec<_>>()
        };
        assert_eq!(after(15..20), [10, 11, 12, 13, 14]);
        assert_eq!(after(11..12), [10, 12, 13, 14]);
        assert_eq!(after(14..16), [10, 12, 13]);
        assert_eq!(after(8..13), [13]);
        assert_eq!(after(0..31), [0; 0]);
    }
}
