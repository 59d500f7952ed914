//! What the hart's registers hold.

flags! {
    /// What a hart shows in the BAR. A function reset clears it.
    HartState(u32) {
        /// The firmware has started.
        READY = 1;
        /// The firmware has stopped on a panic or a trap.
        CRASHED = 2;
    }
}

flags! {
    /// What waits for a hart.
    Pending(u32) {
        /// A frame is presented.
        FRAME = 1;
        /// A signal can be taken.
        SIGNAL = 2;
        /// The alarm is due.
        ALARM = 4;
    }
}

flags! {
    /// What a signal says about its number.
    SignalFlags(u32) {
        /// The host wrote the QP's send doorbell.
        SEND = 0x1;
        /// The host wrote the QP's receive doorbell.
        RECEIVE = 0x2;
        /// The host wrote the arm doorbell of the CQ with this number.
        ARM = 0x4;
        /// The host started a command. The number is zero.
        COMMAND = 0x8;
        /// A fetch for the send queue has finished.
        SEND_FETCHED = 0x10;
        /// A fetch for the receive queue has finished.
        RECEIVE_FETCHED = 0x20;
        /// With `SEND_FETCHED`: it failed, and its lines hold anything.
        SEND_FETCH_FAULT = 0x40;
        /// With `RECEIVE_FETCHED`: likewise.
        RECEIVE_FETCH_FAULT = 0x80;
        /// A request packet was not sent, because its payload could not be read. Later ones were.
        /// It comes no later than the retirement of its run.
        REQUEST_FAULT = 0x100;
        /// Likewise for a response packet.
        RESPONSE_FAULT = 0x200;
        /// A write to host memory was dropped, because bus mastering is off. It comes no later than
        /// the next fence for this number.
        WRITE_FAULT = 0x400;
        /// Some of the `Counts` are not zero.
        COUNTED = 0x800;
        /// Raised by firmware alone, for a message between harts.
        MAIL = 0x1000;
        /// Raised by firmware alone, to come back to a QP after the others.
        RESUME = 0x2000;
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

codes! {
    /// What a hart is to attend to. A lower value is the opcode of the presented RoCE frame.
    Event {
        /// Any other frame is presented.
        OtherFrame = 0x18,
        /// A signal can be taken.
        Signal = 0x19,
        /// The host has pushed a WQE. Its doorbell's signal follows.
        Push = 0x1A,
        /// The alarm is due.
        Alarm = 0x1B,
        /// Nothing. The card never says so, since it waits instead.
        Nothing = 0x1C,
    }
}

codes! {
    /// What a frame carries, received or sent.
    FrameKind {
        /// RoCEv2. The transmitter makes every header up to the BTH, the pad and the ICRC.
        Roce = 0,
        /// ARP. The transmitter makes the Ethernet header, and the head follows it.
        Arp = 1,
        /// ICMP over IPv4, sent likewise: the head holds the IP and ICMP headers.
        Icmp = 2,
    }
}

codes! {
    /// The progress of a polled fetch or fence.
    Probe {
        /// It has finished.
        Done = 0,
        /// It has not.
        Busy = 1,
        /// The fetch failed, or a polled write before the fence did.
        Failed = 2,
    }
}

codes! {
    /// How a fetch reports its end.
    FetchFor {
        /// With `SEND_FETCHED`.
        Send = 0,
        /// With `RECEIVE_FETCHED`.
        Receive = 1,
        /// In the `probe` register.
        Probe = 2,
    }
}

codes! {
    /// What the transmitter is asked to do.
    Action {
        /// Send the staged run when its ticket is served. It retires once its last packet has left,
        /// and the card reads its payload no more. A flow's runs retire in order, unless aborted.
        Run = 0,
        /// Send one staged packet without payload, ahead of all runs. It has no flow or ticket,
        /// and does not retire.
        Urgent = 1,
        /// Serve this ticket next. The flow's earlier runs stop, after at most 32 KiB already being
        /// read, and retire. A function reset makes every flow serve ticket zero.
        Abort = 2,
    }
}

packed! {
    /// News about a QP slot, or a CQ. It goes to hart `number % harts`.
    Signal {
        /// The slot or CQ.
        number: 10,
        /// [`SignalFlags`].
        flags: 14,
    }

    /// What has finished for a number since its last signal. Firmware keeps each below 256.
    Counts {
        /// Runs retired from the request flow.
        requests: 8,
        /// Runs retired from the response flow.
        responses: 8,
        /// Fences passed.
        fences: 8,
    }

    /// Copies bytes of the presented frame to the staged address. A fault is signalled to the
    /// frame's QP slot, or to zero for ICMP.
    Place {
        /// Bytes to copy, perhaps none.
        bytes: 13,
        /// Where they start, counted from the first byte of the Ethernet header.
        offset: 13,
        /// 1 lets go of the frame, and the lane moves on.
        finish: 1,
        /// 1, if the frame follows a [`Coalesce`], puts them where that left off instead. No other
        /// may be staged with it.
        follow: 1,
    }

    /// Lets hardware place the packets that follow the presented one, from where its last [`Place`]
    /// ends. Each must have its source address and QPN, the next PSN, this opcode, no AckReq, no
    /// header after the BTH and exactly this payload. Any other is presented.
    Coalesce {
        /// The most packets to place, perhaps none.
        packets: 8,
        /// Their opcode.
        opcode: 8,
        /// The payload of each.
        bytes: 13,
    }

    /// Writes the staged data to the staged address, at any alignment.
    Write {
        /// The number that a fault is signalled to. Any hart may own it.
        number: 10,
        /// Bytes to write, from 1 to 32.
        bytes: 6,
        /// 1 reports a fault through this hart's next polled fence instead. The number must then
        /// be one of this hart's.
        polled: 1,
    }

    /// Reports when every earlier write, of any hart, has landed in host memory.
    Fence {
        /// The number whose `fences` count it adds to.
        number: 10,
        /// 1 reports in the `probe` register instead. The number must then be one of this hart's.
        polled: 1,
    }

    /// Copies lines from the staged address, a multiple of 64, without crossing 4 KiB.
    Fetch {
        /// The number to signal, one of this hart's.
        number: 10,
        /// Lines, from 1 to 16.
        lines: 5,
        /// A [`FetchFor`].
        purpose: 2,
    }

    /// The headers of a run's packets. A run of one packet has the first opcode and the head.
    Shape {
        /// The first packet's opcode.
        first: 8,
        /// The opcode of those between.
        middle: 8,
        /// The last packet's opcode.
        last: 8,
        /// Words of the head to send.
        head_words: 3,
        /// 1 sends the tail.
        tail: 1,
        /// 1 sets AckReq in the last or only packet.
        ack_request: 1,
        /// 1 sets the solicited event bit there.
        solicited: 1,
    }

    /// An order for the transmitter.
    Transmit {
        /// The flow's QP slot, one of this hart's.
        number: 10,
        /// 1 for its responses, 0 for its requests.
        response: 1,
        /// The run's place in its flow: one more than the last, wrapping.
        ticket: 6,
        /// Payload bytes in a packet, as a power of two from 8 to 12.
        mtu_log: 4,
        /// An [`Action`].
        action: 2,
        /// A [`FrameKind`].
        kind: 2,
    }
}
