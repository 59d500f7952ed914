//! Deep send queues of every kind of WQE between two cards, whose hosts now and then drain a QP.
//! All of it must complete in order, and on a good network without any ACK timer. If a QP is stopped,
//! the rest must be flushed.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::host::command::{ModifyQp, QpState, Transport};
use ferronic_bindings::host::work::{SendFlags, SendOpcode, SendWqe};
use ferronic_bindings::ids::Qpn;
use ferronic_rig::{
    Host, MTU, Qp, REMOTE_RIGHTS, Region, attributes, for_seeds, is_receive, route, work,
};

use crate::stand_in::{Options, hosts};

const DEPTH_LOG: u8 = 6;
const DEPTH: usize = 1 << DEPTH_LOG;
const REQUESTS: usize = 150;
const LONGEST: usize = 150 * MTU;
const TIME_LIMIT: Duration = Duration::from_secs(1);

/// One end of a connection.
struct End {
    qp: Qp,
    attributes: ModifyQp,
    buffer: Region,
    /// Every WQE that it is to post, and how many it has.
    wqes: Vec<SendWqe>,
    posted: usize,
    completed: usize,
    receives_wanted: usize,
    is_drained: bool,
}

fn plan(host: &Host, [local, remote]: [&Region; 2], rng: &mut Rng) -> Vec<SendWqe> {
    let (fast, mut is_registered) = (host.fast_region(MTU), false);
    let (bindable, mut window) = (host.bindable_region(8), host.window(1));
    // Local work changes how a QP asks for ACKs, so some have little of it.
    let kinds = [12, 60, 200][rng.usize(..3)];
    let wqe = |index: usize| {
        let longest = if rng.u8(..30) == 0 { LONGEST } else { 2 * MTU };
        let length = rng.usize(..=longest);
        let (near, far) = (local.part(0..length), remote.part(0..length));
        let wqe = match rng.u8(..kinds) {
            0 | 1 => {
                is_registered = !is_registered;
                if is_registered { work::register(&fast) } else { work::invalidate(fast.key) }
            }
            11 => {
                window = work::next_key(window);
                work::bind(window, bindable.all(), REMOTE_RIGHTS)
            }
            kind => match kind % 10 {
                0 | 1 if is_registered => work::write(fast.all(), remote.part(0..MTU)),
                2 => work::read(near, far),
                3 => work::fetch_add(local.part(0..8), remote.part(0..8), 1),
                4 => work::send(&[near]),
                5 => work::atomic_write(remote.part(0..8), 1),
                _ => work::write(near, far),
            },
        };
        let is_signaled = (REQUESTS - 1 - index).is_multiple_of(DEPTH / 2) || rng.u8(..4) == 0;
        let flags = work::unsignaled(wqe).flags
            | SendFlags::SIGNALED.when(is_signaled)
            | SendFlags::FENCE.when(rng.u8(..20) == 0);
        SendWqe { flags, ..wqe }
    };
    (0..REQUESTS).map(wqe).collect()
}

fn connect(hosts: &[Rc<Host>; 2], qpn: Qpn, ack_timeout: u8, rng: &mut Rng) -> [End; 2] {
    let buffers = hosts.each_ref().map(|host| host.region(LONGEST));
    let wqes = [0, 1].map(|near| plan(&hosts[near], [&buffers[near], &buffers[1 - near]], rng));
    let initiator_depth = rng.u8(1..=16);
    [(0, 1), (1, 0)].map(|(near, far)| {
        let qp = Qp::with(&hosts[near], Transport::Rc, qpn, [DEPTH_LOG, 8, 9]);
        let route = route(hosts[far].ip, hosts[far].machine.mac(far));
        let attributes = ModifyQp { ack_timeout, initiator_depth, ..attributes(route, qpn) };
        qp.start(&attributes);
        let sends = wqes[far].iter().filter(|wqe| wqe.opcode == SendOpcode::Send as u8);
        let (buffer, wqes, receives_wanted) =
            (buffers[near].clone(), wqes[near].clone(), sends.count());
        End {
            qp,
            attributes,
            buffer,
            wqes,
            posted: 0,
            completed: 0,
            receives_wanted,
            is_drained: false,
        }
    })
}

impl End {
    fn attend(&mut self, rng: &mut Rng) {
        for cqe in self.qp.poll() {
            assert_eq!(cqe.fault, 0, "{cqe:?}");
            if !is_receive(&cqe) {
                let is_signaled =
                    |&index: &usize| self.wqes[index].flags.contains(SendFlags::SIGNALED);
                let index = cqe.index.wrapping_sub(self.qp.host.machine.first_index()) as usize;
                assert_eq!(Some(index), (self.completed..self.posted).find(is_signaled));
                self.completed = index + 1;
            }
        }
        let end = REQUESTS.min(self.completed + DEPTH).min(self.posted + rng.usize(..DEPTH));
        if end > self.posted && rng.u8(..8) == 0 {
            self.qp.post(&self.wqes[self.posted..end]);
            self.posted = end;
        }
        if self.receives_wanted != 0 && rng.u8(..8) == 0 {
            self.qp.post_receive(&[self.buffer.all()]);
            self.receives_wanted -= 1;
        }
        if rng.u16(..if self.is_drained { 20 } else { 400 }) == 0 {
            self.is_drained = !self.is_drained;
            let state = if self.is_drained { QpState::SendDrained } else { QpState::ReadyToSend };
            self.qp.enter(state, &self.attributes);
        }
    }
}

fn run(seed: u64, trouble: f64, ack_timeout: u8) {
    let hosts = hosts(Options { seed, trouble, first_index: u32::MAX - seed as u32 % 100 });
    let (machine, mut rng) = (&hosts[0].machine, Rng::with_seed(seed));
    let qpns = (2..).take([1, 3, 16][seed as usize % 3]).map(Qpn::new);
    let mut ends: Vec<_> =
        qpns.flat_map(|qpn| connect(&hosts, qpn, ack_timeout, &mut rng)).collect();
    while let Some(end) = ends.iter().find(|end| end.completed != REQUESTS) {
        assert!(machine.now() < TIME_LIMIT, "QP {} stalls at {}", end.qp.qpn, end.completed);
        ends.iter_mut().for_each(|end| end.attend(&mut rng));
        machine.run_for(Duration::from_micros(5));
    }
}

#[test]
fn a_good_network_needs_no_timer() {
    for_seeds("logic", 0..30, |seed| run(seed, 0.0, 0));
}

#[test]
fn a_bad_network_loses_no_work() {
    for_seeds("logic", 0..30, |seed| run(seed, 0.02, 8));
}

#[test]
fn a_qp_that_is_stopped_in_mid_stream_gives_back_every_wqe_and_its_memory() {
    for_seeds("logic", 0..40, |seed| {
        let hosts =
            hosts(Options { seed, trouble: [0.0, 0.02][seed as usize % 2], first_index: 0 });
        let (machine, mut rng) = (&hosts[0].machine, Rng::with_seed(seed));
        let qpns = (2..10).map(Qpn::new);
        let ends: Vec<_> = qpns.flat_map(|qpn| connect(&hosts, qpn, 8, &mut rng)).collect();
        let last = SendWqe { flags: SendFlags::SIGNALED, ..work::send(&[]) };
        for End { qp, buffer, wqes, .. } in &ends {
            (0..DEPTH).for_each(|_| qp.post_receive(&[buffer.all()]));
            qp.post(&[&wqes[..DEPTH - 1], &[last]].concat());
        }
        let mut survivors = Vec::new();
        for End { qp, buffer, attributes, .. } in &ends {
            machine.run_for(Duration::from_micros(rng.u64(..50)));
            match rng.u8(..8) {
                0 => qp.enter(QpState::Error, attributes),
                1 => qp.host.deregister(buffer),
                2 => qp.host.memory.unmap(buffer.iova + MTU as u64, 1),
                3 => {
                    qp.destroy();
                    qp.host.memory.revoke(buffer.iova);
                    continue;
                }
                _ => {}
            }
            survivors.push(qp);
        }
        machine.run_for(TIME_LIMIT);
        for qp in survivors {
            let ended = qp.ended_sends();
            assert_eq!(ended.last().map(|end| end.0 as usize), Some(DEPTH - 1), "{ended:?}");
            // After the first failure, even unsignalled WQEs have a CQE.
            let is_in_order = |pair: &[(u32, Option<_>)]| match pair[0] {
                (index, None) => index < pair[1].0,
                (index, Some(_)) => index + 1 == pair[1].0 && pair[1].1.is_some(),
            };
            assert!(ended.windows(2).all(is_in_order), "{ended:?}");
        }
    });
}
