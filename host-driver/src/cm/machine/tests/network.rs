//! A network that loses, repeats, delays and reorders MADs.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use fastrand::Rng;
use ferronic_bindings::wire::mad::Mad;

/// Well short of time-wait, as the protocol assumes of any network.
const LONGEST_DELAY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Packet {
    pub source: Ipv4Addr,
    pub destination: Ipv4Addr,
    /// Only the station with this MAC address takes it.
    pub mac: [u8; 6],
    pub mad: Mad,
}

/// Probabilities for each packet.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    /// That it is held up for as much as [`LONGEST_DELAY`], while others pass it.
    pub delay: f64,
}

pub struct Network {
    faults: Faults,
    random: Rng,
    /// The MAC address that answers ARP for each IP address.
    pub stations: BTreeMap<Ipv4Addr, [u8; 6]>,
    /// By time of arrival, and then by their place in `history`.
    in_flight: BTreeMap<(Duration, usize), Packet>,
    pub history: Vec<Packet>,
}

impl Network {
    pub fn new(faults: Faults, random: Rng) -> Self {
        let (stations, in_flight, history) = Default::default();
        Self { faults, random, stations, in_flight, history }
    }

    pub fn send(&mut self, now: Duration, packet: Packet) {
        self.history.push(packet);
        let Self { faults, random, .. } = self;
        for copy in 0..1 + u64::from(random.f64() < faults.duplication) {
            let mut delay = Duration::from_micros(5 + copy);
            if random.f64() < faults.delay {
                delay += LONGEST_DELAY.mul_f64(random.f64());
            }
            if random.f64() >= faults.loss {
                self.in_flight.insert((now + delay, self.history.len()), packet);
            }
        }
    }

    pub fn deadline(&self) -> Duration {
        self.in_flight.first_key_value().map_or(Duration::MAX, |((arrival, _), _)| *arrival)
    }

    pub fn take_arrived(&mut self, now: Duration) -> Option<Packet> {
        self.in_flight
            .first_entry()
            .filter(|first| first.key().0 <= now)
            .map(|first| first.remove())
    }
}
