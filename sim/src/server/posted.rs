//! Gathers the cards' writes to private pages, since each placement is an exchange with a client.
//!
//! No client can tell that they wait. They are placed in order, and before any other write, any read
//! of private pages, any interrupt, any unmapping and the answer to any read of the BAR.

use std::sync::{Arc, Mutex};

use ferronic::device::PAGE_SIZE;
use ferronic::vfio::protocol::MAX_PIECES;

use super::watch::{Piece, Region, lock};
use crate::Unmapped;
use crate::iommu::{Backing, split_last_word};

/// All cards share it, as clones do, so that no card's completion overtakes another's data.
#[derive(Clone, Default)]
pub struct PostedWrites(Arc<Mutex<Vec<Burst>>>);

/// Consecutive writes of one card to one page.
struct Burst {
    card: usize,
    region: Arc<Region>,
    /// Its offset in the region.
    page: u64,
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
        for Burst { region, page, pieces, .. } in lock(&self.0).drain(..) {
            // A page that has gone since might as well have gone just after these writes.
            let _ = region.write(page, &pieces);
        }
    }
}

impl Backing for PostedRegion {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Unmapped> {
        self.posted.flush();
        self.region.read(offset, buffer)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), Unmapped> {
        self.region.address_of(offset)?;
        let start = (offset % PAGE_SIZE as u64) as u16;
        let (card, page) = (self.card, offset - u64::from(start));
        let (body, word) = split_last_word(data);
        let pieces = [(start, body), (start + body.len() as u16, word)].into_iter();
        let pieces = pieces.filter(|(_, bytes)| !bytes.is_empty());
        let pieces = pieces.map(|(start, bytes)| (start, bytes.to_vec())).collect::<Vec<_>>();

        let mut bursts = lock(&self.posted.0);
        match bursts.iter_mut().rfind(|burst| burst.card == card) {
            Some(burst)
                if Arc::ptr_eq(&burst.region, &self.region)
                    && burst.page == page
                    && burst.pieces.len() + pieces.len() <= MAX_PIECES =>
            {
                burst.pieces.extend(pieces);
            }
            _ => bursts.push(Burst { card, region: self.region.clone(), page, pieces }),
        }
        Ok(())
    }

    fn posts_writes(&self) -> bool {
        true
    }
}
