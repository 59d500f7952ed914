//! The host's requests. No order of them can touch the slot from which the card boots.

use embedded_hal::delay::DelayNs;
use ferronic_bindings::host::boot::{FlashFault, Operation, Request};
use ferronic_bindings::host::flash::SlotState;
use ferronic_bindings::host::image::Header;
use zerocopy::{FromBytes, IntoBytes};

use crate::journal::State;
use crate::nor::{QuadSpi, SECTOR};
use crate::slot::{Slot, length_of};
use crate::{Loader, Result};

/// An image that is being written.
#[derive(Clone, Copy)]
pub(crate) struct Update {
    slot: Slot,
    length: u32,
}

impl<S: QuadSpi, D: DelayNs> Loader<S, D> {
    /// Carries out a request. The [report](Self::report) says whether it failed.
    pub fn serve(&mut self, request: &Request, buffer: &mut [u32]) {
        // Without the journal nothing is safe to write, and the boot's fault still says why.
        if self.chip.is_some() {
            self.fault = self.perform(request, buffer).err();
        }
    }

    fn perform(&mut self, request: &Request, buffer: &mut [u32]) -> Result {
        let operation = u8::try_from(request.operation).ok().and_then(Operation::from_raw);
        match operation.ok_or(FlashFault::BadRequest)? {
            Operation::Begin => self.begin(&first_of(buffer)?),
            Operation::Write => {
                let (offset, words) = self.locate(request, buffer)?;
                self.nor.program(offset, words)
            }
            Operation::Read => {
                let (offset, words) = self.locate(request, buffer)?;
                self.nor.read(offset, words)
            }
            Operation::Commit => self.commit(),
            Operation::Rollback => self.roll_back(),
            Operation::SetMac => self.set_mac(first_of(buffer)?),
        }
    }

    fn begin(&mut self, header: &Header) -> Result {
        self.update = None;
        let length = length_of(header).map_err(|_| FlashFault::BadImage)?;
        let slot = self.idle_slot()?;
        self.store(self.state.with(slot, SlotState::Empty).preferring(slot.other()))?;
        for sector in 0..length.div_ceil(SECTOR.size) {
            self.nor.erase(SECTOR, slot.offset() + sector * SECTOR.size)?;
        }
        self.update = Some(Update { slot, length });
        Ok(())
    }

    /// The part of the region, and of the buffer, that a request names.
    fn locate<'a>(&self, request: &Request, buffer: &'a mut [u32]) -> Result<(u32, &'a mut [u32])> {
        let Request { offset, length, .. } = *request;
        let update = self.update.filter(|update| {
            (offset | length).is_multiple_of(4)
                && offset.saturating_add(length) <= update.length.next_multiple_of(4)
        });
        let start = update.map(|update| update.slot.offset() + offset);
        start.zip(buffer.get_mut(..length as usize / 4)).ok_or(FlashFault::BadRequest)
    }

    /// The host has read the image back, and the boot that tries it checks its CRC.
    fn commit(&mut self) -> Result {
        let Update { slot, .. } = self.update.take().ok_or(FlashFault::BadRequest)?;
        length_of(&slot.header(&mut self.nor)?).map_err(|_| FlashFault::BadImage)?;
        self.defects[slot as usize] = None;
        self.store(self.state.with(slot, SlotState::Pending).preferring(slot))
    }

    fn roll_back(&mut self) -> Result {
        let slot = self.idle_slot()?;
        if self.state_of(slot) != SlotState::Confirmed || !self.check(slot, false)? {
            return Err(FlashFault::NoFallback);
        }
        self.store(self.state.preferring(slot))
    }

    fn set_mac(&mut self, mac: [u8; 6]) -> Result {
        if mac == [0; 6] || mac[0] & 1 != 0 {
            return Err(FlashFault::BadMac);
        }
        self.store(State { mac, ..self.state })
    }

    /// The slot that the card can better do without.
    #[inline(never)]
    fn idle_slot(&mut self) -> Result<Slot> {
        let (preferred, other) = (self.state.preferred, self.state.preferred.other());
        let worth = |slot| match self.state_of(slot) {
            SlotState::Confirmed => 2,
            SlotState::Pending => 1,
            _ => 0,
        };
        let keeps_preferred = match (worth(preferred), worth(other)) {
            (0, _) => false,
            (_, 0) => true,
            // Each might be all that the card can boot, so the better one must prove to be whole.
            (ours, theirs) if ours >= theirs => self.check(preferred, false)?,
            _ => !self.check(other, false)?,
        };
        Ok(if keeps_preferred { other } else { preferred })
    }
}

fn first_of<T: FromBytes>(buffer: &[u32]) -> Result<T> {
    T::read_from_prefix(buffer.as_bytes())
        .map(|(first, _)| first)
        .map_err(|_| FlashFault::BadRequest)
}
