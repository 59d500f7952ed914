//! The hardware abstraction layer, which is the only code that names a register.
//!
//! [`Hardware`] is the little that the logic needs of its hart. Each module here wraps one group of
//! registers in a view that costs nothing to make. `hdl-bindings/src/card/registers.rs` says what
//! the registers promise.

#[macro_use]
mod counter;
mod dma;
mod events;
mod hardware;
#[macro_use]
mod log;
mod lookup;
mod packet;
mod qp;
pub mod shared;
mod srq;
mod transmitter;

pub use self::counter::Counter;
pub(crate) use self::dma::Dma;
pub(crate) use self::events::{Clock, Events, QpEvent, Reports};
pub use self::hardware::Hardware;
pub(crate) use self::lookup::{CachedRegion, Found, Lookup, MrCache};
pub(crate) use self::packet::Packet;
pub(crate) use self::qp::{CurrentQp, ExpectedResponses, Ring, RoundTripTimer, Side, WorkQueue};
pub(crate) use self::srq::Srq;
pub(crate) use self::transmitter::{Order, StreamKind, Transmitter};
