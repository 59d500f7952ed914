//! Programs that do whatever the interface allows, at random.

use std::time::Duration;

use fastrand::Rng;

use super::world::{HOSTS, PORT, World, address};
use crate::cm::machine::CommId;
use crate::{ConnectOptions, Mtu};

/// What the program on each host holds.
#[derive(Default)]
pub struct Users([User; HOSTS]);

#[derive(Default)]
struct User {
    requests: Vec<CommId>,
    connections: Vec<CommId>,
}

impl Users {
    /// One program does one thing, and then some time passes, which is mostly short.
    pub fn act(&mut self, world: &mut World) {
        let (now, mut random) = (world.now, world.random.fork());
        let index = random.usize(..HOSTS);
        let (host, user) = (&mut world.hosts[index], &mut self.0[index]);
        match random.u32(..100) {
            0..25 => {
                // Now and then to an address or a port where nothing is.
                let mut to =
                    address(if random.u8(..20) == 0 { HOSTS } else { random.usize(..HOSTS) });
                to.set_port(PORT + u16::from(random.u8(..20) == 0));
                user.connections.push(host.connect(now, to, &options(&mut random)).unwrap());
            }
            25..65 => {
                user.requests.extend(host.machine.next_request(PORT));
                match (take(&mut user.requests, &mut random), random.u8(..10)) {
                    (None, _) => {}
                    (Some(id), 0) => user.requests.push(id),
                    (Some(id), 1) => host.machine.release(now, id),
                    (Some(id), 2) => {
                        host.machine.reject(now, id, b"no").unwrap();
                        host.machine.release(now, id);
                    }
                    (Some(id), _) => match host.accept(now, id, &options(&mut random)) {
                        Ok(()) => user.connections.push(id),
                        Err(_) => host.machine.release(now, id),
                    },
                }
            }
            65..75 => {
                if let Some(&id) = random.choice(&user.connections) {
                    host.machine.disconnect(now, id);
                }
            }
            75..80 => {
                // A message arrives on each QP whose peer has taken its REP.
                let ends = world.hosts.iter().flat_map(|host| host.ends.values());
                let heard = Vec::from_iter(ends.filter_map(|end| end.peer));
                for &id in user.connections.iter().filter(|id| heard.contains(id)) {
                    world.hosts[index].machine.establish(id);
                }
            }
            80..90 => {
                if let Some(id) = take(&mut user.connections, &mut random) {
                    host.machine.release(now, id);
                }
            }
            90..97 => _ = host.machine.listen(PORT, random.usize(1..6)),
            97 => host.machine.stop_listening(now, PORT),
            _ => {
                let mut mac = host.mac;
                if random.bool() {
                    random.fill(&mut mac[1..5]);
                }
                *user = User::default();
                world.restart(index, mac);
                world.hosts[index].machine.listen(PORT, 4).unwrap();
                if random.bool() {
                    world.announce(index);
                }
            }
        }
        let longest = [1, 20, 20_000, 100_000, 1_000_000][random.usize(..5)];
        world.run_for(Duration::from_micros(random.u64(..longest)));
    }

    /// Every program ends.
    pub fn let_go(self, world: &mut World) {
        for (host, user) in world.hosts.iter_mut().zip(self.0) {
            host.machine.stop_listening(world.now, PORT);
            for id in user.requests.into_iter().chain(user.connections) {
                host.machine.release(world.now, id);
            }
        }
    }
}

/// Any settings, with timeouts both shorter and longer than the network's delays.
pub fn options(random: &mut Rng) -> ConnectOptions {
    ConnectOptions::default()
        .mtu(Mtu::new(if random.u8(..8) == 0 { 1024 } else { 4096 }).unwrap())
        .initiator_depth(random.u8(..=16))
        .responder_resources(random.u8(..=16))
        .handshake_timeout(Duration::from_millis(100 << random.u8(..6)))
        .handshake_retries(random.u8(..5))
}

fn take(ids: &mut Vec<CommId>, random: &mut Rng) -> Option<CommId> {
    (!ids.is_empty()).then(|| ids.swap_remove(random.usize(..ids.len())))
}
