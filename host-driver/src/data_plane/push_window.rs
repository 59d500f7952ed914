//! The right to write the card's one window for pushed WQEs.
//!
//! A push is several writes, so all threads of all processes take turns by a word in shared memory.
//! Nobody waits for it: whoever finds it taken rings the plain doorbell. The word names its holder,
//! so that the manager can free it if that dies. Half a push does no harm, because the next one
//! writes every word that the card will use.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::{MmapOptions, MmapRaw};

const FREE: u32 = 0;

pub(crate) struct PushWindow {
    page: MmapRaw,
    /// What this process writes to the word.
    holder: u32,
}

/// One turn, which ends when this is dropped.
pub(super) struct Turn<'a>(&'a AtomicU32);

impl PushWindow {
    /// For a card that only this process uses.
    pub fn private() -> io::Result<Self> {
        Ok(Self { page: MmapOptions::new().len(size_of::<u32>()).map_anon()?.into(), holder: 1 })
    }

    /// `page` is the same for all users of the card, and `holder`, which is not zero, differs.
    pub fn shared(page: &File, holder: u32) -> io::Result<Self> {
        Ok(Self { page: MmapOptions::new().len(size_of::<u32>()).map_raw(page)?, holder })
    }

    pub(super) fn try_take(&self) -> Option<Turn<'_>> {
        let word = self.word();
        let taken = word.compare_exchange(FREE, self.holder, Ordering::Acquire, Ordering::Relaxed);
        taken.ok().map(|_| Turn(word))
    }

    /// Ends the turn of a holder that has died, if it had one.
    pub fn revoke(&self) {
        self.word().compare_exchange(self.holder, FREE, Ordering::AcqRel, Ordering::Relaxed).ok();
    }

    fn word(&self) -> &AtomicU32 {
        // SAFETY: the mapping is aligned and lives as long as `self`, and every process reaches the
        // word only as an atomic.
        unsafe { AtomicU32::from_ptr(self.page.as_mut_ptr().cast()) }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.store(FREE, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_excludes_all_others_until_it_ends_or_its_own_holder_is_revoked() {
        let page = crate::dma::pages(1).unwrap();
        let [first, second] = [1, 2].map(|holder| PushWindow::shared(&page, holder).unwrap());
        let turn = first.try_take().unwrap();
        assert!(first.try_take().is_none() && second.try_take().is_none());
        drop(turn);

        // As if the holder had died in mid-push.
        std::mem::forget(second.try_take().unwrap());
        first.revoke();
        assert!(first.try_take().is_none());
        second.revoke();
        assert!(first.try_take().is_some());
    }
}
