//! The registers of one hart.
//!
//! Most operations are staged in plain registers, which keep their values, and started by a write
//! to one more. That write finishes when the operation has its place in the engine's queue, which
//! all harts share and which drains without any hart's help.
//!
//! - The **write engine** performs [`place`], [`write`], [`fence`], [`interrupt`] and coalesced
//!   packets strictly in order. Reads of host memory, by a fetch or a run, are not ordered with
//!   it: fence first.
//! - The **transmitter** cuts runs into packets. A flow is the requests or the responses of one QP.
//!   Its runs leave in the order of their tickets, and flows take turns packet by packet.
//! - The **fetch engine** copies host memory into the hart's RAM. Fetches finish in any order.
//! - The hart's **lane** holds the frames of its QPs in order of arrival; hart 0 also gets ARP and
//!   ICMP. The hardware has checked the destination addresses, lengths, IP checksum, header version,
//!   P_Key and ICRC. The lane stands still while a frame is presented.
//!
//! [`place`]: Registers::place
//! [`write`]: Registers::write
//! [`fence`]: Registers::fence
//! [`interrupt`]: Registers::interrupt

use volatile_register::{RO, WO};

use super::map::{FRAME_WORDS, GATHERS, HEAD_WORDS, INLINE_WORDS};
use crate::host::bar::PUSH_HEAD_WORDS;

registers! {
    /// The register block. The types that it names are in [`words`](super::words).
    Registers {
        /// This hart's number.
        hart: RO<u32>,
        /// The number of harts, as a power of two.
        harts_log: RO<u32>,
        /// The low 32 bits of the card's MAC address.
        mac_low: RO<u32>,
        /// Its high 16 bits.
        mac_high: RO<u32>,
        /// Hart 0 only: the card's IPv4 address. While it is zero, as after a reset, every frame
        /// is filtered.
        ip: WO<u32>,
        /// `HartState` flags to show to the host.
        state: WO<u32>,
        /// Ticks since power-on, low word.
        ticks: RO<u32>,
        /// The high word.
        ticks_high: RO<u32>,
        /// Raises `Pending::ALARM` when `ticks` has grown by this much, and lowers it until then.
        /// Zero sets no alarm.
        alarm: WO<u32>,
        /// `Pending` flags.
        pending: RO<u32>,
        /// The `Pending` flags that count as events. They also end a `wfi`.
        wake: WO<u32>,
        /// Waits for an `Event`. The alarm comes first, and then frames, for `FRAME_BURST` at a time.
        event: RO<u32>,
        /// If the last event is about a QP: where its block starts, in bytes from the hart's first.
        event_block: RO<u32>,
        /// The `Probe` state of the last fetch or fence that asked to be polled.
        probe: RO<u32>,

        /// Takes the oldest `Signal`; its flags are zero if there is none. Signals for one number
        /// merge while they wait, so the queue never overflows.
        signal: RO<u32>,
        /// The `Counts` of the signal last taken.
        counts: RO<u32>,
        /// Sends a `Signal` to the hart that owns its number, which may be this one.
        raise: WO<u32>,

        /// The value of the pushed doorbell.
        push_posted: RO<u32>,
        /// The words of the BAR's `PUSH_HEAD`.
        push_head: [RO<u32>; PUSH_HEAD_WORDS as usize],
        /// 1 until the host changes either, after an `Event::Push`.
        push_intact: RO<u32>,

        /// The presented frame's `FrameKind`. Every `frame_` register needs `Pending::FRAME`.
        frame_kind: RO<u32>,
        /// RoCE: the BTH's opcode.
        frame_opcode: RO<u32>,
        /// RoCE: `FrameFlags`.
        frame_flags: RO<u32>,
        /// RoCE: the destination QPN. Otherwise the high 24 bits of the source MAC address.
        frame_qpn: RO<u32>,
        /// RoCE: the PSN. Otherwise the low 24 bits of the source MAC address.
        frame_psn: RO<u32>,
        /// RoCE and ICMP: the source IPv4 address.
        frame_source: RO<u32>,
        /// RoCE: bytes after the BTH, without pad and ICRC. ICMP: bytes after its 8-byte header.
        frame_length: RO<u32>,
        /// RoCE: packets placed under the last `Coalesce` for this frame's slot and direction, all
        /// before this frame. Presenting any frame ends that `Coalesce`, whoever sent it, so each
        /// count is reported once. Opcodes 0x0D to 0x12 are one direction, and the rest the other.
        frame_coalesced: RO<u32>,
        /// RoCE: 1 if that `Coalesce` had not been stopped, and this frame is the next in sequence.
        frame_follows: RO<u32>,
        /// As big-endian numbers: what follows the BTH, or for ARP and ICMP the seven words that
        /// follow the Ethernet header. Words beyond the frame's end hold anything.
        frame_words: [RO<u32>; FRAME_WORDS as usize],
        /// Stages a `Coalesce` for the `place` that finishes this frame.
        coalesce: WO<u32>,
        /// Any write ends every `Coalesce` of this hart. What was placed is already in the write
        /// engine, and is still reported with the next frame of its slot and direction.
        stop_coalescing: WO<u32>,

        /// The host address for `place`, `write` and `fetch`, low word.
        address_low: WO<u32>,
        /// Its high 16 bits.
        address_high: WO<u32>,
        /// Starts a `Place`.
        place: WO<u32>,
        /// The bytes for `write`, in memory order.
        data: [WO<u32>; INLINE_WORDS as usize],
        /// Starts a `Write`.
        write: WO<u32>,
        /// Starts a `Fence`.
        fence: WO<u32>,
        /// Raises this interrupt vector, once earlier writes have landed.
        interrupt: WO<u32>,
        /// Where `fetch` puts its lines: the address of a line in the hart's RAM.
        fetch_target: WO<u32>,
        /// Starts a `Fetch`.
        fetch: WO<u32>,

        /// For `transmit`: the four words of a [`Route`](crate::host::command::Route).
        route: [WO<u32>; 4],
        /// The destination QPN.
        qpn: WO<u32>,
        /// The first packet's PSN.
        psn: WO<u32>,
        /// A `Shape`.
        shape: WO<u32>,
        /// What follows the first packet's BTH, as big-endian numbers.
        head: [WO<u32>; HEAD_WORDS as usize],
        /// What follows the last packet's BTH, if it is not the first.
        tail: WO<u32>,
        /// Payload bytes in the run. With none it is one packet.
        bytes: WO<u32>,
        /// The low word of the address of each piece of the payload. Pieces are used in order until
        /// `bytes` have been taken, so later ones need not be written.
        gather_low: [WO<u32>; GATHERS as usize],
        /// The high 16 bits of each.
        gather_high: [WO<u32>; GATHERS as usize],
        /// The length of each, at most `MAX_RUN_BYTES`. An empty piece is skipped.
        gather_bytes: [WO<u32>; GATHERS as usize],
        /// Starts a `Transmit`.
        transmit: WO<u32>,
    }
}
