//! Whatever the network and the engines' speeds, two cards deliver what the model does.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::host::command::Transport;
use ferronic_bindings::host::completion::{Cqe, WcFlags};
use ferronic_bindings::host::limits::SRQ_INDEX_BITS;
use ferronic_bindings::host::work::{SendFlags, SendOpcode, Sge};
use ferronic_rig::traffic::{Done, Flow, Hosts, Traffic, Verb};
use ferronic_rig::work::Wide;
use ferronic_rig::{PD, Qp, Region, Shape, Srq, attributes, for_seeds, is_receive, route, work};

use crate::stand_in::{Options, hosts};

const TIME_LIMIT: Duration = Duration::from_secs(1);

struct Pair {
    qps: Vec<[Qp; 2]>,
    /// Each end of every third connection has one to itself, so that its receives keep their order.
    srqs: Vec<Option<[Srq; 2]>>,
    arenas: [Region; 2],
}

impl Pair {
    fn new(options: Options, traffic: &Traffic) -> Self {
        let (hosts, mut rng) = (hosts::<2>(options), Rng::with_seed(options.seed));
        let connections = 0..traffic.mtus.len();
        let srqs = connections.clone().map(|connection| {
            let srq = |host| Srq::with(host, PD, 4, traffic.are_wide[connection]);
            (connection % 3 == 1).then(|| hosts.each_ref().map(srq))
        });
        let srqs: Vec<_> = srqs.collect();
        let connect = |connection: usize| {
            let (mtu, is_wide) = (traffic.mtus[connection], traffic.are_wide[connection]);
            let qps = [0, 1].map(|side| {
                let srq = srqs[connection].as_ref().map(|srqs| &srqs[side]);
                Qp::shaped(&hosts[side], Transport::Rc, Shape { is_wide, srq, ..Shape::default() })
            });
            let psns = [(); 2].map(|()| rng.u32(..500).wrapping_neg());
            let reads = rng.u8(1..=8);
            for (near, far) in [(0, 1), (1, 0)] {
                let route = route(hosts[far].ip, hosts[far].machine.mac(far));
                let mut qp = attributes(route, qps[far].qpn);
                (qp.mtu_log, qp.ack_timeout) = (mtu.ilog2() as u8, 7);
                (qp.send_psn, qp.receive_psn) = (psns[near], psns[far]);
                (qp.initiator_depth, qp.responder_resources) = (reads, reads);
                qps[near].start(&qp);
            }
            qps
        };
        let qps = connections.map(connect).collect();
        Self { qps, srqs, arenas: [0, 1].map(|side| hosts[side].region_of(&traffic.before[side])) }
    }

    fn sges(&self, side: usize, pieces: &[Range<usize>]) -> Vec<Sge> {
        pieces.iter().map(|piece| self.arenas[side].part(piece.clone())).collect()
    }

    fn completions_after(&self, time: Duration) -> Vec<Done> {
        let machine = &self.qps[0][0].host.machine;
        machine.run_for(time);
        let decode = |side, connection, cqe: Cqe| {
            assert_eq!((cqe.status, cqe.fault), (0, 0), "host {side}: {cqe:x?}");
            Done {
                side,
                connection,
                is_receive: is_receive(&cqe),
                index: (cqe.index.wrapping_sub(machine.first_index()) % (1 << SRQ_INDEX_BITS))
                    as usize,
                length: cqe.length as usize,
                immediate: cqe.flags.contains(WcFlags::IMMEDIATE).then_some(cqe.immediate),
                solicited: cqe.flags.contains(WcFlags::SOLICITED),
            }
        };
        let mut all = Vec::new();
        for (connection, qps) in self.qps.iter().enumerate() {
            for (side, qp) in qps.iter().enumerate() {
                all.extend(qp.poll().into_iter().map(|cqe| decode(side, connection, cqe)));
            }
        }
        all
    }
}

impl Hosts for Pair {
    fn post_send(&self, flow: &Flow, index: usize) {
        let planned = &flow.requests[index];
        let local = self.sges(flow.side, &planned.local);
        let remote = self.arenas[1 - flow.side].part(planned.remote..planned.remote);
        let plain = |opcode| work::request(opcode, &local, remote);
        let mut wqe = match (planned.verb, planned.immediate) {
            (Verb::Send, None) => plain(SendOpcode::Send),
            (Verb::Send, Some(_)) => plain(SendOpcode::SendImmediate),
            (Verb::Write, None) => plain(SendOpcode::Write),
            (Verb::Write, Some(_)) => plain(SendOpcode::WriteImmediate),
            (Verb::Read, _) => plain(SendOpcode::Read),
            (Verb::FetchAdd(add), _) => work::fetch_add(local[0], remote, add),
            (Verb::CompareSwap { compare, swap }, _) => {
                work::compare_swap(local[0], remote, compare, swap)
            }
            (Verb::AtomicWrite(value), _) => work::atomic_write(remote, value),
        };
        wqe.immediate = planned.immediate.unwrap_or(0);
        wqe.flags = SendFlags::INLINE.when(wqe.flags.contains(SendFlags::INLINE))
            | SendFlags::SIGNALED.when(planned.signaled)
            | SendFlags::FENCE.when(planned.fenced)
            | SendFlags::SOLICITED.when(planned.solicited);
        let wqe = match planned.verb {
            Verb::AtomicWrite(_) => wqe.into(),
            _ if planned.inline => Wide::inline(wqe, &planned.bytes),
            _ => Wide::new(wqe, &local),
        };
        self.qps[flow.connection][flow.side].post(&[wqe]);
    }

    fn post_receive(&self, flow: &Flow, _index: usize, pieces: &[Range<usize>]) {
        let (side, sges) = (1 - flow.side, self.sges(1 - flow.side, pieces));
        match &self.srqs[flow.connection] {
            Some(srqs) => srqs[side].post(&sges),
            None => self.qps[flow.connection][side].post_receive(&sges),
        }
    }

    fn progress(&self) -> Vec<Done> {
        assert!(self.qps[0][0].host.machine.now() < TIME_LIMIT, "the traffic has stalled");
        self.completions_after(Duration::from_micros(2))
    }

    fn finish(&self) -> Vec<Done> {
        self.completions_after(TIME_LIMIT)
    }

    fn load(&self, side: usize, range: Range<usize>) -> Vec<u8> {
        self.arenas[side].load(range)
    }
}

fn deliver(options: Options) -> Pair {
    let traffic = Traffic::new(options.seed, 1 + options.seed as usize % 7, 60);
    let pair = Pair::new(options, &traffic);
    traffic.run(&pair);
    pair
}

#[test]
fn a_bad_network_delivers_every_byte_once_and_in_order() {
    for_seeds("logic", 0..100, |seed| {
        deliver(Options { seed, trouble: [0.01, 0.03, 0.05][seed as usize % 3], first_index: 0 });
    });
}

#[test]
fn a_good_network_needs_no_timeout_and_no_sequence_nak() {
    for_seeds("logic", 0..50, |seed| {
        for qp in &deliver(Options { seed, ..Options::default() }).qps[0] {
            let signs = ["ack_timeouts", "sequence_naks_sent"];
            assert_eq!(signs.map(|sign| qp.host.count(sign)), [0, 0]);
        }
    });
}

#[test]
fn the_indices_of_every_queue_wrap() {
    for_seeds("logic", 0..60, |seed| {
        let first_index = u32::MAX - seed as u32 % 10;
        let qp = &deliver(Options { seed, trouble: 0.03, first_index }).qps[0][0];
        assert!(qp.sends.get() < first_index && qp.receives.get() < first_index);
    });
}
