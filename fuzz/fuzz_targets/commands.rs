//! The firmware answers every command, among any doorbells and frames, and never panics or hangs.

#![no_main]

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{ModifyQp, Opcode, RegisterMr, SetAddress, Transport};
use ferronic_bindings::host::congestion::SetCongestion;
use ferronic_fuzz::{Step, target};
use ferronic_rig::{ALL_RIGHTS, PD, PEER_IP, Qp, Script};
use zerocopy::IntoBytes;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut target = target();
    let (host, pd) = (target.host.clone(), u32::from(PD));
    let Script { qp, attributes, .. } = Script::on(Qp::new(&host, Transport::Rc), |_| {});
    let ferronic_rig::Region { iova, address, key, .. } = host.region(4096);
    let region = RegisterMr { iova, address, length: 4096, key, pd: PD, access: ALL_RIGHTS };
    let address = SetAddress { ip: host.ip.to_bits(), reserved: 0, echo_iova: qp.cq.iova };
    let choice = SetCongestion { qpn: qp.qpn, algorithm: 0, values: [16; _] };
    for step in Step::all(input) {
        let opcode = Opcode::from_raw(step.choice % 32);
        let modify =
            ModifyQp { qpn: qp.qpn, state: step.choice >> 5, ack_timeout: 0, ..attributes };
        let (peer, mut arguments) = (PEER_IP.to_bits(), [0; 56]);
        let valid = match opcode {
            Some(Opcode::SetAddress) => address.as_bytes(),
            Some(Opcode::Resolve | Opcode::Probe | Opcode::Forget) => peer.as_bytes(),
            Some(Opcode::AllocPd | Opcode::FreePd) | None => pd.as_bytes(),
            Some(Opcode::DescribeCongestion | Opcode::SetVlan) => &[0; 4],
            Some(Opcode::SetCongestion) => choice.as_bytes(),
            Some(Opcode::RegisterMr) => region.as_bytes(),
            Some(Opcode::DeregisterMr) => key.as_bytes(),
            Some(Opcode::CreateCq) => qp.cq.as_bytes(),
            Some(Opcode::DestroyCq) => qp.cq.cq.as_bytes(),
            Some(Opcode::CreateQp) => qp.arguments.as_bytes(),
            Some(Opcode::ModifyQp | Opcode::ConnectQp | Opcode::QueryQp | Opcode::DestroyQp) => {
                modify.as_bytes()
            }
        };
        arguments[..valid.len()].copy_from_slice(valid);
        step.damage(&mut arguments);
        match step.extra % 8 {
            1 => qp.ring(bar::SEND_DOORBELLS, (step.extra >> 3).into()),
            2 => qp.ring(bar::RECEIVE_DOORBELLS, (step.extra >> 3).into()),
            3 => qp.ring(bar::ARM_DOORBELLS, (step.extra >> 3).into()),
            4 => host.machine.send(&target.frame(&mut step.rng(), |_, _, _| {})),
            _ => {}
        }
        let _ = host.try_command((step.choice % 32).into(), &arguments);
    }
    // A command may give the card any memory, so no access is a stray here.
    host.machine.settle();
    host.memory.take_strays();
});
