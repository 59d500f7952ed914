//! The echo server and client of `echo.rs` on Tokio. The server has a task for each client.
//!
//! ```sh
//! ferronic sim --dir /tmp/cards &
//! cargo build --release --features tokio --example echo_async
//! target/release/examples/echo_async server /tmp/cards/card1.sock 192.0.2.2 &
//! target/release/examples/echo_async client /tmp/cards/card0.sock 192.0.2.1 192.0.2.2 hello world
//! ```

use std::env;
use std::error::Error;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use ferronic::asynchronous::{AsyncCard, AsyncManager, AsyncRequest};
use ferronic::{
    Access, Card, ConnectOptions, QpOptions, ReceiveRequest, SendRequest, WcStatus, vfio,
};
use tokio::time::timeout;

const PORT: u16 = 7000;
const MAX_MESSAGE: usize = 4096;
const TIMEOUT: Duration = Duration::from_secs(30);
const USAGE: &str = "give `server DEVICE IP`, or `client DEVICE IP SERVER MESSAGE...`";

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["server", device, ip] => server(open(device, ip)?).await,
        ["client", device, ip, server, messages @ ..] => {
            client(open(device, ip)?, server.parse()?, messages).await
        }
        _ => Err(USAGE.into()),
    }
}

/// This blocks for a moment, so it runs before there is any other task.
fn open(device: &str, ip: &str) -> Result<AsyncCard> {
    let card = Card::open(vfio::open(&device.parse()?)?, None)?;
    card.set_address(ip.parse()?)?;
    Ok(AsyncCard::new(&card)?)
}

async fn server(card: AsyncCard) -> Result<()> {
    let listener = AsyncManager::new(&card)?.listen(PORT)?;
    println!("ready");
    loop {
        let (request, card) = (listener.request().await?, card.clone());
        tokio::spawn(async move {
            let peer = request.peer();
            match echo(card, request).await {
                Ok(()) => println!("{peer} has left"),
                Err(error) => eprintln!("{peer}: {error}"),
            }
        });
    }
}

/// Sends each message back from the buffer that it came in, until the client disconnects.
async fn echo(card: AsyncCard, request: AsyncRequest) -> Result<()> {
    let (pd, cq) = (card.alloc_pd()?, card.create_cq(1)?);
    let qp = pd.create_qp(&cq, &cq, &QpOptions::default())?;
    let buffer = pd.alloc_region(MAX_MESSAGE, Access::LOCAL_WRITE)?;
    // The first message can overtake the end of the handshake, so its receive is posted before.
    qp.post_receive(ReceiveRequest::new(0, &buffer))?;
    let _connection = request.accept(&qp, &ConnectOptions::default(), &[]).await?;
    loop {
        match card.completion(&cq).await? {
            // A disconnect flushes the QP's work.
            flushed if flushed.status == WcStatus::WrFlushErr => return Ok(()),
            message if message.ok()?.is_receive() => {
                qp.post_send(SendRequest::send(buffer.slice(..message.length)))?;
            }
            // A message that finds no receive yet is sent again by the client's card.
            _sent => qp.post_receive(ReceiveRequest::new(0, &buffer))?,
        }
    }
}

async fn client(card: AsyncCard, server: Ipv4Addr, messages: &[&str]) -> Result<()> {
    let (pd, sent, received) = (card.alloc_pd()?, card.create_cq(1)?, card.create_cq(1)?);
    let qp = pd.create_qp(&sent, &received, &QpOptions::default())?;
    let outbox = pd.alloc_region(MAX_MESSAGE, Access::NONE)?;
    let inbox = pd.alloc_region(MAX_MESSAGE, Access::LOCAL_WRITE)?;
    let (cm, options) = (AsyncManager::new(&card)?, ConnectOptions::default());
    let connecting = cm.connect(&qp, SocketAddrV4::new(server, PORT), &options, &[]);
    let connection = timeout(TIMEOUT, connecting).await??;

    for message in messages {
        if message.len() > MAX_MESSAGE {
            return Err(format!("a message has at most {MAX_MESSAGE} bytes").into());
        }
        outbox.write(0, message.as_bytes());
        qp.post_receive(ReceiveRequest::new(0, &inbox))?;
        qp.post_send(SendRequest::send(outbox.slice(..message.len())))?;
        timeout(TIMEOUT, card.completion(&sent)).await??.ok()?;
        let answer = timeout(TIMEOUT, card.completion(&received)).await??.ok()?;
        println!("{}", String::from_utf8_lossy(&inbox.to_vec(..answer.length)));
    }
    Ok(connection.close().await?)
}
