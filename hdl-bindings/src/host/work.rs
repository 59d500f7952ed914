//! Work queue entries, which the host writes into rings and announces with a doorbell.
//!
//! A ring's entry may be used again once it, or a later one, has completed.
//!
//! A *wide* queue has entries of twice the size, for more SGEs. A wide send ring is followed by as many
//! slots of the same size, each with the inline data of its WQE, however short that is.

use super::command::{Access, Route};
use super::limits::{MAX_INLINE, MAX_SGES, NARROW_SGES};
use crate::ids::{Key, Qpn};

descriptor! {
    /// A range of a memory region. One of length zero is skipped, and its key is not checked.
    Sge {
        /// Its first byte, by the region's address and not its IOVA.
        address: u64,
        /// Its bytes.
        length: u32,
        /// The region's key.
        key: Key,
    }

    /// An entry of a receive ring.
    ReceiveWqe {
        /// Where the message goes. Unused entries have length zero.
        sges: [Sge; NARROW_SGES as usize],
    }

    /// An entry of a wide receive ring.
    WideReceiveWqe {
        /// Where the message goes. Unused entries have length zero.
        sges: [Sge; MAX_SGES as usize],
    }

    /// An entry of a send ring.
    SendWqe {
        /// A [`SendOpcode`].
        opcode: u8,
        /// How to perform it.
        flags: SendFlags,
        /// SGEs in use; with [`SendFlags::INLINE`], bytes of data.
        count: u8,
        /// Zero.
        reserved: u8,
        /// The immediate data as a number, or the key to invalidate.
        immediate: u32,
        /// The peer's memory, for WRITE, READ and atomics.
        remote_address: u64,
        /// The key of that memory.
        remote_key: Key,
        /// Zero.
        reserved_word: u32,
        /// From its first word on: [`Atomic`], [`FastRegistration`], [`Bind`], [`Datagram`] or [`MadSend`].
        detail: [u64; 5],
        /// The local memory; with [`SendFlags::INLINE`], the data itself, unless the ring is wide.
        sges: [Sge; NARROW_SGES as usize],
    }

    /// An entry of a wide send ring. It has the shape of two narrow ones, and the card caches it as two.
    WideSendWqe {
        /// All but the later SGEs.
        wqe: SendWqe,
        /// Not read.
        reserved: [u64; 8],
        /// The SGEs that follow those of `wqe`.
        more_sges: [Sge; (MAX_SGES - NARROW_SGES) as usize],
    }

    /// The detail of an atomic.
    Atomic {
        /// The value to store or to add.
        swap_or_add: u64,
        /// The value that a compare-and-swap expects.
        compare: u64,
    }

    /// The detail of [`SendOpcode::RegisterMr`].
    FastRegistration {
        /// Where the region starts in the card's address space.
        iova: u64,
        /// What work requests and peers call its first byte.
        address: u64,
        /// Bytes in the region.
        length: u64,
        /// The region's index, with its new tag.
        key: Key,
        /// What it allows.
        access: Access,
        /// Zero.
        reserved: u16,
    }

    /// The detail of [`SendOpcode::BindWindow`].
    Bind {
        /// The window's first byte, by the region's address.
        address: u64,
        /// Bytes in the window. Zero unbinds a window of type 1, and `region` is then not read.
        length: u64,
        /// The window's index, with its new tag.
        key: Key,
        /// The key of the region.
        region: Key,
        /// What peers may do, and for type 2 perhaps [`Access::ZERO_BASED`].
        access: Access,
        /// Zero.
        reserved: [u16; 3],
    }

    /// The detail of a send on a UD QP.
    Datagram {
        /// The peer's address.
        route: Route,
        /// The peer's QP.
        qpn: Qpn,
        /// The peer's Q_Key. With the top bit set, the sending QP's own is used.
        qkey: u32,
    }

    /// The detail of [`SendOpcode::SendMad`], whose one SGE is the 256-byte MAD, and of
    /// [`SendOpcode::CancelMad`], which reads only `id`.
    ///
    /// Each send gets exactly one CQE, in no particular order, whose `index` is `id`. If it is
    /// answered, the receive's CQE comes first. The buffer is the card's until then.
    MadSend {
        /// The peer's address. The reply must come from its IP address.
        route: Route,
        /// What the reply carries: the transaction ID, or for the CM our communication ID.
        reply_id: u64,
        /// Microseconds to wait for the reply to each try.
        timeout_us: u32,
        /// The host's name for this send, below `MAX_MAD_SENDS`, and free until its CQE.
        id: u16,
        /// An [`Awaits`].
        awaits: u8,
        /// Tries after the first.
        retries: u8,
        /// The management class of the reply, for [`Awaits::Response`].
        class: u8,
        /// Zero.
        reserved: [u8; 3],
        /// Microseconds to wait in the backlog for a slot.
        patience_us: u32,
    }
}

codes! {
    /// What a send WQE does. Those below 0x80 have libibverbs' numbers.
    SendOpcode {
        /// RDMA WRITE.
        Write = 0,
        /// RDMA WRITE with immediate data.
        WriteImmediate = 1,
        /// SEND.
        Send = 2,
        /// SEND with immediate data.
        SendImmediate = 3,
        /// RDMA READ.
        Read = 4,
        /// Compare-and-swap.
        CompareSwap = 5,
        /// Fetch-and-add.
        FetchAdd = 6,
        /// Invalidate a fast-registered key of this card, or a window of type 2.
        LocalInvalidate = 7,
        /// Bind a memory window of either type.
        BindWindow = 8,
        /// SEND that invalidates a key of the peer.
        SendInvalidate = 9,
        /// WRITE of eight aligned bytes, which are seen all at once. They must be inline.
        AtomicWrite = 15,
        /// Fast registration.
        RegisterMr = 0x80,
        /// Send a MAD. QP1 takes only this and the next.
        SendMad = 0x81,
        /// End a MAD send early, if it has not ended. This WQE has no CQE of its own.
        CancelMad = 0x82,
    }
}

codes! {
    /// The reply that a MAD send waits for, with a receive slot reserved.
    Awaits {
        /// None: the MAD is unsolicited, and completes once it has left.
        Nothing = 0,
        /// A response of the same class and transaction ID.
        Response = 1,
        /// The REP or REJ that answers a CM REQ.
        ConnectReply = 2,
        /// The RTU or REJ that answers a CM REP. These sends have a quota of their own.
        ReadyToUse = 3,
        /// The DREP that answers a CM DREQ.
        DisconnectReply = 4,
    }
}

flags! {
    /// Options of a send WQE, with libibverbs' numbers.
    SendFlags(u8) {
        /// Wait for earlier READs and atomics.
        FENCE = 1;
        /// Write a CQE on success too.
        SIGNALED = 2;
        /// Ask the peer for a solicited event.
        SOLICITED = 4;
        /// The data is in the ring.
        INLINE = 8;
    }
}

const _: () = assert!(size_of::<SendWqe>() == 128 && size_of::<ReceiveWqe>() == 64);
const _: () = assert!(size_of::<WideSendWqe>() == 256 && size_of::<WideReceiveWqe>() == 128);
const _: () = assert!(MAX_INLINE as usize <= size_of::<WideSendWqe>());
const _: () = assert!(size_of::<MadSend>() <= size_of::<[u64; 5]>());
