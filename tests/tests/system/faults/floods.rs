//! After floods of damaged frames and WQEs the card still serves, and has kept to its regions.

use fastrand::Rng;
use ferronic_rig::mutation::{flood_with_frames, flood_with_wqes};
use ferronic_rig::{Target, for_seeds};

use super::host;

/// `make soak` asks for more than the usual amount.
fn amount(variable: &str, usual: usize) -> usize {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{variable} is no number"));
    std::env::var(variable).map_or(usual, parse)
}

#[test]
fn the_card_survives_mutated_frames() {
    let frames = amount("FERRONIC_FRAMES", 1000);
    for_seeds("system", 0..1, |seed| {
        let mut target = Target::new(&host(), 8);
        let mut rng = Rng::with_seed(seed);
        // The switch keeps back the few frames whose destination it takes for the peer's own.
        for _ in 0..3 {
            let missing = frames - target.host.counts()["rx_frames"] as usize;
            flood_with_frames(&mut target, &mut rng, missing, 100);
        }
        let (counts, successes, restarts) =
            (target.host.counts(), target.successes, target.restarts);
        println!("{successes} successes, {restarts} restarts, {counts:?}");
        target.assert_serves();

        // The flood proves little unless much of it reaches firmware, on working queue pairs.
        let early = [
            "rx_overflow",
            "rx_filtered",
            "rx_malformed",
            "rx_bad_checksum",
            "rx_bad_icrc",
            "no_qp",
        ];
        let dropped: usize = early.iter().map(|&cause| counts[cause] as usize).sum();
        assert_eq!(counts["rx_frames"], frames as u64);
        assert!(dropped < frames * 2 / 3 && restarts > frames / 200 && successes > frames / 50);
    });
}

#[test]
fn the_card_survives_random_wqes() {
    let wqes = amount("FERRONIC_WQES", 160);
    for_seeds("system", 0..1, |seed| {
        let mut target = Target::new(&host(), 12);
        flood_with_wqes(&mut target, &mut Rng::with_seed(seed), wqes);
        let (counts, successes, restarts) =
            (target.host.counts(), target.successes, target.restarts);
        println!("{successes} successes, {restarts} restarts, {counts:?}");
        target.assert_serves();
        assert!(
            counts["bad_wqes"] as usize > wqes / 20 && restarts > wqes / 7 && successes > wqes / 3
        );
    });
}
