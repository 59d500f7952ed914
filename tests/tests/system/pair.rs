//! Two hosts with connected queue pairs, as the tests of the verbs and the CM use them.

use std::sync::mpsc;
use std::time::Duration;

use ferronic::{
    Access, AsyncEvent, Card, Completion, CompletionQueue, ConnectOptions, Fault, MemoryRegion,
    ProtectionDomain, Psn, QpOptions, QueuePair, Route, SendRequest, WcStatus,
};
use ferronic_bindings::wire::frame::{Frame, Packet};
use ferronic_sim::{Config, Testbed, Verdict};

/// Far longer than anything takes on a working card, and short enough to simulate on a stuck one.
pub const PATIENCE: Duration = Duration::from_millis(5);
/// What fills memory that must stay untouched.
pub const GUARD: u8 = 0xA5;
/// So that the first few packets of every connection take its PSN through the wrap.
const FIRST_PSN: Psn = Psn::new(0xFF_FFFD);

pub struct Pair {
    pub a: Host,
    pub b: Host,
    pub testbed: Testbed,
}

pub struct Host {
    pub card: Card,
    pub pd: ProtectionDomain,
    pub cq: CompletionQueue,
}

/// Runs a test on cards of one hart, and on cards of two.
pub fn on_each_card(test: impl Fn(&Pair)) {
    for harts in [1, 2] {
        eprintln!("with {harts} harts");
        test(&Pair::new(harts));
    }
}

/// Options with timers of microseconds.
pub fn quick() -> ConnectOptions {
    ConnectOptions::default().ack_timeout(Duration::from_micros(65)).rnr_timer(1)
}

pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl Pair {
    pub fn new(harts: u32) -> Self {
        let mut config = Config::default();
        config.harts = harts;
        let testbed = Testbed::with_config(&config).unwrap();
        let [a, b] = [0, 1].map(|card| Host::new(testbed.open(card).unwrap()));
        Self { a, b, testbed }
    }

    /// A queue pair of `a` and one of `b`, connected without the CM.
    pub fn connect(&self, options: &ConnectOptions) -> (QueuePair, QueuePair) {
        let qps = (self.a.qp(), self.b.qp());
        join(&qps.0, &qps.1, options);
        qps
    }

    pub fn idle(&self, time: Duration) {
        self.testbed.simulation().run_for(time);
    }

    /// Loses the RoCE packets that `lose` picks. It also sees whether `a` sent each.
    pub fn lose(&self, mut lose: impl FnMut(bool, &Packet) -> bool + Send + 'static) {
        let mut simulation = self.testbed.simulation();
        let a = simulation.card_port(0);
        simulation.set_filter(move |transit| {
            let frame = Frame::parse(transit.frame).expect("cards send well-formed frames");
            let lost = frame.packet().is_some_and(|packet| lose(transit.from == a, packet));
            if lost { Verdict::Drop } else { Verdict::Pass }
        });
    }

    /// Collects what `pick` takes from each RoCE packet. Calling the result gives what is new.
    pub fn watch<T: Send + 'static>(
        &self,
        mut pick: impl FnMut(bool, &Packet) -> Option<T> + Send + 'static,
    ) -> impl Fn() -> Vec<T> {
        let (sender, seen) = mpsc::channel();
        self.lose(move |from_a, packet| {
            // Packets still flow after the test has stopped looking.
            let _ = pick(from_a, packet).map(|picked| sender.send(picked));
            false
        });
        move || seen.try_iter().collect()
    }
}

/// Connects two new queue pairs to each other.
pub fn join(a: &QueuePair, b: &QueuePair, options: &ConnectOptions) {
    for (qp, peer) in [(a, b), (b, a)] {
        qp.ready_to_receive(&route_to(peer.card()), peer.qpn(), FIRST_PSN, options).unwrap();
        qp.ready_to_send(FIRST_PSN, options).unwrap();
    }
}

pub fn route_to(card: &Card) -> Route {
    Route::new(card.address().unwrap(), card.info().mac)
}

impl Host {
    pub fn new(card: Card) -> Self {
        Self { pd: card.alloc_pd().unwrap(), cq: card.create_cq(512).unwrap(), card }
    }

    pub fn qp(&self) -> QueuePair {
        self.qp_with(&QpOptions::default())
    }

    pub fn qp_with(&self, options: &QpOptions) -> QueuePair {
        self.pd.create_qp(&self.cq, &self.cq, options).unwrap()
    }

    /// A region of guard bytes that allows everything.
    pub fn region(&self, length: usize) -> MemoryRegion {
        let remote = Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC;
        let region = self.pd.alloc_region(length, Access::LOCAL_WRITE | remote).unwrap();
        region.fill(.., GUARD);
        region
    }

    pub fn region_of(&self, bytes: &[u8]) -> MemoryRegion {
        let region = self.region(bytes.len());
        region.write(0, bytes);
        region
    }

    /// The next completion, which must be a success.
    #[track_caller]
    pub fn success(&self) -> Completion {
        let completion = self.cq.wait(PATIENCE).unwrap();
        assert!(completion.is_success(), "{completion}");
        completion
    }

    /// The next completion, which must be this failure.
    #[track_caller]
    pub fn failure(&self, status: WcStatus, fault: Fault) -> Completion {
        let completion = self.cq.wait(PATIENCE).unwrap();
        assert_eq!((completion.status, completion.fault), (status, Some(fault)), "{completion}");
        completion
    }

    /// Posts a request, and waits for it to succeed.
    #[track_caller]
    pub fn perform(&self, qp: &QueuePair, request: SendRequest) -> Completion {
        qp.post_send(request).unwrap();
        self.success()
    }

    #[track_caller]
    pub fn assert_no_completion(&self) {
        assert_eq!(self.cq.poll().unwrap(), None);
    }

    #[track_caller]
    pub fn next_event(&self) -> AsyncEvent {
        self.card.wait_until("an event", PATIENCE, || self.card.next_event()).unwrap()
    }

    pub fn count(&self, name: &str) -> u64 {
        let counters = self.card.counters().unwrap();
        counters.iter().find(|count| count.name == name).expect("there is such a counter").value
    }
}

#[track_caller]
pub fn assert_refused<T>(result: ferronic::Result<T>, words: &str) {
    let error = result.err().expect("it is refused").to_string();
    assert!(error.contains(words), "{error}");
}

/// Compares memory, and says where it first differs without printing all of it.
#[track_caller]
pub fn assert_holds(region: &MemoryRegion, expected: &[u8]) {
    let found = region.to_vec(..);
    assert_eq!(found.len(), expected.len());
    if let Some(at) = found.iter().zip(expected).position(|(found, expected)| found != expected) {
        let end = found.len().min(at + 16);
        panic!("byte {at} on is {:02x?}, not {:02x?}", &found[at..end], &expected[at..end]);
    }
}
