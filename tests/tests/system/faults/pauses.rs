//! The peer pauses its port, so that the switch's queue fills and the switch pauses the card.

use std::time::Duration;

use ferronic_bindings::host::command::Opcode;
use ferronic_bindings::wire::ethernet::Pause;
use ferronic_rig::{PEER_MAC, Packet, Region, Script, payloads, random_bytes};
use ferronic_sim::Config;
use zerocopy::IntoBytes;

use super::hosts_with;

/// Less than the longest pause, 335 µs.
const RENEWAL: Duration = Duration::from_micros(200);

/// A card that is asked for more than the switch can hold, while its peer takes nothing.
fn held_up() -> (Script, Region) {
    let mut config = Config::default();
    config.pfc = true;
    let [host] = hosts_with(config);
    let script = Script::with(&host, |attributes| attributes.mtu_log = 12);
    let source = host.region_of(&random_bytes(1, 1 << 20));
    pause(&script, u16::MAX);
    script.send(&[Packet::read(0, source.all())]);
    (script, source)
}

fn pause(script: &Script, quanta: u16) {
    script.host.machine.send(Pause::of_all(PEER_MAC, quanta).as_bytes());
}

#[test]
fn a_paused_card_loses_nothing() {
    let (script, source) = held_up();
    script.host.machine.run_for(RENEWAL);
    pause(&script, 0);
    script.host.machine.run_for(RENEWAL);
    assert!(payloads(&script.take()) == source.bytes());
    assert!(script.host.counts()["rx_pauses"] >= 2);
}

#[test]
fn an_endless_pause_holds_a_command_up_for_only_two_milliseconds() {
    let (script, source) = held_up();
    let host = &script.host;
    let wait = || {
        host.machine.run_for(RENEWAL);
        pause(&script, u16::MAX);
    };
    wait();
    // It waits for the response's runs to retire.
    host.start_command(Opcode::DeregisterMr as u32, source.key.as_bytes());
    host.take_interrupt(0);
    let waits = (1..=20).find(|_| {
        wait();
        host.take_interrupt(0)
    });
    assert!(waits.is_some_and(|waits| (9..=12).contains(&waits)), "{waits:?}");
    host.memory.revoke(source.iova);
    pause(&script, 0);
    host.machine.run_for(RENEWAL);
    script.take();

    let (next, word) = (Script::new(host), host.region_of(b"alive"));
    assert_eq!(payloads(&next.exchange(&[Packet::read(0, word.all())])), b"alive");
}
