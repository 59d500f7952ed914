//! Each sender's goodput and the receiver's queue, as the simulated switch sees them.
//!
//! A packet counts as it leaves its queue, if it is the next in its connection's sequence. So a
//! repeat does not count, nor does what follows a lost packet, and the size of a message does not
//! matter. That relies on each connection carrying one kind of operation.

use std::collections::BTreeMap;
use std::time::Duration;

use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce::{Bth, ICRC_BYTES, Opcode, Parts};
use ferronic_sim::{Departure, Port};
use zerocopy::FromBytes;

use super::series::Series;

const PSN_MASK: u32 = (1 << 24) - 1;

pub struct Meter {
    /// The ports of the senders, in the order of the series.
    senders: Vec<Port>,
    receiver: Port,
    started: Duration,
    /// By the sender's index and the receiving QP.
    expected_psns: BTreeMap<(usize, u32), u32>,
    /// The receiver's QPs whose packets are no part of any sender's goodput.
    pub ignored: Vec<Qpn>,
    pub series: Series,
}

impl Meter {
    pub fn new(senders: Vec<Port>, receiver: Port, started: Duration, series: Series) -> Self {
        Self {
            senders,
            receiver,
            started,
            expected_psns: BTreeMap::new(),
            ignored: Vec::new(),
            series,
        }
    }

    pub fn observe(&mut self, departure: &Departure) {
        let time = departure.time.saturating_sub(self.started);
        if departure.to == self.receiver {
            self.series.note_queue(time, departure.queued);
        }
        if let Some(sender) = self.senders.iter().position(|&port| port == departure.from)
            && let Some(bytes) = departure.roce_packet().and_then(|p| self.new_payload(sender, p))
        {
            self.series.note_payload(time, sender, bytes);
        }
    }

    fn new_payload(&mut self, sender: usize, packet: &[u8]) -> Option<usize> {
        let (bth, rest) = Bth::ref_from_prefix(packet).ok()?;
        let is_data = |parts: Parts| parts.contains(Parts::PAYLOAD) && !parts.contains(Parts::DETH);
        let opcode = Opcode::from_raw(bth.opcode).filter(|opcode| is_data(opcode.parts()))?;
        if self.ignored.contains(&bth.qpn.qpn()) {
            return None;
        }
        let psn = bth.psn.get();
        let expected = self.expected_psns.entry((sender, bth.qpn.get())).or_insert(psn);
        if psn != *expected {
            return None;
        }
        *expected = (psn + 1) & PSN_MASK;
        rest.len().checked_sub(opcode.extension_bytes() + bth.pad() as usize + ICRC_BYTES as usize)
    }
}

/// Jain's index: 1 if all rates are equal, and 1/n if one of n has everything.
pub fn fairness(rates: &[f64]) -> Option<f64> {
    let (sum, squares) = (rates.iter().sum::<f64>(), rates.iter().map(|r| r * r).sum::<f64>());
    (squares > 0.0).then(|| sum * sum / (rates.len() as f64 * squares))
}
