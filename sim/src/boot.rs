//! The firmware that is built into the simulator, and how it gets into the cards.

use std::sync::LazyLock;
use std::time::Duration;

use ferronic::Image;
use ferronic_bindings::host::bar;

use crate::Simulation;

/// No reset, start or command takes nearly this long on a healthy card.
pub const TIMEOUT: Duration = Duration::from_millis(5);

pub const ELF: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/firmware.elf"));

/// The firmware that every simulated card starts with, built from the same source as the RTL.
pub fn firmware() -> &'static Image {
    static IMAGE: LazyLock<Image> =
        LazyLock::new(|| Image::from_elf(ELF).expect("the build embeds a valid firmware"));
    &IMAGE
}

/// Writes the firmware into every card's code RAM, as a host would.
pub fn load(simulation: &mut Simulation) {
    for (offset, bytes) in (bar::CODE..).step_by(4).zip(firmware().code().chunks(4)) {
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        for card in 0..simulation.cards() {
            simulation.write32(card, offset, word);
        }
    }
    // The harts have not run since power-on, so the reset that began then is all that they need.
    wait(simulation, "finish its reset", |simulation, card| {
        simulation.read32(card, bar::RESET) == 0
    });
}

/// Lets the harts run until each has started. A crash is left for the driver to explain.
pub fn start(simulation: &mut Simulation) {
    for card in 0..simulation.cards() {
        simulation.write32(card, bar::RUN, 1);
    }
    wait(simulation, "start its firmware", |simulation, card| {
        let [harts, ready, crashed] =
            [bar::HARTS, bar::READY, bar::CRASHED].map(|offset| simulation.read32(card, offset));
        ready.count_ones() == harts || crashed != 0
    });
}

fn wait(simulation: &mut Simulation, what: &str, done: impl Fn(&mut Simulation, usize) -> bool) {
    let deadline = simulation.now() + TIMEOUT;
    for card in 0..simulation.cards() {
        while !done(simulation, card) {
            assert!(simulation.now() < deadline, "card {card} did not {what} within {TIMEOUT:?}");
        }
    }
}
