//! Completions and connections for `async` programs, on Tokio. It needs the `tokio` feature.
//!
//! An [`AsyncCard`] has a task that sleeps on the card's [`Notifier`](crate::Notifier) and wakes
//! whoever awaits the card, and an [`AsyncManager`] has one that keeps its connection manager going.
//! Nothing polls in between. Each task ends with the last handle that needs it.
//!
//! Objects, posting and memory are those of the rest of the crate. Making, changing and destroying
//! an object, and so each step of a handshake, holds its thread for a command: microseconds on a
//! board, and milliseconds on `ferronic sim`. Opening a card and giving it an address take far
//! longer, and belong before the runtime or in `spawn_blocking`.
//!
//! ```no_run
//! use ferronic::asynchronous::{AsyncCard, AsyncManager};
//! use ferronic::{Card, ConnectOptions, Payload, QpOptions, Result, SendRequest};
//!
//! async fn greet(card: &Card, server: std::net::SocketAddrV4) -> Result<()> {
//!     let card = AsyncCard::new(card)?;
//!     let (pd, cq) = (card.alloc_pd()?, card.create_cq(1)?);
//!     let qp = pd.create_qp(&cq, &cq, &QpOptions::default())?;
//!     let manager = AsyncManager::new(&card)?;
//!     let connection = manager.connect(&qp, server, &ConnectOptions::default(), &[]).await?;
//!     qp.post_send(SendRequest::send(Payload::inline(b"hello")))?;
//!     card.completion(&cq).await?.ok()?;
//!     connection.close().await
//! }
//! ```

mod card;
mod cm;
mod task;

pub use self::card::AsyncCard;
pub use self::cm::{AsyncConnection, AsyncListener, AsyncManager, AsyncRequest};
