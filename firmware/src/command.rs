//! Takes the host's commands, one at a time, and performs those that concern no QP.
//!
//! Hart 0 copies each command out of the host's reach. One about a QP goes on to that QP's hart,
//! which replies by itself.

mod qp;

use core::mem::offset_of;

use ferronic_bindings::card::words::SignalFlags;
use ferronic_bindings::host::command::{
    Command, CreateCq, Opcode, Refusal, RegisterMr, Reply, SetAddress,
};
use ferronic_bindings::host::completion::Cqe;
use ferronic_bindings::host::limits::{
    ECHO_BUFFER_SIZE, MAX_CQS, MAX_PDS, MAX_QUEUE_LOG, QUEUE_ALIGN, VECTORS,
};
use ferronic_bindings::host::status::{Status, Tally};
use ferronic_bindings::ids::{Key, Qpn};
use zerocopy::{FromBytes, IntoBytes};

use crate::barrier::Ticket;
use crate::dispatch::Firmware;
use crate::hardware::{Datapath, Hardware, Note};
use crate::keys;
use crate::shared::{COMMAND_WORDS, Word};

const REPLY: usize = offset_of!(Status, reply);

/// What a hart remembers of commands.
#[derive(Default)]
pub struct Commands {
    /// Hart 0: the sequence of the last command that it took from the host.
    taken: u32,
    /// The sequence and the opcode of the command that this hart performs.
    sequence: u32,
    opcode: u32,
    pub pending: Pending,
}

/// What that command waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Pending {
    #[default]
    Nothing,
    Barrier(Ticket),
    /// The hardware to finish with the QP in this slot, which is then removed or made anew.
    Quiet {
        slot: u32,
        destroy: bool,
    },
}

/// How a command that was not refused went.
enum Progress {
    Done([u32; 2]),
    Waiting(Pending),
}

const DONE: Result<Progress, Refusal> = Ok(Progress::Done([0; 2]));

fn load(words: &[Word; COMMAND_WORDS]) -> Command {
    let words: [u32; COMMAND_WORDS] = core::array::from_fn(|index| words[index].get());
    zerocopy::transmute!(words)
}

#[inline(always)]
fn arguments<T: FromBytes>(command: &Command) -> Result<T, Refusal> {
    const { assert!(size_of::<T>() <= size_of::<Command>() - offset_of!(Command, arguments)) };
    let parsed = T::read_from_prefix(command.arguments.as_bytes());
    parsed.map(|(arguments, _)| arguments).map_err(|_| Refusal::UnknownCommand)
}

fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Checks a ring of entries of this many bytes.
#[inline(never)]
fn check_ring(iova: u64, entries_log: u32, entry: usize) -> Result<(), Refusal> {
    require(entries_log <= MAX_QUEUE_LOG, Refusal::QueueTooLarge)?;
    let fits = keys::is_reachable(iova, ((entry as u32) << entries_log).into());
    require(fits && iova.is_multiple_of(QUEUE_ALIGN.into()), Refusal::BadAddress)
}

impl<H: Hardware> Firmware<'_, H> {
    /// Hart 0: takes the host's command, if it is new and the last has been answered.
    pub(crate) fn take_command(&mut self) {
        let (hw, shared) = (self.hart.hw, self.hart.hw.shared());
        let answered = shared.status(REPLY + offset_of!(Reply, sequence)).get();
        if answered != self.commands.taken {
            return;
        }
        let command = load(&shared.command);
        if command.sequence == answered {
            return;
        }
        self.commands.taken = command.sequence;
        let owner = Qpn::new(command.arguments[0]).slot() & (self.hart.harts - 1);
        let opcode = u8::try_from(command.opcode).ok().and_then(Opcode::from_raw);
        let about_qp = matches!(
            opcode,
            Some(Opcode::CreateQp | Opcode::ModifyQp | Opcode::QueryQp | Opcode::DestroyQp)
        );
        if about_qp && owner != 0 {
            let words: &[u32; COMMAND_WORDS] = zerocopy::transmute_ref!(&command);
            shared.private.forwarded.iter().zip(words).for_each(|(copy, &word)| copy.set(word));
            shared.private.forwarded_to.publish(owner + 1);
            hw.raise(owner, SignalFlags::MAIL);
        } else {
            self.perform(&command);
        }
    }

    /// Handles mail, which may bring a command or end the barrier that one waits for.
    pub(crate) fn attend_commands(&mut self) {
        let private = &self.hart.hw.shared().private;
        if private.forwarded_to.get() == self.hart.number + 1 {
            private.forwarded_to.publish(0);
            self.perform(&load(&private.forwarded));
        }
        if let Pending::Barrier(ticket) = self.commands.pending
            && self.hart.has_passed(ticket)
        {
            self.hart.hw.await_writes(0);
            self.reply(Ok([0; 2]));
        }
    }

    #[inline(never)]
    fn perform(&mut self, command: &Command) {
        (self.commands.sequence, self.commands.opcode) = (command.sequence, command.opcode);
        match self.try_perform(command) {
            Ok(Progress::Done(values)) => self.reply(Ok(values)),
            Ok(Progress::Waiting(pending)) => self.commands.pending = pending,
            Err(refusal) => self.reply(Err(refusal)),
        }
    }

    #[inline(never)]
    fn reply(&mut self, result: Result<[u32; 2], Refusal>) {
        let (hw, shared) = (self.hart.hw, self.hart.hw.shared());
        let Commands { sequence, opcode, .. } = self.commands;
        self.commands.pending = Pending::Nothing;
        if let Err(refusal) = result
            && refusal != Refusal::Unresolved
        {
            self.hart.count(Tally::RefusedCommands);
            hw.log(Note::Refused { opcode, refusal });
        }
        let [low, high] = result.unwrap_or_default();
        shared.status(REPLY + offset_of!(Reply, refusal)).set(result.err().map_or(0, |r| r as u32));
        shared.status(REPLY + offset_of!(Reply, values)).set(low);
        shared.status(REPLY + offset_of!(Reply, values) + 4).set(high);
        shared.status(REPLY + offset_of!(Reply, sequence)).publish(sequence);
        hw.interrupt(0);
        if shared.command[0].get() != sequence {
            // The host did not wait, and hart 0 has passed over its signal.
            hw.raise(0, SignalFlags::COMMAND);
        }
    }

    fn try_perform(&mut self, command: &Command) -> Result<Progress, Refusal> {
        let opcode = u8::try_from(command.opcode).ok().and_then(Opcode::from_raw);
        let number = command.arguments[0];
        match opcode.ok_or(Refusal::UnknownCommand)? {
            Opcode::SetAddress => self.set_address(&arguments(command)?),
            Opcode::Resolve => self.neighbours.resolve(self.hart.hw, number).map(Progress::Done),
            Opcode::Probe => {
                let rival = self.neighbours.probe(self.hart.hw, number);
                Ok(Progress::Done(zerocopy::transmute!(rival)))
            }
            Opcode::Forget => {
                self.neighbours.forget(number);
                DONE
            }
            Opcode::AllocPd => self.alloc_pd(number),
            Opcode::FreePd => self.free_pd(number),
            Opcode::RegisterMr => self.register_mr(&arguments(command)?),
            Opcode::DeregisterMr => self.deregister_mr(Key::new(number)),
            Opcode::CreateCq => self.create_cq(&arguments(command)?),
            Opcode::DestroyCq => self.destroy_cq(number),
            Opcode::CreateQp => self.create_qp(&arguments(command)?),
            Opcode::ModifyQp => self.modify_qp(&arguments(command)?),
            Opcode::QueryQp => self.query_qp(Qpn::new(number)),
            Opcode::DestroyQp => self.close_qp(Qpn::new(number), true),
        }
    }

    fn set_address(
        &mut self,
        &SetAddress { ip, echo_iova, .. }: &SetAddress,
    ) -> Result<Progress, Refusal> {
        check_ring(echo_iova, 0, ECHO_BUFFER_SIZE as usize)?;
        self.echo.iova = echo_iova;
        Ok(Progress::Done(zerocopy::transmute!(self.neighbours.set_address(self.hart.hw, ip))))
    }

    /// The count of a PD's users.
    fn pd(&self, pd: u32) -> Result<&'static Word, Refusal> {
        let private = &self.hart.hw.shared().private;
        require(private.pds.contains(pd), Refusal::NoSuchPd).map(|()| private.pd_users.at(pd))
    }

    /// The count of a CQ's users.
    fn cq(&self, cq: u32) -> Result<&'static Word, Refusal> {
        let private = &self.hart.hw.shared().private;
        require(private.cqs.contains(cq), Refusal::NoSuchCq).map(|()| private.cq_users.at(cq))
    }

    fn alloc_pd(&mut self, pd: u32) -> Result<Progress, Refusal> {
        require(pd < MAX_PDS, Refusal::NumberOutOfRange)?;
        require(self.pd(pd).is_err(), Refusal::NumberTaken)?;
        let private = &self.hart.hw.shared().private;
        private.pd_users.at(pd).set(0);
        private.pds.set(pd, true);
        DONE
    }

    fn free_pd(&mut self, pd: u32) -> Result<Progress, Refusal> {
        require(self.pd(pd)?.get() == 0, Refusal::StillInUse)?;
        self.hart.hw.shared().private.pds.set(pd, false);
        DONE
    }

    fn register_mr(&mut self, arguments: &RegisterMr) -> Result<Progress, Refusal> {
        let users = self.pd(arguments.pd.into())?;
        self.hart.register_region(arguments)?;
        users.add(1);
        DONE
    }

    fn deregister_mr(&mut self, key: Key) -> Result<Progress, Refusal> {
        let (pd, ticket) = self.hart.deregister_region(key)?;
        self.pd(pd)?.add(-1);
        Ok(Progress::Waiting(Pending::Barrier(ticket)))
    }

    fn create_cq(&mut self, arguments: &CreateCq) -> Result<Progress, Refusal> {
        require(arguments.cq < MAX_CQS, Refusal::NumberOutOfRange)?;
        require(self.cq(arguments.cq).is_err(), Refusal::NumberTaken)?;
        require(u32::from(arguments.vector) < VECTORS, Refusal::BadAttribute)?;
        check_ring(arguments.iova, arguments.entries_log.into(), size_of::<Cqe>())?;
        self.hart.create_cq(arguments);
        DONE
    }

    /// Its last CQE landed before its last QP was gone.
    fn destroy_cq(&mut self, cq: u32) -> Result<Progress, Refusal> {
        require(self.cq(cq)?.get() == 0, Refusal::StillInUse)?;
        self.hart.hw.shared().private.cqs.set(cq, false);
        DONE
    }
}
