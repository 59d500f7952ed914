//! What a test needs from whatever runs the firmware.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferronic_bindings::wire::ethernet::Mac;

use crate::Memory;

/// Cards that have booted, their hosts' memory, and one more port on their switch.
///
/// System tests implement it with the simulator. The firmware's logic tests and the fuzz targets
/// implement it with a stand-in for the datapath.
pub trait Machine {
    /// Posts a write to a card's BAR.
    fn write(&self, card: usize, offset: u32, value: u32);
    /// Reads consecutive words of a card's BAR.
    fn read(&self, card: usize, offset: u32, words: &mut [u32]);
    /// The counts of a card's hardware and firmware, by name. A stand-in leaves out those that are zero.
    fn counts(&self, card: usize) -> BTreeMap<&'static str, u64>;
    /// Takes the interrupts that a card has raised, a bit for each vector.
    fn take_interrupts(&self, card: usize) -> u32;
    /// Where a card's DMA goes.
    fn memory(&self, card: usize) -> Arc<Memory>;
    /// A card's MAC address.
    fn mac(&self, card: usize) -> Mac;

    /// Sends a frame from the extra port.
    fn send(&self, frame: &[u8]);
    /// Takes a frame that has reached the extra port.
    fn receive(&self) -> Option<Vec<u8>>;

    /// Simulated time.
    fn now(&self) -> Duration;
    /// Lets time pass.
    fn run_for(&self, time: Duration);
    /// Runs until only timers are left, and returns when the first is due. Panics if a card never
    /// comes to rest.
    fn settle(&self) -> Option<Duration>;

    /// The index of the first entry of every queue.
    fn first_index(&self) -> u32 {
        0
    }
}
