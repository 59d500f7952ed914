//! A hart's address space, and the datapath's limits. Any other address traps.

constants! {
    /// The hart's copy of the code, which it can read but not write. It starts at `CODE + 0x80`,
    /// and until `mtvec` is set it traps to `CODE`.
    CODE = 0;
    /// The hart's own RAM. No reset clears it.
    DATA = 0x1000_0000;
    /// Bytes of it for the stack and statics. The blocks of the hart's QPs follow.
    DATA_SIZE = 0x1_0000;
    /// Bytes for each QP. Slot `n` belongs to hart `n % harts`, and has its block `n / harts`.
    QP_BLOCK_SIZE = 2048;
    /// RAM that all harts share, at three cycles or more an access. No reset clears it. The host
    /// sees the part from `SEND_DOORBELLS` to the end of the log, at the same offsets in the BAR.
    SHARED = 0x2000_0000;
    /// Bytes of it.
    SHARED_SIZE = 0x4_0000;
    /// A word for each lock. A read takes the lock and returns 1, or returns 0 if it is held.
    /// A write frees it, as does a function reset.
    LOCKS = 0x2004_0000;
    /// Locks.
    LOCK_COUNT = 32;
    /// The hart's [`Registers`](super::registers::Registers). They are within reach of `x0`, so
    /// an access is one instruction. Every access is one whole word.
    REGISTERS = 0xFFFF_F800;

    /// A tick is two to this power hart cycles, which is 1.024 µs.
    TICK_LOG = 7;
    /// Bytes in the longest frame that the card receives.
    MAX_FRAME = 4352;
    /// Frames that go ahead of a waiting signal. Under load they then share a fence and an ACK.
    FRAME_BURST = 8;
    /// Words of a received frame's headers that firmware can read.
    FRAME_WORDS = 11;
    /// Words that a run can put between its first BTH and its payload.
    HEAD_WORDS = 7;
    /// Pieces of host memory that one run can gather.
    GATHERS = 4;
    /// Bytes in one run.
    MAX_RUN_BYTES = 0x4_0000;
    /// Runs that one hart may have given to the transmitter and not yet seen retired.
    MAX_RUNS = 64;
    /// The same for one flow, aborted runs included. It keeps tickets unambiguous.
    MAX_FLOW_RUNS = 31;
    /// Words that one inline write can carry.
    INLINE_WORDS = 8;
    /// Bytes in a line, the unit of a fetch.
    LINE_SIZE = 64;
    /// Lines in one fetch.
    MAX_FETCH_LINES = 16;
}
