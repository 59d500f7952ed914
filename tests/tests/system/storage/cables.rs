//! A client with two cards, whose cables can be cut.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferronic::rnbd::{Disk, OpenMode};
use ferronic::rtrs::{ClientOptions, Finished, PathState, PathStatistics, ServerOptions};
use ferronic_sim::{Config, Verdict};

use super::{DISK, Site};

/// The card of each of the two paths.
pub const CARDS: [usize; 2] = [0, 2];

/// Which frames of a card are lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    Both,
    Outgoing,
    Incoming,
}

/// The frames that a card has sent into a cut cable.
pub type Held = Arc<Mutex<Vec<Vec<u8>>>>;

impl Site {
    pub fn with_three_cards(options: &ServerOptions, contents: &[u8]) -> Self {
        let mut config = Config::default();
        config.cards = 3;
        Self::with(&config, options, contents)
    }

    pub fn open_on_two_paths(&mut self, options: ClientOptions) -> Disk {
        let mut session = self.session(CARDS[0], options);
        session.add_path(&self.hosts[CARDS[1]], self.address).unwrap();
        let mut disk = self.open_over(session, DISK, OpenMode::ReadWrite).unwrap();
        self.await_paths(&mut disk);
        disk
    }

    /// Runs until every path is connected, has measured its latency, and has fallen quiet.
    pub fn await_paths(&mut self, disk: &mut Disk) {
        let is_up = |path: &PathStatistics| path.state == PathState::Connected;
        self.run_until(disk, |disk| disk.paths().iter().all(is_up));
        self.run_for(disk, Duration::from_millis(1));
    }

    /// Runs until the first path has connected again so often in all, and has fallen quiet.
    pub fn await_reconnect(&mut self, disk: &mut Disk, count: u64) {
        self.run_until(disk, |disk| disk.paths()[0].reconnects == count);
        self.run_for(disk, Duration::from_millis(1));
    }

    pub fn run_until(&mut self, disk: &mut Disk, mut done: impl FnMut(&mut Disk) -> bool) {
        self.run(|now| Ok(Some(disk.poll(now)?).filter(|_| !done(disk)))).unwrap();
    }

    pub fn run_for(&mut self, disk: &mut Disk, time: Duration) {
        let end = self.testbed.now() + time;
        self.run(|now| Ok(Some(disk.poll(now)?.min(end)).filter(|_| now < end))).unwrap();
    }

    pub fn next_finished(&mut self, disk: &mut Disk) -> Finished {
        let mut finished = disk.next_finished();
        if let Some(finished) = finished {
            return finished;
        }
        self.run_until(disk, |disk| {
            finished = disk.next_finished();
            finished.is_some()
        });
        finished.unwrap()
    }

    pub fn cut(&self, card: usize, cut: Cut) -> Held {
        let (port, held) = (self.testbed.simulation().card_port(card), Held::default());
        let keeper = held.clone();
        self.testbed.simulation().set_filter(move |transit| {
            if transit.from == port && cut != Cut::Incoming {
                keeper.lock().unwrap().push(transit.frame.to_vec());
                return Verdict::Drop;
            }
            if transit.to == port && cut != Cut::Outgoing { Verdict::Drop } else { Verdict::Pass }
        });
        held
    }

    pub fn cut_all(&self) {
        self.testbed.simulation().set_filter(|_| Verdict::Drop);
    }

    pub fn mend(&self) {
        self.testbed.simulation().set_filter(|_| Verdict::Pass);
    }

    /// Delivers the first frames that a cut has held back, as a stalled switch might.
    pub fn deliver_late(&mut self, disk: &mut Disk, held: &Held) {
        let port = self.testbed.simulation().add_port();
        for frame in held.lock().unwrap().iter().take(16) {
            self.testbed.simulation().send(port, frame);
        }
        self.run_for(disk, Duration::from_millis(1));
        self.testbed.simulation().remove_port(port);
    }
}
