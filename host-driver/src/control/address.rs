//! Taking an IPv4 address: ask whether it is free, take it, and announce it (RFC 5227).
//!
//! The RFC spreads three probes over several seconds, which every command would have to wait for.
//! Here there are more probes, and far closer together. Firmware notes who objects, and defends the
//! address afterwards.

use std::net::Ipv4Addr;
use std::time::Duration;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{Opcode, Rival, SetAddress};
use zerocopy::{FromZeros, transmute};

use super::Control;
use crate::device::Wake;
use crate::{Error, Result, lock};

/// Enough that a link which loses one frame in ten hides an owner once in 20,000 times.
const PROBES: u32 = 6;
const ANNOUNCEMENTS: u32 = 2;
/// The wait after a probe by the host's clock, for an owner that answers in software.
const HOST_GAP: Duration = Duration::from_millis(30);
/// The wait after a probe by the card's own clock. A busy or starved simulator's cards fall far
/// behind the host's clock, and an owner among them answers in their time.
const CARD_GAP: Duration = Duration::from_micros(125);
/// The wait after an announcement, by the card's clock: a round trip to an idle card.
const ANNOUNCEMENT_GAP: Duration = Duration::from_micros(20);
/// What the BAR's `TIME` counts.
const CARD_TICK: Duration = Duration::from_nanos(8);
/// How often a card starts again when it meets another's probes, before it gives way too.
const ROUNDS: u32 = 3;

pub(crate) const NO_ADDRESS: &str = "the card has no IP address; set one first";

impl Control {
    pub fn set_address(&self, ip: Ipv4Addr) -> Result<()> {
        if ip.is_unspecified() || ip.is_broadcast() || ip.is_multicast() {
            return Err(Error::Invalid(format!("{ip} cannot be the address of a card")));
        }
        let _one_at_a_time = lock(&self.setting_address);
        if let Some(mac) = self.claim(ip, self.info().ip == Some(ip))? {
            return Err(Error::AddressInUse { ip, mac });
        }
        lock(&self.info).ip = Some(ip);
        lock(&self.network).gateway.take_if(|gateway| !gateway.is_on_link(ip));
        Ok(())
    }

    pub fn address(&self) -> Result<Ipv4Addr> {
        lock(&self.info).ip.ok_or_else(|| self.registers.unusable(NO_ADDRESS))
    }

    /// Takes `ip`, or returns the MAC address of the station that stands in the way.
    pub(super) fn claim(&self, ip: Ipv4Addr, is_ours: bool) -> Result<Option<[u8; 6]>> {
        let mut round = 1;
        loop {
            if !is_ours {
                self.probe(ip)?;
            }
            let rival = self.take(ip)?;
            if rival == Rival::NONE {
                lock(&self.events).address = Some(ip);
                return self.announce(ip).map(|()| None);
            }
            // Of cards that probe at once, the one with the lowest MAC address tries again.
            if rival.role == Rival::OWNER || rival.mac < self.info().mac || round == ROUNDS {
                return Ok(Some(rival.mac));
            }
            round += 1;
        }
    }

    /// Probes until somebody objects, or often enough.
    fn probe(&self, ip: Ipv4Addr) -> Result<()> {
        for _ in 0..PROBES {
            let rival: Rival = transmute!(self.mailbox.command(Opcode::Probe, &ip.to_bits())?);
            if rival != Rival::NONE {
                break;
            }
            self.pause(HOST_GAP, CARD_GAP)?;
        }
        Ok(())
    }

    pub(super) fn take(&self, ip: Ipv4Addr) -> Result<Rival> {
        let echo_iova = self.echo.iova();
        let arguments = SetAddress { ip: ip.to_bits(), echo_iova, ..SetAddress::new_zeroed() };
        Ok(transmute!(self.mailbox.command(Opcode::SetAddress, &arguments)?))
    }

    /// An announcement is a request for one's own address.
    fn announce(&self, ip: Ipv4Addr) -> Result<()> {
        for _ in 0..ANNOUNCEMENTS {
            self.ask_for(ip)?;
            self.pause(Duration::ZERO, ANNOUNCEMENT_GAP)?;
        }
        Ok(())
    }

    /// Lets `host_gap` pass by the host's clock, and `card_gap` by the card's.
    fn pause(&self, host_gap: Duration, card_gap: Duration) -> Result<()> {
        let patience = self.registers.device().response_timeout();
        let pause_until = |time: Duration| {
            while self.now() < time {
                self.wait(time, Wake::Interrupt, self.interrupts.count())?;
            }
            Ok(())
        };
        let (started, first_tick) = (self.now(), self.registers.read::<u32>(bar::TIME)?);
        // In process no station is slower than a card, whose patience is far shorter there.
        pause_until(started + host_gap.min(patience / 8).max(card_gap))?;
        loop {
            let ticks = self.registers.read::<u32>(bar::TIME)?.wrapping_sub(first_tick);
            if CARD_TICK * ticks >= card_gap || self.now() >= started + patience {
                return Ok(());
            }
            pause_until(self.now() + (self.now() - started) / 8)?;
        }
    }
}
