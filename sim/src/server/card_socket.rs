//! The clients of one card's socket. Any of them may read the card, and one at a time may own it.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;

use ferronic::vfio::protocol::{self, Receiver};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::folder::Listener;
use super::function::Function;
use super::outbox::Outbox;
use super::{Events, ServerError, next_event};
use crate::Simulation;

/// A further connection displaces the oldest that is not the owner's.
const MAX_CLIENTS: usize = 32;
/// Requests taken from one client before the others, and the simulation, get their turn.
const TURN: usize = 32;

pub struct CardSocket {
    listener: Listener,
    /// Oldest first.
    clients: Vec<Client>,
    pub function: Function,
}

struct Client {
    socket: UnixStream,
    receiver: Receiver,
    outbox: Outbox,
    /// Set by its first request that changes anything.
    is_owner: bool,
    /// Only its first refusal is logged.
    was_refused: bool,
}

impl CardSocket {
    pub fn new(listener: Listener, function: Function) -> Self {
        Self { listener, clients: Vec::new(), function }
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let clients = self.clients.iter().map(|client| {
            let wanted = if client.outbox.is_empty() { PollFlags::IN } else { PollFlags::OUT };
            PollFd::new(&client.socket, wanted)
        });
        clients.chain([self.listener.interest()])
    }

    pub fn serve(
        &mut self,
        simulation: &mut Simulation,
        events: &mut Events,
    ) -> Result<(), ServerError> {
        // Those who hung up go first, so that a card whose owner has died is free in this round.
        let mut present = Vec::new();
        for client in std::mem::take(&mut self.clients) {
            match next_event(events) {
                event if event.contains(PollFlags::HUP) => self.dismiss(client, simulation),
                event => present.push((client, event)),
            }
        }
        let mut is_owned = present.iter().any(|(client, _)| client.is_owner);
        for (mut client, event) in present {
            if !event.is_empty()
                && let Err(error) = client.serve(&mut self.function, simulation, &mut is_owned)
            {
                if error.kind() == ErrorKind::InvalidData {
                    log::warn!("card {}: dropped a client: {error}", self.function.card);
                }
                is_owned &= !client.is_owner;
                self.dismiss(client, simulation);
            } else {
                self.clients.push(client);
            }
        }
        if let Some(socket) = self.listener.accept(events)? {
            self.admit(socket);
        }
        Ok(())
    }

    fn admit(&mut self, socket: UnixStream) {
        if self.clients.len() == MAX_CLIENTS {
            self.clients.remove(usize::from(self.clients[0].is_owner));
        }
        let (receiver, outbox) = Default::default();
        self.clients.push(Client { socket, receiver, outbox, is_owner: false, was_refused: false });
    }

    fn dismiss(&mut self, client: Client, simulation: &mut Simulation) {
        if client.is_owner {
            self.function.release(simulation);
            log::debug!("card {}: its owner has left, and it has been reset", self.function.card);
        }
    }
}

impl Client {
    fn serve(
        &mut self,
        function: &mut Function,
        simulation: &mut Simulation,
        is_owned: &mut bool,
    ) -> io::Result<()> {
        for _ in 0..TURN {
            // A client that does not take its replies gets no more of them.
            if !self.outbox.flush(&self.socket)? {
                return Ok(());
            }
            let Some(mut request) = self.receiver.receive(&self.socket)? else { return Ok(()) };
            let command = request.header.command;
            if changes_the_card(command) && !*is_owned {
                (self.is_owner, *is_owned) = (true, true);
            }
            let outcome = if changes_the_card(command) && !self.is_owner {
                Err(Errno::BUSY)
            } else {
                function.answer(simulation, &mut request)
            };
            // QEMU tells nobody of a refusal, so this may be the only sign of one.
            if let Err(errno) = outcome
                && !std::mem::replace(&mut self.was_refused, true)
            {
                log::warn!("card {}: refused vfio-user command {command}: {errno}", function.card);
            }
            self.outbox.push(&request.reply(outcome));
            if command == protocol::REGION_READ {
                // A read costs a round trip of simulated time, which is a turn by itself.
                break;
            }
        }
        self.outbox.flush(&self.socket).map(drop)
    }
}

fn changes_the_card(command: u16) -> bool {
    use protocol::{DEVICE_RESET, DMA_MAP, DMA_UNMAP, REGION_WRITE, SET_IRQS};
    matches!(command, DMA_MAP | DMA_UNMAP | SET_IRQS | REGION_WRITE | DEVICE_RESET)
}
