//! Properties of the state machine, among three hosts on a bad network and with no card.
//!
//! `host` checks every action as it is taken, and `world` what holds between the hosts at rest.

mod card;
mod host;
mod manual;
mod network;
mod sidr;
mod users;
mod world;

use std::time::Duration;

use ferronic_bindings::wire::cm::Attribute;
use ferronic_rig::for_seeds;
use zerocopy::IntoBytes;

use self::host::Host;
use self::network::Faults;
use self::users::Users;
use self::world::{HOSTS, PORT, World, address};
use crate::{ConnectOptions, ConnectionState, Error, Reject};

const MOMENT: Duration = Duration::from_millis(10);

/// Every host listens.
fn world(seed: u64, faults: Faults) -> World {
    let mut world = World::new(seed, faults);
    world.hosts.iter_mut().for_each(|host| host.machine.listen(PORT, 64).unwrap());
    world
}

/// Each mix of the faults in turn. Without loss, few connections have an excuse to disagree.
fn faults_of(seed: u64) -> Faults {
    let level = |bit: u32| if seed >> bit & 1 == 0 { 0.0 } else { 0.3 };
    Faults { loss: level(0), duplication: level(1), delay: level(2) }
}

#[test]
fn whatever_users_and_the_network_do_both_ends_agree_and_nothing_leaks() {
    for_seeds("lib", 0..400, |seed| {
        let (mut world, mut users) = (world(seed, faults_of(seed)), Users::default());
        let trouble = if seed & 8 == 0 { 0.0 } else { 0.1 };
        world.hosts.iter_mut().for_each(|host| host.trouble = trouble);
        for _ in 0..2 {
            (0..200).for_each(|_| users.act(&mut world));
            world.settle();
            world.check_agreement();
        }
        users.let_go(&mut world);
        world.check_nothing_is_left();
        world.check_agreement();
    });
}

#[test]
fn with_the_default_retries_each_connect_is_one_request_and_succeeds_despite_loss() {
    for_seeds("lib", 0..100, |seed| {
        let mut world = world(seed, Faults { loss: 0.15, duplication: 0.3, delay: 0.3 });
        let (options, mut ends) = (ConnectOptions::default(), Vec::new());
        for _ in 0..30 {
            let [from, to] = [(); 2].map(|()| world.random.usize(..HOSTS));
            ends.push((from, world.hosts[from].connect(world.now, address(to), &options).unwrap()));
        }
        // The listeners are slow enough for some requests to be repeated, and answered by an MRA.
        for _ in 0..20 {
            world.run_for(Duration::from_secs(5));
            for (index, host) in world.hosts.iter_mut().enumerate() {
                while let Some(id) = host.machine.next_request(PORT) {
                    host.accept(world.now, id, &options).unwrap();
                    ends.push((index, id));
                }
            }
        }
        world.settle();
        assert_eq!(ends.len(), 60);
        for &(host, id) in &ends {
            assert!(matches!(world.state(host, id), ConnectionState::Established));
        }
        world.check_agreement();

        // Every active end disconnects, and so at the same moment do some of the passive ones.
        ends[..40]
            .iter()
            .for_each(|&(host, id)| world.hosts[host].machine.disconnect(world.now, id));
        world.settle();
        for (host, id) in ends {
            assert!(matches!(world.state(host, id), ConnectionState::Closed));
            world.hosts[host].machine.release(world.now, id);
        }
        world.check_nothing_is_left();
    });
}

#[test]
fn a_req_that_arrives_after_its_connection_has_ended_is_no_new_request() {
    for_seeds("lib", 0..100, |seed| {
        let mut world = world(seed, Faults { loss: 0.0, duplication: 1.0, delay: 0.5 });
        let options = ConnectOptions::default();
        for _ in 0..10 {
            world.hosts[0].connect(world.now, address(1), &options).unwrap();
        }
        let mut requests = 0;
        for _ in 0..100 {
            world.run_for(MOMENT);
            while let Some(id) = world.hosts[1].machine.next_request(PORT) {
                requests += 1;
                world.hosts[1].accept(world.now, id, &options).unwrap();
                world.run_for(MOMENT);
                world.hosts[1].machine.release(world.now, id);
            }
        }
        assert_eq!(requests, 10);
    });
}

#[test]
fn damaged_and_made_up_mads_cause_no_panic_and_no_leak() {
    for_seeds("lib", 0..200, |seed| {
        let (mut world, mut users) = (world(seed, faults_of(seed)), Users::default());
        world.hosts.iter_mut().for_each(|host| host.checks_time = false);
        for _ in 0..300 {
            users.act(&mut world);
            // Recent messages name live connections, which random bytes never would.
            let World { network, random, now, .. } = &mut world;
            let recent = &network.history[network.history.len().saturating_sub(8)..];
            let Some(mut packet) = random.choice(recent).copied() else { continue };
            match random.u8(..6) {
                0 => random.fill(packet.mad.as_mut_bytes()),
                1 => random.fill(&mut packet.mad.data[8..]),
                2 => packet.mad.header.attribute = random.u16(0x10..0x1B).into(),
                3 => packet.source = *address(random.usize(..=HOSTS)).ip(),
                4 => {
                    // An answer of any kind, from the host that the message was for.
                    let Some(&mac) = network.stations.get(&packet.source) else { continue };
                    (packet.source, packet.destination) = (packet.destination, packet.source);
                    packet.mac = mac;
                    packet.mad.data[..8].rotate_left(4);
                    packet.mad.header.attribute = random.u16(0x10..=0x16).into();
                }
                _ => (0..3)
                    .for_each(|_| packet.mad.as_mut_bytes()[random.usize(..180)] = random.u8(..)),
            }
            network.send(*now, packet);
        }
        users.let_go(&mut world);
        world.check_nothing_is_left();
    });
}

#[test]
fn a_request_follows_a_peer_that_has_moved_without_a_word() {
    let mut world = world(0, Faults::default());
    world.announce(1);
    world.restart(1, [2, 9, 9, 9, 9, 9]);
    world.hosts[1].machine.listen(PORT, 1).unwrap();
    world.hosts[0].connect(world.now, address(1), &ConnectOptions::default()).unwrap();
    world.run_for(Duration::from_secs(1) - MOMENT);
    assert!(world.hosts[1].machine.next_request(PORT).is_none());
    world.run_for(2 * MOMENT);
    assert!(world.hosts[1].machine.next_request(PORT).is_some());
}

#[test]
fn a_peer_that_restarts_and_offers_the_same_qp_loses_its_old_connection() {
    let (mut world, options) = (world(0, Faults::default()), ConnectOptions::default());
    world.hosts[0].connect(world.now, address(1), &options).unwrap();
    world.run_for(MOMENT);
    let old = world.hosts[1].machine.next_request(PORT).unwrap();
    world.hosts[1].accept(world.now, old, &options).unwrap();
    world.settle();

    world.restart(0, world.hosts[0].mac);
    let new = world.hosts[0].connect(world.now, address(1), &options).unwrap();
    world.settle();
    assert_eq!(reason(world.state(0, new)), Reject::STALE_CONNECTION);
    assert!(matches!(world.state(1, old), ConnectionState::Closed));
}

#[test]
fn a_machine_keeps_to_its_ids_and_a_reused_one_is_safe_from_its_last_peer() {
    let (mut world, options) = (world(0, Faults::default()), ConnectOptions::default());
    let (ip, mac) = (*address(1).ip(), world.hosts[1].mac);
    world.hosts[1] = Host::new(ip, mac, 5..=5, world.random.fork());
    world.hosts[1].machine.listen(PORT, 8).unwrap();
    let connect = |world: &mut World, from: usize| {
        let id = world.hosts[from].connect(world.now, address(1), &options).unwrap();
        world.run_for(MOMENT);
        id
    };
    let (first, second) = (connect(&mut world, 0), connect(&mut world, 2));
    assert_eq!(reason(world.state(2, second)), Reject::NO_RESOURCES);
    let refused = world.hosts[1].connect(world.now, address(0), &options);
    assert!(matches!(refused, Err(Error::Limit { limit: 1, .. })));

    world.hosts[0].machine.release(world.now, first);
    world.run_for(MOMENT);
    let withdrawal = *world.network.history.last().unwrap();
    assert_eq!(Attribute::of(&withdrawal.mad.header), Some(Attribute::Rej));
    connect(&mut world, 2);
    world.network.send(world.now, withdrawal);
    world.run_for(MOMENT);
    assert_eq!(world.hosts[1].machine.next_request(PORT), Some(5));
}

fn reason(state: ConnectionState) -> u16 {
    match state {
        ConnectionState::Failed(Error::Rejected { reject, .. }) => reject.reason(),
        state => panic!("it was not rejected: {state:?}"),
    }
}
