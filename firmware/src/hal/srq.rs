//! The block that holds the WQEs of the shared receive queues, for all harts.

use ferronic_bindings::card::words::{SrqOpen, SrqRegister, SrqStatus, Taken};

use super::hardware::Hardware;

/// The SRQ with this number.
#[derive(Clone, Copy)]
pub struct Srq<H>(pub H, pub u8);

impl<H: Hardware> Srq<H> {
    /// `iova` is a page's, and the SRQ is closed.
    pub fn open(self, iova: u64, entries_log: u8, is_wide: bool) {
        let (page_high, entries_log) = ((iova >> 44) as u32, entries_log.into());
        self.write(SrqRegister::Page, (iova >> 12) as u32);
        self.write(
            SrqRegister::Open,
            SrqOpen { page_high, entries_log, wide: is_wide.into() }.pack(),
        );
    }

    /// Returns once the card has stopped reading the ring, which takes a PCIe round trip at most.
    pub fn close(self) {
        self.write(SrqRegister::Close, 0);
        while self.status().fetching != 0 {
            self.0.keep_alive();
        }
    }

    /// Tries to move the oldest WQE into the current QP's receive queue.
    pub fn take(self) -> Taken {
        Taken::unpack(self.0.read_srq(SrqRegister::Take, self.1))
    }

    /// The limit that is armed, or zero.
    pub fn limit(self) -> u32 {
        self.status().limit
    }

    pub fn set_limit(self, limit: u32) {
        self.write(SrqRegister::Limit, limit);
    }

    fn status(self) -> SrqStatus {
        SrqStatus::unpack(self.0.read_srq(SrqRegister::Status, self.1))
    }

    fn write(self, register: SrqRegister, value: u32) {
        self.0.write_srq(register, self.1, value);
    }
}
