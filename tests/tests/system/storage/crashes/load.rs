//! Two NBD clients with seeded commands of every kind, whose answers are checked against the model.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use super::SIZE;
use super::model::{Model, Promise};
use crate::pair::random_bytes;
use crate::storage::nbd_client::{
    Answer, FLUSH, FUA, Gateway, NO_HOLE, NbdClient, READ, TRIM, WRITE, ZERO,
};

/// Each client has its own bytes, but one block is shared.
const AREAS: [Range<usize>; 2] = [0..SIZE / 2 + 100, SIZE / 2 + 100..SIZE];
const DEPTH: usize = 8;

pub struct Load {
    clients: [NbdClient; 2],
    /// By cookie.
    sent: BTreeMap<u64, Sent>,
    /// Commands that it has yet to send.
    pub left: u32,
    pub errors: u32,
    random: Rng,
}

enum Sent {
    Read { range: Range<usize>, before: usize },
    Change { number: usize, promise: Promise },
    Flush { covered: Vec<usize> },
}

impl Load {
    pub fn new(gateway: &Gateway, random: Rng) -> Self {
        let clients = [gateway.connect(), gateway.connect()];
        Self { clients, sent: BTreeMap::new(), left: 0, errors: 0, random }
    }

    pub fn is_done(&self) -> bool {
        self.left == 0 && self.sent.is_empty()
    }

    /// Takes answers and sends commands. It returns whether it has sent anything.
    pub fn poll(&mut self, model: &mut Model) -> bool {
        let answers: Vec<_> = self.clients.iter_mut().flat_map(NbdClient::receive).collect();
        for Answer { cookie, errno, data } in answers {
            match self.sent.remove(&cookie).unwrap() {
                _ if errno != 0 => self.errors += 1,
                Sent::Read { range, before } => model.check(range, &data, before, Promise::Visible),
                Sent::Change { number, promise } => model.promise(number, promise),
                Sent::Flush { covered } => {
                    covered.into_iter().for_each(|change| model.promise(change, Promise::Durable));
                }
            }
        }
        let left = self.left;
        while self.left > 0 && self.sent.len() < DEPTH {
            self.send(model);
            self.left -= 1;
        }
        self.clients.iter_mut().fold(self.left != left, |any, client| client.push() | any)
    }

    /// Reads the whole disk.
    pub fn read_all(&mut self, model: &Model) {
        for (client, range) in self.clients.iter_mut().zip(AREAS) {
            let cookie = self.random.u64(..);
            client.send(cookie, READ, 0, range.clone(), &[]);
            self.sent.insert(cookie, Sent::Read { range, before: model.next() });
        }
    }

    fn send(&mut self, model: &mut Model) {
        let random = &mut self.random;
        let (client, cookie) = (random.usize(..2), random.u64(..));
        let (area, grain) = (&AREAS[client], if random.bool() { 512 } else { 1 });
        let start = (random.usize(area.clone()) / grain * grain).max(area.start);
        let range = start..area.end.min(start + random.usize(1..5000).next_multiple_of(grain));
        let kind = [WRITE, WRITE, WRITE, WRITE, WRITE, ZERO, TRIM, READ, READ, READ, FLUSH]
            [random.usize(..11)];
        let is_durable = matches!(kind, WRITE | ZERO) && random.u8(..10) == 0;
        let flags =
            FUA * u16::from(is_durable) + NO_HOLE * u16::from(kind == ZERO && random.bool());
        let bytes =
            if kind == WRITE { random_bytes(cookie, range.len()) } else { vec![0; range.len()] };
        let promise = match (kind, is_durable) {
            (TRIM, _) => Promise::None,
            (_, false) => Promise::Visible,
            (_, true) => Promise::Durable,
        };
        let sent = match kind {
            READ => Sent::Read { range: range.clone(), before: model.next() },
            FLUSH => Sent::Flush { covered: model.unflushed() },
            _ => Sent::Change { number: model.add(start, &bytes), promise },
        };
        let range = if kind == FLUSH { 0..0 } else { range };
        self.clients[client].send(
            cookie,
            kind,
            flags,
            range,
            if kind == WRITE { &bytes } else { &[] },
        );
        self.sent.insert(cookie, sent);
    }
}
