//! The card's writes to host memory: AXI bursts, cut into TLPs.

use std::collections::VecDeque;

use super::link::Transit;
use super::{Host, MAX_PAYLOAD, WORD};
use crate::model::{BEAT, Inputs, Outputs};
use crate::time::Picos;

/// Beats that may arrive ahead of their address: one burst of the largest size.
const MAX_EARLY_BEATS: usize = 4096 / BEAT;
/// Addresses that may arrive ahead of their data.
const MAX_EARLY_ADDRESSES: usize = 8;

struct Beat {
    data: [u8; BEAT],
    strobes: u64,
    last: bool,
}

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

    fn append(&mut self, address: u64, beat: &Beat) {
        let count = beat.strobes.count_ones() as usize;
        if count == 0 {
            return;
        }
        let first = beat.strobes.trailing_zeros() as usize;
        let iova = address + first as u64;
        if self.length == 0 {
            self.iova = iova;
        }
        let contiguous = first + count + beat.strobes.leading_zeros() as usize == BEAT;
        assert!(
            contiguous && iova == self.iova + self.length as u64,
            "the card wrote a burst with a gap in its strobes, at {address:#x}"
        );
        self.data[self.length..][..count].copy_from_slice(&beat.data[first..][..count]);
        self.length += count;
    }
}

pub struct Writes {
    /// The address of each burst's next beat.
    addresses: VecDeque<u64>,
    beats: VecDeque<Beat>,
    partial: Write,
    /// Whether the IOMMU has refused part of the burst that is landing.
    refused: bool,
    /// The same for each burst that has landed.
    responses: Transit<bool>,
}

impl Default for Writes {
    fn default() -> Self {
        Self {
            addresses: VecDeque::new(),
            beats: VecDeque::new(),
            partial: Write::EMPTY,
            refused: false,
            responses: Transit::default(),
        }
    }
}

impl Writes {
    pub fn card_due(&self) -> Picos {
        self.responses.due()
    }

    pub fn edge(&mut self, now: Picos, room: bool, outputs: &Outputs, inputs: &mut Inputs) {
        inputs.aw_ready = self.addresses.len() < MAX_EARLY_ADDRESSES;
        if inputs.aw_ready && outputs.aw_valid {
            let address = outputs.aw_address;
            assert!(address.is_multiple_of(BEAT as u64), "the card's write is unaligned");
            self.addresses.push_back(address);
        }
        inputs.w_ready = room && self.beats.len() < MAX_EARLY_BEATS;
        if inputs.w_ready && outputs.w_valid {
            let (data, strobes, last) = (outputs.write_data, outputs.w_strobes, outputs.w_last);
            self.beats.push_back(Beat { data, strobes, last });
        }
        let response = self.responses.arrived(now);
        (inputs.b_valid, inputs.b_error) = (response.is_some(), response == Some(&true));
        if outputs.b_ready {
            self.responses.pop(now);
        }
    }

    /// The next TLP whose address and data have all arrived.
    pub fn next_tlp(&mut self) -> Option<Write> {
        loop {
            let address = self.addresses.front_mut()?;
            let beat = self.beats.pop_front()?;
            self.partial.append(*address, &beat);
            *address = address.wrapping_add(BEAT as u64);
            if beat.last {
                self.addresses.pop_front();
                self.partial.ends_burst = true;
            } else {
                assert!(!address.is_multiple_of(4096), "the card's write crosses 4 KiB");
                if !address.is_multiple_of(MAX_PAYLOAD as u64) || self.partial.length == 0 {
                    continue;
                }
            }
            return Some(std::mem::replace(&mut self.partial, Write::EMPTY));
        }
    }

    /// Puts a TLP that has crossed the link into memory.
    pub fn land(&mut self, now: Picos, write: &Write, host: &mut Host) {
        if write.length > 0 {
            if host.dma.write(write.iova, &write.data[..write.length]).is_ok() {
                host.progress = true;
            } else {
                host.report(now, write.iova, write.length, true);
                self.refused = true;
            }
        }
        if write.ends_burst {
            self.responses.push(now, std::mem::take(&mut self.refused));
        }
    }
}
