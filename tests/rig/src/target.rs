//! A card with live queue pairs of every kind, as the target of mutated frames and WQEs.
//!
//! It makes the frames and the WQEs that the card would accept next. A test damages them, and the
//! target restarts each queue pair that this stops.

use std::collections::VecDeque;
use std::rc::Rc;

use fastrand::Rng;
use ferronic_bindings::host::command::{Access, QpFlags, QpState, Transport};
use ferronic_bindings::host::completion::{Cqe, Fault};
use ferronic_bindings::host::limits::{MAX_INLINE, MAX_SGES, NARROW_INLINE, SRQ_INDEX_BITS};
use ferronic_bindings::host::work::{FastRegistration, MadSend, SendFlags, SendOpcode, Sge};
use ferronic_bindings::ids::{Key, Qpn};
use ferronic_bindings::wire::ethernet::{Arp, Mac};
use ferronic_bindings::wire::frame::{Body, Ip};
use ferronic_bindings::wire::ip::Echo;
use ferronic_bindings::wire::mad;
use ferronic_bindings::wire::roce::{Nak, Opcode, Parts};
use zerocopy::{FromBytes, IntoBytes};

use crate::work::Wide;
use crate::{
    ALL_RIGHTS, Brief, FOREIGN_PD, Host, MTU, PD, PEER_IP, PEER_MAC, Packet, QKEY, Qp,
    REMOTE_RIGHTS, Region, Script, Shape, Srq, arrivals, frame_to, is_receive, payloads,
    peer_route, random_bytes, work,
};

/// Bytes in each region. Messages are nearly as long, so small changes cross its ends.
const REGION: usize = 1024;
const RECEIVES: u32 = 4;
/// Where each receive starts. It goes on from the start of the region.
const RECEIVE_START: usize = REGION - 300;
/// One of hart 0's, which no other queue pair gets.
const ETHERNET_QPN: Qpn = Qpn::new(120);

/// One queue pair, and what the peer knows of it.
struct Link {
    script: Script,
    transport: Transport,
    /// The peer's requests that the card has not acknowledged.
    requests: VecDeque<Packet>,
    /// The PSN after them.
    next_psn: i32,
    /// The answers to the card's requests.
    responses: Vec<Packet>,
    /// Which of each the peer has got to since it last listened.
    cursors: [usize; 2],
    received: u32,
    /// Whether a signalled WQE has yet to complete.
    busy: bool,
}

/// The card, its queue pairs and its regions.
pub struct Target {
    /// The card's host.
    pub host: Rc<Host>,
    /// How many requests of either queue have succeeded.
    pub successes: usize,
    /// How many queue pairs have been restarted.
    pub restarts: usize,
    links: Vec<Link>,
    open: Region,
    fast: Region,
    srq: Srq,
    /// WQEs of the SRQ that have no CQE yet.
    shared_receives: u32,
    /// One of each type, for `open`.
    windows: [Key; 2],
    /// What the Ethernet QP sends.
    own_frame: Region,
    /// Regions that the card must never write: read-only, foreign and deregistered.
    decoys: [Region; 3],
}

impl Target {
    /// Starts QP1, two UD queue pairs, and this many connections. Six are enough for every kind.
    pub fn new(host: &Rc<Host>, connections: usize) -> Self {
        use Transport::{Management, Rc, Uc, Ud};
        let srq = Srq::with(host, PD, 4, true);
        let narrow = Shape::default();
        let (wide, shared) =
            (Shape { is_wide: true, ..narrow }, Shape { srq: Some(&srq), ..narrow });
        let kinds =
            [(Rc, narrow), (Rc, wide), (Uc, wide), (Rc, shared), (Rc, narrow), (Uc, shared)];
        let kinds = kinds.into_iter().cycle().take(connections);
        let kinds = kinds.chain([(Ud, narrow), (Ud, shared), (Management, narrow)]);
        let links = kinds.map(|(transport, shape)| Link::new(host, transport, shape)).collect();
        let decoys = [(PD, Access::REMOTE_READ), (FOREIGN_PD, ALL_RIGHTS), (PD, ALL_RIGHTS)]
            .map(|(pd, access)| host.region_in(pd, access, REGION));
        host.deregister(&decoys[2]);
        let mut target = Self {
            host: host.clone(),
            successes: 0,
            restarts: 0,
            links,
            open: host.region_in(PD, ALL_RIGHTS | Access::BIND_WINDOWS, REGION),
            fast: host.fast_region(REGION),
            srq,
            shared_receives: 0,
            windows: [1, 2].map(|kind| work::next_key(host.window(kind))),
            own_frame: host.region_of(&raw_frame(PEER_MAC, host.machine.mac(host.card), REGION)),
            decoys,
        };
        target.post(0, work::bind(target.windows[0], target.open.all(), REMOTE_RIGHTS).into());
        target.serve();
        target
    }

    /// Starts the Ethernet QP, unless it is there. From then on it gets the pings, and firmware none.
    pub fn add_ethernet_qp(&mut self) {
        if self.links.iter().all(|link| link.transport != Transport::Ethernet) {
            let shape = Shape { qpn: Some(ETHERNET_QPN), ..Shape::default() };
            self.links.push(Link::new(&self.host, Transport::Ethernet, shape));
            self.attend();
        }
    }

    /// How many queue pairs there are.
    pub fn links(&self) -> usize {
        self.links.len()
    }

    /// A range that is valid, and often touches an end of its region.
    fn range(&self, rng: &mut Rng, length: usize) -> Sge {
        let start = [0, REGION - length, rng.usize(..=REGION - length)][rng.usize(..3)];
        self.open.part(start..start + length)
    }

    /// The same for a peer, which now and then goes through a window.
    fn remote_range(&self, rng: &mut Rng, length: usize) -> Sge {
        let key = match rng.u8(..16) {
            0 => self.windows[1],
            1..4 => self.windows[0],
            _ => self.open.key,
        };
        Sge { key, ..self.range(rng, length) }
    }

    /// A range of any region, to try in place of a valid one.
    pub fn decoy(&self, rng: &mut Rng, length: u32) -> Sge {
        let region = self.decoys.get(rng.usize(..4)).unwrap_or(&self.fast);
        Sge { length, ..region.all() }
    }

    fn length(rng: &mut Rng) -> usize {
        [0, rng.usize(..64), rng.usize(..64), rng.usize(..=REGION)][rng.usize(..4)]
    }

    fn message(&self, rng: &mut Rng, transport: Transport, psn: i32) -> (Vec<Packet>, i32) {
        let bytes = random_bytes(rng.u64(..), Self::length(rng));
        let range = self.remote_range(rng, bytes.len());
        let word = self.open.part(REGION - 8..REGION);
        let is_rc = transport == Transport::Rc;
        let mut packets = match rng.u8(..if is_rc { 10 } else { 6 }) {
            0..3 => Packet::send(psn, &bytes),
            3..6 => Packet::write(psn, range, &bytes),
            6 => return (vec![Packet::read(psn, range)], bytes.len().div_ceil(MTU).max(1) as i32),
            7 => vec![Packet::atomic(Opcode::FetchAdd, psn, word, 1, 0)],
            8 => vec![Packet::atomic_write(psn, word, 1)],
            _ => vec![Packet::atomic(Opcode::CompareSwap, psn, word, 1, 0)],
        };
        let last = packets.pop().expect("a message has a packet");
        packets.push(match (last.opcode(), rng.u8(..4)) {
            (Opcode::FetchAdd | Opcode::CompareSwap | Opcode::AtomicWrite, _) => last,
            (_, 0) => last.immediate(rng.u32(..)),
            (Opcode::SendOnly | Opcode::SendLast, 1) if is_rc => {
                last.invalidating(if rng.u8(..4) == 0 { self.windows[1] } else { self.fast.key })
            }
            _ => last,
        });
        let count = packets.len() as i32;
        (packets, count)
    }

    /// A frame that is valid, or was a moment ago. `change` sees it first if it is a RoCE packet.
    pub fn frame(
        &mut self,
        rng: &mut Rng,
        change: impl FnOnce(&Self, &mut Rng, &mut Packet),
    ) -> Vec<u8> {
        // RC has the most states, so it gets a second chance.
        let [first, second] = [(); 2].map(|()| rng.usize(..=self.links.len()));
        let is_rc = self.links.get(first).is_some_and(|link| link.transport == Transport::Rc);
        let (host, number) = (&self.host, if is_rc { first } else { second });
        let Some(transport) = self.links.get(number).map(|link| link.transport) else {
            let arp = Arp::request(PEER_MAC, PEER_IP.to_bits(), host.ip.to_bits());
            let ping = Echo { kind: Echo::REQUEST, ..Echo::default() };
            let ping = Body::Echo(Ip::new(PEER_IP, host.ip), ping, &[7; 24]);
            return frame_to(host, if rng.bool() { Body::Arp(arp) } else { ping });
        };
        let mut packet = match transport {
            Transport::Rc | Transport::Uc => self.next_packet(rng, number),
            Transport::Ud => Packet::datagram(QKEY, &vec![9; rng.usize(..100)]),
            Transport::Ethernet => {
                return raw_frame(
                    host.machine.mac(host.card),
                    PEER_MAC,
                    rng.usize(60..REGION + 60),
                );
            }
            Transport::Management => {
                let mut mad = mad::Mad::default();
                (mad.header.base_version, mad.header.class) = (mad::BASE_VERSION, mad::CLASS_CM);
                mad.header.method = [mad::METHOD_SEND, mad::METHOD_RESPONSE][rng.usize(..2)];
                mad.header.attribute = rng.u16(0x10..0x17).into();
                Packet::datagram(mad::QKEY, mad.as_bytes())
            }
        };
        change(self, rng, &mut packet);
        self.links[number].script.frame(&packet)
    }

    /// Each packet is used a few times, since a damaged one seldom moves the card on.
    fn next_packet(&mut self, rng: &mut Rng, number: usize) -> Packet {
        let link = &mut self.links[number];
        if link.cursors[1] < link.responses.len() && rng.u8(..3) == 0 {
            let packet = link.responses[link.cursors[1]].clone();
            link.cursors[1] += rng.usize(..2);
            return packet;
        }
        if link.cursors[0] == link.requests.len() {
            let (transport, psn) = (link.transport, link.next_psn);
            let (packets, psns) = self.message(rng, transport, psn);
            self.links[number].requests.extend(packets);
            self.links[number].next_psn += psns;
        }
        let link = &mut self.links[number];
        let packet = link.requests[link.cursors[0]].clone();
        link.cursors[0] += rng.usize(..2);
        packet
    }

    /// A WQE that suits a queue pair.
    pub fn wqe(&self, rng: &mut Rng, number: usize) -> Wide {
        use SendOpcode::{Read, Send, SendImmediate, SendInvalidate, Write, WriteImmediate};
        let Link { script: Script { qp, .. }, transport, .. } = &self.links[number];
        let (most_sges, most_inline) = match qp.has(QpFlags::WIDE_SENDS) {
            true => (MAX_SGES as usize, MAX_INLINE as usize),
            false => (2, NARROW_INLINE as usize),
        };
        let (length, word) = (Self::length(rng), self.range(rng, 8));
        let wqe = match (transport, rng.u8(..16)) {
            (Transport::Management, _) => {
                work::mad(self.range(rng, mad::BYTES), peer_route(), 0, 1)
            }
            (Transport::Ethernet, _) => work::send(&[self.own_frame.part(0..length.max(14))]),
            (Transport::Ud, _) => {
                work::datagram(&[self.range(rng, length % MTU)], peer_route(), qp.qpn)
            }
            (_, 0) => work::register(&self.fast),
            (_, 1) => work::invalidate(self.fast.key),
            (_, 2 | 3) => work::bind(self.windows[rng.usize(..2)], self.open.all(), REMOTE_RIGHTS),
            (_, 4) => work::invalidate(self.windows[1]),
            (_, 5) => return Wide::inline(work::send(&[]), &vec![3; rng.usize(..=most_inline)]),
            (Transport::Rc, 6) => work::fetch_add(word, word, 1),
            (Transport::Rc, 7) => work::compare_swap(word, word, 0, 1),
            (Transport::Rc, 8) => work::atomic_write(word, 1),
            _ => {
                let opcodes =
                    [Send, SendImmediate, Write, WriteImmediate, SendInvalidate, Read, Read];
                let opcode = opcodes[rng.usize(..if *transport == Transport::Rc { 7 } else { 4 })];
                let count = rng.usize(1..=most_sges);
                let piece = |_| {
                    let length = rng.usize(..=length / count);
                    self.range(rng, length)
                };
                let local: Vec<_> = (0..count).map(piece).collect();
                return Wide::new(work::request(opcode, &[], word), &local);
            }
        };
        wqe.into()
    }

    /// Posts any WQE, unless the last one has yet to complete. Returns whether it did.
    pub fn post(&mut self, number: usize, mut wide: Wide) -> bool {
        let link = &mut self.links[number];
        if link.busy {
            return false;
        }
        let wqe = &mut wide.entry.wqe;
        let detail = wqe.detail.as_mut_bytes();
        if wqe.opcode == SendOpcode::RegisterMr as u8 {
            // The host may register any memory, and the card could then rightly write there.
            let (asked, _) = FastRegistration::mut_from_prefix(detail).expect("it fits");
            (asked.iova, asked.length) = (self.fast.iova, asked.length.min(REGION as u64));
        } else if wqe.opcode == SendOpcode::SendMad as u8 {
            let asked = MadSend::mut_from_bytes(detail).expect("it fits");
            (asked.timeout_us, asked.retries) = (asked.timeout_us % 4, asked.retries % 2);
        }
        link.busy =
            wqe.flags.contains(SendFlags::SIGNALED) && link.transport != Transport::Management;
        link.script.qp.post(&[wide]);
        true
    }

    /// Takes what the card has sent and completed, restarts what has stopped, and posts receives.
    pub fn attend(&mut self) {
        self.listen();
        let receive = |is_wide| {
            let cuts: &[_] = if is_wide { &[0, 1, 1, 200, 256, 257, 700, 724] } else { &[0, 724] };
            let rest = cuts.windows(2).map(|cut| self.open.part(cut[0]..cut[1]));
            [self.open.part(RECEIVE_START..REGION)].into_iter().chain(rest).collect::<Vec<_>>()
        };
        for link in &mut self.links {
            let cqes = link.script.qp.poll();
            self.successes += cqes.iter().filter(|cqe| cqe.status == 0).count();
            if link.absorb(&cqes) {
                self.restarts += 1;
                link.restart();
            }
            let qp = &link.script.qp;
            if qp.has(QpFlags::SHARED_RECEIVES) {
                self.shared_receives -= std::mem::take(&mut link.received);
                continue;
            }
            let first = self.host.machine.first_index();
            while qp.receives.get().wrapping_sub(first) - link.received < RECEIVES {
                qp.post_receive(&receive(qp.has(QpFlags::WIDE_RECEIVES)));
            }
        }
        // A WQE that a queue pair lost would never be replaced, and so starve the others in the end.
        while self.shared_receives < 2 * RECEIVES {
            self.srq.post(&receive(true));
            self.shared_receives += 1;
        }
    }

    fn listen(&mut self) {
        self.host.machine.settle();
        for (_, packet) in arrivals(&*self.host.machine) {
            let qpn = packet.headers.bth.qpn.qpn();
            let link = self.links.iter_mut().find(|link| link.script.qp.qpn == qpn);
            if let Some(link) =
                link.filter(|link| link.transport == Transport::Rc && packet.headers.deth.is_none())
            {
                link.hear(&packet);
            }
        }
    }

    /// Answers the card's requests properly. After that, every signalled WQE must have completed.
    pub fn serve(&mut self) {
        self.listen();
        for link in &mut self.links {
            link.script.send(&std::mem::take(&mut link.responses));
        }
        self.attend();
        assert!(self.links.iter().all(|link| !link.busy), "a WQE has no completion");
    }

    /// Checks that each connection still carries data both ways, that the SRQ has lost no WQE, and that no
    /// decoy has changed.
    pub fn assert_serves(&mut self) {
        self.attend();
        self.links.iter_mut().for_each(Link::restart);
        self.attend();
        let oldest = self.srq.posted.get().wrapping_sub(self.shared_receives);
        let mut shared_indices =
            (0..).map(|count| oldest.wrapping_add(count) % (1 << SRQ_INDEX_BITS));
        for (seed, Link { script, transport, .. }) in (0..).zip(&self.links) {
            let (bytes, is_rc) = (random_bytes(seed, 600), *transport == Transport::Rc);
            if !is_rc && *transport != Transport::Uc {
                continue;
            }
            script.expect(&Packet::send(0, &bytes), if is_rc { &[Brief::Ack(2)] } else { &[] });
            let [cqe] = script.qp.receive_cqes()[..] else { panic!("no single receive completed") };
            assert_eq!((cqe.status, cqe.length), (0, 600));
            if script.qp.has(QpFlags::SHARED_RECEIVES) {
                assert_eq!(Some(cqe.index), shared_indices.next());
            }
            let parts = [RECEIVE_START..REGION, 0..300];
            assert_eq!(parts.clone().map(|part| self.open.load(part)).concat(), bytes);
            script.qp.post(&[work::send(&parts.map(|part| self.open.part(part)))]);
            assert_eq!(payloads(&script.take()), bytes);
            if is_rc {
                let read = Packet::read(3, self.open.part(0..300));
                assert_eq!(payloads(&script.exchange(&[Packet::ack(2), read])), bytes[300..]);
            }
            assert_eq!(script.qp.sent().len(), 1);
        }
        assert!(self.decoys.iter().all(Region::is_untouched));
        self.host.assert_sound();
    }
}

/// A frame of IEEE 802's EtherType for experiments.
fn raw_frame(to: Mac, from: Mac, length: usize) -> Vec<u8> {
    [&to[..], &from, &[0x88, 0xB5], &vec![6; length - 14]].concat()
}

impl Link {
    fn new(host: &Rc<Host>, transport: Transport, shape: Shape) -> Self {
        Self {
            script: Script::on(Qp::shaped(host, transport, shape), |_| {}),
            transport,
            requests: VecDeque::new(),
            next_psn: 0,
            responses: Vec::new(),
            cursors: [0; 2],
            received: 0,
            busy: false,
        }
    }

    fn hear(&mut self, packet: &Packet) {
        let (opcode, psn) = (packet.opcode(), packet.psn());
        let expected = match packet.brief() {
            Brief::Rnr(_) | Brief::Nak(Nak::Sequence, _) => psn,
            _ if opcode.is_response() => psn + 1,
            _ => return self.responses.extend(answers(packet)),
        };
        self.requests.retain(|request| request.psn() >= expected);
        self.next_psn = self.next_psn.max(expected);
        self.cursors[0] = 0;
    }

    /// Takes CQEs, and returns whether the queue pair has stopped.
    fn absorb(&mut self, cqes: &[Cqe]) -> bool {
        self.cursors = [0; 2];
        if self.transport == Transport::Uc {
            self.requests.clear();
        }
        self.received += cqes.iter().filter(|cqe| is_receive(cqe)).count() as u32;
        if !cqes.iter().all(is_receive) {
            self.busy = false;
            self.responses.clear();
        }
        // Such a queue pair has no receives to flush.
        if self.script.qp.has(QpFlags::SHARED_RECEIVES) {
            return self.script.qp.state().0 != QpState::ReadyToSend;
        }
        cqes.iter().any(|cqe| match self.transport {
            Transport::Ud | Transport::Uc | Transport::Ethernet if !is_receive(cqe) => {
                cqe.status != 0
            }
            _ => cqe.fault == Fault::Flushed as u8,
        })
    }

    fn restart(&mut self) {
        let Script { qp, attributes, .. } = &self.script;
        qp.enter(QpState::Reset, attributes);
        qp.start(attributes);
        // A reset forgets the queue pair's own receives, but gives back one that it took from the SRQ.
        let flushed = qp.poll().into_iter().filter(is_receive).count() as u32;
        self.received = if qp.has(QpFlags::SHARED_RECEIVES) { self.received + flushed } else { 0 };
        self.requests.clear();
        self.responses.clear();
        (self.next_psn, self.busy, self.cursors) = (0, false, [0; 2]);
    }
}

/// What a healthy responder says to a request.
fn answers(request: &Packet) -> Vec<Packet> {
    let psn = request.psn();
    match request.opcode() {
        Opcode::ReadRequest => Packet::response(psn, &vec![5; request.named().length as usize]),
        Opcode::FetchAdd | Opcode::CompareSwap => vec![Packet::original(psn, 5)],
        Opcode::AtomicWrite => Packet::response(psn, &[]),
        opcode if opcode.parts().contains(Parts::LAST) => vec![Packet::ack(psn)],
        _ => Vec::new(),
    }
}
