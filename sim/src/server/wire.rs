//! `wire.sock`, where each connection is one more port of the switch.
//!
//! Both directions carry a 4-byte big-endian length and then a frame without its FCS.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use ferronic_bindings::wire::ethernet::{self, BROADCAST, TYPE_ARP};
use rustix::event::{PollFd, PollFlags};
use zerocopy::FromBytes;

use super::folder::Listener;
use super::outbox::Outbox;
use super::pacer::Pacer;
use super::{Events, ServerError, next_event};
use crate::{Port, Simulation};

const MAX_PEERS: usize = 64;
/// The least time between a peer's frames, which is about as fast as a software peer sends.
const PACE: Duration = Duration::from_micros(2);
/// The longest frame that QEMU sends. A greater length means that the stream is not frames at all.
const MAX_LENGTH: usize = 68 * 1024;
const ETHERNET_HEADER: usize = size_of::<ethernet::Header>();
/// How long a peer hears nothing after its ARP broadcast, by the wall clock. Linux's RDMA stack asks
/// first and then starts to listen. It misses a reply that comes in between, and then waits out its
/// whole timeout. On a busy host, an emulated processor can take many milliseconds over that.
const ARP_PAUSE: Duration = Duration::from_millis(50);

pub struct Wire {
    listener: Listener,
    peers: Vec<Peer>,
    pacer: Pacer,
}

struct Peer {
    socket: UnixStream,
    port: Port,
    /// What has been read and has not entered the switch. The rest waits in the peer's socket.
    inbox: Vec<u8>,
    outbox: Outbox,
    state: State,
    /// When its last [`ARP_PAUSE`] began.
    paused_at: Option<Instant>,
    is_paused: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    /// It has shut its sending side, and may still be waiting for answers.
    Listening,
    /// It has left. Its port stays until the frames that it sent have entered the switch.
    Left,
}

impl Wire {
    pub fn new(listener: Listener) -> Self {
        Self { listener, peers: Vec::new(), pacer: Pacer::default() }
    }

    pub fn has_peers(&self) -> bool {
        !self.peers.is_empty()
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let peers = self.peers.iter().map(|peer| {
            let mut wanted = PollFlags::empty();
            wanted.set(PollFlags::IN, peer.needs_bytes());
            wanted.set(PollFlags::OUT, !peer.outbox.is_empty());
            PollFd::new(&peer.socket, wanted)
        });
        peers.chain([self.listener.interest()])
    }

    /// How long until a peer's pause is over, if any has one.
    pub fn rest(&self) -> Option<Duration> {
        let paused = self.peers.iter().filter(|peer| peer.is_paused);
        paused.filter_map(|peer| Some(ARP_PAUSE.saturating_sub(peer.paused_at?.elapsed()))).min()
    }

    pub fn serve(
        &mut self,
        simulation: &mut Simulation,
        events: &mut Events,
    ) -> Result<(), ServerError> {
        self.pacer.observe(simulation);
        let last_entry = self.pacer.last_entry();
        self.peers.retain_mut(|peer| {
            peer.serve(simulation, &mut self.pacer, next_event(events));
            let is_done = peer.state == State::Left && simulation.backlog(peer.port) == 0;
            if is_done {
                simulation.remove_port(peer.port);
            }
            !is_done
        });
        // Whoever was first in line for the pacer goes to the back.
        if self.pacer.last_entry() != last_entry && !self.peers.is_empty() {
            self.peers.rotate_left(1);
        }
        match self.listener.accept(events)? {
            Some(_) if self.peers.len() == MAX_PEERS => {
                log::warn!("wire.sock: refused a connection, since it has {MAX_PEERS} already");
            }
            Some(socket) => {
                let port = simulation.add_port();
                simulation.set_pace(port, PACE);
                let (inbox, outbox, paused_at, is_paused) = Default::default();
                let state = State::Open;
                self.peers.push(Peer { socket, port, inbox, outbox, state, paused_at, is_paused });
            }
            None => {}
        }
        Ok(())
    }
}

impl Peer {
    fn needs_bytes(&self) -> bool {
        self.state == State::Open && matches!(first_frame(&self.inbox), Ok(None))
    }

    fn serve(&mut self, simulation: &mut Simulation, pacer: &mut Pacer, event: PollFlags) {
        if !event.is_empty() && self.needs_bytes() {
            self.read();
        }
        self.take_frames(simulation, pacer);
        self.is_paused = self.paused_at.is_some_and(|at| at.elapsed() < ARP_PAUSE);
        if self.state == State::Listening && event.contains(PollFlags::HUP) {
            self.state = State::Left;
        }
        if self.outbox.is_empty() || !event.is_empty() {
            self.give_frames(simulation);
        }
    }

    fn read(&mut self) {
        let mut chunk = [0; 16 * 1024];
        match self.socket.read(&mut chunk) {
            Ok(0) => self.state = State::Listening,
            Ok(read) => self.inbox.extend(&chunk[..read]),
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(_) => self.state = State::Left,
        }
    }

    fn take_frames(&mut self, simulation: &mut Simulation, pacer: &mut Pacer) {
        loop {
            match first_frame(&self.inbox) {
                Ok(Some(frame)) if pacer.admit(simulation, frame.len()) => {
                    if frame.len() >= ETHERNET_HEADER {
                        simulation.send(self.port, frame);
                    }
                    // As long a time without a pause follows each, so that none lasts for ever.
                    if is_arp_broadcast(frame)
                        && self.paused_at.is_none_or(|at| at.elapsed() >= 2 * ARP_PAUSE)
                    {
                        self.paused_at = Some(Instant::now());
                    }
                    self.inbox.drain(..size_of::<u32>() + frame.len());
                }
                Ok(_) => return,
                Err(length) => {
                    log::warn!(
                        "wire.sock: dropped a peer that announced a frame of {length} bytes; \
                         each frame must follow its length, in 4 big-endian bytes"
                    );
                    self.inbox.clear();
                    self.state = State::Left;
                }
            }
        }
    }

    /// Frames that the peer has no room for wait in the switch, which bounds them.
    fn give_frames(&mut self, simulation: &mut Simulation) {
        loop {
            match self.outbox.flush(&self.socket) {
                Ok(true) if !self.is_paused => {}
                Ok(_) => return,
                // It no longer listens, but what it has sent must still be read.
                Err(_) => self.outbox = Outbox::default(),
            }
            let Some(frame) = simulation.receive(self.port) else { return };
            self.outbox.push(&(frame.len() as u32).to_be_bytes());
            self.outbox.push(&frame);
        }
    }
}

fn is_arp_broadcast(frame: &[u8]) -> bool {
    ethernet::Header::ref_from_prefix(frame).is_ok_and(|(header, _)| {
        header.destination == BROADCAST && header.ether_type == TYPE_ARP as u16
    })
}

/// The frame that `bytes` start with, if it has arrived whole, or its impossible length.
fn first_frame(bytes: &[u8]) -> Result<Option<&[u8]>, usize> {
    let Some((&length, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_LENGTH { Err(length) } else { Ok(rest.get(..length)) }
}
