//! A ring of CQEs, which knows nothing of the work behind them.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::sync::{Arc, Mutex, Weak};

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{CreateCq, Opcode};
use ferronic_bindings::host::completion::{Arm, Cqe};
use ferronic_bindings::host::limits::VECTORS;
use ferronic_bindings::ids::Qpn;

use crate::dma::DmaMemory;
use crate::{Card, Error, Result, lock};

pub(crate) struct CompletionRing {
    card: Card,
    number: u32,
    entries: u32,
    memory: DmaMemory,
    reader: Mutex<Reader>,
}

#[derive(Default)]
struct Reader {
    /// CQEs ever taken from the ring, wrapping.
    consumed: u32,
    /// Those not yet handed on. Taking all that are ready at once saves doorbells.
    taken: VecDeque<Cqe>,
    /// Whether the card is known to interrupt at the next CQE.
    armed: bool,
}

impl CompletionRing {
    pub fn new(card: &Card, entries: usize) -> Result<Arc<Self>> {
        let entries_log = super::ring_log(entries)?;
        let memory = DmaMemory::new(card, size_of::<Cqe>() << entries_log)?;
        let number = lock(&card.0.numbers).cqs.take()?;
        let arguments = CreateCq {
            iova: memory.iova(),
            cq: number,
            entries_log: entries_log.into(),
            vector: (1 + number % (VECTORS - 1)) as u16,
        };
        card.control()
            .command(Opcode::CreateCq, &arguments)
            .inspect_err(|_| lock(&card.0.numbers).cqs.free(number))?;
        let (entries, reader) = (1 << entries_log, Mutex::default());
        let ring = Arc::new(Self { card: card.clone(), number, entries, memory, reader });
        lock(&card.0.rings).push(Arc::downgrade(&ring));
        Ok(ring)
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn entries(&self) -> usize {
        self.entries as usize
    }

    /// Takes the oldest CQE. Once there is none, it fails if none can come.
    pub fn pop(&self) -> Result<Option<Cqe>> {
        let mut reader = lock(&self.reader);
        if reader.taken.is_empty() {
            self.take_ready(&mut reader);
        }
        if let Some(cqe) = reader.taken.pop_front() {
            return Ok(Some(cqe));
        }
        let control = self.card.control();
        control.check()?;
        if lock(&control.events).overflowed.contains(&self.number) {
            return Err(Error::CqOverflow { entries: self.entries() });
        }
        Ok(None)
    }

    pub fn has_entries(&self) -> bool {
        let reader = lock(&self.reader);
        !reader.taken.is_empty() || self.is_written(reader.consumed)
    }

    /// Whether a CQE that has not been handed on is `wanted`.
    pub fn holds(&self, wanted: impl Fn(&Cqe) -> bool) -> bool {
        let reader = lock(&self.reader);
        let indices = (0..self.entries).map(|ahead| reader.consumed.wrapping_add(ahead));
        let mut written = indices.take_while(|&index| self.is_written(index));
        reader.taken.iter().any(&wanted)
            || written.any(|index| wanted(&self.memory.load(self.place(index))))
    }

    /// Discards the CQEs of a QP that the card has finished with.
    pub fn purge(&self, qpn: Qpn) {
        let mut reader = lock(&self.reader);
        self.take_ready(&mut reader);
        reader.taken.retain(|cqe| cqe.qpn != qpn);
    }

    pub fn arm(&self, solicited_only: bool) -> Result<()> {
        let mut reader = lock(&self.reader);
        let handed_on = reader.consumed.wrapping_sub(reader.taken.len() as u32);
        reader.armed = !solicited_only && reader.taken.is_empty();
        let request = Arm::new(handed_on, solicited_only);
        self.card.control().ring(bar::ARM_DOORBELLS, self.number, request.0)
    }

    /// Arms it for any CQE, unless it still is.
    pub fn keep_armed(&self) -> Result<()> {
        let armed = lock(&self.reader).armed;
        if armed { Ok(()) } else { self.arm(false) }
    }

    fn take_ready(&self, reader: &mut Reader) {
        let before = reader.consumed;
        while self.is_written(reader.consumed) {
            reader.taken.push_back(self.memory.load(self.place(reader.consumed)));
            reader.consumed = reader.consumed.wrapping_add(1);
        }
        if reader.consumed != before {
            reader.armed = false;
            // A dead card is reported once these CQEs have been handed on.
            self.card.control().ring(bar::CQ_CONSUMED, self.number, reader.consumed).ok();
        }
    }

    fn is_written(&self, index: u32) -> bool {
        self.memory.acquire(self.place(index) + offset_of!(Cqe, sequence)) == index.wrapping_add(1)
    }

    fn place(&self, index: u32) -> usize {
        (index % self.entries) as usize * size_of::<Cqe>()
    }
}

impl Drop for CompletionRing {
    fn drop(&mut self) {
        let control = self.card.control();
        control.destroy(Opcode::DestroyCq, self.number);
        // The next CQ with this number must not inherit an overflow that is still unread.
        if control.check().is_ok() {
            lock(&control.events).overflowed.remove(&self.number);
        }
        lock(&self.card.0.rings).retain(|ring| Weak::strong_count(ring) > 0);
        lock(&self.card.0.numbers).cqs.free(self.number);
    }
}
