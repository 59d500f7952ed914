//! Cards that run another image than the built-in one, and how its crashes are reported.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use ferronic::{Card, Image};
use ferronic_bindings::host::bar;
use ferronic_sim::{Config, Testbed, firmware};

const SOURCE: &str = "firmware/runtime/src/bin/crash.rs";
/// Longer than the watchdog's patience.
const LONG: Duration = Duration::from_millis(10);

pub fn crashing_image() -> Image {
    Image::from_elf(include_bytes!(concat!(env!("FIRMWARE_DIR"), "/crash"))).unwrap()
}

fn running(image: Option<Image>, cards: usize, harts: u32) -> Testbed {
    let mut config = Config::default();
    (config.cards, config.harts, config.image) = (cards, harts, image);
    Testbed::with_config(&config).unwrap()
}

/// The crashing image's file, and the line of it that has this text.
fn place_of(text: &str) -> String {
    let source = include_str!("../../../firmware/runtime/src/bin/crash.rs");
    format!("{SOURCE}:{}", source.lines().position(|line| line.contains(text)).unwrap() + 1)
}

fn ring(testbed: &Testbed, card: usize, slot: u32) {
    testbed.device(card).write(bar::SEND_DOORBELLS + 4 * slot, 1).unwrap();
}

#[test]
fn an_image_that_is_given_runs_and_its_log_is_read() {
    let image = crashing_image();
    let configured = running(Some(image.clone()), 1, 1);
    assert!(configured.firmware_log(0).contains("waiting to crash"));

    let testbed = running(None, 1, 1);
    assert!(testbed.firmware_log(0).contains("started on 1 harts"));
    let card = Card::open_with_fallback(testbed.device(0), &image).unwrap();
    assert_eq!(card.info().build_id, firmware().build_id());
    drop(card);
    let card = Card::open(testbed.device(0), Some(&image)).unwrap();
    assert_eq!(card.info().build_id, image.build_id());
    assert!(testbed.firmware_log(0).ends_with("waiting to crash\n"));
}

#[test]
fn an_image_of_another_release_is_refused() {
    let released = Image::parse(include_bytes!("../../released/ferronic-0.1.0.img")).unwrap();
    let mut config = Config::default();
    config.image = Some(released.clone());
    let refusal = Testbed::with_config(&config).map(drop).unwrap_err().to_string();
    assert!(refusal.contains("is for hardware version 1"), "{refusal}");
    let testbed = running(None, 1, 1);
    let refusal = Card::open(testbed.device(0), Some(&released)).unwrap_err().to_string();
    assert!(refusal.contains("is for hardware version 1"), "{refusal}");
}

#[test]
fn each_kind_of_crash_is_reported_with_its_line_until_it_is_cleared() {
    let image = crashing_image();
    let cases = [
        (1, format!("panic in `misbehave` at {}", place_of("assert!"))),
        (3, format!("stack overflow in `recurse` at {}", place_of("fn recurse"))),
        (5, format!("no progress for 262144 cycles in `spin` at {}", place_of("loop {}"))),
    ];
    let testbed = running(None, 1, 2);
    for (slot, expected) in cases {
        let card = Card::open(testbed.device(0), Some(&image)).unwrap();
        ring(&testbed, 0, slot);
        let error = card.wait_for_interrupt(card.now() + LONG).unwrap_err().to_string();
        assert!(error.contains(&format!("crashed on hart 1: {expected}")), "{error}");
        drop(card);

        let card = Card::open(testbed.device(0), Some(firmware())).unwrap();
        card.alloc_pd().unwrap();
        let [kept] = &testbed.simulation().crashes(0)[..] else { panic!("one crash is kept") };
        assert_eq!((kept.hart, kept.build_id, kept.is_current), (1, image.build_id(), false));
        assert!(kept.describe(Some(&image)).starts_with(&expected));
        card.clear_crashes().unwrap();
        assert!(testbed.simulation().crashes(0).is_empty());
    }
}

#[test]
fn a_bad_address_is_blamed_on_the_firmwares_own_line() {
    let testbed = running(Some(crashing_image()), 1, 1);
    let error = testbed.open(0).unwrap_err().to_string();
    assert!(error.contains("load from the bad address 0x70000000"), "{error}");
    assert!(error.contains(&place_of("read_volatile")), "{error}");
}

#[test]
fn a_hung_hart_fails_a_test_that_waits_on_another_card_and_again_at_its_end() {
    let testbed = running(Some(crashing_image()), 2, 1);
    let other = Card::open(testbed.device(0), None).unwrap();
    ring(&testbed, 1, 4);
    let error =
        other.wait_for_interrupt(other.now() + Duration::from_secs(1)).unwrap_err().to_string();
    assert!(error.contains("ferronic1") && error.contains(&place_of("loop {}")), "{error}");
    assert!(testbed.now() < LONG);

    // Closing a card resets it, which must not hide the hang.
    drop((other, Card::open(testbed.device(1), None).unwrap()));
    assert!(catch_unwind(AssertUnwindSafe(|| drop(testbed))).is_err());
}
