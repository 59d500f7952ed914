//! ARP, in both directions. It is hart 0's job.

use ferronic_bindings::card::words::{Action, FrameKind, Shape, Transmit};
use ferronic_bindings::host::command::{Refusal, Rival, Route};
use ferronic_bindings::host::status::{AsyncEvent, Tally};
use ferronic_bindings::wire::ethernet::{Arp, BROADCAST, Mac};
use heapless::Vec;
use zerocopy::FromZeros;

use crate::address::Address;
use crate::hardware::{Datapath, Hardware, Note};
use crate::hart::Hart;

const NEIGHBOURS: usize = 64;
/// A neighbour is asked again once it has been silent for this many ages, which is about a minute.
const FRESH_AGES: u32 = 56;
/// An age is two to this power ticks.
const AGE_LOG: u32 = 20;

#[derive(Clone, Copy)]
struct Neighbour {
    ip: u32,
    /// The low and the high word of its MAC address.
    mac: [u32; 2],
    heard: u32,
}

#[repr(C)]
pub struct Neighbours {
    address: Address,
    table: Vec<Neighbour, NEIGHBOURS>,
}

impl Neighbours {
    #[inline(always)]
    pub fn new() -> Self {
        Self { address: Address::NONE, table: Vec::new() }
    }

    pub fn has_address(&self) -> bool {
        self.address.own != 0
    }

    /// Takes `ip`, unless somebody has objected to the probes for it.
    pub fn set_address(&mut self, hw: impl Hardware, ip: u32) -> Rival {
        let rival = self.address.take(ip);
        if rival == Rival::NONE {
            self.table.clear();
            hw.log(Note::AddressSet { ip });
        }
        hw.write(|r| &r.ip, self.address.own);
        rival
    }

    /// Asks whether `ip` is free, unless somebody has objected already.
    pub fn probe(&mut self, hw: impl Hardware, ip: u32) -> Rival {
        if !self.has_address() {
            // The receiver drops every frame, ARP included, while this register is zero.
            hw.write(|r| &r.ip, ip);
        }
        let rival = self.address.probe(ip);
        if rival == Rival::NONE {
            send(hw, BROADCAST, &Arp::request(own_mac(hw), 0, ip));
        }
        rival
    }

    pub fn forget(&mut self, ip: u32) {
        self.table.retain(|known| known.ip != ip);
    }

    /// The low and the high word of a neighbour's MAC address. If it is not known, asks for it.
    pub fn resolve(&mut self, hw: impl Hardware, ip: u32) -> Result<[u32; 2], Refusal> {
        if !self.has_address() {
            return Err(Refusal::NoAddress);
        }
        let now = age(hw);
        let fresh =
            |known: &&Neighbour| known.ip == ip && now.wrapping_sub(known.heard) < FRESH_AGES;
        let known = self.table.iter().find(fresh);
        if known.is_none() {
            send(hw, BROADCAST, &Arp::request(own_mac(hw), self.address.own, ip));
        }
        known.map(|known| known.mac).ok_or(Refusal::Unresolved)
    }

    /// Handles the presented ARP frame.
    pub fn take_frame<H: Hardware>(&mut self, hart: &Hart<H>) {
        let hw = hart.hw;
        let arp: Arp = zerocopy::transmute!(head_of_frame(hw));
        let (operation, sender) = (arp.operation.get(), arp.sender_ip.get());
        let multicast = arp.sender_mac[0] & 1 != 0;
        if arp.format != Arp::IPV4_OVER_ETHERNET
            || !matches!(operation, Arp::REQUEST | Arp::REPLY)
            || multicast
        {
            return hart.drop_frame(Tally::ControlDropped);
        }
        hw.finish_frame();
        // A network may reflect our own broadcasts, which are no objection and no conflict.
        if arp.sender_mac == own_mac(hw) {
            return;
        }
        self.address.watch(&arp);
        if self.address.is(sender) {
            return self.take_conflict(hart, arp.sender_mac);
        }
        let for_us = self.address.is(arp.target_ip.get());
        if for_us && operation == Arp::REQUEST {
            send(hw, arp.sender_mac, &arp.reply(own_mac(hw)));
            hart.count(Tally::ArpReplies);
        }
        let heard = Neighbour { ip: sender, mac: mac_words(arp.sender_mac), heard: age(hw) };
        // A station that only probes for a free address has none.
        if sender != 0 && self.learn(heard, for_us) {
            hw.interrupt(0);
        }
    }

    /// Another station uses our address. The card keeps it, as RFC 5227 allows in 2.4 (c). Reports
    /// are as rare as defences, so that a flood fills neither the event ring nor the log.
    fn take_conflict<H: Hardware>(&mut self, hart: &Hart<H>, mac: Mac) {
        let (hw, ip) = (hart.hw, self.address.own);
        hart.count(Tally::AddressConflicts);
        if self.address.defends(age(hw)) {
            send(hw, BROADCAST, &Arp::request(own_mac(hw), ip, ip));
            hart.write_event(AsyncEvent::address_conflict(mac));
            hw.log(Note::AddressConflict { mac });
        }
    }

    /// Updates a neighbour. One that is new is added only if it spoke `to_us`.
    fn learn(&mut self, heard: Neighbour, to_us: bool) -> bool {
        if let Some(known) = self.table.iter_mut().find(|known| known.ip == heard.ip) {
            *known = heard;
        } else if !to_us {
            return false;
        } else if self.table.push(heard).is_err()
            && let Some(stalest) = self.table.iter_mut().min_by_key(|known| known.heard)
        {
            *stalest = heard;
        }
        true
    }
}

fn age(hw: impl Hardware) -> u32 {
    hw.read(|r| &r.ticks_high) << (32 - AGE_LOG) | hw.ticks() >> AGE_LOG
}

fn own_mac(hw: impl Hardware) -> Mac {
    let [_, _, a, b] = hw.read(|r| &r.mac_high).to_be_bytes();
    let [c, d, e, f] = hw.read(|r| &r.mac_low).to_be_bytes();
    [a, b, c, d, e, f]
}

fn mac_words([a, b, low @ ..]: Mac) -> [u32; 2] {
    [u32::from_be_bytes(low), u16::from_be_bytes([a, b]).into()]
}

/// The 28 bytes after the Ethernet header of the presented ARP or ICMP frame, in wire order.
#[inline(never)]
pub fn head_of_frame(hw: impl Hardware) -> [u32; 7] {
    core::array::from_fn(|word| hw.frame_word(word).to_be())
}

/// Stages a frame that has 28 bytes of headers, in wire order, after its Ethernet header.
#[inline(never)]
pub fn stage_frame(hw: impl Hardware, [mac_low, mac_high]: [u32; 2], head: &[u32; 7], bytes: u32) {
    hw.stage_route(&Route { mac_low, mac_high: mac_high as u16, ..Route::new_zeroed() });
    hw.stage_head(0, head.map(u32::from_be));
    hw.write(|r| &r.shape, Shape { head_words: 7, ..Shape::default() }.pack());
    hw.write(|r| &r.bytes, bytes);
}

fn send(hw: impl Hardware, to: Mac, arp: &Arp) {
    stage_frame(hw, mac_words(to), &zerocopy::transmute!(*arp), 0);
    let (action, kind) = (Action::Urgent as u32, FrameKind::Arp as u32);
    hw.write(|r| &r.transmit, Transmit { mtu_log: 12, action, kind, ..Transmit::default() }.pack());
}
