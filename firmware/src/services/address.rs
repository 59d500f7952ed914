//! The card's own IPv4 address: whether another station wants it or has it (RFC 5227).
//!
//! The driver paces the probes and sends the announcements. This holds what must not wait for the
//! host: who has objected to an address that is being probed, and when to defend the one in use.

use ferronic_bindings::host::command::Rival;
use ferronic_bindings::wire::ethernet::Arp;

/// Ages between two defences. An age is 1.07 s and the first may be nearly over, so this keeps the
/// RFC's `DEFEND_INTERVAL` of 10 s.
const DEFENCE_AGES: u32 = 11;

pub struct Address {
    /// The address in use, or zero.
    pub own: u32,
    /// The address that is being probed, or zero.
    wanted: u32,
    /// Who has objected to that.
    rival: Rival,
    /// The age of the last defence.
    defended: Option<u32>,
}

impl Address {
    pub const NONE: Self = Self { own: 0, wanted: 0, rival: Rival::NONE, defended: None };

    /// Starts or goes on to watch `ip`, and returns who has objected so far.
    pub fn probe(&mut self, ip: u32) -> Rival {
        if self.wanted != ip {
            (self.wanted, self.rival) = (ip, Rival::NONE);
        }
        self.rival
    }

    /// Ends the watch, and takes `ip` unless somebody has objected to it. Doing both in one step
    /// leaves no moment in which another station's probe is neither noted nor answered.
    pub fn take(&mut self, ip: u32) -> Rival {
        let rival = self.probe(ip);
        if rival == Rival::NONE {
            (self.own, self.defended) = (ip, None);
        }
        self.probe(0);
        rival
    }

    /// Notes another station's packet if it uses the wanted address, or probes for it too.
    pub fn watch(&mut self, arp: &Arp) {
        let (sender, target) = (arp.sender_ip.get(), arp.target_ip.get());
        if self.wanted == 0 || self.rival.role == Rival::OWNER {
            return;
        }
        if sender == self.wanted {
            self.rival = Rival::new(arp.sender_mac, Rival::OWNER);
        } else if sender == 0 && target == self.wanted && arp.operation.get() == Arp::REQUEST {
            self.rival = Rival::new(arp.sender_mac, Rival::PROBER);
        }
    }

    /// Whether `ip` is the address in use.
    pub fn is(&self, ip: u32) -> bool {
        self.own != 0 && ip == self.own
    }

    /// Whether to answer a conflict at the age `now`. Two stations that answered every one would
    /// flood the network with each other's defences.
    pub fn defends(&mut self, now: u32) -> bool {
        let is_due = self.defended.is_none_or(|last| now.wrapping_sub(last) >= DEFENCE_AGES);
        if is_due {
            self.defended = Some(now);
        }
        is_due
    }
}
