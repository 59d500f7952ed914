//! The log: `defmt` messages in a ring in shared RAM, which the host decodes.

use core::mem::{MaybeUninit, offset_of};

use ferronic_bindings::host::status::Status;
use ferronic_firmware::Hardware;
use ferronic_firmware::shared::Lock;

use crate::card::Card;

defmt::timestamp!("{=u64:us}", microseconds());

fn microseconds() -> u64 {
    /// A tick is 1.024 µs. This is the 0.024, in units of 2^-32.
    const EXCESS: u64 = (24 << 32) / 1000;
    loop {
        let (high, low) = (Card.read(|r| &r.ticks_high), Card.read(|r| &r.ticks));
        if high == Card.read(|r| &r.ticks_high) {
            let (high, low) = (u64::from(high), u64::from(low));
            return (high << 32) + low + high * EXCESS + ((low * EXCESS) >> 32);
        }
    }
}

/// The message that this hart is writing.
struct Message {
    encoder: defmt::Encoder,
    ring: Cursor,
}

/// A place in the ring. The host sees it only at the end of a message.
struct Cursor(u32);

impl Cursor {
    #[inline(never)]
    fn write(&mut self, bytes: &[u8]) {
        let ring = &Card.shared().log;
        for &byte in bytes {
            let (word, shift) = (&ring[self.0 as usize / 4 % ring.len()], self.0 % 4 * 8);
            word.set(word.get() & !(0xFF << shift) | u32::from(byte) << shift);
            self.0 = self.0.wrapping_add(1);
        }
    }
}

#[unsafe(link_section = ".uninit")]
static mut MESSAGE: MaybeUninit<Message> = MaybeUninit::uninit();

/// # Safety
///
/// The logger must have been acquired, and no other reference to the message may be alive.
unsafe fn message() -> &'static mut Message {
    // SAFETY: `acquire` has written it, and each hart has its own.
    unsafe { &mut *(&raw mut MESSAGE).cast() }
}

#[defmt::global_logger]
struct Logger;

// SAFETY: the lock keeps other harts out, and nothing interrupts a hart or logs inside a message.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        while !Card.try_lock(Lock::LOG) {}
        let ring = Cursor(Card.shared().status(offset_of!(Status, log_written)).get());
        let mut message = Message { encoder: defmt::Encoder::new(), ring };
        // The last message's zero already separates this one from it.
        message.encoder.start_frame(|_| {});
        // SAFETY: no reference to it is alive between messages.
        unsafe { (&raw mut MESSAGE).write(MaybeUninit::new(message)) };
    }

    unsafe fn write(bytes: &[u8]) {
        // SAFETY: `defmt` calls this only between `acquire` and `release`.
        let Message { encoder, ring } = unsafe { message() };
        encoder.write(bytes, |bytes| ring.write(bytes));
    }

    unsafe fn flush() {}

    unsafe fn release() {
        // SAFETY: `defmt` calls this once after `acquire`.
        let Message { encoder, ring } = unsafe { message() };
        encoder.end_frame(|bytes| ring.write(bytes));
        Card.shared().status(offset_of!(Status, log_written)).publish(ring.0);
        Card.unlock(Lock::LOG);
    }
}
