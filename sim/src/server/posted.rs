//! Gathers the cards' writes to private pages, since each placement is an exchange with a client.
//!
//! No client can tell that they wait. They are placed in order, and before any other write, a read
//! of their addresses, an interrupt, an unmapping, the answer to a read of the BAR, and a frame's
//! leaving the simulator.

use std::sync::{Arc, Mutex};

use ferronic::vfio::protocol::MAX_PIECES;

use super::watch::{Piece, Region, lock};
use crate::Unmapped;
use crate::iommu::{Backing, split_last_word};

/// The most that one placement pins. Its offsets have 16 bits.
const SPAN: u64 = 1 << 16;
/// The most slices of simulation for which a write waits.
const MAX_SLICES: u32 = 32;

/// All cards share it, as clones do, so that no card's completion overtakes another's data.
#[derive(Clone, Default)]
pub struct PostedWrites(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    bursts: Vec<Burst>,
    /// Whether the present slice has added to it, and how many earlier ones have.
    has_grown: bool,
    slices: u32,
}

/// Consecutive writes of one card, which fit one placement.
struct Burst {
    card: usize,
    region: Arc<Region>,
    pieces: Vec<Piece>,
}

/// A region, as one card's IOMMU reaches it.
struct PostedRegion {
    card: usize,
    region: Arc<Region>,
    posted: PostedWrites,
}

impl PostedWrites {
    pub fn backing(&self, card: usize, region: Region) -> Arc<dyn Backing> {
        Arc::new(PostedRegion { card, region: Arc::new(region), posted: self.clone() })
    }

    pub fn flush(&self) {
        let Queue { bursts, .. } = std::mem::take(&mut *lock(&self.0));
        bursts.iter().for_each(|burst| burst.region.write(&burst.pieces));
    }

    /// Flushes, unless the writes are still streaming in.
    pub fn end_slice(&self) {
        let mut queue = lock(&self.0);
        queue.slices += 1;
        if !std::mem::take(&mut queue.has_grown) || queue.slices >= MAX_SLICES {
            drop(queue);
            self.flush();
        }
    }
}

impl PostedRegion {
    fn post(&self, piece: Piece) {
        let mut queue = lock(&self.posted.0);
        queue.has_grown = true;
        let takes_it = |burst: &&mut Burst| {
            let start = burst.pieces[0].page();
            Arc::ptr_eq(&burst.region, &self.region)
                && (start..start + SPAN).contains(&piece.offset)
                && burst.pieces.len() < MAX_PIECES
        };
        match queue.bursts.iter_mut().rfind(|burst| burst.card == self.card).filter(takes_it) {
            Some(burst) => burst.pieces.push(piece),
            None => {
                let (card, region) = (self.card, self.region.clone());
                queue.bursts.push(Burst { card, region, pieces: vec![piece] });
            }
        }
    }
}

impl Backing for PostedRegion {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Unmapped> {
        // Another region may have the same pages.
        let address = self.region.start + offset;
        let may_hold_it = |burst: &Burst| {
            address.wrapping_sub(burst.region.start + burst.pieces[0].page()) < SPAN
        };
        if lock(&self.posted.0).bursts.iter().any(may_hold_it) {
            self.posted.flush();
        }
        self.region.read(offset, buffer)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), Unmapped> {
        self.region.address_of(offset)?;
        let (body, word) = split_last_word(data);
        for (offset, bytes) in [(offset, body), (offset + body.len() as u64, word)] {
            if !bytes.is_empty() {
                self.post(Piece { offset, bytes: bytes.to_vec() });
            }
        }
        Ok(())
    }

    fn posts_writes(&self) -> bool {
        true
    }
}
