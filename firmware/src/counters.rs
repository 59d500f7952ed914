//! What the firmware counts. `counters!` declares a counter in any file, and these are the
//! ones that the stock firmware has. `ferronic info` shows each with its name and its comment.

counters! {
    /// Times that a requester went back to resend.
    pub RETRANSMISSIONS;
    /// ACK timeouts.
    pub ACK_TIMEOUTS;
    /// Sequence NAKs sent.
    pub SEQUENCE_NAKS_SENT;
    /// RNR NAKs sent.
    pub RNR_NAKS_SENT;
    /// RNR NAKs received.
    pub RNR_NAKS_RECEIVED;
    /// Requests that had been received before.
    pub DUPLICATE_REQUESTS;
    /// Requests that firmware dropped behind a gap. Hardware counts the rest as `RxSkipped`.
    pub OUT_OF_ORDER_REQUESTS;
    /// Responses that firmware dropped because nothing waited for them. Likewise.
    pub STALE_RESPONSES;
    /// Packets dropped because their QP does not exist or is not ready.
    pub NO_QP;
    /// Packets dropped because they came from another address than their QP's peer.
    pub WRONG_PEER;
    /// Datagrams and UC messages dropped because no receive was posted.
    pub NO_RECEIVE;
    /// Queue pairs stopped by a fault.
    pub QP_ERRORS;
    /// Work requests that were malformed.
    pub BAD_WQES;
    /// Doorbells for no QP or CQ, or beyond their queue.
    pub BAD_DOORBELLS;
    /// Commands refused.
    pub REFUSED_COMMANDS;
    /// ARP requests answered.
    pub ARP_REPLIES;
    /// Pings answered.
    pub PING_REPLIES;
    /// ARP and ICMP frames that were malformed, or came faster than they could be answered.
    pub CONTROL_DROPPED;
    /// MADs sent again after a timeout.
    pub MAD_RETRIES;
    /// Unsolicited MADs dropped because every free slot was reserved or taken.
    pub MAD_NO_SLOT;
    /// MAD responses dropped because no send waited for them.
    pub MAD_UNMATCHED;
    /// MADs dropped for their length, version or class.
    pub MAD_MALFORMED;
    /// CM replies, such as duplicates, dropped because no slot was held or could be spared.
    pub MAD_REPLY_NO_SLOT;
    /// MADs given up because no try was answered.
    pub MAD_TIMEOUTS;
    /// MADs given up because no slot came free for their reply.
    pub MAD_BACKLOG_TIMEOUTS;
    /// Packets dropped because their opcode belongs to another transport than their QP's.
    pub WRONG_TRANSPORT;
    /// Datagrams dropped for their Q_Key.
    pub WRONG_QKEY;
    /// Packets dropped because they are shorter than their opcode's headers.
    pub TRUNCATED;
    /// Unsolicited MADs dropped because they came faster than their hart could deliver them.
    pub MAD_OVERLOAD;
    /// ARP packets in which another station used the card's address.
    pub ADDRESS_CONFLICTS;
    /// Packets sent again because the peer was silent for a few round trips.
    pub TAIL_PROBES;
    /// Congestion notifications sent, in answer to marked packets.
    pub CNPS_SENT;
    /// Congestion notifications received.
    pub CNPS_RECEIVED;
    /// UC packets dropped because their message lacks an earlier one, or is not allowed.
    pub UC_DROPPED;
}
