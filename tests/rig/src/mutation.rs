//! Floods of damaged frames and WQEs.

use fastrand::Rng;
use ferronic_bindings::host::limits::NARROW_SGES;
use ferronic_bindings::host::work::WideSendWqe;
use ferronic_bindings::wire::frame::seal_icrc;
use ferronic_bindings::wire::{ethernet, ip};
use zerocopy::{FromBytes, IntoBytes};

use crate::work::Wide;
use crate::{MTU, Packet, Target};

const IP_AT: usize = size_of::<ethernet::Header>();
const BTH_AT: usize = IP_AT + size_of::<ip::Header>() + size_of::<ip::Udp>();
/// To the end of the longest transport header.
const HEADERS: usize = BTH_AT + 40;

/// Changes at least one of the bytes: a bit, a byte, a step up or down, or a run of zeros or ones.
pub fn damage(rng: &mut Rng, bytes: &mut [u8]) {
    let (at, before) = (rng.usize(..bytes.len()), bytes.to_vec());
    match rng.u8(..6) {
        0 => bytes[at] = rng.u8(..),
        1 => bytes[at] = bytes[at].wrapping_add_signed(rng.i8(-4..=4)),
        2 => {
            let (fill, end) = ([0, 0xFF][rng.usize(..2)], bytes.len().min(at + rng.usize(1..=8)));
            bytes[at..end].fill(fill);
        }
        _ => {}
    }
    if *bytes == before {
        bytes[at] ^= 1 << rng.u8(..8);
    }
}

/// Makes the IP checksum and the ICRC right again, so that the damage reaches the firmware.
pub fn seal(frame: &mut [u8]) {
    let Ok((ethernet, packet)) = ethernet::Header::mut_from_prefix(frame) else { return };
    let Ok((header, _)) = ip::Header::mut_from_prefix(packet) else { return };
    if u32::from(ethernet.ether_type.get()) == ethernet::TYPE_IPV4 {
        header.seal();
        if u32::from(header.protocol) == ip::PROTOCOL_UDP {
            seal_icrc(packet);
        }
    }
}

/// Changes a packet in ways that need its lengths recomputed, or knowledge of the card's keys.
fn reshape(target: &Target, rng: &mut Rng, packet: &mut Packet) {
    let length = packet.payload.len();
    match (rng.u8(..4), packet.headers.reth) {
        (0, Some(reth)) => *packet = packet.clone().target(target.decoy(rng, reth.length.get())),
        (1, _) => packet.headers.bth.opcode ^= rng.u8(1..0x40),
        _ => {
            let longer = [length + 1, length + 4, length + MTU, 4200];
            let shorter = rng.bool().then(|| rng.usize(..=length)).filter(|&less| less < length);
            packet.payload.resize(shorter.unwrap_or(longer[rng.usize(..4)]), 0xEE);
        }
    }
}

fn mutated_frame(target: &mut Target, rng: &mut Rng) -> Vec<u8> {
    let (kind, mut reshaped) = (rng.u8(..32), false);
    let mut frame = target.frame(rng, |target, rng, packet| {
        if kind == 0 {
            reshape(target, rng, packet);
            reshaped = true;
        }
    });
    // The ICRC is left alone, or sealing would undo the damage.
    let end = frame.len() - 4;
    let headers = end.min(HEADERS);
    match kind {
        0 if reshaped => {}
        0 | 1 => frame.truncate(rng.usize(IP_AT..frame.len())),
        2..8 => damage(rng, &mut frame),
        8..16 => damage(rng, &mut frame[..end.min(BTH_AT)]),
        16..20 => damage(rng, &mut frame[..end]),
        20..28 => damage(rng, &mut frame[BTH_AT.min(end - 1)..end.min(BTH_AT + 12)]),
        _ => (0..rng.u8(1..3)).for_each(|_| damage(rng, &mut frame[IP_AT..headers])),
    }
    if kind >= 8 {
        seal(&mut frame);
    }
    frame
}

/// Sends this many mutated frames, in bursts, while the card has requests of its own in flight. For
/// the second half it has an Ethernet QP.
pub fn flood_with_frames(target: &mut Target, rng: &mut Rng, count: usize, burst: usize) {
    for sent in (0..count).step_by(burst) {
        if sent >= count / 2 {
            target.add_ethernet_qp();
        }
        let link = rng.usize(..target.links());
        target.post(link, target.wqe(rng, link));
        for _ in sent..count.min(sent + burst) {
            let frame = mutated_frame(target, rng);
            target.host.machine.send(&frame);
        }
        target.attend();
    }
}

fn random_wqe(target: &Target, rng: &mut Rng, link: usize) -> Wide {
    let mut wide = target.wqe(rng, link);
    let WideSendWqe { wqe, more_sges, .. } = &mut wide.entry;
    match rng.u8(..32) {
        0 => rng.fill(wide.as_mut_bytes()),
        1 => rng.fill(&mut wide.as_mut_bytes()[1..]),
        2 | 3 => wqe.sges[0] = target.decoy(rng, wqe.sges[0].length),
        4..8 => damage(rng, &mut wqe.as_mut_bytes()[..3]),
        8..16 if u32::from(wqe.count) > NARROW_SGES => damage(rng, more_sges.as_mut_bytes()),
        _ => damage(rng, wqe.as_mut_bytes()),
    }
    wide
}

/// Posts this many random WQEs. Each goes to a working queue pair, so none is merely flushed.
pub fn flood_with_wqes(target: &mut Target, rng: &mut Rng, count: usize) {
    target.add_ethernet_qp();
    let links = target.links();
    for posted in (0..count).step_by(links) {
        for link in 0..links.min(count - posted) {
            assert!(target.post(link, random_wqe(target, rng, link)));
        }
        target.serve();
    }
}
