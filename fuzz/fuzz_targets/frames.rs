//! No run of frames makes the firmware panic, hang, leave its regions or stop serving.

#![no_main]

use ferronic_fuzz::{Step, target};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut target = target();
    for step in Step::all(input) {
        let (rng, [post, attend, resize]) =
            (&mut step.rng(), [1, 2, 4].map(|bit| step.extra & bit != 0));
        if step.choice == u8::MAX {
            target.add_ethernet_qp();
        }
        if post {
            let link = rng.usize(..target.links());
            target.post(link, target.wqe(rng, link));
        }
        let mut frame = target.frame(rng, |_, _, packet| {
            if resize {
                packet.payload.resize(usize::from(step.extra >> 3).pow(2), 0);
            }
        });
        step.damage(&mut frame);
        target.host.machine.send(&frame);
        if attend {
            target.attend();
        }
    }
    target.assert_serves();
});
