//! Seeded mixed traffic, and a model of the bytes that it must deliver.
//!
//! Each host has one arena, in which buffers lie between guard bytes. The model performs each
//! request at once, by copying between two vectors. The cards must end with the same two.

use std::ops::Range;

use fastrand::Rng;
use ferronic_bindings::host::limits::{MAX_INLINE, MAX_SGES, NARROW_INLINE, NARROW_SGES};

use crate::GUARD;

/// Requests that a send or a receive queue holds.
pub const DEPTH: usize = 16;
/// For how many calls of [`Hosts::progress`] a receive is held back, to draw RNR NAKs.
const LATE_ROUNDS: u32 = 60;

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the verbs' own")]
pub enum Verb {
    Send,
    Write,
    Read,
    FetchAdd(u64),
    CompareSwap { compare: u64, swap: u64 },
    AtomicWrite(u64),
}

/// Ranges of an arena.
pub type Pieces = Vec<Range<usize>>;

/// A request, and what it must do.
#[derive(Clone, Debug)]
pub struct Request {
    /// What it does.
    pub verb: Verb,
    /// Its memory in the requester's arena.
    pub local: Pieces,
    /// Where it starts in the responder's arena, unless it is a SEND.
    pub remote: usize,
    /// The receive that it consumes.
    pub receive: Option<Pieces>,
    /// Its immediate data.
    pub immediate: Option<u32>,
    /// Whether its bytes go in the WQE.
    pub inline: bool,
    /// Whether it waits for earlier READs and atomics.
    pub fenced: bool,
    /// Whether it has a completion.
    pub signaled: bool,
    /// Whether it asks for a solicited event.
    pub solicited: bool,
    /// The bytes that it moves.
    pub bytes: Vec<u8>,
}

/// The requests of one end of one connection.
#[derive(Debug)]
pub struct Flow {
    /// The host that posts them.
    pub side: usize,
    /// The connection.
    pub connection: usize,
    /// In order.
    pub requests: Vec<Request>,
}

/// A successful completion.
#[derive(Debug, PartialEq, Eq)]
pub struct Done {
    /// The host that got it.
    pub side: usize,
    /// Its connection.
    pub connection: usize,
    /// Whether it is a receive's.
    pub is_receive: bool,
    /// How many requests went to its queue before it.
    pub index: usize,
    /// Its length.
    pub length: usize,
    /// Its immediate data.
    pub immediate: Option<u32>,
    /// Whether it was solicited.
    pub solicited: bool,
}

/// Two hosts whose arenas and connections are as a [`Traffic`] says.
pub trait Hosts {
    /// Posts the request with this index in its flow.
    fn post_send(&self, flow: &Flow, index: usize);
    /// Posts the receive with this index, at the far end of a flow.
    fn post_receive(&self, flow: &Flow, index: usize, pieces: &[Range<usize>]);
    /// Lets a little time pass, and takes the completions. It panics at a failed one, or when the
    /// traffic has taken too long.
    fn progress(&self) -> Vec<Done>;
    /// Lets every straggler arrive and every timer run out, and takes the completions.
    fn finish(&self) -> Vec<Done>;
    /// What is in an arena.
    fn load(&self, side: usize, range: Range<usize>) -> Vec<u8>;
}

/// Requests in both directions of several connections.
pub struct Traffic {
    /// The arenas at the start.
    pub before: [Vec<u8>; 2],
    /// The path MTU of each connection.
    pub mtus: Vec<usize>,
    /// Whether each has wide queues.
    pub are_wide: Vec<bool>,
    after: [Vec<u8>; 2],
    flows: Vec<Flow>,
    rng: Rng,
}

/// How far a flow has got.
#[derive(Clone, Copy, Default)]
struct Progress {
    posted: usize,
    completed: usize,
    receives_posted: usize,
    received: usize,
    /// A receive that is held back, and for how many rounds after those before it have completed.
    late: (usize, u32),
}

impl Traffic {
    /// Plans this many requests in each direction of each connection.
    pub fn new(seed: u64, connections: usize, requests: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let first = rng.usize(..5);
        let mtus = (0..connections).map(|connection| 256 << ((first + connection) % 5)).collect();
        let are_wide = (0..connections).map(|connection| (first + connection) % 2 == 1).collect();
        let (before, after, flows) = Default::default();
        let mut traffic = Self { before, mtus, are_wide, after, flows, rng };
        for flow in 0..2 * connections {
            traffic.plan(flow % 2, flow / 2, requests);
        }
        traffic
    }

    /// A new buffer of guard bytes or of random ones, at any alignment that `align` allows.
    fn buffer(&mut self, side: usize, length: usize, align: usize, filled: bool) -> Range<usize> {
        let start = (self.before[side].len() + self.rng.usize(8..72)).next_multiple_of(align);
        let (range, before) = (start..start + length, &mut self.before[side]);
        before.resize(range.end + 8, GUARD);
        if filled {
            self.rng.fill(&mut before[range.clone()]);
        }
        let known = self.after[side].len();
        self.after[side].extend(&before[known..]);
        range
    }

    fn pieces(&mut self, side: usize, length: usize, most: u32, filled: bool) -> Pieces {
        let count = if self.rng.bool() { 1 } else { self.rng.usize(1..=most as usize) };
        let mut cuts: Vec<_> = (1..count).map(|_| self.rng.usize(..=length)).collect();
        cuts.extend([0, length]);
        cuts.sort_unstable();
        let mut pieces: Pieces =
            cuts.windows(2).map(|cut| self.buffer(side, cut[1] - cut[0], 1, filled)).collect();
        if length == 0 && self.rng.bool() {
            pieces.clear();
        }
        pieces
    }

    fn length(&mut self, mtu: usize, most_inline: u32) -> usize {
        match self.rng.u8(..40) {
            0..4 => 0,
            4..14 => self.rng.usize(1..=most_inline as usize),
            14..22 => mtu * self.rng.usize(1..=3) + self.rng.usize(..3) - 1,
            // More packets than one run holds.
            22 if mtu == 256 => self.rng.usize(64 * mtu..80 * mtu),
            _ => self.rng.usize(..5 * mtu),
        }
    }

    fn plan(&mut self, side: usize, connection: usize, count: usize) {
        let (far, mtu) = (1 - side, self.mtus[connection]);
        let (most_pieces, most_inline) = match self.are_wide[connection] {
            true => (MAX_SGES, MAX_INLINE),
            false => (NARROW_SGES, NARROW_INLINE),
        };
        // Requests overlap here, so one that is repeated or out of order leaves other bytes.
        let common = self.buffer(far, 3 * mtu, 1, true);
        let word = self.buffer(far, 8, 8, true);
        // A READ may be served again, so what changes its source must wait for it.
        let mut common_is_being_read = false;
        let mut last_result: Option<Pieces> = None;
        let mut requests = Vec::new();
        for index in 0..count {
            let value = self.gather(far, std::slice::from_ref(&word));
            let value = u64::from_le_bytes(value.try_into().expect("the word has eight bytes"));
            let verb = match self.rng.u8(..11) {
                0..3 => Verb::Send,
                3..6 => Verb::Write,
                6..8 => Verb::Read,
                8 => Verb::FetchAdd(self.rng.u64(..)),
                9 => Verb::AtomicWrite(self.rng.u64(..)),
                _ => {
                    Verb::CompareSwap { compare: value ^ self.rng.u64(..2), swap: self.rng.u64(..) }
                }
            };
            let carries = matches!(verb, Verb::Send | Verb::Write);
            let forwarded = last_result.take_if(|_| carries && self.rng.u8(..4) == 0);
            let mut fenced = forwarded.is_some() || self.rng.u8(..16) == 0;
            let local = forwarded.unwrap_or_else(|| match verb {
                Verb::FetchAdd(_) | Verb::CompareSwap { .. } => {
                    vec![self.buffer(side, 8, 1, false)]
                }
                Verb::AtomicWrite(_) => Vec::new(),
                _ => {
                    let length = self.length(mtu, most_inline);
                    self.pieces(side, length, most_pieces, carries)
                }
            });
            let length: usize = local.iter().map(Range::len).sum();
            let inline = carries && !fenced && length <= most_inline as usize && self.rng.bool();
            let immediate = (carries && self.rng.u8(..3) == 0).then(|| self.rng.u32(..));

            let in_common = length <= common.len() && self.rng.bool();
            let remote = match verb {
                Verb::Send => 0..0,
                Verb::Write | Verb::Read if in_common => {
                    let start = self.rng.usize(common.start..=common.end - length);
                    start..start + length
                }
                Verb::Write | Verb::Read => self.buffer(far, length, 1, verb == Verb::Read),
                _ => word.clone(),
            };
            fenced |= verb == Verb::Write && in_common && common_is_being_read;
            common_is_being_read &= !fenced;
            common_is_being_read |= verb == Verb::Read && in_common;
            let receive = (verb == Verb::Send || immediate.is_some()).then(|| {
                let spare = self.rng.usize(..2) * self.rng.usize(..300);
                let room = if verb == Verb::Send { length + spare } else { spare };
                self.pieces(far, room, most_pieces, false)
            });

            let (start, remote) = (remote.start, [remote]);
            let bytes = if carries { self.gather(side, &local) } else { self.gather(far, &remote) };
            match verb {
                Verb::Send => self.scatter(far, receive.as_deref().unwrap_or_default(), &bytes),
                Verb::Write => self.scatter(far, &remote, &bytes),
                Verb::FetchAdd(add) => {
                    self.scatter(far, &remote, &value.wrapping_add(add).to_le_bytes());
                }
                Verb::CompareSwap { compare, swap } if compare == value => {
                    self.scatter(far, &remote, &swap.to_le_bytes());
                }
                Verb::AtomicWrite(new) => self.scatter(far, &remote, &new.to_le_bytes()),
                Verb::Read | Verb::CompareSwap { .. } => {}
            }
            if !carries {
                self.scatter(side, &local, &bytes);
                last_result = Some(local.clone());
            }
            let signaled = (count - 1 - index).is_multiple_of(DEPTH / 2) || self.rng.bool();
            let solicited = receive.is_some() && self.rng.u8(..4) == 0;
            #[rustfmt::skip]
            requests.push(Request {
                verb, local, remote: start, receive, immediate, inline, fenced, signaled, solicited,
                bytes,
            });
        }
        self.flows.push(Flow { side, connection, requests });
    }

    fn gather(&self, side: usize, pieces: &[Range<usize>]) -> Vec<u8> {
        pieces.iter().flat_map(|piece| &self.after[side][piece.clone()]).copied().collect()
    }

    fn scatter(&mut self, side: usize, pieces: &[Range<usize>], bytes: &[u8]) {
        for (place, &byte) in pieces.iter().cloned().flatten().zip(bytes) {
            self.after[side][place] = byte;
        }
    }

    /// Runs the traffic. Every completion must come once and in order, with its bytes in place by
    /// then, and the arenas must end as the model's did.
    pub fn run(&self, hosts: &impl Hosts) {
        let mut rng = self.rng.clone();
        let mut progress = vec![Progress::default(); self.flows.len()];
        let messages: Vec<Vec<&Request>> = (self.flows.iter())
            .map(|flow| flow.requests.iter().filter(|request| request.receive.is_some()).collect())
            .collect();
        for (at, messages) in progress.iter_mut().zip(&messages).step_by(3) {
            at.late = (rng.usize(..=messages.len()), LATE_ROUNDS);
        }
        let is_over = |progress: &[Progress]| {
            self.flows.iter().zip(progress).zip(&messages).all(|((flow, at), messages)| {
                at.completed == flow.requests.len() && at.received == messages.len()
            })
        };
        while !is_over(&progress) {
            for ((flow, at), messages) in self.flows.iter().zip(&mut progress).zip(&messages) {
                let (late, rounds) = &mut at.late;
                *rounds = rounds.saturating_sub((at.received == *late).into());
                let allowed = if *rounds == 0 { messages.len() } else { *late };
                while at.receives_posted < allowed.min(at.received + DEPTH) && rng.u8(..3) == 0 {
                    let pieces = messages[at.receives_posted].receive.as_deref();
                    hosts.post_receive(flow, at.receives_posted, pieces.unwrap_or_default());
                    at.receives_posted += 1;
                }
                while at.posted < flow.requests.len().min(at.completed + DEPTH) && rng.u8(..4) > 0 {
                    hosts.post_send(flow, at.posted);
                    at.posted += 1;
                }
            }
            for done in hosts.progress() {
                let number = 2 * done.connection + (done.side ^ usize::from(done.is_receive));
                let (at, requests) = (&mut progress[number], &self.flows[number].requests);
                if done.is_receive {
                    assert_eq!(done.index, at.received, "{done:?}");
                    at.received += 1;
                    check(hosts, &done, messages[number][done.index]);
                } else {
                    let next = (at.completed..at.posted).find(|&index| requests[index].signaled);
                    assert_eq!(Some(done.index), next, "{done:?}");
                    at.completed = done.index + 1;
                    check(hosts, &done, &requests[done.index]);
                }
            }
        }
        assert_eq!(hosts.finish(), [], "completions came after the last");
        self.check_arenas(hosts);
    }

    fn check_arenas(&self, hosts: &impl Hosts) {
        for (side, expected) in self.after.iter().enumerate() {
            let found = hosts.load(side, 0..expected.len());
            if let Some(at) = found.iter().zip(expected).position(|(found, byte)| found != byte) {
                let near = at..found.len().min(at + 16);
                let (found, expected) = (&found[near.clone()], &expected[near]);
                panic!("host {side} has {found:02x?} at {at}, and not {expected:02x?}");
            }
        }
    }
}

/// Checks a completion, and the bytes that it says have arrived.
fn check(hosts: &impl Hosts, done: &Done, request: &Request) {
    let (immediate, solicited) =
        if done.is_receive { (request.immediate, request.solicited) } else { (None, false) };
    let expected = (request.bytes.len(), immediate, solicited);
    assert_eq!((done.length, done.immediate, done.solicited), expected, "{done:?}");
    let pieces = match (request.verb, done.is_receive) {
        (Verb::Send, true) => request.receive.as_deref().unwrap_or_default(),
        (Verb::Send | Verb::Write | Verb::AtomicWrite(_), _) => return,
        _ => &request.local,
    };
    let found: Vec<u8> =
        pieces.iter().flat_map(|piece| hosts.load(done.side, piece.clone())).collect();
    assert!(found.starts_with(&request.bytes), "{done:?} came without its bytes, for {pieces:?}");
}
