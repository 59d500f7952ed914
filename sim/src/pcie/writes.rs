//! The card's writes to host memory: AXI bursts, cut into TLPs.
//!
//! The port is as slow as that of the board's shell (`pcie_writes.sv`), which is slower than the link.
//! It takes a burst's address in a cycle of its own, and rests for a cycle after each TLP.

use super::link::Transit;
use super::{Host, MAX_PAYLOAD, WORD};
use crate::model::{BEAT, Inputs, Outputs};
use crate::time::Picos;

/// One TLP: the strobed part of an aligned block of [`MAX_PAYLOAD`] bytes.
pub struct Write {
    iova: u64,
    length: usize,
    data: [u8; MAX_PAYLOAD],
    ends_burst: bool,
}

impl Write {
    const EMPTY: Self = Self { iova: 0, length: 0, data: [0; MAX_PAYLOAD], ends_burst: false };

    /// Bytes on the link: every word that the write touches.
    pub fn payload(&self) -> usize {
        (self.iova as usize % WORD + self.length).next_multiple_of(WORD)
    }

    fn append(
        &mut self,
        address: u64,
        &Outputs { w_strobes: strobes, ref write_data, .. }: &Outputs,
    ) {
        let count = strobes.count_ones() as usize;
        if count == 0 {
            return;
        }
        let first = strobes.trailing_zeros() as usize;
        let iova = address + first as u64;
        if self.length == 0 {
            self.iova = iova;
        }
        let contiguous = first + count + strobes.leading_zeros() as usize == BEAT;
        assert!(
            contiguous && iova == self.iova + self.length as u64,
            "the card wrote a burst with a gap in its strobes, at {address:#x}"
        );
        self.data[self.length..][..count].copy_from_slice(&write_data[first..][..count]);
        self.length += count;
    }
}

pub struct Writes {
    /// Where the next beat goes, from a burst's address to its last beat.
    address: Option<u64>,
    is_resting: bool,
    partial: Write,
    /// Whether part of the burst that is landing was dropped for want of bus mastering.
    dropped: bool,
    /// The same for each burst that has landed.
    responses: Transit<bool>,
}

impl Default for Writes {
    fn default() -> Self {
        let (partial, responses) = (Write::EMPTY, Transit::default());
        Self { address: None, is_resting: false, partial, dropped: false, responses }
    }
}

impl Writes {
    pub fn card_due(&self) -> Picos {
        self.responses.due()
    }

    /// Returns the TLP that this edge completes, if there is one.
    pub fn edge(
        &mut self,
        now: Picos,
        room: bool,
        outputs: &Outputs,
        inputs: &mut Inputs,
    ) -> Option<Write> {
        let response = self.responses.arrived(now);
        (inputs.b_valid, inputs.b_error) = (response.is_some(), response == Some(&true));
        if outputs.b_ready {
            self.responses.pop(now);
        }
        inputs.aw_ready = self.address.is_none();
        inputs.w_ready = !std::mem::take(&mut self.is_resting) && room && self.address.is_some();
        let Some(address) = self.address else {
            self.address = outputs.aw_valid.then_some(outputs.aw_address);
            return None;
        };
        (inputs.w_ready && outputs.w_valid).then(|| self.take_beat(address, outputs)).flatten()
    }

    fn take_beat(&mut self, address: u64, outputs: &Outputs) -> Option<Write> {
        assert!(address.is_multiple_of(BEAT as u64), "the card's write is unaligned");
        self.partial.append(address, outputs);
        let next = address.wrapping_add(BEAT as u64);
        assert!(outputs.w_last || !next.is_multiple_of(4096), "the card's write crosses 4 KiB");
        (self.address, self.partial.ends_burst) =
            ((!outputs.w_last).then_some(next), outputs.w_last);
        self.is_resting = outputs.w_last || next.is_multiple_of(MAX_PAYLOAD as u64);
        self.is_resting.then(|| std::mem::replace(&mut self.partial, Write::EMPTY))
    }

    /// Puts a TLP that has crossed the link into memory. PCIe does not answer a write, so only the
    /// simulator's user hears that the IOMMU has refused one.
    pub fn land(&mut self, now: Picos, write: &Write, host: &mut Host) {
        if write.length > 0 {
            if host.dma.write(write.iova, &write.data[..write.length]).is_ok() {
                host.progress = true;
            } else {
                host.report(now, write.iova, write.length, true);
                self.dropped |= !host.dma.is_bus_master();
            }
        }
        if write.ends_burst {
            self.responses.push(now, std::mem::take(&mut self.dropped));
        }
    }
}
