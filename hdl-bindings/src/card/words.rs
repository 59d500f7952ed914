//! What the hart's registers hold.

flags! {
    /// What a hart shows in the BAR. A function reset clears it.
    HartState(u32) {
        /// The firmware has started.
        READY = 1;
        /// The firmware has stopped on a panic, a trap or its watchdog.
        CRASHED = 2;
    }
}

flags! {
    /// What waits for a hart.
    Pending(u32) {
        /// There is a current frame.
        FRAME = 1;
        /// A notification can be taken.
        NOTIFICATION = 2;
        /// The alarm is due.
        ALARM = 4;
        /// The transmitter has the room that was wanted.
        TX_ROOM = 8;
    }
}

flags! {
    /// What a notification says about its number.
    NotificationFlags(u32) {
        /// The card holds new WQEs of the QP's send queue, or has failed to fetch them.
        SEND = 0x1;
        /// The QP's requester has had responses, and may have work.
        PROGRESS = 0x2;
        /// The host wrote the doorbell of a receive queue that is watched.
        RECEIVE = 0x4;
        /// The host wrote the arm doorbell of the CQ with this number.
        ARM = 0x8;
        /// The host started a command. The number is zero.
        COMMAND = 0x10;
        /// A descriptor that asked for this has retired.
        RETIRED = 0x20;
        /// A doorbell was ignored: its queue is closed, or it went back or beyond the ring.
        BAD_DOORBELL = 0x40;
        /// A request packet was not sent, because its payload could not be read. Later ones were.
        REQUEST_FAULT = 0x80;
        /// Likewise for a response packet.
        RESPONSE_FAULT = 0x100;
        /// A write to host memory was dropped, because bus mastering is off.
        WRITE_FAULT = 0x200;
        /// A CQE of the send queue did not fit its CQ.
        SEND_CQ_OVERFLOW = 0x400;
        /// Likewise for the receive queue.
        RECEIVE_CQ_OVERFLOW = 0x800;
        /// Raised by firmware for a message between harts.
        MAIL = 0x1000;
        /// Raised by firmware to come back to a QP after the others, and by the end of a fetch
        /// for a closed queue.
        RESUME = 0x2000;
        /// A packet from the QP's peer had a CE mark, whether or not hardware placed it.
        MARKED = 0x4000;
        /// The QP's last request with AckReq lacks its last response, and for `SILENCE_CYCLES` no request
        /// of the QP has left and no response has arrived. Each such silence is reported once.
        SILENCE = 0x8000;
    }
}

flags! {
    /// Bits of a received BTH.
    FrameFlags(u32) {
        /// AckReq.
        ACK_REQUEST = 1;
        /// Solicited event.
        SOLICITED = 2;
    }
}

flags! {
    /// What a lookup needs of a region, and what the MR cache knows of one. The low bits are those
    /// of [`Access`](crate::host::command::Access).
    Rights(u32) {
        /// The card may write it for local receives and READs.
        LOCAL_WRITE = 1;
        /// A peer may WRITE.
        REMOTE_WRITE = 2;
        /// A peer may READ.
        REMOTE_READ = 4;
        /// A peer may perform atomics.
        REMOTE_ATOMIC = 8;
        /// Work of this hart may hold it beyond the present event: a send WQE or a READ's response.
        HELD = 0x10;
        /// For a lookup: the address is an IOVA, and has no key.
        UNCHECKED = 0x20;
    }
}

flags! {
    /// The state of a work queue.
    QueueStatus(u32) {
        /// The card is reading its ring.
        FETCHING = 1;
        /// What the card holds of it came from a push, and not from the ring.
        PUSHED = 2;
    }
}

codes! {
    /// What a hart is to attend to. A lower value is the opcode of the current frame, without `UC_OPCODES`.
    /// That is then for a connected QP, from its peer, of its transport, and no shorter than its headers.
    Event {
        /// There is any other current frame.
        OtherFrame = 0x20,
        /// A notification with `SEND` alone.
        Send = 0x21,
        /// One with `PROGRESS`, and at most `SEND` besides.
        Progress = 0x22,
        /// Any other notification.
        Notification = 0x23,
        /// The transmitter has the room that was wanted.
        TxRoom = 0x24,
        /// The alarm is due.
        Alarm = 0x25,
        /// Nothing. The card never says so, since it waits instead.
        Nothing = 0x26,
    }
}

codes! {
    /// What a frame carries, received or sent.
    FrameKind {
        /// RoCEv2. The transmitter makes every header up to the BTH, the pad and the ICRC.
        Roce = 0,
        /// ARP. The transmitter makes the Ethernet header, and all extension words follow it.
        Arp = 1,
        /// ICMP over IPv4, sent likewise: the words hold the IP and ICMP headers.
        Icmp = 2,
        /// Any frame to or from the host. The transmitter adds nothing to its payload.
        Ethernet = 3,
    }
}

codes! {
    /// The progress of a flush or a fetch.
    Probe {
        /// It has finished.
        Done = 0,
        /// It has not.
        Busy = 1,
        /// The fetch failed, or the card has dropped a write since its last reset.
        Failed = 2,
    }
}

codes! {
    /// How a lookup ended.
    LookupStatus {
        /// The payload is ready.
        Ready = 0,
        /// The card does not hold that WQE yet.
        Absent = 1,
        /// The WQE could not be fetched.
        Unreadable = 2,
        /// The MR cache does not allow a range. Only firmware knows whether the region does.
        Miss = 3,
        /// The send WQE is of a kind without packets, or its count or its length is out of range.
        Irregular = 4,
        /// The SGL ends at the offset or before it.
        Exhausted = 5,
    }
}

codes! {
    /// What the transmitter is asked to do.
    Action {
        /// Queue a descriptor in its stream. It retires once its last packet has left, and the card
        /// reads its payload no more.
        Queue = 0,
        /// Send one packet without payload, ahead of all streams. It takes no room and does not retire.
        Urgent = 1,
        /// Stop what the stream has queued, after at most 32 KiB already being read. It all retires.
        Abort = 2,
        /// Queue a descriptor that sends nothing, to hear when those before it have retired.
        Marker = 3,
        /// Space the stream's packets, those already queued too. The staged `tag` is the time for 64 bytes
        /// of payload, in 256ths of a datapath cycle and at most `SLOWEST_PACE`. Zero, as after a function
        /// reset, sets no limit. It takes no room.
        Pace = 4,
    }
}

codes! {
    /// What happens to a work queue.
    QueueAction {
        /// It starts empty, at index zero, with the ring at the IOVA in the first two words of `data`.
        Open = 0,
        /// It takes no more doorbells, and starts no fetch. A function reset closes every queue.
        Close = 1,
        /// A receive queue's doorbells notify from now on.
        Watch = 2,
        /// The card forgets the WQEs that it holds, and fetches them again.
        Refetch = 3,
    }
}

codes! {
    /// What happens to a CQ.
    CqAction {
        /// It starts empty and unarmed, with the ring at the IOVA in the first two words of `data`.
        Open = 0,
        /// It takes the [`Arm`](crate::host::completion::Arm) request in the first word of `data`.
        Arm = 1,
        /// It takes the ring at the IOVA in the first two words of `data`, and keeps all else.
        Resize = 2,
    }
}

codes! {
    /// What happens to the MR cache.
    MrAction {
        /// It takes a region from `data`: its key, a word that is not used, and then the low and high
        /// words of its address, its length and its IOVA.
        Fill = 0,
        /// It forgets the region in the place of the key in the first word of `data`.
        Forget = 1,
        /// It forgets every region, as at a function reset.
        ForgetAll = 2,
    }
}

codes! {
    /// The registers of an SRQ, which all harts share. A function reset closes every SRQ.
    ///
    /// Hardware follows the doorbell, and fetches WQEs ahead of need. A doorbell that goes back or beyond
    /// the ring fails the SRQ at once, and a fetch that fails does so when the WQEs before it have gone.
    SrqRegister {
        /// A load takes the oldest WQE for the hart's current QP, and returns [`Taken`]. The WQE then is
        /// that of the QP's receive queue, until the next is taken.
        Take = 0,
        /// A load returns the [`SrqStatus`].
        Status = 1,
        /// A store, while it is closed, gives bits 12 to 43 of the ring's IOVA.
        Page = 2,
        /// A store of [`SrqOpen`] starts it empty, at index zero and not armed. It must not be fetching.
        Open = 3,
        /// After any store it ignores its doorbell, starts no fetch, and gives no WQE.
        Close = 4,
        /// A store arms its limit, or with zero disarms it.
        Limit = 5,
    }
}

codes! {
    /// How the taking of a WQE from an SRQ ended.
    TakeStatus {
        /// The QP has it.
        Ready = 0,
        /// None is posted.
        Empty = 1,
        /// It is being fetched.
        Absent = 2,
        /// The SRQ has failed, or is closed.
        Failed = 3,
    }
}

packed! {
    /// The result of [`SrqRegister::Take`].
    Taken {
        /// With `Ready`: how many WQEs were posted before it, wrapping.
        index: 29,
        /// With `Ready`: 1 if fewer WQEs are left than the limit, which this has disarmed.
        reached_limit: 1,
        /// A [`TakeStatus`].
        status: 2,
    }

    /// What [`SrqRegister::Status`] reads.
    SrqStatus {
        /// The limit that is armed, or zero.
        limit: 17,
        /// 1 while the card is reading its ring.
        fetching: 1,
    }

    /// What [`SrqRegister::Open`] takes.
    SrqOpen {
        /// Bits 44 to 47 of the ring's IOVA.
        page_high: 4,
        /// Entries in the ring, as a power of two.
        entries_log: 5,
        /// 1 if the ring is wide.
        wide: 1,
    }

    /// News about a QP slot, or a CQ. It goes to hart `number % harts`.
    Notification {
        /// The slot or CQ.
        number: 10,
        /// [`NotificationFlags`].
        flags: 16,
    }

    /// What hardware needs to know of a QP.
    QpSettings {
        /// Its protection domain.
        pd: 10,
        /// Payload bytes in a packet, as a power of two from 8 to 12, or 13 for `Ethernet` frames.
        mtu_log: 4,
        /// 1 if it takes RC packets from the address in its route.
        connected: 1,
        /// 1 if it takes UC packets instead, and adds `UC_OPCODES` to those that it sends.
        unreliable: 1,
    }

    /// Where a QP's work completes.
    QpCqs {
        /// The CQ of its send queue.
        send: 10,
        /// The CQ of its receive queue.
        receive: 10,
    }

    /// An order about a work queue of the current QP.
    QueueControl {
        /// A [`QueueAction`].
        action: 2,
        /// 1 for the receive queue, 0 for the send queue.
        receive: 1,
        /// To open it: entries in the ring, as a power of two.
        entries_log: 5,
        /// For `Open`: 1 if a send queue takes pushed WQEs. Otherwise a push is a plain doorbell.
        takes_pushes: 1,
        /// For `Open`: 1 if its WQEs are [wide](crate::host::work).
        wide: 1,
        /// For `Open`: 1 if a receive queue has no ring, and so takes no doorbell. A lookup with any index
        /// finds the WQE last taken from an SRQ, and `posted` reads what `release` was last given.
        shared: 1,
        /// For `Open`: the protection domain of a receive queue's keys.
        pd: 10,
    }

    /// An order about a CQ. It takes its turn in the write engine.
    CqControl {
        /// The CQ.
        cq: 10,
        /// A [`CqAction`].
        action: 2,
        /// To open or resize it: entries in the ring, as a power of two.
        entries_log: 5,
        /// To open it: the interrupt vector that it raises when armed.
        vector: 2,
        /// To open it: 1 if its entries have timestamps.
        stamped: 1,
    }

    /// An order for the MR cache.
    MrControl {
        /// An [`MrAction`].
        action: 2,
        /// To fill it: the region's [`Rights`].
        rights: 5,
        /// To fill it: the region's protection domain.
        pd: 10,
    }

    /// The result of a lookup. Below 256, it is of a send WQE that needs nothing special.
    Lookup {
        /// Of a send WQE: the low bits of its opcode.
        opcode: 4,
        /// 1 if it is signalled.
        signaled: 1,
        /// Zero.
        reserved: 2,
        /// 1 if it is a READ or an atomic, an atomic WRITE included.
        awaits_data: 1,
        /// A [`LookupStatus`].
        status: 3,
        /// 1 if it has the fence flag.
        fence: 1,
    }

    /// Copies bytes of the current frame to the payload, and moves past them. A fault is notified to
    /// the current QP.
    Place {
        /// 1 lets go of the frame, and the RX queue moves on.
        finish: 1,
        /// 1 copies the frame's payload, instead of `bytes` from `offset`.
        whole: 1,
        /// 1, if the frame follows an admission, puts them where that left off instead.
        follow: 1,
        /// 1, with `finish` and `whole` alone, admits the MIDDLE packets that follow: hardware places each with
        /// the next PSN, no AckReq and a payload of the MTU that leaves a byte of the memory over.
        admit: 1,
        /// 1, with `finish` alone, has hardware skip up to `offset` packets that follow with the next PSNs: it drops
        /// them unseen. Of responses it skips only a READ's. The first other packet in that direction ends this.
        skip: 1,
        /// Bytes to copy, perhaps none.
        bytes: 13,
        /// Where they start, counted from the first byte of the Ethernet header.
        offset: 13,
    }

    /// An order for the transmitter, about the current QP.
    Transmit {
        /// 1 sets AckReq in the last packet.
        ack_request: 1,
        /// 1 takes the opcode, the extension headers and `solicited` from the WQE just looked up.
        from_wqe: 1,
        /// 1 for the stream of responses, 0 for that of requests.
        response: 1,
        /// An [`Action`].
        action: 3,
        /// 1 holds it, and all that any hart orders after it, until the hart's earlier writes have
        /// landed. If the card has dropped a write since its last reset, it sends nothing.
        after_writes: 1,
        /// 1 notifies when it retires.
        notify: 1,
        /// 1 sets the solicited event bit in the last packet.
        solicited: 1,
        /// A [`FrameKind`].
        kind: 2,
        /// The opcode that the message would have as one packet. The message starts here if the
        /// lookup had no offset.
        opcode: 8,
        /// Zero to send the whole payload, which ends the message. Otherwise this many packets, or for a READ
        /// a request for this many.
        packets: 11,
        /// 1 if a request has been sent before, so that its response says nothing about the round trip.
        repeat: 1,
    }
}
