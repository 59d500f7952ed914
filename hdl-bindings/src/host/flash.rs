//! The firmware's region of the flash. Offsets count from its start.

use super::image::MAX_SIZE;

/// The version of the layout. It changes when an old boot ROM would misread a new flash.
pub const LAYOUT: u16 = 1;
/// Bytes in the region.
pub const REGION_SIZE: u32 = 1 << 20;
/// Where the region starts unless a board says otherwise: at the last MiB of a 128 MiB chip.
pub const DEFAULT_BASE: u32 = (128 << 20) - REGION_SIZE;
/// Where the two blocks of the journal start.
pub const JOURNAL_BLOCKS: [u32; 2] = [0, JOURNAL_BLOCK_SIZE];
/// Bytes in each.
pub const JOURNAL_BLOCK_SIZE: u32 = 4096;
/// Slots.
pub const SLOTS: usize = 2;
/// Where each slot starts. It holds an [image](super::image) as a file does.
pub const SLOT_OFFSETS: [u32; SLOTS] = [0x4_0000, 0x8_0000];
/// The first bytes of every [`Record`].
pub const RECORD_MAGIC: [u8; 4] = *b"FEJR";

const _: () = assert!(MAX_SIZE <= (SLOT_OFFSETS[1] - SLOT_OFFSETS[0]) as usize);

descriptor! {
    /// An entry of the journal. Each is complete, and the valid one with the highest sequence counts.
    Record {
        /// [`RECORD_MAGIC`].
        magic: [u8; 4],
        /// [`LAYOUT`].
        layout: u16,
        /// Each slot's [`SlotState`].
        states: [u8; SLOTS],
        /// One more than that of the record before.
        sequence: u32,
        /// The card's MAC address, or zeros.
        mac: [u8; 6],
        /// The slot that a boot tries first.
        preferred: u8,
        /// Zeros.
        reserved: [u8; 9],
        /// The CRC-32 of everything before it.
        crc: u32,
    }
}

codes! {
    /// What a slot holds. The last two are found by reading it, and are never stored.
    #[non_exhaustive]
    SlotState {
        /// No image, or an update that did not finish.
        Empty = 0,
        /// A new image, which has not been tried yet.
        Pending = 1,
        /// A new image, on trial.
        Trying = 2,
        /// An image that passed its trial.
        Confirmed = 3,
        /// An image that hung at its start.
        Hung = 4,
        /// An image that crashed at its start.
        Crashed = 5,
        /// An image whose trial was cut short, as by a power cut.
        Interrupted = 6,
        /// An image that is damaged.
        Corrupt = 7,
        /// An image for other hardware, or in a newer format.
        Incompatible = 8,
    }
}
