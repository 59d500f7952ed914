//! Completion queue entries, their statuses, and the faults behind them.

use crate::ids::Qpn;

descriptor! {
    /// An entry of a completion ring.
    Cqe {
        /// The QP that did the work.
        qpn: Qpn,
        /// How many WQEs were posted to that queue before this one, wrapping; for a MAD send, its ID.
        /// For a shared receive queue, that count has only `SRQ_INDEX_BITS`.
        index: u32,
        /// Bytes moved. For a datagram this counts the 40-byte header area.
        length: u32,
        /// The immediate data or the invalidated key; for a MAD reply, the ID of the send it answers.
        immediate: u32,
        /// The sender's QP, for a datagram.
        source_qpn: Qpn,
        /// The sender's IPv4 address, for a datagram.
        source_ip: u32,
        /// A [`WcOpcode`]. On failure it still tells the receive queue from the send queue.
        opcode: u8,
        /// A [`WcStatus`].
        status: u8,
        /// Zero, or the [`Fault`] behind the status.
        fault: u8,
        /// Which optional fields are valid.
        flags: WcFlags,
        /// One more than the number of CQEs before this one, wrapping. The card writes it last, so
        /// the entry is new when this matches.
        sequence: u32,
    }

    /// An entry of a completion ring with timestamps.
    StampedCqe {
        /// Not written.
        reserved: [u64; 3],
        /// What the BAR's `TIME` was when the card appended it.
        time: u64,
        /// The entry itself, which is written after that.
        cqe: Cqe,
    }
}

const _: () = assert!(size_of::<Cqe>() == 32 && size_of::<StampedCqe>() == 64);

/// A request for one interrupt. It comes at once if the CQ holds a fitting CQE that the host had
/// not consumed, so that none can slip between a poll and the arming.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arm(pub u32);

impl Arm {
    const SOLICITED_ONLY: u32 = 1 << 31;

    /// Arms a CQ of which `consumed` CQEs have been read. Failures count as solicited.
    pub const fn new(consumed: u32, solicited_only: bool) -> Self {
        Self(
            consumed & !Self::SOLICITED_ONLY
                | if solicited_only { Self::SOLICITED_ONLY } else { 0 },
        )
    }

    /// Whether only solicited completions interrupt.
    pub const fn solicited_only(self) -> bool {
        self.0 & Self::SOLICITED_ONLY != 0
    }

    /// How many of the first `produced` CQEs the host had not consumed.
    pub const fn unseen(self, produced: u32) -> u32 {
        produced.wrapping_sub(self.0) & !Self::SOLICITED_ONLY
    }
}

flags! {
    /// The optional parts of a CQE. The low bits are libibverbs'.
    WcFlags(u8) {
        /// The buffer starts with the 40-byte header area.
        HEADER = 1;
        /// `immediate` is immediate data.
        IMMEDIATE = 2;
        /// `immediate` is a key that was invalidated.
        INVALIDATED = 8;
        /// The sender asked for a solicited event.
        SOLICITED = 0x40;
        /// The MAD answers the send whose ID is `immediate`, and took its reserved slot.
        REPLY = 0x80;
    }
}

codes! {
    /// What completed. Those of the receive queue have the top bit set, as in libibverbs.
    #[non_exhaustive]
    WcOpcode {
        /// A SEND of any kind.
        Send = 0,
        /// An RDMA WRITE.
        Write = 1,
        /// An RDMA READ.
        Read = 2,
        /// A compare-and-swap.
        CompareSwap = 3,
        /// A fetch-and-add.
        FetchAdd = 4,
        /// The binding of a memory window.
        BindWindow = 5,
        /// A local invalidation.
        LocalInvalidate = 6,
        /// An atomic WRITE.
        AtomicWrite = 9,
        /// A fast registration.
        RegisterMr = 0x40,
        /// A receive that took a SEND.
        Receive = 0x80,
        /// A receive that a WRITE with immediate data consumed.
        ReceiveImmediate = 0x81,
    }
}

codes! {
    /// A work completion's status, with libibverbs' numbers.
    #[non_exhaustive]
    WcStatus {
        /// success
        Success = 0,
        /// local length error
        LocLenErr = 1,
        /// local QP operation error
        LocQpOpErr = 2,
        /// local protection error
        LocProtErr = 4,
        /// work request flushed
        WrFlushErr = 5,
        /// memory bind error
        MwBindErr = 6,
        /// bad response
        BadRespErr = 7,
        /// local access error
        LocAccessErr = 8,
        /// remote invalid request
        RemInvReqErr = 9,
        /// remote access error
        RemAccessErr = 10,
        /// remote operation error
        RemOpErr = 11,
        /// transport retries exceeded
        RetryExcErr = 12,
        /// RNR retries exceeded
        RnrRetryExcErr = 13,
        /// fatal error
        FatalErr = 19,
        /// response timeout
        RespTimeoutErr = 20,
    }
}

codes! {
    /// The precise cause of a failure: the vendor code beside a status.
    #[non_exhaustive]
    Fault {
        /// The queue pair was in the error state, so this request was not performed.
        Flushed = 0x01,
        /// The send was cancelled.
        Cancelled = 0x02,

        /// The send queue holds an opcode that this queue pair cannot perform.
        BadOpcode = 0x10,
        /// The work request has too many entries or inline bytes, or a field out of range.
        MalformedWqe = 0x11,
        /// The message is longer than the transport allows.
        MessageTooLong = 0x12,
        /// A doorbell announced more work than the queue holds.
        BadDoorbell = 0x13,
        /// A READ or an atomic was posted to a queue pair whose initiator depth is zero.
        NoInitiatorDepth = 0x14,
        /// The card could not read the work queue from host memory.
        QueueDmaFault = 0x15,
        /// The fast registration names a region that is valid, foreign or not made for it.
        BadRegistration = 0x16,
        /// The key to invalidate is unknown or foreign, or is neither fast-registered nor a bound
        /// window of type 2.
        BadInvalidation = 0x17,
        /// The completion queue overflowed.
        CqOverflow = 0x18,
        /// The window to bind is unknown or foreign, or its type does not allow this bind now.
        BadWindow = 0x19,
        /// The region to bind a window to is unknown or foreign, or does not allow windows with
        /// those rights.
        BindForbidden = 0x1A,
        /// The window would reach outside its region.
        BindOutOfBounds = 0x1B,
        /// The shared receive queue has failed: the card could not read it, or its doorbell was wrong.
        SrqFailed = 0x1C,

        /// A local key is unknown or no longer valid.
        LocalKeyInvalid = 0x20,
        /// A local key belongs to another protection domain.
        LocalKeyForeign = 0x21,
        /// A local buffer's region does not allow the card to write it.
        LocalKeyForbids = 0x22,
        /// A local buffer reaches outside its region.
        LocalOutOfBounds = 0x23,
        /// The IOMMU refused a read of a registered buffer.
        DmaReadFault = 0x24,
        /// The card could not write to host memory, because its bus mastering is off.
        DmaWriteFault = 0x25,

        /// The peer refused the request as invalid: too long for its receive, or not allowed on its
        /// queue pair.
        PeerInvalidRequest = 0x30,
        /// The peer refused the remote key, the range or the kind of access.
        PeerAccessDenied = 0x31,
        /// The peer's own queue pair failed while it served the request.
        PeerFailed = 0x32,
        /// The peer never acknowledged the request.
        AckTimeout = 0x33,
        /// The peer kept reporting lost packets.
        SequenceRetries = 0x34,
        /// The peer had no receive posted, however often the request was tried.
        RnrRetries = 0x35,
        /// The peer's response does not fit the request.
        UnexpectedResponse = 0x36,
        /// The peer's READ response has the wrong length.
        ResponseLength = 0x37,
        /// No reply to the MAD came in time.
        MadTimeout = 0x38,
        /// No receive slot for the MAD's reply became free in time.
        MadBacklogTimeout = 0x39,

        /// The peer sent a message longer than the receive buffer.
        ReceiveTooShort = 0x40,
        /// The peer sent an opcode that is unsupported or out of order.
        RequestOpcode = 0x41,
        /// The peer sent a payload that disagrees with the MTU or the message's length.
        RequestLength = 0x42,
        /// The peer asked for an operation that this queue pair does not allow.
        RequestForbidden = 0x43,
        /// The peer asked for an atomic at an address that is not a multiple of eight.
        RequestMisaligned = 0x44,
        /// The peer has more READs and atomics in flight than were agreed.
        TooManyReads = 0x45,
        /// The peer used a key that is unknown or no longer valid.
        RemoteKeyInvalid = 0x46,
        /// The peer used a key of another protection domain.
        RemoteKeyForeign = 0x47,
        /// The peer used a key that does not allow that access.
        RemoteKeyForbids = 0x48,
        /// The peer reached outside a region.
        RemoteOutOfBounds = 0x49,
        /// The peer asked to invalidate a key that it may not.
        RemoteInvalidation = 0x4A,
        /// The peer used the key of a window that is bound to another queue pair.
        RemoteKeyOtherQp = 0x4B,
    }
}
