/* A hart's memory. src/start.rs checks these numbers against the bindings. */
MEMORY {
  CODE (rx) : ORIGIN = 0, LENGTH = 128K
  DATA (rw) : ORIGIN = 0x10000000, LENGTH = 64K
}

ENTRY(_start)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text .text.*) } > CODE
  .rodata : { *(.srodata .srodata.* .rodata .rodata.*) . = ALIGN(4); } > CODE

  /* Nothing loads or clears the data RAM, so a static there must not need a first value. */
  .data : { *(.sdata .sdata.* .data .data.* .sbss .sbss.* .bss .bss.*) } > DATA

  /* The stack is below everything else, so an overflow leaves the RAM and traps. */
  .stack (NOLOAD) : { . += 60K; _stack_top = .; } > DATA
  .uninit (NOLOAD) : { *(.uninit .uninit.*) } > DATA

  /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}

ASSERT(SIZEOF(.text) + SIZEOF(.rodata) <= LENGTH(CODE),
  "the firmware has outgrown the code RAM: mark large functions #[inline(never)], or specialise fewer opcodes in firmware/src/qp/events.rs");
ASSERT(_start == 0x80, "a hart starts at 0x80");
ASSERT(SIZEOF(.data) == 0, "put statics in .uninit, and give them their value at run time");
