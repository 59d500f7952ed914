//! RC and UC connections that share an SRQ, on a bad network, while their receivers are stopped at random.
//! Each WQE must complete exactly once, and each that succeeds must hold one whole message.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::host::command::{ModifyQp, QpState, Transport};
use ferronic_bindings::host::completion::{Cqe, Fault};
use ferronic_bindings::host::limits::SRQ_INDEX_BITS;
use ferronic_rig::{
    Host, MTU, PD, Qp, Region, Srq, attributes, for_seeds, peer_route, random_bytes, route, work,
};

use crate::stand_in::{Options, hosts};

const RECEIVES: usize = 120;
const LONGEST: usize = 6 * MTU;
const TIME_LIMIT: Duration = Duration::from_secs(1);

struct Connection {
    /// The sender, and the receiver.
    qps: [Qp; 2],
    /// Each message is a part of this that starts at its length.
    source: Region,
    is_sending: bool,
}

impl Connection {
    fn new(sender: &Rc<Host>, srq: &Srq, transport: Transport, rng: &mut Rng) -> Self {
        let source = sender.region_of(&random_bytes(rng.u64(..), 2 * LONGEST));
        let qps = [Qp::new(sender, transport), srq.qp(transport)];
        let mut connection = Self { qps, source, is_sending: false };
        connection.start(rng);
        connection
    }

    /// New PSNs keep it apart from the stragglers of its last life.
    fn start(&mut self, rng: &mut Rng) {
        let psn = rng.u32(..1 << 24);
        for (near, far) in [(0, 1), (1, 0)] {
            let Qp { host, qpn, .. } = &self.qps[far];
            let usual = attributes(route(host.ip, host.machine.mac(host.card)), *qpn);
            self.qps[near].start(&ModifyQp {
                ack_timeout: 8,
                send_psn: psn,
                receive_psn: psn,
                ..usual
            });
        }
        self.is_sending = false;
    }

    /// Returns the receiver's CQEs.
    fn attend(&mut self, rng: &mut Rng) -> Vec<Cqe> {
        if rng.u8(..40) == 0 {
            let attributes = attributes(peer_route(), self.qps[0].qpn);
            if rng.bool() {
                self.qps[1].enter(QpState::Error, &attributes);
            }
            self.qps.iter().rev().for_each(|qp| qp.enter(QpState::Reset, &attributes));
            self.qps[0].poll();
            self.start(rng);
        }
        self.is_sending &= self.qps[0].poll().is_empty();
        if !std::mem::replace(&mut self.is_sending, true) {
            let length = rng.usize(..=LONGEST);
            self.qps[0].post(&[work::send(&[self.source.part(length..2 * length)])]);
        }
        self.qps[1].poll()
    }
}

#[test]
fn each_wqe_of_an_srq_completes_once_and_never_with_half_a_message() {
    for_seeds("logic", 0..40, |seed| {
        let first_index =
            [u32::MAX, (1 << SRQ_INDEX_BITS) - 1][seed as usize % 2] - seed as u32 % 50;
        let [sender, host] = hosts(Options { seed, trouble: 0.03, first_index });
        let (mut rng, srq) = (Rng::with_seed(seed), Srq::with(&host, PD, 7, seed % 4 < 2));
        let slots = host.region(RECEIVES * LONGEST);
        let mut connections =
            [Transport::Rc, Transport::Uc, Transport::Rc, Transport::Uc, Transport::Rc]
                .map(|transport| Connection::new(&sender, &srq, transport, &mut rng));
        let (mut posted, mut completed, mut successes) = (0, BTreeSet::new(), 0);
        while completed.len() < RECEIVES {
            assert!(host.machine.now() < TIME_LIMIT, "only these have completed: {completed:?}");
            if posted < RECEIVES && rng.bool() {
                srq.post(&[slots.part(posted * LONGEST..(posted + 1) * LONGEST)]);
                posted += 1;
            }
            for connection in &mut connections {
                for cqe in connection.attend(&mut rng) {
                    let index =
                        (cqe.index.wrapping_sub(first_index) % (1 << SRQ_INDEX_BITS)) as usize;
                    assert!(index < posted && completed.insert(index), "{cqe:?}");
                    if cqe.fault != Fault::Flushed as u8 {
                        let (start, length) = (index * LONGEST, cqe.length as usize);
                        let bytes = slots.load(start..start + length);
                        assert_eq!(
                            (cqe.fault, bytes),
                            (0, connection.source.load(length..2 * length))
                        );
                        successes += 1;
                    }
                }
            }
            host.machine.run_for(Duration::from_micros(1));
        }
        assert!(successes > RECEIVES / 2);
    });
}
