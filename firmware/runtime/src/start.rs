//! The first instructions after a reset.

use core::arch::{asm, global_asm};
use core::slice;

use ferronic_bindings::card::map;
use ferronic_bindings::host::bar;
use ferronic_bindings::host::status::{BUILD_ID_OFFSET, FIRMWARE_COUNTERS};
use ferronic_firmware::Hardware;

use crate::card::Card;

// What link.x assumes.
const _: () = assert!(map::CODE == 0 && bar::CODE_SIZE == 128 << 10);
const _: () = assert!(map::DATA == 0x1000_0000 && map::DATA_SIZE == 64 << 10);
const _: () = assert!(4 * FIRMWARE_COUNTERS == 256);

/// In `mie`: the external interrupt. It ends the boot ROM's `wfi`, and is never taken, as `mstatus.MIE` is clear there.
const EXTERNAL_INTERRUPT: u32 = 1 << 11;
/// The timer interrupt, which is the watchdog's.
const TIMER_INTERRUPT: u32 = 1 << 7;
const MSTATUS_MIE: u32 = 1 << 3;

// A hart traps to the base of its vectors, which is address 0 from the reset on.
global_asm!(
    ".section .vectors, \"ax\"",
    "0:  lui sp, %hi(_stack_top)",
    "    addi sp, sp, %lo(_stack_top)",
    "    csrr a0, mcause",
    "    csrr a1, mepc",
    "    csrr a2, mtval",
    "    j {trapped}",
    ".org {watchdog}",
    "    j 0b",
    ".org {build_id}",
    ".global _build_id",
    "_build_id:",
    "    .word 0",
    ".global _start",
    "_start:",
    "    lui sp, %hi(_stack_top)",
    "    addi sp, sp, %lo(_stack_top)",
    "    li t0, {external}",
    "    csrw mie, t0",
    "    j main",
    trapped = sym crate::crash::trapped,
    watchdog = const map::WATCHDOG_VECTOR,
    build_id = const BUILD_ID_OFFSET,
    external = const EXTERNAL_INTERRUPT,
);

// The image's builder writes both after linking.
unsafe extern "C" {
    safe static _build_id: u32;
    /// A number of bytes, which follow it.
    safe static _manifest: u32;
}

pub fn build_id() -> u32 {
    _build_id
}

/// Makes shared RAM fit for use, and starts the watchdog. A program calls this first.
pub fn prepare() {
    // SAFETY: the manifest is in code RAM, which nothing writes while a hart runs.
    let manifest =
        unsafe { slice::from_raw_parts(&raw const _manifest, 1 + _manifest.div_ceil(4) as usize) };
    Card.prepare_shared(_build_id, manifest);
    // SAFETY: the handler of that interrupt never returns, so it disturbs no code.
    unsafe {
        asm!("csrw mie, {}", "csrsi mstatus, {}", in(reg) TIMER_INTERRUPT, const MSTATUS_MIE)
    };
}

pub fn stop_watchdog() {
    // SAFETY: it only masks interrupts.
    unsafe { asm!("csrw mie, zero") };
}
