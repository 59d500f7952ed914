//! The firmware that is built into the simulator, and how it gets into the cards.

use std::sync::LazyLock;
use std::time::Duration;

use ferronic::Image;
use ferronic::flash::{FlashStatus, Stage};
use ferronic_bindings::host::bar;

use crate::Simulation;

/// No reset, start or command takes nearly this long on a healthy card.
pub const TIMEOUT: Duration = Duration::from_millis(5);
/// Nor does any boot take this long, even one that erases.
const ROM_TIMEOUT: Duration = Duration::from_secs(1);
const BOOT_POLL: Duration = Duration::from_micros(50);

pub const ELF: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/firmware.elf"));

/// The firmware that every simulated card starts with, built from the same source as the RTL.
pub fn firmware() -> &'static Image {
    static IMAGE: LazyLock<Image> =
        LazyLock::new(|| Image::from_elf(ELF).expect("the build embeds a valid firmware"));
    &IMAGE
}

/// Stops each card's boot, writes the firmware into its code RAM as a host would, and starts it.
pub fn from_host(simulation: &mut Simulation) {
    let (words, _) = firmware().code().as_chunks();
    let code = (bar::CODE..).step_by(4).zip(words.iter().copied().map(u32::from_le_bytes));
    for (offset, word) in [(bar::RUN, 0)].into_iter().chain(code) {
        (0..simulation.cards()).for_each(|card| simulation.write32(card, offset, word));
    }
    // The harts have not run since power-on, so the reset that began then is all that they need.
    let reset = |simulation: &mut Simulation, card| simulation.read32(card, bar::RESET) == 0;
    for card in 0..simulation.cards() {
        assert!(wait(simulation, card, TIMEOUT, reset), "card {card} did not finish its reset");
    }
    (0..simulation.cards()).for_each(|card| simulation.write32(card, bar::RUN, 1));
    for card in 0..simulation.cards() {
        assert!(wait(simulation, card, TIMEOUT, has_started), "card {card} did not start");
    }
}

/// Lets each card boot. A flash may hold anything, so an outcome that is not the usual is no error.
pub fn from_flash(simulation: &mut Simulation) {
    for card in 0..simulation.cards() {
        let settled = wait(simulation, card, ROM_TIMEOUT, |simulation, card| {
            // The ROM may be asleep until the chip has erased.
            let soon = simulation.now() + BOOT_POLL;
            simulation.run_until(simulation.next_event().map_or(soon, |event| event.max(soon)));
            let stage = Stage::from_raw(simulation.read32(card, bar::BOOT) as u8);
            !matches!(stage, Some(Stage::Booting | Stage::Trial))
        });
        assert!(settled, "the boot ROM of card {card} did not finish");
        let status = FlashStatus::read("", |offset, words| {
            simulation.read_words(card, offset, words);
            Ok(())
        });
        let status = status.expect("the boot ROM is built with this program");
        let image = status.running.and_then(|slot| status.slots[slot].image);
        if image.is_some() && !wait(simulation, card, TIMEOUT, has_started) {
            log::warn!("card {card}: its firmware does not start; see `ferronic flash --help`");
        } else if image.is_none() || status.rolled_back_from().is_some() {
            log::warn!("card {card}: {}; see `ferronic flash status`", status.outcome());
        } else if image.is_some_and(|image| image.build_id != firmware().build_id()) {
            log::info!(
                "card {card}: {}. For this program's build, {:08x}, use `ferronic flash write` or \
                 delete card{card}.flash",
                status.outcome(),
                firmware().build_id()
            );
        }
    }
}

/// A crash is left for the driver to explain.
fn has_started(simulation: &mut Simulation, card: usize) -> bool {
    let [harts, ready, crashed] =
        [bar::HARTS, bar::READY, bar::CRASHED].map(|offset| simulation.read32(card, offset));
    ready.count_ones() == harts || crashed != 0
}

/// Returns whether `done`, which must let time pass, held in time.
fn wait(
    simulation: &mut Simulation,
    card: usize,
    timeout: Duration,
    done: impl Fn(&mut Simulation, usize) -> bool,
) -> bool {
    let deadline = simulation.now() + timeout;
    while simulation.now() < deadline {
        if done(simulation, card) {
            return true;
        }
    }
    false
}
