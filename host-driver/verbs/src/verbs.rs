//! libibverbs.

mod address;
mod builder;
mod completion;
mod context;
mod gid;
mod memory;
mod polling;
mod post;
mod query;
mod queue_pair;
mod request;
mod srq;
mod transition;
mod window;

pub use address::{attributes_of, gid_of, mtu_code};
pub use completion::Cq;
pub use context::{Context, c_list};
pub use memory::Pd;
pub use queue_pair::Qp;
pub use srq::Srq;

use crate::call::{Result, require_limit};

/// The number of a card's only port.
pub const PORT: u8 = 1;
/// Its only P_Key, which reads the same in either byte order.
pub const PKEY: u16 = 0xFFFF;

fn check_port(port: u32) -> Result<()> {
    require_limit(
        port == u32::from(PORT),
        format_args!("there is no port {port}, only port {PORT}"),
    )
}
