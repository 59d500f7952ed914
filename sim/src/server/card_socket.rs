//! The clients of one card's socket. Any of them may read the card, and one at a time may own it.
//! The owner may lend it to further connections, as VFIO's descriptors can be passed on.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;

use ferronic::vfio::protocol::{self, Message, Receiver};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::folder::Listener;
use super::function::Function;
use super::outbox::Outbox;
use super::{Events, ServerError, next_event};
use crate::Simulation;

/// A further connection displaces the oldest that only reads.
const MAX_READERS: usize = 32;
/// Requests taken from one client before the others, and the simulation, get their turn.
const TURN: usize = 32;

pub struct CardSocket {
    listener: Listener,
    /// The borrowers, and then the others, oldest first.
    clients: Vec<Client>,
    /// How many owners have left.
    tenure: u64,
    pub function: Function,
}

struct Client {
    socket: UnixStream,
    receiver: Receiver,
    outbox: Outbox,
    role: Role,
    /// The card's when it was last served.
    tenure: u64,
    /// Only its first refusal is logged.
    was_refused: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Reader,
    /// From its first request that changes anything.
    Owner,
    Borrower,
}

impl CardSocket {
    pub fn new(listener: Listener, function: Function) -> Self {
        Self { listener, clients: Vec::new(), tenure: 0, function }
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
        let mut is_owned = present.iter().any(|(client, _)| client.role == Role::Owner);
        let mut borrowers = Vec::new();
        for (mut client, event) in present {
            // A loan ends with its owner, before anybody else can take the card.
            if client.role == Role::Borrower && client.tenure != self.tenure {
                continue;
            }
            client.tenure = self.tenure;
            if !event.is_empty()
                && let Err(error) =
                    client.serve(&mut self.function, simulation, &mut is_owned, &mut borrowers)
            {
                if error.kind() == ErrorKind::InvalidData {
                    log::warn!("card {}: dropped a client: {error}", self.function.card);
                }
                is_owned &= client.role != Role::Owner;
                self.dismiss(client, simulation);
            } else {
                self.clients.push(client);
            }
        }
        // Borrowers come before the owner, so that it cleans up after a dead one's last request.
        self.clients.splice(..0, borrowers);
        self.clients.retain(|it| it.role != Role::Borrower || it.tenure == self.tenure);
        if let Some(socket) = self.listener.accept(events)? {
            self.admit(socket);
        }
        Ok(())
    }

    fn admit(&mut self, socket: UnixStream) {
        let readers = (0..self.clients.len()).filter(|&n| self.clients[n].role == Role::Reader);
        if let Some(oldest) = readers.rev().nth(MAX_READERS - 1) {
            self.clients.remove(oldest);
        }
        self.clients.push(Client::new(socket, Role::Reader, self.tenure));
    }

    fn dismiss(&mut self, client: Client, simulation: &mut Simulation) {
        if client.role == Role::Owner {
            self.tenure += 1;
            self.function.release(simulation);
            log::debug!("card {}: its owner has left, and it has been reset", self.function.card);
        }
    }
}

impl Client {
    fn new(socket: UnixStream, role: Role, tenure: u64) -> Self {
        let (receiver, outbox) = Default::default();
        Self { socket, receiver, outbox, role, tenure, was_refused: false }
    }

    /// The borrower whose socket has come with `request`.
    fn lend(&self, request: &mut Message) -> Result<Self, Errno> {
        let socket = request.fds.pop().ok_or(Errno::INVAL)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(Self::new(socket.into(), Role::Borrower, self.tenure))
    }

    fn serve(
        &mut self,
        function: &mut Function,
        simulation: &mut Simulation,
        is_owned: &mut bool,
        borrowers: &mut Vec<Client>,
    ) -> io::Result<()> {
        for _ in 0..TURN {
            // A client that does not take its replies gets no more of them.
            if !self.outbox.flush(&self.socket)? {
                return Ok(());
            }
            let Some(mut request) = self.receiver.receive(&self.socket)? else { return Ok(()) };
            let command = request.header.command;
            if changes_the_card(command) && !*is_owned {
                (self.role, *is_owned) = (Role::Owner, true);
            }
            let outcome = match self.role {
                Role::Reader if changes_the_card(command) => Err(Errno::BUSY),
                Role::Owner if command == protocol::LEND => {
                    self.lend(&mut request).map(|new| borrowers.push(new)).map(|()| Vec::new())
                }
                _ => function.answer(simulation, &mut request),
            };
            // QEMU tells nobody of a refusal, so this may be the only sign of one. Our own client
            // deals with memory that cannot be watched.
            if let Err(errno) = outcome
                && command != protocol::DMA_MAP_WATCHED
                && !std::mem::replace(&mut self.was_refused, true)
            {
                let (card, name) = (function.card, protocol::command_name(command));
                match errno {
                    // Programs that start at once race to own the card, and the losers join the winner.
                    Errno::BUSY => log::info!("card {card}: refused a second owner"),
                    _ => log::warn!("card {card}: refused the vfio-user command {name}: {errno}"),
                }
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
    use protocol::{DEVICE_RESET, DMA_MAP, DMA_MAP_WATCHED, DMA_UNMAP, REGION_WRITE, SET_IRQS};
    matches!(
        command,
        DMA_MAP | DMA_MAP_WATCHED | DMA_UNMAP | SET_IRQS | REGION_WRITE | DEVICE_RESET
    )
}
