//! An echo server and its client, which connect through the connection manager and exchange SENDs.
//!
//! ```sh
//! ferronic sim --dir /tmp/cards &
//! cargo run --release --example echo -- server /tmp/cards/card1.sock 192.0.2.2 &
//! cargo run --release --example echo -- client /tmp/cards/card0.sock 192.0.2.1 192.0.2.2 hello world
//! ```

use std::env;
use std::error::Error;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use ferronic::{
    Access, Card, ConnectOptions, ConnectRequest, ConnectionManager, QpOptions, ReceiveRequest,
    SendRequest, WcStatus, vfio,
};

const PORT: u16 = 7000;
const MAX_MESSAGE: usize = 4096;
const TIMEOUT: Duration = Duration::from_secs(30);
const USAGE: &str = "give `server DEVICE IP`, or `client DEVICE IP SERVER MESSAGE...`";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["server", device, ip] => server(&open(device, ip)?),
        ["client", device, ip, server, messages @ ..] => {
            client(&open(device, ip)?, server.parse()?, messages)
        }
        _ => Err(USAGE.into()),
    }
}

fn open(device: &str, ip: &str) -> Result<ConnectionManager> {
    let card = Card::open(vfio::open(&device.parse()?)?, None)?;
    card.set_address(ip.parse()?)?;
    Ok(ConnectionManager::new(&card)?)
}

/// Serves one client after another.
fn server(cm: &ConnectionManager) -> Result<()> {
    let listener = cm.listen(PORT)?;
    println!("ready");
    loop {
        let request = listener.wait_request(Duration::MAX)?;
        let peer = request.peer();
        match echo(cm, request) {
            Ok(()) => println!("{peer} has left"),
            Err(error) => eprintln!("{peer}: {error}"),
        }
    }
}

/// Sends each message back from the buffer that it came in, until the client disconnects.
fn echo(cm: &ConnectionManager, request: ConnectRequest) -> Result<()> {
    let card = cm.card();
    let (pd, cq) = (card.alloc_pd()?, card.create_cq(1)?);
    let qp = pd.create_qp(&cq, &cq, &QpOptions::default())?;
    let buffer = pd.alloc_region(MAX_MESSAGE, Access::LOCAL_WRITE)?;
    // The first message can overtake the end of the handshake, so its receive is posted before.
    qp.post_receive(ReceiveRequest::new(0, &buffer))?;
    let _connection = request.accept(&qp, &ConnectOptions::default(), &[])?;
    loop {
        // The manager hears of a disconnect only when it is polled. It then flushes the QP's work.
        let deadline = cm.poll(card.now())?;
        match cq.poll()? {
            None => card.sleep(deadline)?,
            Some(flushed) if flushed.status == WcStatus::WrFlushErr => return Ok(()),
            Some(message) if message.ok()?.is_receive() => {
                qp.post_send(SendRequest::send(buffer.slice(..message.length)))?;
            }
            // A message that finds no receive yet is sent again by the client's card.
            Some(_sent) => qp.post_receive(ReceiveRequest::new(0, &buffer))?,
        }
    }
}

fn client(cm: &ConnectionManager, server: Ipv4Addr, messages: &[&str]) -> Result<()> {
    let card = cm.card();
    let (pd, sent, received) = (card.alloc_pd()?, card.create_cq(1)?, card.create_cq(1)?);
    let qp = pd.create_qp(&sent, &received, &QpOptions::default())?;
    let outbox = pd.alloc_region(MAX_MESSAGE, Access::NONE)?;
    let inbox = pd.alloc_region(MAX_MESSAGE, Access::LOCAL_WRITE)?;
    let server = SocketAddrV4::new(server, PORT);
    let connection = cm.connect(&qp, server, &ConnectOptions::default(), &[])?;
    connection.wait_established(TIMEOUT)?;

    for message in messages {
        if message.len() > MAX_MESSAGE {
            return Err(format!("a message has at most {MAX_MESSAGE} bytes").into());
        }
        outbox.write(0, message.as_bytes());
        qp.post_receive(ReceiveRequest::new(0, &inbox))?;
        qp.post_send(SendRequest::send(outbox.slice(..message.len())))?;
        sent.sleep(TIMEOUT)?.ok()?;
        let answer = received.sleep(TIMEOUT)?.ok()?;
        println!("{}", String::from_utf8_lossy(&inbox.to_vec(..answer.length)));
    }
    connection.disconnect()?;
    Ok(connection.wait_closed(TIMEOUT)?)
}
