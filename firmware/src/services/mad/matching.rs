//! Tells which send an arriving MAD answers, as Linux's `ib_find_send_mad` and its CM do.

use core::mem::offset_of;

use ferronic_bindings::host::work::Awaits;
use ferronic_bindings::wire::cm::{self, Answers, Attribute};
use ferronic_bindings::wire::mad;

use super::table::Table;
use crate::hal::{Hardware, Packet};

// Among the packet's words, the MAD's header follows the DETH.
const HEADER_WORD: usize = 2;
const ATTRIBUTE_WORD: usize = HEADER_WORD + offset_of!(mad::Header, attribute) / 4;
const DATA_WORD: usize = HEADER_WORD + size_of::<mad::Header>() / 4;

/// The first word of every message of the CM.
const CM_HEADER: u32 =
    u32::from_be_bytes([mad::BASE_VERSION, mad::CLASS_CM, cm::CLASS_VERSION, mad::METHOD_SEND]);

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

/// The first two bytes on the wire. `to_be_bytes` would swap all four, which takes ten instructions.
fn first_bytes(word: u32) -> [u8; 2] {
    [(word >> 24) as u8, (word >> 16) as u8]
}

/// Whether its version and class are ones that QP1 takes.
pub fn is_well_formed(packet: Packet<impl Hardware>) -> bool {
    let [version, class] = first_bytes(packet.word(HEADER_WORD));
    version == mad::BASE_VERSION && !mad::is_subnet_management(class)
}

#[inline(always)]
pub fn find(packet: Packet<impl Hardware>, table: &Table) -> Match {
    // The CM's messages are read by whole words, since a hart has no instruction that swaps bytes.
    if packet.word(HEADER_WORD) != CM_HEADER {
        return find_response(packet, table);
    }
    // The CM's replies have no response bit. They name our communication ID as the remote one.
    let attribute =
        u8::try_from(packet.word(ATTRIBUTE_WORD) >> 16).ok().and_then(Attribute::from_raw);
    let [answers, time] = first_bytes(packet.word(DATA_WORD + 2));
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
    let (source, reply_id) = (packet.source_ip(), packet.word(DATA_WORD + 1).into());
    let send = table.find(|request| {
        request.reply_id == reply_id
            && request.route.ip == source
            && kinds.contains(&request.awaits)
    });
    if attribute == Some(Attribute::Mra) {
        send.map_or(Match::Unmatched, |id| Match::Delay(id, time >> 3))
    } else {
        send.map_or(Match::Unawaited, Match::Reply)
    }
}

/// Matches a MAD that is not a message of the CM.
#[inline(never)]
fn find_response(packet: Packet<impl Hardware>, table: &Table) -> Match {
    let words: [u32; 6] = core::array::from_fn(|word| packet.word(HEADER_WORD + word).to_be());
    let header: mad::Header = zerocopy::transmute!(words);
    if !header.is_response() {
        return Match::Unsolicited;
    }
    let (source, reply_id) = (packet.source_ip(), header.transaction_id.get());
    let send = table.find(|request| {
        request.reply_id == reply_id
            && request.route.ip == source
            && request.awaits == Awaits::Response
            && request.class == header.class
    });
    send.map_or(Match::Unmatched, Match::Reply)
}
