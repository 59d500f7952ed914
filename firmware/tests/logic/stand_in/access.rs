//! What each read and write of a register does.

use ferronic_bindings::card::map::QP_BLOCK_SIZE;
use ferronic_bindings::card::words::{
    CqControl, Event, LookupStatus, MrControl, Notification, NotificationFlags, Pending, Place,
    Probe, QueueControl, Rights, SrqRegister, TakeStatus, Transmit,
};
use ferronic_bindings::host::limits::MAX_QPS;
use ferronic_bindings::host::work::Sge;
use ferronic_bindings::ids::Psn;
use ferronic_bindings::wire::ethernet::LAST_VLAN;
use zerocopy::{Immutable, IntoBytes};

use super::datapath::{Datapath, Probing};
use super::descriptor::Descriptor;
use super::expected::Admitted;
use super::lookup::Mode;
use super::placer::Current;
use super::registers::{at, to_iova};
use super::work_queues::{RECEIVE, SEND};

/// A `match` on a register's place. An array of registers is given by its name and the next one's, and
/// its arm gets the index.
macro_rules! by_register {
    ($place:expr, { $($name:ident $([$index:ident] .. $next:ident)? => $arm:expr,)* } else $other:block) => {
        match $place {
            $(place if by_register!(@has place, $name $($next)?) => {
                $(let $index = place - at!($name);)?
                $arm
            })*
            _ => $other
        }
    };
    (@has $place:ident, $name:ident) => { $place == at!($name) };
    (@has $place:ident, $name:ident $next:ident) => { (at!($name)..at!($next)).contains(&$place) };
}

fn word_of(value: &(impl IntoBytes + Immutable), index: usize) -> u32 {
    u32::from_le_bytes(value.as_bytes().as_chunks().0[index])
}

impl Datapath {
    pub fn read(&mut self, register: usize) -> u32 {
        self.count_access();
        let slot = self.staged.current;
        by_register!(register, {
            hart => 0,
            harts_log => 0,
            mac_low => self.staged.get(register),
            mac_high => self.staged.get(register),
            ticks => self.ticks() as u32,
            ticks_high => (self.ticks() >> 32) as u32,
            pending => self.pending().0,
            event => {
                self.last_event = self.take_event();
                self.last_event
            },
            event_entry => {
                let is_own = self.last_event < Event::OtherFrame as u32
                    || [Event::Send as u32, Event::Progress as u32].contains(&self.last_event);
                let settings = self.staged.context().settings();
                let is_rc = (settings.connected, settings.unreliable) == (1, 0);
                if is_own && is_rc { 4 * (self.last_event + 1) } else { 0 }
            },
            event_block => slot * QP_BLOCK_SIZE,
            notification => {
                let news = self.events.taken;
                Notification { number: news.number, flags: news.flags.0 }.pack()
            },
            fault_tag[stream]..notify => self.events.taken.fault_tags[stream],

            frame_kind => self.placer.current().frame.kind as u32,
            frame_opcode => self.placer.current().frame.opcode.into(),
            frame_flags => self.placer.current().frame.flags.0,
            frame_qpn => self.placer.current().frame.qpn.get(),
            frame_psn => self.placer.current().frame.psn.to_register(),
            frame_source => self.placer.current().frame.source,
            frame_length => self.placer.current().frame.length,
            frame_payload => self.peers_frame().frame.payload().unwrap_or_default().len() as u32,
            frame_placed => self.peers_frame().placed,
            frame_next_psn => self.peers_frame().next_psn.to_register(),
            frame_follows => self.peers_frame().left_off.is_some().into(),
            frame_words[index]..stop_placing => self.placer.current().frame.word(index),

            probe => self.probe() as u32,
            fetched[index]..interrupt => self.fetched[index],
            answered_reads => self.placer.expected(slot).answered.into(),
            tx_room => self.transmitter.room,
            posted[side]..queue_status => self.queues.get((slot, side)).posted,
            queue_status[side]..release => self.queues.get((slot, side)).status().0,
            retired[stream]..retired_ticks => self.transmitter.retired[slot as usize].tags[stream],
            retired_ticks => self.transmitter.retired[slot as usize].ticks,
            round_trip => *self.timer.round_trip(slot),

            lookup => self.lookup_result(),
            length => self.walker.length(),
            packets => {
                let mtu = 1 << self.staged.context().settings().mtu_log;
                Psn::new(self.walker.length().div_ceil(mtu).max(1)).to_register()
            },
            iova_low => self.walker.first_bytes(1) as u32,
            missed[index]..missed_rights => word_of(&self.walker.missed(), index),
            missed_rights => self.walker.rights.0,
            wqe[index]..expect_response => word_of(&self.walker.wqe().1, index),
        } else {
            panic!("register {register} cannot be read")
        })
    }

    pub fn write(&mut self, register: usize, value: u32) {
        self.count_access();
        self.staged.set(register, value);
        let slot = self.staged.current;
        by_register!(register, {
            vlan => assert!(value <= LAST_VLAN, "there is no VLAN {value}"),
            alarm => self.set_alarm(value),
            notify => {
                let Notification { number, flags } = Notification::unpack(value);
                self.events.notify(number, NotificationFlags(flags));
            },
            stop_placing => self.placer.stop(&self.staged.contexts),
            flush => self.probing = Probing::Flush(self.writes.queued()),
            interrupt => self.writes.interrupt(value),
            cq_control => self.writes.control_cq(CqControl::unpack(value), self.staged.longs()[0]),
            mr_control => self.walker.mr_cache.control(MrControl::unpack(value), self.staged.longs()),
            select => self.staged.current = value % MAX_QPS,
            release[side]..queue_control => self.queues.release((slot, side), value),
            queue_control => {
                self.queues.control(slot, QueueControl::unpack(value), to_iova(self.staged.longs()[0]));
            },
            forget_round_trip => *self.timer.round_trip(slot) = 0,
            answer_read => {
                assert!(self.placer.has_current(), "the placer may be answering one itself");
                self.placer.expected(slot).answer();
            },
            forget_reads => self.placer.forget_reads(slot),
            complete[side]..range => self.complete(side, value),

            look_up_send => self.look_up_wqe(Mode::Send, SEND, value),
            look_up_read => self.look_up_wqe(Mode::Read, SEND, value),
            look_up_receive => self.look_up_wqe(Mode::Receive, RECEIVE, value),
            look_up_reth => self.look_up_range(self.placer.current().frame.reth(), value),
            look_up_range => {
                self.look_up_range(zerocopy::transmute!(self.staged.array::<4>(at!(range))), value);
            },
            resume => self.walker.resume(),

            expect_response => {
                let admitted = self.admit_read(value);
                self.placer.expected(slot).push(value as u8, admitted);
            },
            expect_rest => {
                let admitted = self.admit_read(value);
                self.placer.expected(slot).replace(value as u8, admitted);
            },
            place => self.placer.place(Place::unpack(value), slot, &mut self.walker, &mut self.writes),
            write => {
                let (iova, data) = (self.walker.advance(value), self.staged.data());
                self.writes.write(slot, iova, &data.as_bytes()[..value as usize]);
            },
            fetch => {
                let iova = self.walker.first_bytes(8);
                assert!(iova.is_multiple_of(8), "a fetch is not aligned");
                self.probing = Probing::Fetch(iova);
            },
            transmit => {
                let descriptor = Descriptor::new(Transmit::unpack(value), &self.staged, &self.walker);
                self.transmitter.order(descriptor, &self.writes);
            },
        } else {});
    }

    /// Firmware spins on either register, so the engines work meanwhile.
    pub fn read_srq(&mut self, register: SrqRegister, srq: u8) -> u32 {
        self.count_access();
        let (word, is_waiting) = match register {
            SrqRegister::Take => {
                let (taken, wqe) = self.srqs.take(srq);
                if let Some((wqe, is_wide)) = wqe {
                    self.queues.hand(self.staged.current, wqe, is_wide);
                }
                (taken.pack(), taken.status == TakeStatus::Absent as u32)
            }
            SrqRegister::Status => (self.srqs.status(srq).pack(), self.srqs.is_busy()),
            _ => panic!("{register:?} cannot be read"),
        };
        if is_waiting {
            self.step();
        }
        word
    }

    pub fn write_srq(&mut self, register: SrqRegister, srq: u8, value: u32) {
        self.count_access();
        self.srqs.write(register, srq, value);
    }

    fn take_event(&mut self) -> u32 {
        let event = self.events.choose(Pending(self.pending().0 & self.staged.get(at!(wake))));
        if event == Event::OtherFrame {
            let Current { frame, is_from_peer, .. } = self.placer.current();
            self.staged.current = frame.slot();
            return if *is_from_peer { frame.rc_opcode().into() } else { event as u32 };
        }
        // An event that has no QP leaves any as the current one.
        self.staged.current = self.events.taken.number;
        event as u32
    }

    fn peers_frame(&self) -> &Current {
        assert!(self.placer.current().is_from_peer, "the frame is not from a QP's peer");
        self.placer.current()
    }

    /// Firmware spins on this, so the engines work meanwhile.
    fn probe(&mut self) -> Probe {
        self.step();
        if let Probing::Ended(probe) = self.probing { probe } else { Probe::Busy }
    }

    /// Likewise, while a WQE is absent.
    fn lookup_result(&mut self) -> u32 {
        if self.walker.status == LookupStatus::Absent {
            self.step();
        }
        self.walker.result().pack()
    }

    fn complete(&mut self, side: usize, outcome: u32) {
        let cqe = self.writes.complete(&self.staged, side, outcome);
        let is_early = side == SEND && self.transmitter.may_read(self.staged.current, cqe.index);
        assert!(!is_early, "the transmitter has not finished with the buffer of {cqe:?}");
    }

    /// Takes the staged `read_packets`, and gives the admission for the READ of the last lookup.
    fn admit_read(&mut self, value: u32) -> Option<Admitted> {
        let (psn, packets) =
            (Psn::from_register(value & !0xFF), self.staged.get(at!(read_packets)));
        self.staged.set(at!(read_packets), 0);
        let (iova, length) = self.walker.plain_read()?;
        Some(Admitted { psn, iova, bytes: self.staged.context().read_bytes(packets, length) })
    }

    /// Takes the staged offset, and gives it with the current QP's PD.
    fn start_lookup(&mut self) -> (u32, u32) {
        let offset = self.staged.get(at!(offset));
        self.staged.set(at!(offset), 0);
        (offset, self.staged.context().settings().pd)
    }

    fn look_up_wqe(&mut self, mode: Mode, side: usize, index: u32) {
        let (offset, pd) = self.start_lookup();
        self.walker.start_wqe(
            mode,
            self.queues.get((self.staged.current, side)),
            index,
            offset,
            pd,
        );
    }

    fn look_up_range(&mut self, range: Sge, rights: u32) {
        let (offset, pd) = self.start_lookup();
        self.walker.start_range(range, offset, Rights(rights), pd);
    }
}
