//! A remote disk: one card serves a file over RNBD, and another writes a block and reads it back.
//!
//! Linux's `rnbd-client` and `ferronic nbd` can use the same server.
//!
//! ```sh
//! ferronic sim --dir /tmp/cards &
//! truncate -s 1M /tmp/disk.img
//! cargo build --release --example remote_disk
//! target/release/examples/remote_disk serve /tmp/cards/card1.sock 192.0.2.2 /tmp/disk.img &
//! target/release/examples/remote_disk write /tmp/cards/card0.sock 192.0.2.1 192.0.2.2 3 hello
//! ```

use std::env;
use std::error::Error;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;

use ferronic::rnbd::{self, Disk, Export, OpenMode, Server};
use ferronic::rtrs::{Client, ClientOptions, ServerOptions};
use ferronic::{Card, ConnectionManager, vfio};

const EXPORT: &str = "disk";
const BLOCK: usize = 4096;
const USAGE: &str = "give `serve DEVICE IP FILE`, or `write DEVICE IP SERVER BLOCK TEXT`";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["serve", device, ip, file] => serve(&open(device, ip)?, file.as_ref()),
        ["write", device, ip, server, block, text] if text.len() <= BLOCK => {
            write(&open(device, ip)?, server.parse()?, block.parse()?, text)
        }
        _ => Err(USAGE.into()),
    }
}

fn open(device: &str, ip: &str) -> Result<ConnectionManager> {
    let card = Card::open(vfio::open(&device.parse()?)?, None)?;
    card.set_address(ip.parse()?)?;
    Ok(ConnectionManager::new(&card)?)
}

fn serve(cm: &ConnectionManager, file: &Path) -> Result<()> {
    let export = Export::open(EXPORT, file, OpenMode::ReadWrite)?;
    let mut server = Server::listen(cm, rnbd::PORT, vec![export], &ServerOptions::default())?;
    println!("ready");
    let card = cm.card();
    loop {
        // The file is read and written by other threads, which end this sleep when they are done.
        card.sleep(server.poll(card.now())?)?;
    }
}

fn write(cm: &ConnectionManager, server: Ipv4Addr, block: u32, text: &str) -> Result<()> {
    let (card, server) = (cm.card(), SocketAddrV4::new(server, rnbd::PORT));
    let session = Client::connect(cm, server, &ClientOptions::default())?;
    let mut disk = Disk::open(session, EXPORT, OpenMode::ReadWrite)?;
    let info = run_until(card, &mut disk, |disk| disk.info())?;
    println!("the disk has {} bytes", info.size);

    // The card moves these buffers' bytes where they lie, with no copy.
    let (written, read) = (disk.alloc(BLOCK)?, disk.alloc(BLOCK)?);
    written.write(0, text.as_bytes());
    let offset = u64::from(block) * BLOCK as u64;
    disk.write(0, offset, &written)?;
    finish(card, &mut disk)?;

    // Requests that are unfinished together run in any order, which is no matter for these two.
    disk.flush(1)?;
    disk.read(2, offset, &read)?;
    finish(card, &mut disk)?;
    let bytes = read.part(0..text.len()).to_vec();
    println!("block {block} holds {:?}", String::from_utf8_lossy(&bytes));

    disk.close();
    run_until(card, &mut disk, |disk| disk.is_closed().then_some(()))
}

/// Waits for every request, and fails if one has.
fn finish(card: &Card, disk: &mut Disk) -> Result<()> {
    while disk.outstanding() > 0 {
        run_until(card, disk, Disk::next_finished)?.result?;
    }
    Ok(())
}

/// Drives the disk, asleep between its polls, until `ready` gives a value.
fn run_until<T>(
    card: &Card,
    disk: &mut Disk,
    mut ready: impl FnMut(&mut Disk) -> Option<T>,
) -> Result<T> {
    loop {
        let deadline = disk.poll(card.now())?;
        match ready(disk) {
            Some(value) => return Ok(value),
            None => card.sleep(deadline)?,
        }
    }
}
