//! Firmware's own reads and writes of host memory, and its orders to the write engine.

use ferronic_bindings::card::words::{CqAction, CqControl, Probe};
use ferronic_bindings::host::command::CreateCq;

use super::hardware::{Hardware, join, split, stage_data};

/// The write engine, and the fetch engine's probe.
#[derive(Clone, Copy)]
pub struct Dma<H>(pub H);

impl<H: Hardware> Dma<H> {
    /// Writes eight bytes at the last lookup.
    pub fn write_u64(self, value: u64) {
        stage_data(self.0, split(value));
        self.0.write(|r| &r.write, 8);
    }

    /// Writes up to 20 zeros at the last lookup, and moves that past them.
    pub fn write_zeros(self, bytes: u32) {
        stage_data(self.0, [0; 5]);
        self.0.write(|r| &r.write, bytes);
    }

    /// Reads the eight aligned bytes at the last lookup, and waits for them.
    pub fn read_u64(self) -> Option<u64> {
        self.0.write(|r| &r.fetch, 0);
        let word = |index: usize| self.0.read(|r| &r.fetched[index]);
        self.await_probe().then(|| join(word(0), word(1)))
    }

    /// Waits until every earlier write has landed. Returns false if the card has dropped any.
    pub fn flush(self) -> bool {
        self.0.write(|r| &r.flush, 0);
        self.await_probe()
    }

    fn await_probe(self) -> bool {
        loop {
            let probe = self.0.read(|r| &r.probe);
            if probe != Probe::Busy as u32 {
                return probe == Probe::Done as u32;
            }
            self.0.keep_alive();
        }
    }

    /// Ends the placing of every packet that this hart has admitted. What has been placed is then
    /// ahead of any later write, of any hart.
    pub fn stop_placing(self) {
        self.0.write(|r| &r.stop_placing, 0);
    }

    pub fn open_cq(self, arguments: &CreateCq) {
        self.set_cq_ring(CqAction::Open, arguments);
    }

    /// Has every later CQE go to another ring.
    pub fn resize_cq(self, arguments: &CreateCq) {
        self.set_cq_ring(CqAction::Resize, arguments);
    }

    fn set_cq_ring(self, action: CqAction, arguments: &CreateCq) {
        let order = CqControl {
            cq: arguments.cq,
            action: action as u32,
            entries_log: arguments.entries_log.into(),
            vector: arguments.vector.into(),
            stamped: (arguments.has_timestamps != 0).into(),
        };
        stage_data(self.0, split(arguments.iova));
        self.0.write(|r| &r.cq_control, order.pack());
    }

    /// Passes on the value of an arm doorbell.
    pub fn arm_cq(self, cq: u32, request: u32) {
        stage_data(self.0, [request]);
        let order = CqControl { cq, action: CqAction::Arm as u32, ..CqControl::default() };
        self.0.write(|r| &r.cq_control, order.pack());
    }
}
