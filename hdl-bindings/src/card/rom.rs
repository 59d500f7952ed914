//! What only the boot ROM sees. While it runs, on hart 0 alone, it and these registers take the
//! place of the code RAM. An access to either waits until the SPI master has finished.

use volatile_register::{RO, RW, WO};

constants! {
    /// Bytes in the ROM, which starts at address 0.
    SIZE = 0x4000;
    /// The address of the [`RomRegisters`].
    REGISTERS = 0x8000;
    /// The default of the core's `FLASH_BASE`.
    DEFAULT_FLASH_BASE = crate::host::flash::DEFAULT_BASE;
    /// The watchdog's time, in ticks.
    TRIAL_TICKS = (crate::host::boot::TRIAL_US * 1000).div_ceil(1024);
}

registers! {
    /// The boot sequencer and the SPI master.
    RomRegisters {
        /// The [`Cause`](crate::host::boot::Cause) of this run.
        cause: RO<u32>,
        /// Moves on to a [`Stage`](crate::host::boot::Stage). `Trial` and `Flashed` reset the card,
        /// and start the code RAM.
        stage: WO<u32>,
        /// Where the firmware's region starts in the flash chip.
        flash_base: RO<u32>,
        /// The low 32 bits of a MAC address that replaces the shell's until power-off.
        mac_low: WO<u32>,
        /// Its high 16 bits.
        mac_high: WO<u32>,
        /// 1 selects the chip, and 0 ends the command.
        select: WO<u32>,
        /// Bytes are sent from the low end of this, and arrive at its high end.
        data: RW<u32>,
        /// Starts a [`Transfer`].
        transfer: WO<u32>,
        /// The remainder of a CRC-32 over every byte that arrives. It is not inverted.
        crc: RW<u32>,
    }
}

packed! {
    /// Bytes that cross the SPI bus, each with its most significant bit first.
    Transfer {
        /// How many.
        bytes: 19,
        /// Uses four data lines in one direction, and not one in each.
        quad: 1,
        /// Leaves the four lines to the chip.
        receive: 1,
        /// Writes what arrives into every hart's code RAM, from address 0.
        load: 1,
    }
}
