//! How the host steers a card's boot, and talks to its boot ROM.
//!
//! The ROM owns the flash. It takes [`Request`]s in [`Stage::Service`], whatever the flash holds,
//! so nothing here depends on the firmware or on its ABI.

use super::bar;
use super::flash::SLOTS;

/// Where in the BAR a [`Request`] goes. Writing its first word starts it.
pub const REQUEST: u32 = bar::COMMAND;
/// Where in the BAR a request's data goes, in either direction.
pub const BUFFER: u32 = bar::COMMAND + 0x400;
/// Bytes of it.
pub const BUFFER_SIZE: u32 = 0x800;
/// Where in the BAR the [`Report`] is. The firmware leaves it alone.
pub const REPORT: u32 = bar::MANIFEST - 0x100;
/// The time from the start of a trial until every hart must be ready, in microseconds.
pub const TRIAL_US: u32 = 2000;

const _: () = assert!(size_of::<super::status::Status>() <= (REPORT - bar::STATUS) as usize);
const _: () = assert!(size_of::<Report>() <= (bar::MANIFEST - REPORT) as usize);

codes! {
    /// What the harts run. The BAR's `BOOT` register reads it.
    #[non_exhaustive]
    Stage {
        /// Nothing, and the host may write their code.
        Halted = 0,
        /// The boot ROM, as at power-on. A function reset does not disturb it.
        Booting = 1,
        /// The boot ROM, which waits for requests. A function reset makes it boot.
        Service = 2,
        /// A new image, under the watchdog. A function reset does not disturb it.
        Trial = 3,
        /// An image from flash.
        Flashed = 4,
        /// Code that the host has written.
        Loaded = 5,
    }
}

codes! {
    /// Why the boot ROM was started. The host starts it by writing `Boot` or `Serve` to `BOOT`.
    Cause {
        /// To boot from flash.
        Boot = 1,
        /// To take requests.
        Serve = 2,
        /// Every hart of an image on trial became ready.
        Passed = 3,
        /// The watchdog ended a trial.
        Hung = 4,
        /// A hart of an image on trial crashed.
        Crashed = 5,
    }
}

codes! {
    /// What the host can ask of the boot ROM.
    Operation {
        /// Gives up the idle slot, and erases room in it for the image whose header is in the buffer.
        Begin = 1,
        /// Programs part of that image from the buffer.
        Write = 2,
        /// Reads part of it back into the buffer.
        Read = 3,
        /// Has the next boot try it.
        Commit = 4,
        /// Has the next boot take the idle slot, if its image is confirmed and whole.
        Rollback = 5,
        /// Stores the MAC address in the first six bytes of the buffer.
        SetMac = 6,
    }
}

codes! {
    /// Why the boot ROM could not do something.
    #[non_exhaustive]
    FlashFault {
        /// The flash chip does not answer.
        NoChip = 1,
        /// The flash chip stayed busy for too long.
        Busy = 2,
        /// The flash chip ignored a write enable.
        NotEnabled = 3,
        /// The flash chip protects the firmware's region against writes.
        Protected = 4,
        /// The flash chip failed to erase.
        Erase = 5,
        /// The flash chip failed to program.
        Program = 6,
        /// A record of the journal did not read back as it was written.
        Mismatch = 7,
        /// The address is outside the firmware's region.
        OutsideRegion = 8,
        /// The request is unknown, out of order or beyond the image.
        BadRequest = 9,
        /// The header is not that of an image for this card.
        BadImage = 10,
        /// The other slot holds no confirmed and whole image.
        NoFallback = 11,
        /// The address is zero or multicast.
        BadMac = 12,
    }
}

descriptor! {
    /// One request to the boot ROM. It raises vector 0 when it has answered.
    Request {
        /// Differs from the last request's, and is 1 for the first.
        sequence: u32,
        /// An [`Operation`].
        operation: u32,
        /// For `Write` and `Read`: where in the image, as a multiple of 4.
        offset: u32,
        /// And how many bytes: a multiple of 4, up to [`BUFFER_SIZE`].
        length: u32,
    }

    /// What the boot ROM found when it last ran.
    Report {
        /// The [`LAYOUT`](super::flash::LAYOUT) that the ROM reads and writes. Zero until it has run.
        layout: u32,
        /// The chip's JEDEC ID: maker, type and size in bytes 0, 1 and 2.
        chip: u32,
        /// Where the firmware's region starts in the chip.
        base: u32,
        /// Zero, or the [`FlashFault`] that ended the last request or troubled the last boot.
        fault: u8,
        /// The slot that a boot tries first.
        preferred: u8,
        /// The slot that was started, in [`Stage::Trial`] and [`Stage::Flashed`].
        started: u8,
        /// 1 if the flash holds a MAC address.
        has_mac: u8,
        /// The slots.
        slots: [SlotReport; SLOTS],
        /// The sequence of the last request that is finished. It is written last.
        sequence: u32,
    }

    /// One slot. All but the state is zero unless it holds the header of an image.
    SlotReport {
        /// A [`SlotState`](super::flash::SlotState).
        state: u32,
        /// The image's firmware version.
        version: u32,
        /// Its ABI version.
        abi: u32,
        /// Its build ID.
        build_id: u32,
        /// Its length in bytes.
        length: u32,
    }
}
