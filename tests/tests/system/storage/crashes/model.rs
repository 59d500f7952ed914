//! What each byte of a disk may hold, going only by what its clients have been told.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Promise {
    /// It has no answer, or has failed, or is a trim. Each of its bytes may or may not be there.
    None,
    /// It has been answered, so reads must see it for as long as its session lasts.
    Visible,
    /// It has been flushed, so no crash may lose it.
    Durable,
}

struct Change {
    start: usize,
    bytes: Vec<u8>,
    promise: Promise,
}

/// Changes are numbered in the order in which they were sent, which is the one in which those that
/// overlap must take effect.
pub struct Model(Vec<Change>);

impl Model {
    pub fn new(contents: &[u8]) -> Self {
        Self(vec![Change { start: 0, bytes: contents.into(), promise: Promise::Durable }])
    }

    /// The number of the next change.
    pub fn next(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, start: usize, bytes: &[u8]) -> usize {
        self.0.push(Change { start, bytes: bytes.into(), promise: Promise::None });
        self.0.len() - 1
    }

    pub fn promise(&mut self, change: usize, promise: Promise) {
        self.0[change].promise = promise;
    }

    /// The changes that a flush sent now would cover.
    pub fn unflushed(&self) -> Vec<usize> {
        (0..self.next()).filter(|&change| self.0[change].promise == Promise::Visible).collect()
    }

    /// Each byte must come from the last change before `before` that has the `promise`, or from a
    /// later one.
    #[track_caller]
    pub fn check(&self, range: Range<usize>, found: &[u8], before: usize, promise: Promise) {
        let mut open: Vec<_> = found.iter().copied().map(Some).collect();
        for (number, change) in self.0[..before].iter().enumerate().rev() {
            let end = change.start + change.bytes.len();
            for at in range.start.max(change.start)..range.end.min(end) {
                let (byte, expected) =
                    (&mut open[at - range.start], change.bytes[at - change.start]);
                byte.take_if(|byte| *byte == expected);
                assert!(
                    byte.is_none() || change.promise < promise,
                    "byte {at} is {byte:?}, but change {number} to {}..{end} made it {expected} and is {:?}",
                    change.start,
                    change.promise
                );
            }
        }
    }
}
