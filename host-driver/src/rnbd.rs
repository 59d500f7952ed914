//! RNBD, the block device that Linux runs over [`rtrs`](crate::rtrs).
//!
//! A [`Server`] offers files as [`Export`]s. A [`Disk`] is one export as its client sees it, and a
//! [`Transfer`] copies a file to or from any byte of one. All are driven by `poll`, as in RTRS.
//!
//! ```no_run
//! use ferronic::rnbd::{self, Disk, OpenMode, Transfer};
//! use ferronic::rtrs::{Client, ClientOptions};
//! use ferronic::{Card, ConnectionManager, Result};
//!
//! /// Copies the first MiB of an export into `file`.
//! fn fetch(card: &Card, server: std::net::Ipv4Addr, file: &std::fs::File) -> Result<()> {
//!     let manager = ConnectionManager::new(card)?;
//!     let address = std::net::SocketAddrV4::new(server, rnbd::PORT);
//!     let session = Client::connect(&manager, address, &ClientOptions::default())?;
//!     let mut disk = Disk::open(session, "disk.img", OpenMode::ReadOnly)?;
//!     while disk.info().is_none() {
//!         card.sleep(disk.poll(card.now())?)?;
//!     }
//!     let mut transfer = Transfer::get(&disk, file, 0, 1 << 20)?;
//!     while !transfer.is_finished() {
//!         card.sleep(transfer.poll(&mut disk, card.now())?)?;
//!     }
//!     Ok(())
//! }
//! ```

mod device_id;
mod disk;
mod export;
mod server;
pub mod storage;
mod transfer;

use std::ops::Range;

pub use self::disk::{Disk, DiskInfo, OpenMode};
pub use self::export::Export;
pub use self::server::Server;
pub use self::transfer::Transfer;
use crate::{Error, Result};

/// The port on which servers listen by default.
pub const PORT: u16 = ferronic_bindings::wire::rnbd::PORT;

const SECTOR: u64 = ferronic_bindings::wire::rnbd::SECTOR_BYTES as u64;

/// Our server's errno for a writer that another has ousted. It is the one that Linux's block layer
/// has for a reservation conflict.
const TURN_PASSED: i32 = libc::EBADE;
/// Our server's errno for a session that had another disk open under the name.
const ANOTHER_DISK: i32 = libc::ESTALE;

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

/// An export's name as it is on the wire.
fn name_field(name: &str) -> Result<[u8; 255]> {
    let field = ferronic_bindings::wire::terminate(name.as_bytes()).filter(|_| !name.is_empty());
    field.ok_or_else(|| {
        Error::Invalid(format!("{name:?} cannot name an export: use 1 to 254 bytes"))
    })
}
