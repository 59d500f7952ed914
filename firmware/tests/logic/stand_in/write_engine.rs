//! The write engine, which lands bytes, CQEs and interrupts strictly in order.

use std::collections::VecDeque;
use std::time::Duration;

use ferronic_bindings::card::words::{CqAction, CqControl, NotificationFlags};
use ferronic_bindings::host::bar::TIME_NS;
use ferronic_bindings::host::completion::{Arm, Cqe, WcFlags};
use ferronic_bindings::host::limits::MAX_CQS;
use ferronic_bindings::ids::Qpn;
use ferronic_rig::Memory;
use zerocopy::IntoBytes;

use super::cq::Cq;
use super::events::Events;
use super::registers::{Staged, to_iova};
use super::work_queues::SEND;

enum Operation {
    Bytes { slot: u32, iova: u64, bytes: Vec<u8> },
    Complete { slot: u32, side: usize, cq: u32, cqe: Cqe },
    Control { order: CqControl, data: u64 },
    Interrupt(u32),
}

pub struct WriteEngine {
    pub cqs: Vec<Cq>,
    /// Those raised, a bit for each vector.
    pub interrupts: u32,
    pub has_dropped: bool,
    /// How many operations have ever ended.
    pub landed: usize,
    waiting: VecDeque<Operation>,
    first_index: u32,
}

impl WriteEngine {
    pub fn new(first_index: u32) -> Self {
        let (cqs, waiting) = (vec![Cq::default(); MAX_CQS as usize], VecDeque::new());
        Self { cqs, interrupts: 0, has_dropped: false, landed: 0, waiting, first_index }
    }

    /// What `landed` will be when every operation so far has ended.
    pub fn queued(&self) -> usize {
        self.landed + self.waiting.len()
    }

    pub fn is_busy(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn write(&mut self, slot: u32, iova: u64, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.waiting.push_back(Operation::Bytes { slot, iova, bytes: bytes.to_vec() });
        }
    }

    /// Queues the staged CQE, and returns it.
    pub fn complete(&mut self, staged: &Staged, side: usize, outcome: u32) -> Cqe {
        let mut words = staged.data();
        words[std::mem::offset_of!(Cqe, opcode) / 4] = outcome;
        let mut cqe = Cqe { qpn: staged.context().qpn(), ..zerocopy::transmute!(words) };
        if !cqe.flags.intersects(WcFlags::HEADER | WcFlags::IMMEDIATE | WcFlags::INVALIDATED) {
            cqe.immediate = 0;
        }
        if !cqe.flags.contains(WcFlags::HEADER) {
            (cqe.source_qpn, cqe.source_ip) = (Qpn::new(0), 0);
        }
        let cqs = staged.context().cqs();
        let cq = if side == SEND { cqs.send } else { cqs.receive };
        self.waiting.push_back(Operation::Complete { slot: staged.current, side, cq, cqe });
        cqe
    }

    pub fn control_cq(&mut self, order: CqControl, data: u64) {
        self.waiting.push_back(Operation::Control { order, data });
    }

    pub fn interrupt(&mut self, vector: u32) {
        self.waiting.push_back(Operation::Interrupt(vector));
    }

    pub fn step(&mut self, memory: &Memory, events: &mut Events, now: Duration) {
        let Some(operation) = self.waiting.pop_front() else { return };
        self.landed += 1;
        let mut land = |slot, iova, bytes: &[u8]| {
            if memory.is_bus_master() {
                memory.dma_write(iova, bytes);
            } else {
                self.has_dropped = true;
                events.notify(slot, NotificationFlags::WRITE_FAULT);
            }
        };
        match operation {
            Operation::Bytes { slot, iova, bytes } => land(slot, iova, &bytes),
            Operation::Complete { slot, side, cq, mut cqe } => {
                match self.cqs[cq as usize].append(&mut cqe) {
                    Some((iova, interrupts)) => {
                        if self.cqs[cq as usize].has_timestamps {
                            let time = now.as_nanos() as u64 / u64::from(TIME_NS);
                            land(slot, iova - size_of_val(&time) as u64, time.as_bytes());
                        }
                        land(slot, iova, cqe.as_bytes());
                        self.interrupts |= interrupts;
                    }
                    None if side == SEND => {
                        events.notify(slot, NotificationFlags::SEND_CQ_OVERFLOW)
                    }
                    None => events.notify(slot, NotificationFlags::RECEIVE_CQ_OVERFLOW),
                }
            }
            Operation::Control { order, data } => {
                let cq = &mut self.cqs[order.cq as usize];
                match CqAction::from_raw(order.action as u8).expect("the action is known") {
                    CqAction::Open => *cq = Cq::open(order, to_iova(data), self.first_index),
                    CqAction::Resize => cq.resize(order, to_iova(data)),
                    CqAction::Arm => self.interrupts |= cq.arm(Arm(data as u32)),
                }
            }
            Operation::Interrupt(vector) => self.interrupts |= 1 << vector,
        }
    }
}
