//! One end of a reliable connection between two simulated cards.

use ferronic::{
    Card, CompletionQueue, ConnectOptions, ProtectionDomain, Psn, QpOptions, QueuePair, Result,
};

/// Room for a completion of every request that the queue pair can hold.
const COMPLETIONS: usize = 256;

/// A card with a queue pair that is ready to send.
#[derive(Clone)]
#[non_exhaustive]
pub struct Endpoint {
    /// The card.
    pub card: Card,
    /// The queue pair's protection domain, for memory regions.
    pub pd: ProtectionDomain,
    /// The completions of both of its queues.
    pub cq: CompletionQueue,
    /// The queue pair, with default [`QpOptions`].
    pub qp: QueuePair,
}

impl Endpoint {
    /// Makes a queue pair on each card and connects them directly, without the connection manager.
    pub fn pair(a: &Card, b: &Card, options: &ConnectOptions) -> Result<[Self; 2]> {
        let ends = [Self::new(a)?, Self::new(b)?];
        let first_psn = Psn::new(a.random() as u32);
        for (near, far) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
            let route = near.card.resolve(far.card.address()?)?;
            near.qp.ready_to_receive(&route, far.qp.qpn(), first_psn, options)?;
            near.qp.ready_to_send(first_psn, options)?;
        }
        Ok(ends)
    }

    fn new(card: &Card) -> Result<Self> {
        let (pd, cq) = (card.alloc_pd()?, card.create_cq(COMPLETIONS)?);
        let qp = pd.create_qp(&cq, &cq, &QpOptions::default())?;
        Ok(Self { card: card.clone(), pd, cq, qp })
    }
}
