//! A card's Ethernet MAC, between its two AXI streams and a port of the switch.

use crate::model::{BEAT, Inputs, Outputs};
use crate::switch::{Link, MAX_FRAME};
use crate::time::{NEVER, Picos};

/// Bytes in the transmit FIFO. It holds each frame until it is whole, since the wire allows no gap.
const FIFO: usize = 8192;

#[derive(Default)]
pub struct Mac {
    /// The part of a frame that the card has handed over.
    sending: Vec<u8>,
    /// Bytes of the arriving frame that the card has been given.
    received: usize,
}

impl Mac {
    /// When the next beat will have arrived.
    pub fn card_due(&self, link: &Link) -> Picos {
        link.queue.arriving().map_or(NEVER, |arrival| arrival.time_of(self.received + BEAT))
    }

    /// Sets the pins for an edge of the datapath's clock, and takes what that edge transfers.
    pub fn edge(&mut self, now: Picos, link: &mut Link, outputs: &Outputs, inputs: &mut Inputs) {
        self.transmit(now, link, outputs, inputs);
        self.receive(now, link, inputs);
    }

    fn transmit(&mut self, now: Picos, link: &mut Link, outputs: &Outputs, inputs: &mut Inputs) {
        let unsent = link.unsent(now);
        inputs.tx_ready = unsent == 0 || unsent + self.sending.len() + BEAT <= FIFO;
        if !(inputs.tx_ready && outputs.tx_valid) {
            return;
        }
        self.sending.extend(&outputs.tx_data[..outputs.tx_keep.trailing_ones() as usize]);
        assert!(self.sending.len() <= MAX_FRAME, "the card's frame is over {MAX_FRAME} bytes");
        if outputs.tx_last {
            if !outputs.tx_discard {
                link.send(now, &self.sending);
            }
            self.sending.clear();
        }
    }

    fn receive(&mut self, now: Picos, link: &mut Link, inputs: &mut Inputs) {
        inputs.rx_valid = self.card_due(link) <= now;
        let Some(arrival) = link.queue.arriving().filter(|_| inputs.rx_valid) else { return };
        let rest = &arrival.frame[self.received..];
        let length = rest.len().min(BEAT);
        inputs.rx_data[..length].copy_from_slice(&rest[..length]);
        inputs.rx_keep = u64::MAX >> (BEAT - length);
        inputs.rx_last = length == rest.len();
        inputs.rx_bad = inputs.rx_last && arrival.bad_fcs;
        self.received += length;
        if inputs.rx_last {
            self.received = 0;
            link.queue.take_arrival();
        }
    }
}
