//! One card offers a buffer, and another connects and fetches it with an RDMA READ.
//!
//! ```sh
//! ferronic sim --dir /tmp/cards &
//! cargo run --release --example fetch -- /tmp/cards/card0.sock /tmp/cards/card1.sock
//! ```

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;
use std::{env, thread};

use ferronic::{
    Access, Card, ConnectOptions, ConnectionManager, Key, Listener, QpOptions, RemoteBuffer,
    SendRequest, vfio,
};

const CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), 7000);
const TIMEOUT: Duration = Duration::from_secs(30);
const GREETING: &[u8] = b"Hello from the memory of the other card";

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Result<()> {
    let devices: Vec<String> = env::args().skip(1).collect();
    let [client, server] = devices.as_slice() else {
        return Err("give two cards, as PCI addresses or sockets of `ferronic sim`".into());
    };
    let (client, server) = (open(client, CLIENT)?, open(server, *SERVER.ip())?);

    let listener = ConnectionManager::new(&server)?.listen(SERVER.port())?;
    let serving = thread::spawn(move || serve(&server, &listener));
    println!("{}", fetch(&client)?.escape_ascii());
    serving.join().expect("the server does not panic")
}

fn open(device: &str, ip: Ipv4Addr) -> Result<Card> {
    let card = Card::open(vfio::open(&device.parse()?)?, None)?;
    card.set_address(ip)?;
    Ok(card)
}

/// Tells one client where the greeting is. The card serves the READ without this thread.
fn serve(card: &Card, listener: &Listener) -> Result<()> {
    let (pd, cq) = (card.alloc_pd()?, card.create_cq(1)?);
    let region = pd.alloc_region(GREETING.len(), Access::REMOTE_READ)?;
    region.write(0, GREETING);
    let offer = [&region.address().to_be_bytes()[..], &region.key().get().to_be_bytes()].concat();

    let qp = pd.create_qp(&cq, &cq, &QpOptions::default())?;
    let request = listener.wait_request(TIMEOUT)?;
    let connection = request.accept(&qp, &ConnectOptions::default(), &offer)?;
    Ok(connection.wait_closed(TIMEOUT)?)
}

fn fetch(card: &Card) -> Result<Vec<u8>> {
    let (pd, cq) = (card.alloc_pd()?, card.create_cq(1)?);
    let qp = pd.create_qp(&cq, &cq, &QpOptions::default())?;
    let cm = ConnectionManager::new(card)?;
    let connection = cm.connect(&qp, SERVER, &ConnectOptions::default(), &[])?;
    connection.wait_established(TIMEOUT)?;

    let offer = connection.private_data();
    let remote = RemoteBuffer {
        address: u64::from_be_bytes(offer[..8].try_into()?),
        key: Key::new(u32::from_be_bytes(offer[8..12].try_into()?)),
    };
    let buffer = pd.alloc_region(GREETING.len(), Access::LOCAL_WRITE)?;
    qp.post_send(SendRequest::read(&buffer, remote))?;
    cq.sleep(TIMEOUT)?.ok()?;

    connection.disconnect()?;
    connection.wait_closed(TIMEOUT)?;
    Ok(buffer.to_vec(..))
}
