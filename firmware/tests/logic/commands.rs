//! The command that connects a QP, and replies for which the host polls.

use core::mem::offset_of;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{
    Access, Command, ModifyQp, Opcode, QpState, Refusal, Start, Verdict,
};
use ferronic_bindings::host::limits::{MAX_QPS, MAX_READS};
use ferronic_bindings::host::status::Status;
use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::roce;
use ferronic_rig::Brief::Ack;
use ferronic_rig::{Packet, Script, work};
use zerocopy::{IntoBytes, transmute};

use crate::stand_in::{Options, hosts};

#[test]
fn a_connect_makes_both_moves_or_neither() {
    let [host] = hosts(Options::default());
    let script = Script::new(&host);
    let qpn = script.qp.qpn;
    let (qp, good) = (&script.qp, ModifyQp { qpn, ..script.attributes });
    let connect = |new: ModifyQp| host.try_command(Opcode::ConnectQp as u32, new.as_bytes());
    assert_eq!(connect(good), Err(Refusal::BadTransition));
    qp.enter(QpState::Reset, &good);
    assert_eq!(connect(good), Err(Refusal::BadTransition));
    qp.enter(QpState::Init, &good);
    let stale = Qpn::new(qpn.get() + MAX_QPS);
    assert_eq!(connect(ModifyQp { qpn: stale, ..good }), Err(Refusal::NoSuchQp));
    for bad in [
        ModifyQp { mtu_log: 13, ..good },
        ModifyQp { rnr_timer: 32, ..good },
        ModifyQp { responder_resources: MAX_READS as u8 + 1, ..good },
        ModifyQp { access: Access::FAST, ..good },
        ModifyQp { initiator_depth: MAX_READS as u8 + 1, ..good },
        ModifyQp { ack_timeout: 32, ..good },
        ModifyQp { retry_count: 8, ..good },
        ModifyQp { rnr_retry: 8, ..good },
    ] {
        assert_eq!(connect(bad), Err(Refusal::BadAttribute), "{bad:?}");
        assert_eq!(qp.state(), (QpState::Init, None));
    }

    qp.post(&[work::send(&[host.region(8).all()])]);
    assert_eq!(connect(good), Ok([0; 2]));
    assert_eq!(qp.state(), (QpState::ReadyToSend, None));
    let sent: Vec<_> = script.take().iter().map(Packet::psn).collect();
    assert_eq!(sent, [0], "the send that waited leaves");
    script.expect(&[Packet::new(roce::Opcode::WriteOnly, 0)], &[Ack(0)]);
}

#[test]
fn a_polled_command_raises_no_interrupt() {
    let [host] = hosts(Options::default());
    host.machine.settle();
    host.take_interrupt(0);
    host.write(bar::COMMAND + offset_of!(Command, opcode) as u32, 0);
    for (sequence, is_polled) in [(u16::MAX, 1), (0, 0)] {
        host.write(bar::COMMAND, transmute!(Start { sequence, is_polled }));
        host.machine.settle();
        let verdict: Verdict = host.status(offset_of!(Status, reply.verdict));
        assert_eq!((verdict.sequence, verdict.refusal), (sequence, Refusal::UnknownCommand as u16));
        assert_eq!(host.take_interrupt(0), is_polled == 0);
    }
}
