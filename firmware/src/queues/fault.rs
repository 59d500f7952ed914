//! What each fault means to the host and to the peer.

use ferronic_bindings::host::completion::{Fault, WcStatus};
use ferronic_bindings::host::status::EventKind;
use ferronic_bindings::wire::roce::Nak;

/// What reports a fault to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorTarget {
    /// The send WQE in flight whose index has this low byte. So a `Failure` fits a register.
    Send(u8),
    /// The oldest receive that has not completed.
    Receive,
    /// An asynchronous event.
    Event,
}

impl ErrorTarget {
    pub fn send(index: u32) -> Self {
        Self::Send(index as u8)
    }
}

/// Why a QP must stop. The transports return it, and the QP acts on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure(pub Fault, pub ErrorTarget);

/// The status of the work request that a fault strikes.
const fn known_status(fault: Fault) -> Option<WcStatus> {
    use Fault::*;
    Some(match fault {
        Flushed | Cancelled => WcStatus::WrFlushErr,
        BadOpcode | MalformedWqe | BadDoorbell | NoInitiatorDepth | QueueDmaFault | SrqFailed => {
            WcStatus::LocQpOpErr
        }
        MessageTooLong | ResponseLength | ReceiveTooShort => WcStatus::LocLenErr,
        BadRegistration | BadInvalidation | BadWindow | BindForbidden | BindOutOfBounds => {
            WcStatus::MwBindErr
        }
        CqOverflow => WcStatus::FatalErr,
        LocalKeyInvalid | LocalKeyForeign | LocalKeyForbids | LocalOutOfBounds | DmaReadFault
        | DmaWriteFault => WcStatus::LocProtErr,
        PeerInvalidRequest => WcStatus::RemInvReqErr,
        PeerAccessDenied => WcStatus::RemAccessErr,
        PeerFailed => WcStatus::RemOpErr,
        AckTimeout | SequenceRetries => WcStatus::RetryExcErr,
        RnrRetries => WcStatus::RnrRetryExcErr,
        UnexpectedResponse => WcStatus::BadRespErr,
        MadTimeout | MadBacklogTimeout => WcStatus::RespTimeoutErr,
        RequestOpcode | RequestLength | RequestForbidden | RequestMisaligned | TooManyReads => {
            WcStatus::RemInvReqErr
        }
        RemoteKeyInvalid | RemoteKeyForeign | RemoteKeyForbids | RemoteOutOfBounds
        | RemoteInvalidation | RemoteKeyOtherQp => WcStatus::LocAccessErr,
        _ => return None,
    })
}

// `Fault` is non-exhaustive for applications. This makes a missing arm a compile error even so.
const _: () = {
    let mut index = 0;
    while index < Fault::ALL.len() {
        assert!(known_status(Fault::ALL[index]).is_some(), "a fault has no status");
        index += 1;
    }
};

/// The status of the work request that a fault strikes.
pub fn status(fault: Fault) -> WcStatus {
    known_status(fault).unwrap_or(WcStatus::FatalErr)
}

/// How a responder that met this fault answers its peer.
pub fn nak(fault: Fault) -> Nak {
    match status(fault) {
        WcStatus::RemInvReqErr | WcStatus::LocLenErr => Nak::InvalidRequest,
        WcStatus::LocAccessErr => Nak::RemoteAccess,
        _ => Nak::RemoteOperation,
    }
}

/// The event that reports a fault which no work request carries.
pub fn event(fault: Fault) -> EventKind {
    match nak(fault) {
        Nak::InvalidRequest => EventKind::QpRequestError,
        Nak::RemoteAccess => EventKind::QpAccessError,
        Nak::RemoteOperation | Nak::Sequence => EventKind::QpFatal,
    }
}

/// The fault of a request that drew this NAK, once no retry is left.
pub fn from_nak(nak: Nak) -> Fault {
    match nak {
        Nak::Sequence => Fault::SequenceRetries,
        Nak::InvalidRequest => Fault::PeerInvalidRequest,
        Nak::RemoteAccess => Fault::PeerAccessDenied,
        Nak::RemoteOperation => Fault::PeerFailed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_the_requester(responders_fault: Fault) -> WcStatus {
        status(from_nak(nak(responders_fault)))
    }

    #[test]
    fn only_a_bad_remote_key_range_or_right_is_a_remote_access_error() {
        for &fault in Fault::ALL {
            let about_a_remote_key = fault.name().starts_with("Remote");
            assert_eq!(at_the_requester(fault) == WcStatus::RemAccessErr, about_a_remote_key);
        }
    }

    #[test]
    fn a_fault_inside_the_responder_is_a_remote_operation_error() {
        for fault in [Fault::LocalKeyInvalid, Fault::QueueDmaFault, Fault::DmaWriteFault] {
            assert_eq!(at_the_requester(fault), WcStatus::RemOpErr);
            assert_eq!(event(fault), EventKind::QpFatal);
        }
    }

    #[test]
    fn a_send_longer_than_its_receive_is_an_invalid_request() {
        assert_eq!(nak(Fault::ReceiveTooShort) as u8, 0x61);
        assert_eq!(at_the_requester(Fault::ReceiveTooShort), WcStatus::RemInvReqErr);
    }

    #[test]
    fn the_manual_gives_every_fault_its_status() {
        let manual = include_str!("../../../docs/firmware.md");
        for &fault in Fault::ALL {
            let name = format!("`{}`", fault.name());
            let mut rows = manual.lines().filter(|line| line.starts_with("| `"));
            let row = rows.find(|row| row.contains(&name)).expect(&name);
            let event_only = status(fault) == WcStatus::RemInvReqErr && row.contains("Request");
            assert!(event_only || row.contains(status(fault).name()), "{row}");
        }
    }
}
