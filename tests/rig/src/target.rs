//! A card with live queue pairs of every kind, as the target of mutated frames and WQEs.
//!
//! It makes the frames and the WQEs that the card would accept next. A test damages them, and the
//! target restarts each queue pair that this stops.

use std::collections::VecDeque;
use std::rc::Rc;

use fastrand::Rng;
use ferronic_bindings::host::command::{Access, QpState, Transport};
use ferronic_bindings::host::completion::{Cqe, Fault};
use ferronic_bindings::host::work::{
    FastRegistration, MadSend, SendFlags, SendOpcode, SendWqe, Sge,
};
use ferronic_bindings::wire::ethernet::Arp;
use ferronic_bindings::wire::frame::{Body, Ip};
use ferronic_bindings::wire::ip::Echo;
use ferronic_bindings::wire::mad;
use ferronic_bindings::wire::roce::{Nak, Opcode, Parts};
use zerocopy::{FromBytes, IntoBytes};

use crate::{
    ALL_RIGHTS, Brief, FOREIGN_PD, Host, MTU, PD, PEER_IP, PEER_MAC, Packet, QKEY, Qp, Region,
    Script, arrivals, frame_to, is_receive, payloads, peer_route, random_bytes, work,
};

/// Bytes in each region. Messages are nearly as long, so small changes cross its ends.
const REGION: usize = 1024;
const RECEIVES: u32 = 4;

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
    /// Regions that the card must never write: read-only, foreign and deregistered.
    decoys: [Region; 3],
}

impl Target {
    /// Starts this many RC queue pairs, a UD one and QP1.
    pub fn new(host: &Rc<Host>, connections: usize) -> Self {
        let transports = [Transport::Ud, Transport::Management].into_iter();
        let links = transports.chain(std::iter::repeat_n(Transport::Rc, connections));
        let links = links.map(|transport| Link {
            script: Script::on(Qp::new(host, transport), |_| {}),
            transport,
            requests: VecDeque::new(),
            next_psn: 0,
            responses: Vec::new(),
            cursors: [0; 2],
            received: 0,
            busy: false,
        });
        let decoys = [(PD, Access::REMOTE_READ), (FOREIGN_PD, ALL_RIGHTS), (PD, ALL_RIGHTS)]
            .map(|(pd, access)| host.region_in(pd, access, REGION));
        host.deregister(&decoys[2]);
        let (open, fast, links) = (host.region(REGION), host.fast_region(REGION), links.collect());
        let mut target =
            Self { host: host.clone(), successes: 0, restarts: 0, links, open, fast, decoys };
        target.attend();
        target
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

    /// A range of any region, to try in place of a valid one.
    pub fn decoy(&self, rng: &mut Rng, length: u32) -> Sge {
        let region = self.decoys.get(rng.usize(..4)).unwrap_or(&self.fast);
        Sge { length, ..region.all() }
    }

    fn length(rng: &mut Rng) -> usize {
        [0, rng.usize(..64), rng.usize(..64), rng.usize(..=REGION)][rng.usize(..4)]
    }

    fn message(&self, rng: &mut Rng, psn: i32) -> (Vec<Packet>, i32) {
        let bytes = random_bytes(rng.u64(..), Self::length(rng));
        let (range, word) = (self.range(rng, bytes.len()), self.open.part(REGION - 8..REGION));
        let mut packets = match rng.u8(..8) {
            0..2 => Packet::send(psn, &bytes),
            2..5 => Packet::write(psn, range, &bytes),
            5 => return (vec![Packet::read(psn, range)], bytes.len().div_ceil(MTU).max(1) as i32),
            6 => vec![Packet::atomic(Opcode::FetchAdd, psn, word, 1, 0)],
            _ => vec![Packet::atomic(Opcode::CompareSwap, psn, word, 1, 0)],
        };
        let last = packets.pop().expect("a message has a packet");
        packets.push(match (last.opcode(), rng.u8(..4)) {
            (Opcode::FetchAdd | Opcode::CompareSwap, _) => last,
            (_, 0) => last.immediate(rng.u32(..)),
            (Opcode::SendOnly | Opcode::SendLast, 1) => last.invalidating(self.fast.key),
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
        let (host, number) = (&self.host, rng.usize(..=self.links.len()));
        let Some(transport) = self.links.get(number).map(|link| link.transport) else {
            let arp = Arp::request(PEER_MAC, PEER_IP.to_bits(), host.ip.to_bits());
            let ping = Echo { kind: Echo::REQUEST, ..Echo::default() };
            let ping = Body::Echo(Ip::new(PEER_IP, host.ip), ping, &[7; 24]);
            return frame_to(host, if rng.bool() { Body::Arp(arp) } else { ping });
        };
        let mut packet = match transport {
            Transport::Rc => self.next_packet(rng, number),
            Transport::Ud | Transport::Ethernet => {
                Packet::datagram(QKEY, &vec![9; rng.usize(..100)])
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
            let psn = link.next_psn;
            let (packets, psns) = self.message(rng, psn);
            self.links[number].requests.extend(packets);
            self.links[number].next_psn += psns;
        }
        let link = &mut self.links[number];
        let packet = link.requests[link.cursors[0]].clone();
        link.cursors[0] += rng.usize(..2);
        packet
    }

    /// A WQE that suits a queue pair.
    pub fn wqe(&self, rng: &mut Rng, number: usize) -> SendWqe {
        let length = Self::length(rng);
        let cut = rng.usize(..=length);
        let mut local = vec![self.range(rng, cut), self.range(rng, length - cut)];
        let (word, qpn) = (self.range(rng, 8), self.links[number].script.qp.qpn);
        match (self.links[number].transport, rng.u8(..12)) {
            (Transport::Management, _) => {
                work::mad(self.range(rng, mad::BYTES), peer_route(), 0, 1)
            }
            (Transport::Ud, _) => work::datagram(&[self.range(rng, cut % MTU)], peer_route(), qpn),
            (_, 0) => work::register(&self.fast),
            (_, 1) => work::invalidate(self.fast.key),
            (_, 2) => work::fetch_add(word, word, 1),
            (_, 3) => work::compare_swap(word, word, 0, 1),
            (_, 4) => work::inline(work::send(&[]), &[3; 64][..cut % 65]),
            _ => {
                use SendOpcode::{
                    Read, Send, SendImmediate, SendInvalidate, Write, WriteImmediate,
                };
                let opcodes =
                    [Read, Read, Send, SendImmediate, SendInvalidate, Write, WriteImmediate];
                local.truncate(rng.usize(1..=2));
                work::request(opcodes[rng.usize(..opcodes.len())], &local, word)
            }
        }
    }

    /// Posts any WQE, unless the last one has yet to complete. Returns whether it did.
    pub fn post(&mut self, number: usize, mut wqe: SendWqe) -> bool {
        let link = &mut self.links[number];
        if link.busy {
            return false;
        }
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
        link.script.qp.post(&[wqe]);
        true
    }

    /// Takes what the card has sent and completed, restarts what has stopped, and posts receives.
    pub fn attend(&mut self) {
        self.listen();
        for link in &mut self.links {
            let cqes = link.script.qp.poll();
            self.successes += cqes.iter().filter(|cqe| cqe.status == 0).count();
            if link.absorb(&cqes) {
                self.restarts += 1;
                link.restart();
            }
            let qp = &link.script.qp;
            let first = self.host.machine.first_index();
            while qp.receives.get().wrapping_sub(first) - link.received < RECEIVES {
                qp.post_receive(&[self.open.part(REGION - 300..REGION), self.open.part(0..724)]);
            }
        }
    }

    fn listen(&mut self) {
        self.host.machine.settle();
        for (_, packet) in arrivals(&*self.host.machine) {
            let qpn = packet.headers.bth.qpn.qpn();
            let link = self.links.iter_mut().find(|link| link.script.qp.qpn == qpn);
            if let Some(link) = link.filter(|_| packet.headers.deth.is_none()) {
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

    /// Checks that each connection still carries data both ways, and that no decoy has changed.
    pub fn assert_serves(&mut self) {
        self.attend();
        self.links.iter_mut().for_each(Link::restart);
        self.listen();
        let bytes = random_bytes(1, 600);
        for link in self.links.iter().filter(|link| link.transport == Transport::Rc) {
            let (script, buffer) = (&link.script, self.host.region(bytes.len()));
            script.qp.post_receive(&[buffer.all()]);
            script.expect(&Packet::send(0, &bytes), &[Brief::Ack(2)]);
            assert_eq!(script.qp.received(), [600]);
            assert_eq!(payloads(&script.exchange(&[Packet::read(3, buffer.all())])), bytes);
            script.qp.post(&[work::send(&[buffer.all()])]);
            assert_eq!(payloads(&script.take()), bytes);
            script.send(&[Packet::ack(2)]);
            assert_eq!(script.qp.sent().len(), 1);
        }
        assert!(self.decoys.iter().all(Region::is_untouched));
        self.host.assert_sound();
    }
}

impl Link {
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
        self.received += cqes.iter().filter(|cqe| is_receive(cqe)).count() as u32;
        if !cqes.iter().all(is_receive) {
            self.busy = false;
            self.responses.clear();
        }
        cqes.iter().any(|cqe| match self.transport {
            Transport::Ud if !is_receive(cqe) => cqe.status != 0,
            _ => cqe.fault == Fault::Flushed as u8,
        })
    }

    fn restart(&mut self) {
        let Script { qp, attributes, .. } = &self.script;
        qp.enter(QpState::Reset, attributes);
        qp.start(attributes);
        qp.poll();
        self.requests.clear();
        self.responses.clear();
        (self.next_psn, self.received, self.busy, self.cursors) = (0, 0, false, [0; 2]);
    }
}

/// What a healthy responder says to a request.
fn answers(request: &Packet) -> Vec<Packet> {
    let psn = request.psn();
    match request.opcode() {
        Opcode::ReadRequest => Packet::response(psn, &vec![5; request.named().length as usize]),
        Opcode::FetchAdd | Opcode::CompareSwap => vec![Packet::original(psn, 5)],
        opcode if opcode.parts().contains(Parts::LAST) => vec![Packet::ack(psn)],
        _ => Vec::new(),
    }
}
