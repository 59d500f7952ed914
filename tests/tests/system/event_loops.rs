//! Cards in a program's own event loop: `epoll` and Tokio, on the simulator's server.

mod asynchronous;
mod epoll;

use std::io::{PipeWriter, pipe};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ferronic::{Card, Result, vfio};
use ferronic_sim::{Config, Server};
use tempfile::TempDir;

/// By the wall clock. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Two cards that a thread serves as `ferronic sim` does, until this is dropped.
struct Served {
    running: Option<(PipeWriter, JoinHandle<()>)>,
    folder: TempDir,
}

impl Served {
    fn start() -> Self {
        let (folder, (stopped, stop)) = (tempfile::tempdir().unwrap(), pipe().unwrap());
        let (path, (sender, is_bound)) = (folder.path().to_owned(), mpsc::channel());
        let thread = thread::spawn(move || {
            let mut server = Server::bind(&path, &Config::default()).unwrap();
            sender.send(()).unwrap();
            server.run(stopped).unwrap();
        });
        is_bound.recv().unwrap();
        Self { running: Some((stop, thread)), folder }
    }

    /// Opens a card, with no address.
    fn take(&self, card: u8) -> Result<Card> {
        let socket = self.folder.path().join(format!("card{card}.sock"));
        Card::open(vfio::open(&socket.to_str().unwrap().parse()?)?, None)
    }

    /// Opens both cards, as 192.0.2.1 and 192.0.2.2.
    fn open_both(&self) -> [Card; 2] {
        [0, 1].map(|number| {
            let card = self.take(number).unwrap();
            card.set_address([192, 0, 2, number + 1].into()).unwrap();
            card
        })
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let (stop, thread) = self.running.take().unwrap();
        drop(stop);
        assert!(thread.join().is_ok() || thread::panicking());
    }
}
