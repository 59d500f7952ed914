//! The first instructions after a reset.

use core::arch::global_asm;

use ferronic_bindings::card::map;
use ferronic_bindings::host::bar;
use ferronic_bindings::host::status::BUILD_ID_OFFSET;
use ferronic_firmware::Hardware;

use crate::card::Card;

// What link.x assumes.
const _: () = assert!(map::CODE == 0 && bar::CODE_SIZE == 128 << 10);
const _: () = assert!(map::DATA == 0x1000_0000 && map::DATA_SIZE == 64 << 10);

/// In `mie`: the external interrupt. It ends a `wfi`, and is never taken, as `mstatus.MIE` is clear.
const EXTERNAL_INTERRUPT: u32 = 1 << 11;

// A hart traps to the base of its vectors, which is address 0 from the reset on.
global_asm!(
    ".section .vectors, \"ax\"",
    "    lui sp, %hi(_stack_top)",
    "    addi sp, sp, %lo(_stack_top)",
    "    csrr a0, mcause",
    "    csrr a1, mepc",
    "    csrr a2, mtval",
    "    j {trapped}",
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
    build_id = const BUILD_ID_OFFSET,
    external = const EXTERNAL_INTERRUPT,
);

unsafe extern "C" {
    /// The image builder writes it after linking.
    safe static _build_id: u32;
}

/// Makes shared RAM fit for use. A program calls this first.
pub fn prepare() {
    Card.prepare_shared(_build_id);
}
