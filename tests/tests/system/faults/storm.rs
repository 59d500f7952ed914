//! Mixed traffic on 16 connections, through the driver, on a network with every fault at once.

use std::ops::Range;
use std::time::Duration;

use ferronic::{
    Completion, MemoryRegion, Mtu, Payload, Psn, QpOptions, QueuePair, ReceiveRequest, SendRequest,
};
use ferronic_rig::for_seeds;
use ferronic_rig::traffic::{DEPTH, Done, Flow, Hosts, Traffic, Verb};
use ferronic_sim::{Config, Testbed, Verdict};

use crate::pair::{Host, quick, route_to};

const CONNECTIONS: usize = 16;
/// In each direction of each connection. More than a ring holds.
const REQUESTS: usize = 18;
/// One hart can take this long to get round to a connection.
const ACK_TIMEOUT: Duration = Duration::from_micros(500);
/// Probes repair most losses of a tail, so it takes a cut link to make sure of a timeout.
const OUTAGE: Duration = Duration::from_micros(700);
const TIME_LIMIT: Duration = Duration::from_millis(100);

struct Storm {
    qps: Vec<[QueuePair; 2]>,
    arenas: [MemoryRegion; 2],
    hosts: [Host; 2],
    testbed: Testbed,
}

impl Storm {
    fn new(seed: u64, traffic: &Traffic) -> Self {
        let mut config = Config::default();
        (config.seed, config.harts) = (seed, if seed % 10 == 9 { 8 } else { 1 + seed as u32 % 2 });
        let faults = &mut config.faults;
        (faults.loss, faults.duplicate, faults.reorder, faults.corrupt) = (0.05, 0.02, 0.02, 0.01);
        let testbed = Testbed::with_config(&config).unwrap();
        let hosts = [0, 1].map(|card| Host::new(testbed.open(card).unwrap()));
        let arenas = [0, 1].map(|side| hosts[side].region_of(&traffic.before[side]));

        let mut rng = fastrand::Rng::with_seed(seed);
        let rings = QpOptions::default().send_depth(DEPTH).receive_depth(DEPTH);
        let connect = |(&mtu, &is_wide): (&usize, &bool)| {
            let wide = rings.send_slices(8).receive_slices(8).inline_bytes(240);
            let rings = if is_wide { &wide } else { &rings };
            let qps = hosts.each_ref().map(|host| host.qp_with(rings));
            let reads = 1 << rng.u8(..4);
            let options = quick().mtu(Mtu::new(mtu).unwrap()).ack_timeout(ACK_TIMEOUT).rnr_timer(5);
            let options = options.initiator_depth(reads).responder_resources(reads);
            // Most connections take their PSNs through the wrap.
            let psns = [(); 2].map(|()| Psn::new(rng.u32(..60).wrapping_neg()));
            for (near, far) in [(0, 1), (1, 0)] {
                let route = route_to(qps[far].card());
                qps[near].ready_to_receive(&route, qps[far].qpn(), psns[far], &options).unwrap();
                qps[near].ready_to_send(psns[near], &options).unwrap();
            }
            qps
        };
        let qps = traffic.mtus.iter().zip(&traffic.are_wide).map(connect).collect();

        let cut_at = testbed.now() + Duration::from_micros(rng.u64(50..500));
        let outage = cut_at..cut_at + OUTAGE;
        testbed.simulation().set_filter(move |transit| match outage.contains(&transit.time) {
            true => Verdict::Drop,
            false => Verdict::Pass,
        });
        Self { qps, arenas, hosts, testbed }
    }

    fn payload(&self, side: usize, pieces: &[Range<usize>]) -> Payload<'_> {
        pieces.iter().map(|piece| self.arenas[side].slice(piece.clone())).collect()
    }

    fn completions_after(&self, time: Duration) -> Vec<Done> {
        self.testbed.simulation().run_for(time);
        let mut all = Vec::new();
        for (side, host) in self.hosts.iter().enumerate() {
            while let Some(completion) = host.cq.poll().unwrap() {
                assert!(completion.is_success(), "host {side}: {completion}");
                let Completion { qpn, id, length, immediate, solicited, .. } = completion;
                let connection = self.qps.iter().position(|qps| qps[side].qpn() == qpn).unwrap();
                let (is_receive, index) = (completion.is_receive(), id as usize);
                all.push(Done {
                    side,
                    connection,
                    is_receive,
                    index,
                    length,
                    immediate,
                    solicited,
                });
            }
        }
        all
    }
}

impl Hosts for Storm {
    fn post_send(&self, flow: &Flow, index: usize) {
        let planned = &flow.requests[index];
        let remote = self.arenas[1 - flow.side].remote(planned.remote);
        let result = || self.arenas[flow.side].slice(planned.local[0].clone());
        let local = match planned.inline {
            true => Payload::inline(&planned.bytes),
            false => self.payload(flow.side, &planned.local),
        };
        let mut request = match planned.verb {
            Verb::Send => SendRequest::send(local),
            Verb::Write => SendRequest::write(local, remote),
            Verb::Read => SendRequest::read(local, remote),
            Verb::FetchAdd(add) => SendRequest::fetch_add(result(), remote, add),
            Verb::CompareSwap { compare, swap } => {
                SendRequest::compare_swap(result(), remote, compare, swap)
            }
            Verb::AtomicWrite(value) => SendRequest::atomic_write(remote, value),
        };
        request = planned.immediate.map_or(request, |data| request.immediate(data));
        request = if planned.fenced { request.fenced() } else { request };
        request = if planned.solicited { request.solicited() } else { request };
        let request = request.id(index as u64).signaled(planned.signaled);
        self.qps[flow.connection][flow.side].post_send(request).unwrap();
    }

    fn post_receive(&self, flow: &Flow, index: usize, pieces: &[Range<usize>]) {
        let request = ReceiveRequest::new(index as u64, self.payload(1 - flow.side, pieces));
        self.qps[flow.connection][1 - flow.side].post_receive(request).unwrap();
    }

    fn progress(&self) -> Vec<Done> {
        assert!(self.testbed.now() < TIME_LIMIT, "the traffic has stalled");
        self.completions_after(Duration::from_micros(10))
    }

    fn finish(&self) -> Vec<Done> {
        self.completions_after(TIME_LIMIT)
    }

    fn load(&self, side: usize, range: Range<usize>) -> Vec<u8> {
        self.arenas[side].to_vec(range)
    }
}

/// The seed also decides the number of harts.
#[test]
fn every_byte_arrives_once_and_in_order() {
    for_seeds("system", 0..3, |seed| {
        let traffic = Traffic::new(seed, CONNECTIONS, REQUESTS);
        let storm = Storm::new(seed, &traffic);
        traffic.run(&storm);
        let total = |name| storm.hosts.iter().map(|host| host.count(name)).sum::<u64>();
        let signs = ["retransmissions", "ack_timeouts", "duplicate_requests", "rnr_naks_sent"];
        let signs = signs.map(|name| (name, total(name)));
        println!("seed {seed}: {} frames, {signs:?}", total("tx_frames"));
        assert!(signs.iter().all(|&(_, count)| count > 0) && total("rx_bad_icrc") > 0);
        assert_eq!(total("qp_errors"), 0);
        for card in 0..2 {
            assert!(storm.testbed.simulation().take_dma_faults(card).is_empty());
        }
    });
}
