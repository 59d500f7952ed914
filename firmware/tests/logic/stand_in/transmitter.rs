//! The stand-in's transmit side. It reads payload only as each packet leaves.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use ferronic_bindings::card::map::{GATHERS, MAX_FLOW_RUNS, MAX_RUN_BYTES, MAX_RUNS};
use ferronic_bindings::card::words::{Action, Counts, FrameKind, Shape, SignalFlags, Transmit};
use ferronic_bindings::host::command::Route;
use ferronic_bindings::ids::{Psn, Qpn};
use ferronic_bindings::wire::frame::{Body, Frame, Ip, Packet};
use ferronic_bindings::wire::roce::Opcode;

use super::datapath::{Datapath, at};

const TICKETS: u32 = 64;

struct Run {
    order: Transmit,
    shape: Shape,
    route: Route,
    qpn: Qpn,
    psn: Psn,
    head: Vec<u8>,
    tail: Vec<u8>,
    /// The address and the length of each piece that is left.
    pieces: VecDeque<(u64, u32)>,
    rest: u32,
    started: bool,
    aborted: bool,
}

impl Run {
    fn staged(card: &Datapath, order: Transmit) -> Self {
        let shape = Shape::unpack(card.staged(at!(shape)));
        let words = |first: usize, count: u32| {
            (first..first + count as usize)
                .flat_map(|word| card.staged(word).to_be_bytes())
                .collect()
        };
        let piece = |piece| {
            let iova = card.address(at!(gather_low) + piece, at!(gather_high) + piece);
            (iova, card.staged(at!(gather_bytes) + piece))
        };
        let route: [u32; 4] = std::array::from_fn(|word| card.staged(at!(route) + word));
        assert!(card.staged(at!(bytes)) <= MAX_RUN_BYTES && (8..=12).contains(&order.mtu_log));
        Self {
            order,
            shape,
            route: zerocopy::transmute!(route),
            qpn: Qpn::new(card.staged(at!(qpn))),
            psn: Psn::new(card.staged(at!(psn))),
            head: words(at!(head), shape.head_words),
            tail: words(at!(tail), shape.tail),
            pieces: (0..GATHERS as usize).map(piece).collect(),
            rest: card.staged(at!(bytes)),
            started: false,
            aborted: false,
        }
    }

    /// The next packet's frame, unless its payload cannot be read. ARP and ICMP go nowhere.
    fn next_frame(&mut self, card: &Datapath) -> Option<Vec<u8>> {
        let (mut wanted, psn) = (self.rest.min(1 << self.order.mtu_log), self.psn);
        (self.rest, self.psn) = (self.rest - wanted, psn.plus(1));
        let (opcode, mut body) = match (std::mem::replace(&mut self.started, true), self.rest) {
            (false, _) => (self.shape.first, self.head.clone()),
            (true, 0) => (self.shape.last, self.tail.clone()),
            (true, _) => (self.shape.middle, Vec::new()),
        };
        let mut readable = true;
        while wanted != 0 {
            let (iova, length) = self.pieces.pop_front().expect("the pieces hold the run");
            let (bytes, start) = (length.min(wanted), body.len());
            body.resize(start + bytes as usize, 0);
            readable &= bytes == 0 || card.memory.dma_read(iova, &mut body[start..]);
            if bytes < length {
                self.pieces.push_front((iova + u64::from(bytes), length - bytes));
            }
            wanted -= bytes;
        }
        if !readable {
            let faults = [SignalFlags::REQUEST_FAULT, SignalFlags::RESPONSE_FAULT];
            card.signal(self.order.number, faults[self.order.response as usize], Counts::default());
        }
        if !readable || self.order.kind != FrameKind::Roce as u32 {
            return None;
        }
        let opcode = Opcode::from_raw(opcode as u8).expect("the opcode is known");
        let mut packet = Packet { payload: &body, ..Packet::new(opcode, self.qpn, psn) };
        if self.rest == 0 {
            packet.bth.set_ack_request(self.shape.ack_request as u8);
            packet.bth.set_solicited(self.shape.solicited as u8);
        }
        let ([a, b], [c, d, e, f]) =
            (self.route.mac_high.to_be_bytes(), self.route.mac_low.to_be_bytes());
        let ip = Ip::new(card.staged(at!(ip)).into(), self.route.ip.into());
        let body = Body::Roce(ip, packet);
        Some(Frame { destination: [a, b, c, d, e, f], source: card.mac, body }.to_bytes())
    }
}

#[derive(Default)]
pub struct Transmitter {
    urgent: VecDeque<Run>,
    runs: Vec<Run>,
    /// The ticket that each flow's next run must have.
    tickets: BTreeMap<(u32, u32), u32>,
}

fn flow(order: Transmit) -> (u32, u32) {
    (order.number, order.response)
}

impl Transmitter {
    pub fn is_busy(&self) -> bool {
        !self.urgent.is_empty() || !self.runs.is_empty()
    }

    pub fn order(&mut self, card: &Datapath, order: u32) {
        let order = Transmit::unpack(order);
        let of_flow = self.runs.iter_mut().filter(|run| flow(run.order) == flow(order));
        match Action::from_raw(order.action as u8).expect("the action is known") {
            Action::Urgent => self.urgent.push_back(Run::staged(card, order)),
            Action::Abort => {
                of_flow.for_each(|run| run.aborted = true);
                self.tickets.insert(flow(order), order.ticket);
            }
            Action::Run => {
                assert!(
                    of_flow.count() < MAX_FLOW_RUNS as usize && self.runs.len() < MAX_RUNS as usize
                );
                let served = self.tickets.insert(flow(order), (order.ticket + 1) % TICKETS);
                assert_eq!(served.unwrap_or(0), order.ticket, "the run would wait for ever");
                self.runs.push(Run::staged(card, order));
            }
        }
    }

    /// Sends a packet of any flow. An aborted run may send a few more before it retires.
    pub fn step(&mut self, card: &Datapath, rng: &mut Rng) -> Option<Vec<u8>> {
        if let Some(mut run) = self.urgent.pop_front() {
            return run.next_frame(card);
        }
        let chosen = flow(rng.choice(&self.runs)?.order);
        let index = self.runs.iter().position(|run| flow(run.order) == chosen)?;
        let run = &mut self.runs[index];
        let stops = run.aborted && (!run.started || rng.bool());
        let frame = if stops { None } else { run.next_frame(card) };
        if stops || run.rest == 0 {
            let Transmit { number, response, .. } = self.runs.remove(index).order;
            let counts = Counts { requests: 1 - response, responses: response, fences: 0 };
            card.signal(number, SignalFlags::NONE, counts);
        }
        frame
    }
}
