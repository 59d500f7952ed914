//! Learns when the server has finished with a path that we have lost.
//!
//! Until then a request of that path may still run: it may be in the network, in the server's
//! queues or on its way to the disk. If we had sent it again and reported it done, it could land over
//! a newer write. And Linux's paths share their chunks, so it could also damage the chunk's next
//! request.
//!
//! RTRS has no message for this, but a server refuses a connection under a path's UUID with
//! `ECONNRESET` for as long as that path exists, and it forgets a path only after its last request.
//! So we *probe*: we connect under the lost path's UUID, between the addresses of a path that works.
//! `EEXIST`, which says that those addresses are taken, shows that the UUID was not found.
//!
//! Two things make the server close the path at once, and not when its heartbeats run out. Ours does
//! so on the probe's higher count of reconnects, and Linux on the path's DREQ, by whichever way it
//! comes.

use std::net::SocketAddrV4;
use std::time::Duration;

use ferronic_bindings::wire::mad::Mad;
use ferronic_bindings::wire::rtrs::ConnectRequest;
use zerocopy::IntoBytes;

use super::port::Port;
use super::{Identity, PathId};
use crate::rtrs::{reject_errno, without_reads};
use crate::{Connection, Error, QpOptions, Result};

/// The pause after the first probe that finds the path. Each later one is twice as long.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LAST_PAUSE: Duration = Duration::from_secs(1);

pub struct Fence {
    connect_data: ConnectRequest,
    dreq: Mad,
    probe: Option<(PathId, Connection)>,
    next_probe: Duration,
    pause: Duration,
}

/// A path that is connected.
pub struct Carrier<'a> {
    pub path: PathId,
    pub port: &'a Port,
    pub server: SocketAddrV4,
}

impl Fence {
    /// `connect_data` is what the lost path's next attempt would send to join the session.
    pub fn new(connect_data: ConnectRequest, dreq: Mad) -> Self {
        Self { connect_data, dreq, probe: None, next_probe: Duration::ZERO, pause: FIRST_PAUSE }
    }

    /// Returns when to call it again at the latest, or `None` once the lost path is gone.
    pub fn poll(
        &mut self,
        identity: &Identity,
        carrier: Option<&Carrier>,
        now: Duration,
    ) -> Option<Duration> {
        self.probe.take_if(|(path, _)| carrier.is_none_or(|carrier| carrier.path != *path));
        let outcome = match (&self.probe, carrier) {
            (_, None) => return Some(Duration::MAX),
            (Some((_, probe)), _) => probe.established(),
            (None, _) if now < self.next_probe => return Some(self.next_probe),
            (None, Some(carrier)) => match self.send(identity, carrier) {
                // The connection manager may have a new deadline.
                Ok(()) => return Some(now),
                Err(error) => Err(error),
            },
        };
        match outcome {
            Ok(false) => Some(Duration::MAX),
            // The server has lost the carrier too, and has made a new path under the UUID.
            Ok(true) => None,
            Err(Error::Rejected { reject, .. })
                if matches!(
                    reject_errno(&reject).map(i32::abs),
                    Some(libc::EEXIST | libc::ENXIO)
                ) =>
            {
                None
            }
            Err(error) => {
                log::debug!("the server may still hold a lost RTRS path: {error}");
                (self.probe, self.next_probe) = (None, now + self.pause);
                self.pause = LAST_PAUSE.min(2 * self.pause);
                Some(self.next_probe)
            }
        }
    }

    fn send(&mut self, identity: &Identity, carrier: &Carrier) -> Result<()> {
        let Port { manager, pd, .. } = carrier.port;
        manager.send_dreq(&self.dreq, *carrier.server.ip())?;
        let cq = pd.card().create_cq(2)?;
        let qp = pd.create_qp(&cq, &cq, &QpOptions::default().send_depth(1).receive_depth(1))?;
        let options = without_reads(identity.options.connect);
        let probe = manager.connect(&qp, carrier.server, &options, self.connect_data.as_bytes())?;
        self.probe = Some((carrier.path, probe));
        Ok(())
    }
}
