//! `wire.sock`, where each connection is one more port of the switch.
//!
//! Both directions carry a 4-byte big-endian length and then a frame without its FCS.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::folder::Listener;
use super::outbox::Outbox;
use super::{Events, ServerError, next_event};
use crate::{Port, Simulation};

const MAX_PEERS: usize = 64;
/// The least time between a peer's frames. A peer's burst reaches us all at once, and at line rate
/// its small frames would outrun the firmware and overflow the card's buffer.
const PACE: Duration = Duration::from_micros(2);
/// With this many bytes waiting to enter the switch, the rest wait in the peer's socket.
const MAX_BACKLOG: usize = 64 * 1024;
/// The longest frame that QEMU sends. A greater length means that the stream is not frames at all.
const MAX_LENGTH: usize = 68 * 1024;
const ETHERNET_HEADER: usize = 14;

pub struct Wire {
    listener: Listener,
    peers: Vec<Peer>,
}

struct Peer {
    socket: UnixStream,
    port: Port,
    /// The start of a frame that has not arrived whole.
    partial: Vec<u8>,
    outbox: Outbox,
    state: State,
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
        Self { listener, peers: Vec::new() }
    }

    pub fn interests(&self, simulation: &Simulation) -> impl Iterator<Item = PollFd<'_>> {
        let peers = self.peers.iter().map(|peer| {
            let mut wanted = PollFlags::empty();
            wanted.set(PollFlags::IN, peer.may_send(simulation));
            wanted.set(PollFlags::OUT, !peer.outbox.is_empty());
            PollFd::new(&peer.socket, wanted)
        });
        peers.chain([self.listener.interest()])
    }

    pub fn serve(
        &mut self,
        simulation: &mut Simulation,
        events: &mut Events,
    ) -> Result<(), ServerError> {
        self.peers.retain_mut(|peer| {
            peer.serve(simulation, next_event(events));
            let is_done = peer.state == State::Left && simulation.backlog(peer.port) == 0;
            if is_done {
                simulation.remove_port(peer.port);
            }
            !is_done
        });
        match self.listener.accept(events)? {
            Some(_) if self.peers.len() == MAX_PEERS => {
                log::warn!("wire.sock: refused a connection, since it has {MAX_PEERS} already");
            }
            Some(socket) => {
                let port = simulation.add_port();
                simulation.set_pace(port, PACE);
                let (partial, outbox) = Default::default();
                self.peers.push(Peer { socket, port, partial, outbox, state: State::Open });
            }
            None => {}
        }
        Ok(())
    }
}

impl Peer {
    fn may_send(&self, simulation: &Simulation) -> bool {
        self.state == State::Open && simulation.backlog(self.port) < MAX_BACKLOG
    }

    fn serve(&mut self, simulation: &mut Simulation, event: PollFlags) {
        if !event.is_empty() && self.may_send(simulation) {
            self.take_frames(simulation);
        }
        if self.state == State::Listening && event.contains(PollFlags::HUP) {
            self.state = State::Left;
        }
        if self.outbox.is_empty() || !event.is_empty() {
            self.give_frames(simulation);
        }
    }

    fn take_frames(&mut self, simulation: &mut Simulation) {
        let mut chunk = [0; 16 * 1024];
        match self.socket.read(&mut chunk) {
            Ok(0) => self.state = State::Listening,
            Ok(read) => self.partial.extend(&chunk[..read]),
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(_) => self.state = State::Left,
        }
        let mut rest = &self.partial[..];
        while let Some((&length, after)) = rest.split_first_chunk() {
            let length = u32::from_be_bytes(length) as usize;
            if length > MAX_LENGTH {
                log::warn!(
                    "wire.sock: dropped a peer that announced a frame of {length} bytes; \
                     each frame must follow its length, in 4 big-endian bytes"
                );
                self.state = State::Left;
                return;
            }
            let Some((frame, after)) = after.split_at_checked(length) else { break };
            if length >= ETHERNET_HEADER {
                simulation.send(self.port, frame);
            }
            rest = after;
        }
        self.partial.drain(..self.partial.len() - rest.len());
    }

    /// Frames that the peer has no room for wait in the switch, which bounds them.
    fn give_frames(&mut self, simulation: &mut Simulation) {
        loop {
            match self.outbox.flush(&self.socket) {
                Ok(true) => {}
                Ok(false) => return,
                // It no longer listens, but what it has sent must still be read.
                Err(_) => self.outbox = Outbox::default(),
            }
            let Some(frame) = simulation.receive(self.port) else { return };
            self.outbox.push(&(frame.len() as u32).to_be_bytes());
            self.outbox.push(&frame);
        }
    }
}
