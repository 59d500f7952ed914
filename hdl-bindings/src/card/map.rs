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
    /// RAM that all harts share. A load takes five cycles or more, and a store two. No reset clears
    /// it. The host sees the part from `ARM_DOORBELLS` to the end of the log, at the same offsets in
    /// the BAR.
    SHARED = 0x2000_0000;
    /// Bytes of it.
    SHARED_SIZE = 0xC_0000;
    /// A word for each lock. A read takes the lock and returns 1, or returns 0 if it is held.
    /// A write frees it, as does a function reset.
    LOCKS = 0x2010_0000;
    /// Locks.
    LOCK_COUNT = 32;
    /// A hart that executes for two to this power cycles without reading `event` or writing `state` gets the
    /// timer interrupt. Cycles in which it sleeps, or waits for a load or a store, do not count.
    WATCHDOG_LOG = 18;
    /// Where that interrupt takes it.
    WATCHDOG_VECTOR = 0x1C;
    /// For each [`SrqRegister`](super::words::SrqRegister) in turn, a word for each SRQ. An access
    /// takes its turn with those to shared RAM, and as long.
    SRQS = 0x2018_0000;
    /// The hart's [`Registers`](super::registers::Registers). They are within reach of `x0`, so
    /// an access is one instruction. Every access is one whole word.
    REGISTERS = 0xFFFF_F800;

    /// A tick is two to this power hart cycles, which is 1.024 µs.
    TICK_LOG = 7;
    /// Bytes in the longest frame that the card receives.
    MAX_FRAME = 4352;
    /// Frames that go ahead of a waiting notification. Under load they then share its work.
    FRAME_BURST = 8;
    /// Words of a received frame's headers that firmware can read.
    FRAME_WORDS = 11;
    /// Packets that hardware places after one that firmware has placed, before firmware hears of them again.
    MAX_PLACED = 64;
    /// Words of extension headers in a TX descriptor.
    EXTENSION_WORDS = 7;
    /// Which of them holds immediate data, a key to invalidate, or an AETH.
    IMMEDIATE_WORD = 4;
    /// Bytes of payload in one TX descriptor.
    MAX_BURST_BYTES = 0x4_0000;
    /// TX descriptors that one hart may have queued and not yet seen retired.
    TX_DESCRIPTORS = 120;
    /// The longest time for 64 bytes that a stream can be given, which is about 31 Mb/s.
    SLOWEST_PACE = 0xF_FFFF;
    /// Hart cycles after which a peer's silence is reported, which is 64 µs.
    SILENCE_CYCLES = 8000;
    /// Words that firmware can stage for a write, a CQE, a key or a queue.
    DATA_WORDS = 8;
    /// WQEs of each work queue that the card holds. A wide one counts twice, here and in the next three.
    CACHED_WQES = 16;
    /// WQEs in one fetch, at most.
    FETCHED_WQES = 8;
    /// WQEs of each SRQ that the card holds. One SRQ may have to keep up with every hart.
    CACHED_SRQ_WQES = 32;
    /// Those in one fetch, at most.
    FETCHED_SRQ_WQES = 16;
    /// Regions in a hart's MR cache, by the low bits of their keys' indices.
    CACHED_MRS = 256;
    /// Bytes in a line, the unit of a fetch.
    LINE_SIZE = 64;
}
