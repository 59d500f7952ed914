/* A hart's memory. src/start.rs checks these numbers against the bindings. */
MEMORY {
  CODE (rx) : ORIGIN = 0, LENGTH = 128K
  DATA (rw) : ORIGIN = 0x10000000, LENGTH = 64K
}

ENTRY(_start)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text .text.*) } > CODE
  /* The image's builder puts the manifest in the place of the last word. */
  .rodata : { *(.srodata .srodata.* .rodata .rodata.*) . = ALIGN(4); _manifest = .; LONG(0); } > CODE

  /* Nothing loads or clears the data RAM, so a static there must not need a first value. */
  .data : { *(.sdata .sdata.* .data .data.* .sbss .sbss.* .bss .bss.*) } > DATA

  /* The stack is below everything else, so an overflow leaves the RAM and traps. */
  .stack (NOLOAD) : { . += 60K; _stack_top = .; } > DATA
  .uninit (NOLOAD) : { *(.uninit .uninit.*) } > DATA

  /* A counter's address is its place among a hart's counts. None may be null. */
  .counters 4 (INFO) : { KEEP(*(SORT(.counters.*))) }

  /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}

ASSERT(SIZEOF(.text) + SIZEOF(.rodata) <= LENGTH(CODE),
  "the firmware has outgrown the code RAM: mark large functions #[inline(never)], or specialise fewer opcodes in firmware/src/qp/events.rs");
ASSERT(4 + SIZEOF(.counters) <= 256,
  "the firmware has more than 63 counters: remove some from firmware/src/counters.rs");
ASSERT(_start == 0x80, "a hart starts at 0x80");
ASSERT(SIZEOF(.data) == 0, "put statics in .uninit, and give them their value at run time");
