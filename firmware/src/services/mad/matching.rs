//! Tells which send an arriving MAD answers, as Linux's `ib_find_send_mad` and its CM do.

use ferronic_bindings::host::work::Awaits;
use ferronic_bindings::wire::cm::{Answers, Attribute};
use ferronic_bindings::wire::mad;

use super::table::Table;
use crate::hal::{Hardware, Packet};

// Among the packet's words, the MAD's header follows the DETH.
const HEADER_WORD: usize = 2;
const DATA_WORD: usize = HEADER_WORD + size_of::<mad::Header>() / 4;

/// What an arriving MAD is to the sends that wait.
pub enum Match {
    Reply(u8),
    /// An MRA for this send, with the code of the time that it asks for.
    Delay(u8, u8),
    Unsolicited,
    /// A reply of the CM for which no slot is held. The CM needs it all the same: a repeated REP,
    /// say, means that the RTU was lost.
    Unawaited,
    /// It is of use only as a reply, and nothing waits for it.
    Unmatched,
}

/// Whether its version and class are ones that QP1 takes.
pub fn is_well_formed(packet: Packet<impl Hardware>) -> bool {
    let [version, class, ..] = packet.word(HEADER_WORD).to_be_bytes();
    version == mad::BASE_VERSION && !mad::is_subnet_management(class)
}

#[inline(always)]
pub fn find(packet: Packet<impl Hardware>, table: &Table) -> Match {
    let words: [u32; 6] = core::array::from_fn(|word| packet.word(HEADER_WORD + word).to_be());
    let header: mad::Header = zerocopy::transmute!(words);
    let source = packet.source_ip();
    let find = |kinds: [Awaits; 2], reply_id: u64| {
        table.find(|request| {
            request.reply_id == reply_id
                && request.route.ip == source
                && kinds.contains(&request.awaits)
                && (request.awaits != Awaits::Response || request.class == header.class)
        })
    };
    if header.is_response() {
        let send = find([Awaits::Response; 2], header.transaction_id.get());
        return send.map_or(Match::Unmatched, Match::Reply);
    }

    // The CM's replies have no response bit. They name our communication ID as the remote one.
    let attribute = Attribute::of(&header);
    let [answers, time, ..] = packet.word(DATA_WORD + 2).to_be_bytes();
    let kinds = match (attribute, Answers::from_raw(answers >> 6)) {
        (None | Some(Attribute::Req | Attribute::Dreq), _) => return Match::Unsolicited,
        (Some(Attribute::Rep), _) | (Some(Attribute::Mra), Some(Answers::Req)) => {
            [Awaits::ConnectReply; 2]
        }
        (Some(Attribute::Rtu), _) | (Some(Attribute::Mra), Some(Answers::Rep)) => {
            [Awaits::ReadyToUse; 2]
        }
        (Some(Attribute::Mra), _) => return Match::Unmatched,
        (Some(Attribute::Rej), _) => [Awaits::ConnectReply, Awaits::ReadyToUse],
        (Some(Attribute::Drep), _) => [Awaits::DisconnectReply; 2],
    };
    let send = find(kinds, packet.word(DATA_WORD + 1).into());
    if attribute == Some(Attribute::Mra) {
        send.map_or(Match::Unmatched, |id| Match::Delay(id, time >> 3))
    } else {
        send.map_or(Match::Unawaited, Match::Reply)
    }
}
