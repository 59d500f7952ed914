//! Carries commands from the host to the hart that performs them, and replies back.

use core::mem::offset_of;

use ferronic_bindings::card::words::NotificationFlags;
use ferronic_bindings::host::command::{Command, Opcode, Refusal, Reply};
use ferronic_bindings::host::status::{Status, Tally};
use ferronic_bindings::ids::Qpn;
use zerocopy::{FromBytes, IntoBytes};

use crate::hal::shared::{COMMAND_WORDS, Word};
use crate::hal::{Events, Hardware, LogEvent, Reports};

const REPLY: usize = offset_of!(Status, reply);

pub fn opcode_of(command: &Command) -> Option<Opcode> {
    u8::try_from(command.opcode).ok().and_then(Opcode::from_raw)
}

/// A command's arguments, as the structure that its opcode names.
#[inline(always)]
pub fn arguments<T: FromBytes>(command: &Command) -> Result<T, Refusal> {
    const { assert!(size_of::<T>() <= size_of::<Command>() - offset_of!(Command, arguments)) };
    let parsed = T::read_from_prefix(command.arguments.as_bytes());
    parsed.map(|(arguments, _)| arguments).map_err(|_| Refusal::UnknownCommand)
}

#[inline(always)]
fn load(words: &[Word; COMMAND_WORDS]) -> Command {
    let words: [u32; COMMAND_WORDS] = core::array::from_fn(|index| words[index].get());
    zerocopy::transmute!(words)
}

#[derive(Default)]
pub struct Mailbox {
    /// Hart 0: the sequence of the last command that it took from the host.
    taken: u32,
    /// The sequence and the opcode of the command that this hart performs.
    sequence: u32,
    opcode: u32,
}

impl Mailbox {
    /// Hart 0: takes the host's command, if it is new and the last has been answered. Returns it unless
    /// it is another hart's.
    #[inline(always)]
    pub fn take_from_host(&mut self, hw: impl Hardware) -> Option<Command> {
        let shared = hw.shared();
        let answered = shared.status(REPLY + offset_of!(Reply, sequence)).get();
        let command = load(&shared.command);
        if answered != self.taken || command.sequence == answered {
            return None;
        }
        self.taken = command.sequence;
        let owner = Qpn::new(command.arguments[0]).slot() & (hw.harts() - 1);
        let is_about_qp = matches!(
            opcode_of(&command),
            Some(Opcode::CreateQp | Opcode::ModifyQp | Opcode::QueryQp | Opcode::DestroyQp)
        );
        if !is_about_qp || owner == 0 {
            (self.sequence, self.opcode) = (command.sequence, command.opcode);
            return Some(command);
        }
        let words: [u32; COMMAND_WORDS] = zerocopy::transmute!(command);
        shared.private.forwarded.iter().zip(words).for_each(|(copy, word)| copy.set(word));
        shared.private.forwarded_to.publish(owner + 1);
        Events(hw).notify(owner, NotificationFlags::MAIL);
        None
    }

    /// Takes the command that hart 0 has passed on to this hart, if there is one.
    #[inline(always)]
    pub fn take_forwarded(&mut self, hw: impl Hardware) -> Option<Command> {
        let private = &hw.shared().private;
        (private.forwarded_to.get() == hw.hart() + 1).then(|| {
            private.forwarded_to.publish(0);
            let command = load(&private.forwarded);
            (self.sequence, self.opcode) = (command.sequence, command.opcode);
            command
        })
    }

    #[inline(never)]
    pub fn reply(&self, hw: impl Hardware, result: Result<[u32; 2], Refusal>) {
        let shared = hw.shared();
        if let Err(refusal) = result
            && refusal != Refusal::Unresolved
        {
            Reports(hw).count(Tally::RefusedCommands);
            hw.log(LogEvent::Refused { opcode: self.opcode, refusal });
        }
        let [low, high] = result.unwrap_or_default();
        shared.status(REPLY + offset_of!(Reply, refusal)).set(result.err().map_or(0, |r| r as u32));
        shared.status(REPLY + offset_of!(Reply, values)).set(low);
        shared.status(REPLY + offset_of!(Reply, values) + 4).set(high);
        shared.status(REPLY + offset_of!(Reply, sequence)).publish(self.sequence);
        Reports(hw).interrupt();
        if shared.command[0].get() != self.sequence {
            // The host did not wait, and hart 0 has passed over its notification.
            Events(hw).notify(0, NotificationFlags::COMMAND);
        }
    }
}
