//! Random binds, invalidations and accesses, beside a model of what each window allows.

use fastrand::Rng;
use ferronic_bindings::host::command::{Access, Opcode, QpState, Refusal};
use ferronic_bindings::host::work::{SendWqe, Sge};
use ferronic_bindings::ids::Key;
use ferronic_rig::Brief::Ack;
use ferronic_rig::{GUARD, Packet, Script, for_seeds, work};
use zerocopy::IntoBytes;

use crate::stand_in::{Options, hosts};

const REGION: usize = 16;

#[derive(Clone, Copy)]
struct Binding {
    qp: usize,
    region: usize,
    start: usize,
    end: usize,
    access: Access,
}

struct Window {
    is_type_2: bool,
    key: Key,
    binding: Option<Binding>,
}

/// Every step finds its queue pair at the first PSN, whatever the last one did to it.
fn restart(script: &Script) {
    script.qp.enter(QpState::Reset, &script.attributes);
    script.qp.start(&script.attributes);
}

fn succeeds(script: &Script, wqe: SendWqe) -> bool {
    script.qp.post(&[wqe]);
    script.qp.ended_sends() == [(0, None)]
}

#[test]
fn a_window_allows_exactly_what_its_last_bind_did() {
    for_seeds("logic", 0..10, |seed| {
        let ([host], mut rng) =
            (hosts(Options { seed, ..Options::default() }), Rng::with_seed(seed));
        let scripts = [(); 2].map(|()| Script::new(&host));
        let regions = [(); 2].map(|()| host.bindable_region(REGION));
        let mut windows = [1, 2, 2].map(|kind| Window {
            is_type_2: kind == 2,
            key: host.window(kind),
            binding: None,
        });
        let mut memory = [[GUARD; REGION]; 2];
        for step in 0..1000 {
            let (qp, region, window) =
                (rng.usize(..2), rng.usize(..2), &mut windows[rng.usize(..3)]);
            let (script, start) = (&scripts[qp], rng.usize(..REGION));
            let stale = Key::new(window.key.get() ^ 1);
            let key = if rng.u8(..8) == 0 { stale } else { window.key };
            match rng.u8(..8) {
                0 | 1 => {
                    let (end, key) = (rng.usize(start..=REGION + 1), work::next_key(window.key));
                    let access = [Access::REMOTE_WRITE, Access::REMOTE_READ][rng.usize(..4) / 3]
                        | Access::ZERO_BASED.when(rng.u8(..4) == 0);
                    let is_allowed = (end <= REGION || end == start)
                        && match window.is_type_2 {
                            true => window.binding.is_none() && end != start,
                            false => !access.contains(Access::ZERO_BASED),
                        };
                    let bind = work::bind(key, regions[region].part(start..end), access);
                    assert_eq!(succeeds(script, bind), is_allowed, "step {step}");
                    if is_allowed {
                        let binding = Binding { qp, region, start, end, access };
                        (window.key, window.binding) = (key, (end != start).then_some(binding));
                    }
                }
                2 => {
                    let ended = window.binding.take_if(|_| window.is_type_2 && key != stale);
                    assert_eq!(
                        succeeds(script, work::invalidate(key)),
                        ended.is_some(),
                        "step {step}"
                    );
                }
                3 => {
                    let is_bound = windows
                        .iter()
                        .flat_map(|window| window.binding)
                        .any(|bound| bound.region == region);
                    let same =
                        regions[region].registration(Access::LOCAL_WRITE | Access::BIND_WINDOWS);
                    let refusal =
                        host.try_command(Opcode::ReregisterMr as u32, same.as_bytes()).err();
                    assert_eq!(refusal, is_bound.then_some(Refusal::StillInUse), "step {step}");
                }
                _ => {
                    let address = match window.binding {
                        Some(bound) if bound.access.contains(Access::ZERO_BASED) => {
                            (start as u64).wrapping_sub(bound.start as u64)
                        }
                        bound => {
                            regions[bound.map_or(region, |bound| bound.region)].address
                                + start as u64
                        }
                    };
                    let allowing = window.binding.filter(|bound| {
                        key != stale
                            && (bound.start..bound.end).contains(&start)
                            && bound.access.contains(Access::REMOTE_WRITE)
                            && (bound.qp == qp || !window.is_type_2)
                    });
                    let write = Packet::write(0, Sge { address, length: 1, key }, &[step as u8]);
                    assert_eq!(
                        script.exchange(&write)[0].brief() == Ack(0),
                        allowing.is_some(),
                        "step {step}"
                    );
                    if let Some(bound) = allowing {
                        memory[bound.region][start] = step as u8;
                    }
                }
            }
            assert_eq!(regions.each_ref().map(|region| region.bytes()), memory, "step {step}");
            restart(script);
        }
    });
}
