//! No run of WQEs makes the firmware panic, hang, leave its regions or lose a completion.

#![no_main]

use ferronic_fuzz::{Step, target};
use zerocopy::IntoBytes;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut target = target();
    target.add_ethernet_qp();
    for step in Step::all(input) {
        let link = usize::from(step.extra) % target.links();
        let mut wqe = target.wqe(&mut step.rng(), link);
        step.damage(wqe.entry.as_mut_bytes());
        target.post(link, wqe);
        target.serve();
    }
    target.assert_serves();
});
