//! Reading a CQE as a [`Completion`], and that as a result.

use ferronic_bindings::host::completion::{Cqe, Fault, WcFlags, WcOpcode, WcStatus};
use ferronic_bindings::ids::Key;

use crate::completion::{Completion, is_receive};
use crate::{Error, Result};

impl Completion {
    #[inline(always)]
    pub(crate) fn decode(id: u64, cqe: &Cqe) -> Self {
        let has = |flag| cqe.flags.contains(flag);
        let plain = if is_receive(cqe.opcode) { WcOpcode::Receive } else { WcOpcode::Send };
        Self {
            id,
            qpn: cqe.qpn,
            opcode: WcOpcode::from_raw(cqe.opcode).unwrap_or(plain),
            status: WcStatus::from_raw(cqe.status).unwrap_or(WcStatus::FatalErr),
            fault: Fault::from_raw(cqe.fault),
            length: cqe.length as usize,
            immediate: has(WcFlags::IMMEDIATE).then_some(cqe.immediate),
            invalidated: has(WcFlags::INVALIDATED).then_some(Key::new(cqe.immediate)),
            solicited: has(WcFlags::SOLICITED),
            source: has(WcFlags::HEADER).then_some((cqe.source_ip.into(), cqe.source_qpn)),
            timestamp: None,
            guesses_cause: true,
        }
    }

    /// Turns a failure into [`Error::Completion`].
    pub fn ok(self) -> Result<Self> {
        if self.is_success() { Ok(self) } else { Err(Error::Completion(self)) }
    }
}

#[cfg(test)]
mod tests {
    use ferronic_bindings::ids::Qpn;
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn a_failure_prints_its_status_and_its_cause() {
        let cqe = Cqe {
            qpn: Qpn::new(7),
            status: 10,
            fault: Fault::PeerAccessDenied as u8,
            ..Cqe::new_zeroed()
        };
        assert_eq!(
            Completion::decode(0, &cqe).ok().unwrap_err().to_string(),
            "REM_ACCESS_ERR on the send queue of QP 7: \
             The peer refused the remote key, the range or the kind of access."
        );
    }

    #[test]
    fn an_unknown_status_is_not_success() {
        let cqe = Cqe { status: 99, opcode: 0x8F, ..Cqe::new_zeroed() };
        let completion = Completion::decode(0, &cqe);
        assert!(!completion.is_success() && completion.is_receive());
    }
}
