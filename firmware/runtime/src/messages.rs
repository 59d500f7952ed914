//! The text and the level of each event that firmware logs.

use ferronic_firmware::LogEvent;

/// Inlined, so that an event below the compiled level costs nothing.
#[inline(always)]
pub fn write(event: LogEvent) {
    match event {
        LogEvent::Started { harts } => defmt::info!("started on {=u8} harts", harts as u8),
        LogEvent::AddressSet { ip } => {
            let [a, b, c, d] = ip.to_be_bytes();
            defmt::info!("address {=u8}.{=u8}.{=u8}.{=u8}", a, b, c, d);
        }
        LogEvent::AddressConflict { mac: [a, b, c, d, e, f] } => defmt::warn!(
            "address also used by {=u8:02x}:{=u8:02x}:{=u8:02x}:{=u8:02x}:{=u8:02x}:{=u8:02x}",
            a,
            b,
            c,
            d,
            e,
            f
        ),
        LogEvent::Refused { opcode, refusal } => {
            defmt::warn!("command {=u32} refused: {=str}", opcode, refusal.name());
        }
        LogEvent::QpMoved { qpn, state } => {
            defmt::debug!("QP {=u32}: {=str}", qpn.get(), state.name())
        }
        LogEvent::QpFailed { qpn, fault } => {
            defmt::warn!("QP {=u32} failed: {=str}", qpn.get(), fault.name());
        }
        LogEvent::AckTimeout { qpn, psn, retries_left } => defmt::info!(
            "QP {=u32}: no ACK for PSN {=u32}, {=u8} retries left",
            qpn.get(),
            psn.get(),
            retries_left
        ),
        LogEvent::CqOverflow { cq } => defmt::error!("CQ {=u32} overflowed", cq),
    }
}
