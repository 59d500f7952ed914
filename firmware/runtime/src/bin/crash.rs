//! A program for tests, which crashes when asked to, and while it holds the log's lock.
//!
//! The real firmware has no panic to provoke. This one panics at a doorbell, and at any other
//! notification reads an address that does not exist.

#![no_std]
#![no_main]

use core::ptr;

use ferronic_bindings::card::words::{HartState, Notification, NotificationFlags, Pending};
use ferronic_firmware::Hardware;
use ferronic_firmware::shared::Lock;
use hart::Card;

const NOWHERE: usize = 0x7000_0000;

#[unsafe(no_mangle)]
extern "C" fn main() -> ! {
    hart::prepare();
    defmt::info!("waiting to crash");
    Card.write(|r| &r.state, HartState::READY.0);
    Card.write(|r| &r.wake, Pending::NOTIFICATION.0);
    loop {
        Card.read(|r| &r.event);
        let flags = NotificationFlags(Notification::unpack(Card.read(|r| &r.notification)).flags);
        Card.locked(Lock::LOG, || {
            assert!(!flags.contains(NotificationFlags::BAD_DOORBELL));
            // SAFETY: the read traps, and never returns.
            unsafe { ptr::with_exposed_provenance::<u32>(NOWHERE).read_volatile() };
        });
    }
}
