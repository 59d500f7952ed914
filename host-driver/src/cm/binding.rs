//! Keeps a port from the card's other users before anything listens there, as `rdma_bind_addr` does.

use ferronic_bindings::wire::{cm, sidr};

use super::ConnectionManager;
use crate::Result;
use crate::client::messages::Claim;

/// A port in one of rdma_cm's port spaces, which are independent of each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CmPort {
    /// For connections: `RDMA_PS_TCP`.
    Connections(u16),
    /// For [datagram queue pairs](crate::cm_sidr): `RDMA_PS_UDP`.
    Datagrams(u16),
}

/// A hold on a port, which ends when it is dropped.
pub struct PortBinding {
    manager: ConnectionManager,
    service: u64,
    is_shared: bool,
}

impl ConnectionManager {
    /// Keeps the managers of other processes from listening on `port`, and from binding it unless
    /// both bindings are shared. If one of them has it, the [`Invalid`](crate::Error::Invalid) error
    /// names that process. This manager's own bindings and listeners never conflict with it.
    pub fn bind(&self, port: CmPort, is_shared: bool) -> Result<PortBinding> {
        let service = match port {
            CmPort::Connections(port) => cm::service_id(port),
            CmPort::Datagrams(port) => sidr::service_id(port),
        };
        self.shell().agent().claim_service(service, Claim::bound(is_shared))?;
        Ok(PortBinding { manager: self.clone(), service, is_shared })
    }
}

impl Drop for PortBinding {
    fn drop(&mut self) {
        let claim = Claim::bound(self.is_shared);
        if let Err(error) = self.manager.shell().agent().release_service(self.service, claim) {
            log::debug!("while freeing a port: {error}");
        }
    }
}
