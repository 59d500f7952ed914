//! Reports a panic, a trap or the watchdog to the host. It takes no lock, since the hart may have held any.

use core::mem::offset_of;
use core::panic::PanicInfo;

use ferronic_bindings::card::words::HartState;
use ferronic_bindings::host::status::{Crash, Status};
use ferronic_firmware::Hardware;

use crate::card::Card;
use crate::start;

const FILE_BYTES: usize = size_of::<Crash>() - offset_of!(Crash, file);

/// The trap vector jumps here, on a fresh stack.
pub extern "C" fn trapped(cause: u32, pc: u32, value: u32) -> ! {
    stop([0, cause, pc, value], b"")
}

#[panic_handler]
fn panicked(info: &PanicInfo) -> ! {
    let (file, line) = info.location().map_or(("", u32::MAX), |at| (at.file(), at.line()));
    stop([line, 0, 0, 0], file.as_bytes())
}

const _: () = assert!(
    offset_of!(Crash, ticks) == 4 && offset_of!(Crash, line) == 12 && offset_of!(Crash, file) == 28
);

#[inline(never)]
fn stop([line, cause, pc, value]: [u32; 4], file: &[u8]) -> ! {
    start::stop_watchdog();
    let record = offset_of!(Status, crashes) + Card.hart() as usize * size_of::<Crash>();
    let numbers =
        [0, Card.read(|r| &r.ticks), Card.read(|r| &r.ticks_high), line, cause, pc, value];
    let mut end_of_path = file.iter().copied().skip(file.len().saturating_sub(FILE_BYTES));
    for word in 0..size_of::<Crash>() / 4 {
        let text = || u32::from_le_bytes([(); 4].map(|()| end_of_path.next().unwrap_or(0)));
        let value = numbers.get(word).copied().unwrap_or_else(text);
        Card.shared().status(record + 4 * word).publish(value);
    }
    Card.shared().status(record + offset_of!(Crash, build_id)).publish(start::build_id());
    Card.write(|r| &r.state, HartState::CRASHED.0);
    Card.write(|r| &r.interrupt, 0);
    Card.write(|r| &r.wake, 0);
    loop {
        Card.sleep();
    }
}
