//! Provokes one row of the status table between two cards, and checks all that follows.
//!
//! The scripted peer stands between the cards. It sees every packet, and changes those that a
//! healthy card would never get wrong.

use std::rc::Rc;

use ferronic_bindings::host::command::{ModifyQp, QpState, Transport};
use ferronic_bindings::host::completion::{Cqe, Fault, WcStatus};
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::host::work::{SendWqe, Sge};
use ferronic_rig::{
    Brief, Host, PEER_MAC, Packet, Qp, Region, arrivals, attributes, frame_from, route, work,
};

/// The PSN of the failing request's first packet. One good request comes before it.
pub const CULPRIT: i32 = 1;

/// How a responder reports a fault.
#[derive(Clone, Copy, Debug)]
pub enum Report {
    /// It has none, and stays ready.
    Nothing,
    /// Its oldest receive fails.
    Receive(WcStatus, Fault),
    /// An event comes, and every receive is flushed.
    Event(EventKind, Fault),
    /// The SRQ is reported too, and no receive completes.
    SrqError,
}

/// What must follow.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    /// The syndrome of every NAK on the wire.
    pub nak: Option<u8>,
    /// The failing request's completion.
    pub requester: (WcStatus, Fault),
    pub responder: Report,
    /// The failing request must not reach the wire.
    pub unsent: bool,
}

/// One end, before it has been started.
pub struct End {
    pub host: Rc<Host>,
    pub qp: Qp,
    pub attributes: ModifyQp,
    /// A region that allows everything.
    pub buffer: Region,
}

/// A healthy exchange, for a row to spoil.
pub struct Scene {
    /// The requester.
    pub a: End,
    /// The responder.
    pub b: End,
    /// The request that is to fail: at first, a WRITE of three packets.
    pub wqe: SendWqe,
    /// The responder's receives.
    pub receives: Vec<Sge>,
    /// Changes a packet on its way in either direction, or returns false to lose it.
    pub wire: fn(&mut Packet) -> bool,
    /// Makes the requester's ring unreadable from the failing request on.
    pub unmap_ring: bool,
}

impl Scene {
    pub fn new(hosts: &[Rc<Host>; 2]) -> Self {
        let qps = hosts.each_ref().map(|host| Qp::new(host, Transport::Rc));
        let far = [1, 0].map(|far| attributes(route(hosts[far].ip, PEER_MAC), qps[far].qpn));
        let [a, b] = qps.map(|qp| {
            let (host, attributes) = (qp.host.clone(), far[qp.host.card]);
            End { buffer: host.region(600), host, qp, attributes }
        });
        let (wqe, receives) =
            (work::write(a.buffer.all(), b.buffer.all()), vec![b.buffer.all(); 2]);
        Self { a, b, wqe, receives, wire: |_| true, unmap_ring: false }
    }

    /// Gives one end another queue pair.
    pub fn replace(&mut self, qp: Qp) {
        let (near, far) = match qp.host.card {
            0 => (&mut self.a, &mut self.b),
            _ => (&mut self.b, &mut self.a),
        };
        far.attributes.peer_qpn = qp.qpn;
        near.qp = qp;
    }

    /// Carries packets until both cards are idle with no timer, and returns those that they sent.
    fn relay(&self) -> Vec<Packet> {
        let (machine, mut sent) = (&self.a.host.machine, Vec::new());
        loop {
            let (timer, packets) = (machine.settle(), arrivals(&**machine));
            match timer {
                _ if !packets.is_empty() => {}
                Some(due) => machine.run_for(due.saturating_sub(machine.now())),
                None => return sent,
            }
            for (ip, mut packet) in packets {
                sent.push(packet.clone());
                let to = if ip.destination == self.a.host.ip { &self.a } else { &self.b };
                if (self.wire)(&mut packet) {
                    machine.send(&frame_from(ip.source, &to.host, to.qp.qpn, &packet));
                }
            }
            assert!(sent.len() < 1000, "the cards never give up");
        }
    }

    pub fn check(&self, expected: Expected) {
        let (a, b) = (&self.a, &self.b);
        [a, b].iter().for_each(|end| end.qp.start(&end.attributes));
        self.receives.iter().for_each(|&sge| b.qp.post_receive(&[sge]));
        (0..2).for_each(|_| a.qp.post_receive(&[]));
        let (source, witness) = (a.host.region_of(b"12"), b.host.region(2));
        let write = |at| work::write(source.part(at..at + 1), witness.part(at..at + 1));
        a.qp.post(&[write(0)]);
        if self.unmap_ring {
            a.host.machine.settle();
            a.host.memory.unmap(a.qp.arguments.send_iova, 4096);
        }
        a.qp.post(&[work::unsignaled(self.wqe), work::unsignaled(write(1)), write(1)]);
        let sent = self.relay();

        let is_nak = |packet: &&Packet| matches!(packet.brief(), Brief::Nak(..) | Brief::Rnr(_));
        let naks: Vec<_> = sent.iter().filter(is_nak).collect();
        let mut syndromes: Vec<_> =
            naks.iter().map(|nak| nak.headers.aeth.unwrap().syndrome).collect();
        if expected.requester.1 == Fault::DmaReadFault {
            // The packets behind one that could not be read may leave, and show a gap.
            syndromes.retain(|&syndrome| syndrome != 0x60);
        }
        syndromes.dedup();
        assert_eq!(syndromes, expected.nak.as_slice(), "the NAKs");
        assert!(naks.iter().all(|nak| nak.psn() >= CULPRIT), "a NAK blames the good request");
        assert!(!expected.unsent || sent.iter().all(|packet| packet.psn() < CULPRIT));

        // What is posted afterwards is flushed too.
        a.qp.post(&[work::unsignaled(write(1))]);
        a.qp.post_receive(&[]);
        let (status, fault) = expected.requester;
        let sends = [(0, WcStatus::Success, None), (1, status, Some(fault))];
        assert_eq!(ended(a.qp.send_cqes()), [sends.to_vec(), flushed(2..5)].concat());
        assert_eq!(ended(a.qp.receive_cqes()), flushed(0..3));
        assert_eq!((a.qp.state(), a.host.events()), ((QpState::Error, Some(fault)), vec![]));

        let (mut receives, mut events) = (flushed(0..self.receives.len() as u32), vec![]);
        let state = match expected.responder {
            Report::Nothing => {
                receives.clear();
                (QpState::ReadyToSend, None)
            }
            Report::Receive(status, fault) => {
                receives[0] = (0, status, Some(fault));
                (QpState::Error, Some(fault))
            }
            Report::Event(kind, fault) => {
                events.push((kind, b.qp.qpn.get(), Some(fault)));
                (QpState::Error, Some(fault))
            }
            Report::SrqError => {
                let (qpn, fault) = (b.qp.qpn.get(), Some(Fault::SrqFailed));
                events = vec![
                    (EventKind::SrqError, b.qp.arguments.srq.into(), fault),
                    (EventKind::QpFatal, qpn, fault),
                    (EventKind::LastWqeReached, qpn, None),
                ];
                (QpState::Error, fault)
            }
        };
        assert_eq!(ended(b.qp.receive_cqes()), receives);
        assert_eq!((b.qp.state(), b.host.events()), (state, events));
        assert_eq!(witness.load(0..1), b"1");
        if matches!(expected.nak, Some(0x61 | 0x62)) {
            assert_ne!(witness.load(1..2), b"2", "a request behind the refused one was performed");
        }
        assert_eq!(self.relay(), []);
        [a, b].iter().for_each(|end| end.host.assert_sound());
    }
}

pub type Ended = (u32, WcStatus, Option<Fault>);

pub fn ended(cqes: Vec<Cqe>) -> Vec<Ended> {
    let decode =
        |cqe: Cqe| (cqe.index, WcStatus::from_raw(cqe.status).unwrap(), Fault::from_raw(cqe.fault));
    cqes.into_iter().map(decode).collect()
}

pub fn flushed(indices: std::ops::Range<u32>) -> Vec<Ended> {
    indices.map(|index| (index, WcStatus::WrFlushErr, Some(Fault::Flushed))).collect()
}
