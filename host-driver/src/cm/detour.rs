//! Disconnects a connection whose own way to its peer is cut.
//!
//! Linux finds the connection of a DREQ by its IDs and its QP alone, so the DREQ may come from
//! another card and go to another address of that host. Our own CM takes it only from the peer.

use std::net::Ipv4Addr;

use ferronic_bindings::wire::cm::Message;
use ferronic_bindings::wire::mad::Mad;

use super::{Connection, ConnectionManager, messages};
use crate::Result;

/// A connection's DREQ.
pub(crate) struct Farewell(Mad);

impl Connection {
    pub(crate) fn farewell(&self) -> Farewell {
        self.0.get(|link| Farewell(messages::disconnection(link).to_mad(link.transaction)))
    }
}

impl ConnectionManager {
    /// Sends it once, and awaits no answer.
    pub(crate) fn deliver(&self, farewell: &Farewell, to: Ipv4Addr) -> Result<()> {
        self.engine().answer(to, None, farewell.0)
    }
}
