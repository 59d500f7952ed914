//! Where the firmware's cycles go, and where one message's time does.

use std::collections::BTreeMap;
use std::time::Duration;

use ferronic_bindings::host::bar::TIME_NS;
use ferronic_sim::{Event, Recording};

/// The recordings are of these cards, in this order.
const CARDS: [&str; 2] = ["client", "server"];

#[derive(serde::Serialize)]
pub struct Profile {
    card: &'static str,
    /// How many harts were awake, on average.
    busy_harts: f64,
    cycles_per_message: f64,
    functions: Vec<Function>,
}

#[derive(serde::Serialize)]
struct Function {
    name: String,
    cycles_per_message: f64,
    calls_per_message: f64,
    /// Cycles in all, by address.
    instructions: BTreeMap<u32, u64>,
}

#[derive(serde::Serialize)]
pub struct Step {
    ns: u64,
    card: &'static str,
    event: String,
}

pub fn profiles(recordings: &[Recording], messages: u64, elapsed: Duration) -> Vec<Profile> {
    let each = |total: u64| total as f64 / messages as f64;
    let profile = |(card, recording): (&'static str, &Recording)| {
        let cycles: u64 = recording.functions.iter().map(|function| function.cycles).sum();
        let functions = recording.functions.iter().map(|function| Function {
            name: function.name.clone(),
            cycles_per_message: each(function.cycles),
            calls_per_message: each(function.calls),
            instructions: function.instructions.iter().copied().collect(),
        });
        Profile {
            card,
            busy_harts: cycles as f64 * f64::from(TIME_NS) / elapsed.as_nanos() as f64,
            cycles_per_message: each(cycles),
            functions: functions.collect(),
        }
    };
    CARDS.into_iter().zip(recordings).map(profile).collect()
}

/// What both cards did from when a message was posted until its CQE was in the client's memory.
pub fn timeline(recordings: &[Recording], posted: Duration) -> Vec<Step> {
    let [client, _] = CARDS;
    let cards = CARDS.into_iter().zip(recordings);
    let mut moments: Vec<_> = cards
        .flat_map(|(card, recording)| recording.moments.iter().map(move |moment| (card, moment)))
        .filter(|(_, moment)| moment.time > posted)
        .collect();
    moments.sort_by_key(|(_, moment)| moment.time);
    let landing = moments
        .iter()
        .position(|(card, moment)| *card == client && moment.event == Event::WriteLanded);
    moments.truncate(landing.map_or(usize::MAX, |last| last + 1));
    let steps = moments.into_iter().map(|(card, moment)| Step {
        ns: (moment.time - posted).as_nanos() as u64,
        card,
        event: moment.event.to_string(),
    });
    steps.collect()
}

impl Profile {
    pub fn print(&self) {
        let Self { card, busy_harts, cycles_per_message: total, .. } = self;
        say!("\n{card}: {total:.0} cycles a message, with {busy_harts:.2} harts busy");
        say!("  cycles   calls  function");
        for function in self.functions.iter().filter(|f| f.cycles_per_message >= total / 200.0) {
            let Function { name, cycles_per_message, calls_per_message, .. } = function;
            say!("{cycles_per_message:8.1} {calls_per_message:7.2}  {name}");
        }
    }
}

pub fn print_timeline(steps: &[Step]) {
    say!("\n      ns  card    event");
    for Step { ns, card, event } in steps {
        say!("{ns:8}  {card}  {event}");
    }
}
