//! A program for tests, which crashes when asked to, and while it holds the log's lock.
//!
//! The real firmware has no panic to provoke. At the doorbell of QP slot 2 or 3 this one overflows its stack, at that
//! of 4 or 5 it spins, and at any other it panics. At any other notification it reads an address that does not exist.

#![no_std]
#![no_main]

use core::hint::black_box;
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
        let Notification { number, flags } = Notification::unpack(Card.read(|r| &r.notification));
        Card.locked(Lock::LOG, || match number / 2 {
            1 => recurse(u32::MAX),
            2 => spin(),
            _ => misbehave(NotificationFlags(flags)),
        });
    }
}

fn misbehave(flags: NotificationFlags) {
    assert!(!flags.contains(NotificationFlags::BAD_DOORBELL));
    // SAFETY: the read traps, and never returns.
    unsafe { ptr::with_exposed_provenance::<u32>(NOWHERE).read_volatile() };
}

#[inline(never)]
fn recurse(depth: u32) {
    if black_box(depth) != 0 {
        recurse(depth - 1);
    }
    black_box(depth);
}

#[inline(never)]
#[allow(clippy::empty_loop, reason = "the watchdog is to find it")]
fn spin() -> ! {
    loop {}
}
