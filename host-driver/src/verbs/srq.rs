//! Shared receive queues, from which many queue pairs take their receives.

use std::sync::{Arc, Mutex};

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::CreateSrq;
use ferronic_bindings::host::limits::NARROW_SGES;

use super::receive_ring::ReceiveRing;
use super::request::Posted;
use super::shared_receives::SharedReceives;
use super::{ProtectionDomain, ReceiveRequest};
use crate::dma::DmaMemory;
use crate::{Card, Error, Result, lock};

/// The shape of a shared receive queue. The default holds 1024 requests of 4 slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct SrqOptions {
    depth: usize,
    slices: usize,
}

impl Default for SrqOptions {
    fn default() -> Self {
        Self { depth: 1024, slices: NARROW_SGES as usize }
    }
}

impl SrqOptions {
    /// How many requests it holds.
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// How many slices a request may have, up to 8. More than 4 double the size of each WQE.
    pub fn slices(self, slices: usize) -> Self {
        Self { slices, ..self }
    }
}

/// Receives for the queue pairs of [`ProtectionDomain::create_qp_with_srq`]. A message takes the oldest, and
/// completes on its own queue pair's completion queue.
///
/// A queue pair that fails flushes only the receive that it has taken, and then raises
/// [`LastWqeReached`](crate::EventKind::LastWqeReached). Wait for that and poll before resetting or dropping
/// it: its completions are discarded then, and only their places are given back.
#[derive(Clone)]
pub struct SharedReceiveQueue(Arc<Shared>);

struct Shared {
    pd: ProtectionDomain,
    number: u32,
    depth: usize,
    ring: ReceiveRing,
    memory: DmaMemory,
    outstanding: SrqOutstanding,
}

/// A shared receive queue adds to it, and completion queues take away.
pub(super) type SrqOutstanding = Arc<Mutex<SharedReceives<Posted>>>;

impl ProtectionDomain {
    /// Makes a shared receive queue, whose buffers must be regions of this protection domain.
    pub fn create_srq(&self, options: &SrqOptions) -> Result<SharedReceiveQueue> {
        let SrqOptions { depth, slices } = *options;
        if depth == 0 {
            return Err(Error::Invalid("a shared receive queue holds at least one request".into()));
        }
        let ring = ReceiveRing::new(0, depth, slices)?;
        let memory = self.card().dma()?.allocate(ring.end())?;
        let number = self.card().control().create_srq(CreateSrq {
            iova: memory.iova(),
            pd: self.number(),
            srq: 0,
            entries_log: ring.entries_log,
            is_wide: ring.is_wide.into(),
            reserved: 0,
        })?;
        let (pd, outstanding) = (self.clone(), Arc::new(Mutex::new(SharedReceives::new(depth))));
        Ok(SharedReceiveQueue(Arc::new(Shared { pd, number, depth, ring, memory, outstanding })))
    }
}

impl SharedReceiveQueue {
    /// What asynchronous events call it.
    pub fn number(&self) -> u32 {
        self.0.number
    }

    /// The card that it belongs to.
    pub fn card(&self) -> &Card {
        self.0.pd.card()
    }

    /// How many requests it holds.
    pub fn depth(&self) -> usize {
        self.0.depth
    }

    /// How many slices a request may have, which is at least what was asked for.
    pub fn slices(&self) -> usize {
        self.0.ring.slices()
    }

    /// How many more requests it takes. Polling a completion makes room.
    pub fn room(&self) -> usize {
        lock(&self.0.outstanding).room()
    }

    /// Posts one request.
    pub fn post_receive(&self, request: ReceiveRequest) -> Result<()> {
        self.post_receives(&[request])
    }

    /// Posts requests with one doorbell: all of them or, on an error, none.
    pub fn post_receives(&self, requests: &[ReceiveRequest]) -> Result<()> {
        let Shared { number, depth, ring, memory, .. } = &*self.0;
        let (card, mut outstanding) = (self.card(), lock(&self.0.outstanding));
        if requests.len() > outstanding.room() {
            return Err(Error::SrqFull { srq: *number, depth: *depth });
        }
        // The card reads no entry before its doorbell, so an error here leaves nothing behind.
        for (place, request) in requests.iter().enumerate() {
            ring.write(card, memory, outstanding.posted().wrapping_add(place as u32), request)?;
        }
        requests.iter().for_each(|request| outstanding.push(request.hold()));
        card.doorbells().ring(bar::SRQ_DOORBELLS, *number, outstanding.posted())
    }

    /// Asks for one [`SrqLimitReached`](crate::EventKind::SrqLimitReached), once a message leaves fewer than
    /// `limit` requests. Zero withdraws that.
    pub fn set_limit(&self, limit: usize) -> Result<()> {
        let depth = self.depth();
        if limit > depth {
            let problem = format!("a limit of {limit} is above the queue's {depth} requests");
            return Err(Error::Invalid(problem));
        }
        self.card().control().arm_srq(self.number(), limit as u32)
    }

    /// Asks the card for the limit, which is zero again once it has been reached.
    pub fn limit(&self) -> Result<usize> {
        self.card().control().query_srq(self.number()).map(|limit| limit as usize)
    }

    pub(super) fn outstanding(&self) -> &SrqOutstanding {
        &self.0.outstanding
    }
}

impl Drop for Shared {
    /// The card lets go of the queue before its ring and its requests' regions are freed.
    fn drop(&mut self) {
        self.pd.card().control().destroy_srq(self.number);
    }
}

impl std::fmt::Debug for SharedReceiveQueue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SharedReceiveQueue").field(&self.number()).finish()
    }
}
