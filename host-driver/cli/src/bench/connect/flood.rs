//! Unsolicited MADs at a steady rate, from a third port of the simulated switch.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use ferronic::{Psn, Qpn};
use ferronic_bindings::wire::frame::{Body, Frame, Ip, Packet};
use ferronic_bindings::wire::mad::{self, Mad};
use ferronic_bindings::wire::roce::{Deth, Opcode};
use ferronic_sim::{Port, Testbed};
use zerocopy::IntoBytes;

use crate::bench::rig::Rig;
use crate::flags;

const SOURCE_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 99);
const SOURCE_MAC: [u8; 6] = [2, 0, 192, 0, 2, 99];
/// The first of the classes that vendors may use as they please.
const CLASS: u8 = 0x09;
/// Longer than any storm that needs no retry. One that does waits seconds for it, and simulating a
/// flood for so long would take hours.
const DEFAULT_TIME: Duration = Duration::from_millis(200);
/// Every frame is queued at the start.
const LONGEST_TIME: Duration = Duration::from_secs(1);

pub struct Flood<'a> {
    testbed: &'a Testbed,
    port: Port,
    frames: u64,
    frame_bytes: usize,
}

impl<'a> Flood<'a> {
    /// Starts to send the client's card `rate` MADs a second.
    pub fn start(rig: &'a Rig, rate: u32, time: Option<Duration>) -> Result<Self> {
        let testbed = rig.testbed.as_ref().context("only the simulated switch can flood")?;
        let header = mad::Header {
            base_version: mad::BASE_VERSION,
            class: CLASS,
            class_version: 1,
            method: mad::METHOD_SEND,
            ..Default::default()
        };
        let mad = Mad { header, ..Default::default() };
        let deth = Deth { qkey: mad::QKEY.into(), reserved: 0, source_qpn: Qpn::MANAGEMENT.into() };
        let packet = Packet {
            deth: Some(deth),
            payload: mad.as_bytes(),
            ..Packet::new(Opcode::UdSendOnly, Qpn::MANAGEMENT, Psn::new(0))
        };
        let card = &rig.client.card;
        let body = Body::Roce(Ip::new(SOURCE_IP, card.address()?), packet);
        let frame = Frame { destination: card.info().mac, source: SOURCE_MAC, body }.to_bytes();

        let frames = (time.unwrap_or(DEFAULT_TIME) * rate).as_secs();
        let mut simulation = testbed.simulation();
        let port = simulation.add_port();
        simulation.set_pace(port, Duration::from_secs(1) / rate);
        (0..frames).for_each(|_| simulation.send(port, &frame));
        Ok(Self { testbed, port, frames, frame_bytes: frame.len() })
    }

    /// Ends it, and says how many MADs it had sent.
    pub fn stop(self) -> u64 {
        let mut simulation = self.testbed.simulation();
        let unsent = simulation.backlog(self.port) / self.frame_bytes;
        simulation.remove_port(self.port);
        self.frames - unsent as u64
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    Some(flags::duration(text)?)
        .filter(|time| *time <= LONGEST_TIME)
        .ok_or_else(|| format!("a flood lasts at most {LONGEST_TIME:?}"))
}
