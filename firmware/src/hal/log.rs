//! What the firmware logs. The runtime turns each value into a `defmt` message.

use ferronic_bindings::host::command::{QpState, Refusal};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::ids::{Psn, Qpn};

/// One line of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are what their names say")]
pub enum LogEvent {
    /// The firmware has started, after power-on or a function reset.
    Started { harts: u32 },
    /// The host gave the card an address.
    AddressSet { ip: u32 },
    /// The station with this MAC address uses the card's address too.
    AddressConflict { mac: [u8; 6] },
    /// A command was refused.
    Refused { opcode: u32, refusal: Refusal },
    /// The host moved a QP.
    QpMoved { qpn: Qpn, state: QpState },
    /// A fault stopped a QP.
    QpFailed { qpn: Qpn, fault: Fault },
    /// A request was not acknowledged in time.
    AckTimeout { qpn: Qpn, psn: Psn, retries_left: u8 },
    /// A CQ overflowed.
    CqOverflow { cq: u32 },
}
