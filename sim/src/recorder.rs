//! Watches a card's pins, for a profile of its firmware and a timeline of its traffic.

use std::fmt;
use std::time::Duration;

use ferronic::Image;
use ferronic_bindings::host::bar;
use ferronic_bindings::host::limits::MAX_HARTS;

use crate::model::{Inputs, Outputs};
use crate::time::{self, Picos};

/// Moments that one recording keeps.
const MAX_MOMENTS: usize = 4096;

/// What a card did while it was recorded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recording {
    /// Where its harts spent their waking cycles, the most first.
    pub functions: Vec<Function>,
    /// The first 4,096 things that happened.
    pub moments: Vec<Moment>,
}

/// The cycles of one function of the built-in firmware, with all that was inlined into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Function {
    /// Its path in the source.
    pub name: String,
    /// How often a hart entered it.
    pub calls: u64,
    /// Cycles of all harts.
    pub cycles: u64,
    /// The same by the address of each instruction that ran. A jump's delay counts for the jump.
    pub instructions: Vec<(u32, u64)>,
}

/// Something that happened at a card's pins or in a hart.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Moment {
    /// When, since power-on.
    pub time: Duration,
    /// What.
    pub event: Event,
}

/// What a [`Moment`] is. It displays as a phrase.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The host's write to the BAR is at the card.
    BarWrite,
    /// A hart has come to a function, by a call or a return.
    Runs(u32, String),
    /// A hart has gone to sleep.
    Sleeps(u32),
    /// The card has asked to read host memory.
    ReadAsked,
    /// The last of the bytes is at the card.
    ReadAnswered,
    /// The card has handed a write to the PCIe link.
    WriteSent,
    /// It is in host memory.
    WriteLanded,
    /// The card has handed a frame to its MAC.
    FrameSent,
    /// The end of a frame is at the card.
    FrameArrived,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Runs(hart, function) => return write!(f, "hart {hart} runs {function}"),
            Self::Sleeps(hart) => return write!(f, "hart {hart} sleeps"),
            Self::BarWrite => "the host's writes reach the BAR",
            Self::ReadAsked => "a read of host memory leaves",
            Self::ReadAnswered => "a read is answered",
            Self::WriteSent => "a write to host memory leaves",
            Self::WriteLanded => "a write has landed",
            Self::FrameSent => "a frame leaves",
            Self::FrameArrived => "a frame has arrived",
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Count {
    cycles: u64,
    arrivals: u64,
}

pub struct Recorder {
    image: Image,
    /// By word of code.
    counts: Vec<Count>,
    /// What the harts showed in the last cycle, and where they were in the one before.
    seen: [u32; MAX_HARTS as usize],
    pcs: [u32; MAX_HARTS as usize],
    moments: Vec<Moment>,
}

impl Recorder {
    pub fn new(image: Image) -> Self {
        let counts = vec![Count::default(); bar::CODE_SIZE as usize / 4];
        Self { image, counts, seen: [0; _], pcs: [0; _], moments: Vec::new() }
    }

    /// Notes one cycle of the harts.
    pub fn hart_edge(&mut self, now: Picos, inputs: &Inputs, outputs: &Outputs) {
        if inputs.bar_w_valid {
            self.note(now, Event::BarWrite);
        }
        let seen = std::mem::replace(&mut self.seen, outputs.pcs);
        for (hart, (pc, next)) in (0..).zip(seen.into_iter().zip(outputs.pcs)) {
            // After a jump, a hart shows the address behind it for the cycle that it loses.
            let is_delay = pc != 0 && next != 0 && next != pc && next != pc + 4;
            let pc = if is_delay { pc - 4 } else { pc };
            let before = std::mem::replace(&mut self.pcs[hart as usize], pc);
            if let Some(count) = self.counts.get_mut(pc as usize / 4).filter(|_| pc != 0) {
                count.cycles += 1;
                count.arrivals += u64::from(pc != before);
            }
            if pc != before && self.moments.len() < MAX_MOMENTS {
                let name = |pc| (pc != 0).then(|| function_at(&self.image, pc).1);
                match name(pc) {
                    same if same == name(before) => {}
                    Some(function) => self.note(now, Event::Runs(hart, function.into())),
                    None => self.note(now, Event::Sleeps(hart)),
                }
            }
        }
    }

    /// Notes what one edge of the datapath's clock transfers.
    pub fn edge(&mut self, now: Picos, inputs: &Inputs, outputs: &Outputs) {
        let transfers = [
            (outputs.ar_valid && inputs.ar_ready, Event::ReadAsked),
            (inputs.r_valid && outputs.r_ready && inputs.r_last, Event::ReadAnswered),
            (outputs.w_valid && inputs.w_ready && outputs.w_last, Event::WriteSent),
            (inputs.b_valid && outputs.b_ready, Event::WriteLanded),
            (outputs.tx_valid && inputs.tx_ready && outputs.tx_last, Event::FrameSent),
            (inputs.rx_valid && inputs.rx_last, Event::FrameArrived),
        ];
        for (_, event) in transfers.into_iter().filter(|&(happened, _)| happened) {
            self.note(now, event);
        }
    }

    /// Each frame is a moment. Of any other event that repeats, only the first is.
    fn note(&mut self, now: Picos, event: Event) {
        let is_frame = matches!(event, Event::FrameSent | Event::FrameArrived);
        let repeats = !is_frame && self.moments.last().is_some_and(|last| last.event == event);
        if !repeats && self.moments.len() < MAX_MOMENTS {
            self.moments.push(Moment { time: time::to_duration(now), event });
        }
    }

    pub fn finish(self) -> Recording {
        let counted: Vec<_> =
            (0..).step_by(4).zip(self.counts).filter(|(_, count)| count.cycles != 0).collect();
        let start = |pc| function_at(&self.image, pc).0;
        let function = |counts: &[(u32, Count)]| {
            let (first, Count { arrivals, .. }) = counts[0];
            Function {
                name: function_at(&self.image, first).1.into(),
                calls: if first == start(first) { arrivals } else { 0 },
                cycles: counts.iter().map(|(_, count)| count.cycles).sum(),
                instructions: counts.iter().map(|&(pc, count)| (pc, count.cycles)).collect(),
            }
        };
        let mut functions: Vec<_> =
            counted.chunk_by(|a, b| start(a.0) == start(b.0)).map(function).collect();
        functions.sort_by_key(|function| std::cmp::Reverse(function.cycles));
        Recording { functions, moments: self.moments }
    }
}

/// The start and the name of the function that holds an address.
fn function_at(image: &Image, pc: u32) -> (u32, &str) {
    image.symbol_at(pc).unwrap_or((0, "start"))
}
