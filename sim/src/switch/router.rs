//! An IPv4 router between subnets that are all attached to the switch.
//!
//! It is given frames and the time, and returns the frames to send. It has no port of its own, so as
//! in a layer 3 switch a routed packet is as fast as any other. It sends no ICMP.

use std::collections::{HashMap, VecDeque};
use std::net::Ipv4Addr;

use ferronic_bindings::wire::ethernet::{self, Arp, BROADCAST, Mac};
use zerocopy::{FromBytes, IntoBytes};

use super::headers::{self, Ipv4};
use super::{MAX_ADDRESSES, MAX_FRAME, Port, SWITCH_MAC, Subnet};
use crate::frame::Frame;
use crate::time::{NS, Picos};

/// Packets that wait for ARP, for all next hops together. The oldest make way.
const MAX_WAITING: usize = 256;
/// A further packet for a next hop that has not answered for this long asks again.
const ARP_RETRY: Picos = 100_000 * NS;

/// A frame to send, and the port that it came from.
pub type Output = (Port, Frame);

pub struct Router {
    subnets: Vec<Subnet>,
    neighbours: HashMap<Ipv4Addr, Mac>,
    waiting: VecDeque<Waiting>,
}

/// A packet that is ready to leave, but for its next hop's MAC address.
struct Waiting {
    next_hop: Ipv4Addr,
    /// When the router last asked for that address.
    asked: Picos,
    from: Port,
    frame: Frame,
}

impl Router {
    pub fn new(subnets: Vec<Subnet>) -> Self {
        Self { subnets, neighbours: HashMap::new(), waiting: VecDeque::new() }
    }

    /// Whether a frame is for the router alone.
    pub fn claims(&self, frame: &[u8]) -> bool {
        !self.subnets.is_empty() && frame[..6] == SWITCH_MAC
    }

    /// Where such a frame's packet would go, if the router knows.
    pub fn next_hop(&self, frame: &[u8]) -> Option<&Mac> {
        self.neighbours.get(&Ipv4::of(frame)?.header.destination.get().into())
    }

    /// Looks at any frame that has entered the switch.
    pub fn receive(&mut self, now: Picos, from: Port, frame: &[u8]) -> Vec<Output> {
        if let Some(at) = headers::payload_at(frame, ethernet::TYPE_ARP)
            && (self.claims(frame) || frame[..6] == BROADCAST)
        {
            let (arp, _) = Arp::read_from_prefix(&frame[at..]).expect("frames are padded");
            self.take_arp(&arp, headers::vlan(frame))
        } else if self.claims(frame) {
            Vec::from_iter(self.route(now, from, frame))
        } else {
            Vec::new()
        }
    }

    /// Follows RFC 826: any message updates a known neighbour, and one for the router adds a new one.
    fn take_arp(&mut self, arp: &Arp, vlan: Option<u16>) -> Vec<Output> {
        if arp.format != Arp::IPV4_OVER_ETHERNET || arp.sender_mac[0] & 1 != 0 {
            return Vec::new();
        }
        let [sender, target] = [arp.sender_ip, arp.target_ip].map(|ip| Ipv4Addr::from(ip.get()));
        let asked =
            self.subnets.iter().any(|subnet| (subnet.gateway, subnet.vlan) == (target, vlan));
        let mut outputs = Vec::new();
        if asked && arp.operation.get() == Arp::REQUEST {
            outputs.push(arp_frame(arp.sender_mac, vlan, &arp.reply(SWITCH_MAC)));
        }
        if self.subnet_of(sender).is_some_and(|subnet| subnet.vlan == vlan)
            && (asked || self.neighbours.contains_key(&sender))
        {
            // Forgetting costs only a question for each neighbour that is still in use.
            if self.neighbours.len() >= MAX_ADDRESSES {
                self.neighbours.clear();
            }
            self.neighbours.insert(sender, arp.sender_mac);
            let (ready, rest): (VecDeque<_>, _) =
                self.waiting.drain(..).partition(|packet| packet.next_hop == sender);
            self.waiting = rest;
            let address = |frame: &Frame| [&arp.sender_mac, &frame[6..]].concat().into();
            outputs.extend(ready.iter().map(|packet| (packet.from, address(&packet.frame))));
        }
        outputs
    }

    /// Returns the packet for its next hop, or else perhaps the question of where that is.
    fn route(&mut self, now: Picos, from: Port, frame: &[u8]) -> Option<Output> {
        self.subnets.iter().find(|subnet| subnet.vlan == headers::vlan(frame))?;
        let mut ip = Ipv4::of(frame).filter(|ip| ip.header.hop_limit > 1)?;
        let next_hop = Ipv4Addr::from(ip.header.destination.get());
        let subnet = self.subnet_of(next_hop)?;
        let known = self.neighbours.get(&next_hop);

        let (mut bytes, packet_at) = (frame.to_vec(), ip.at);
        ip.header.hop_limit -= 1;
        ip.write(&mut bytes);
        let tag = subnet.vlan.map(|id| (headers::priority(frame) as u16) << 13 | id);
        let to = *known.unwrap_or(&BROADCAST);
        let frame = headers::own_frame(to, tag, ethernet::TYPE_IPV4, &bytes[packet_at..]);
        if frame.len() > MAX_FRAME {
            return None;
        } else if known.is_some() {
            return Some((from, frame));
        }

        let earlier = self.waiting.iter().rfind(|packet| packet.next_hop == next_hop);
        let lately = earlier.map(|packet| packet.asked).filter(|&asked| now < asked + ARP_RETRY);
        if self.waiting.len() == MAX_WAITING {
            self.waiting.pop_front();
        }
        self.waiting.push_back(Waiting { next_hop, asked: lately.unwrap_or(now), from, frame });
        let question = Arp::request(SWITCH_MAC, subnet.gateway.to_bits(), next_hop.to_bits());
        lately.is_none().then(|| arp_frame(BROADCAST, subnet.vlan, &question))
    }

    /// The subnet in which another station may have this address.
    fn subnet_of(&self, ip: Ipv4Addr) -> Option<Subnet> {
        self.subnets.iter().copied().find(|subnet| subnet.has_host(ip) && subnet.gateway != ip)
    }
}

fn arp_frame(to: Mac, vlan: Option<u16>, arp: &Arp) -> Output {
    (Port::SWITCH, headers::own_frame(to, vlan, ethernet::TYPE_ARP, arp.as_bytes()))
}
