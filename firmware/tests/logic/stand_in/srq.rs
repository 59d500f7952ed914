//! The shared receive queues, which hold as few WQEs as `shared_receive_queues.sv` does.

use std::collections::VecDeque;

use fastrand::Rng;
use ferronic_bindings::card::map::{CACHED_SRQ_WQES, FETCHED_SRQ_WQES};
use ferronic_bindings::card::words::{SrqOpen, SrqRegister, SrqStatus, TakeStatus, Taken};
use ferronic_bindings::host::limits::{MAX_SRQS, SRQ_INDEX_BITS};
use ferronic_bindings::host::work::WideSendWqe;
use ferronic_rig::Memory;

use super::work_queues::{RECEIVE, Ring};

#[derive(Clone, Default)]
struct Srq {
    /// A bad doorbell closes it too.
    is_open: bool,
    /// The WQE after those held could not be fetched.
    is_broken: bool,
    page_low: u32,
    ring: Ring,
    /// The oldest WQE that no QP has taken, and how many are posted from there on.
    first: u32,
    left: u32,
    held: VecDeque<WideSendWqe>,
    fetching: u32,
    limit: u32,
}

impl Srq {
    /// Starts a fetch if there is room for all that its aligned batch has, and returns whether it did.
    fn plan(&mut self) -> bool {
        if !self.is_open || self.is_broken || self.fetching != 0 {
            return false;
        }
        let (held, width) = (self.held.len() as u32, self.ring.width());
        let batch = self.ring.entries.min(FETCHED_SRQ_WQES / width);
        let count = (self.left - held).min(batch - self.first.wrapping_add(held) % batch);
        self.fetching = if held + count <= CACHED_SRQ_WQES / width { count } else { 0 };
        self.fetching != 0
    }
}

pub struct Srqs {
    srqs: Vec<Srq>,
    fetching: Vec<u8>,
    first_index: u32,
}

impl Srqs {
    pub fn new(first_index: u32) -> Self {
        Self { srqs: vec![Srq::default(); MAX_SRQS as usize], fetching: Vec::new(), first_index }
    }

    fn update<T>(&mut self, number: u8, change: impl FnOnce(&mut Srq) -> T) -> T {
        let srq = &mut self.srqs[usize::from(number)];
        let result = change(srq);
        if srq.plan() {
            self.fetching.push(number);
        }
        result
    }

    pub fn ring(&mut self, number: u8, posted: u32) {
        self.update(number, |srq| match posted.wrapping_sub(srq.first) {
            left if (srq.left..=srq.ring.entries).contains(&left) => srq.left = left,
            _ => srq.is_open = false,
        });
    }

    /// What [`SrqRegister::Take`] reads, and the WQE with whether it is wide.
    pub fn take(&mut self, number: u8) -> (Taken, Option<(WideSendWqe, bool)>) {
        self.update(number, |srq| {
            let (index, wqe) =
                (srq.first % (1 << SRQ_INDEX_BITS), srq.held.pop_front_if(|_| srq.is_open));
            let status = match wqe {
                Some(_) => TakeStatus::Ready,
                None if !srq.is_open || srq.is_broken => TakeStatus::Failed,
                None if srq.left == 0 => TakeStatus::Empty,
                None => TakeStatus::Absent,
            };
            let mut taken = Taken { index, reached_limit: 0, status: status as u32 };
            if wqe.is_some() {
                (srq.first, srq.left) = (srq.first.wrapping_add(1), srq.left - 1);
                if srq.left < srq.limit {
                    (taken.reached_limit, srq.limit) = (1, 0);
                }
            }
            (taken, wqe.map(|wqe| (wqe, srq.ring.is_wide)))
        })
    }

    pub fn status(&self, number: u8) -> SrqStatus {
        let srq = &self.srqs[usize::from(number)];
        SrqStatus { limit: srq.limit, fetching: (srq.fetching != 0).into() }
    }

    pub fn write(&mut self, register: SrqRegister, number: u8, value: u32) {
        let first = self.first_index;
        self.update(number, |srq| match register {
            SrqRegister::Page => {
                assert!(!srq.is_open, "an open SRQ is given a page");
                srq.page_low = value;
            }
            SrqRegister::Open => {
                assert_eq!(srq.fetching, 0, "an SRQ is opened during a fetch from its old ring");
                let SrqOpen { page_high, entries_log, wide } = SrqOpen::unpack(value);
                let iova = (u64::from(page_high) << 32 | u64::from(srq.page_low)) << 12;
                let ring = Ring { iova, entries: 1 << entries_log, is_wide: wide == 1 };
                *srq = Srq { is_open: true, page_low: srq.page_low, ring, first, ..Srq::default() };
            }
            SrqRegister::Close => srq.is_open = false,
            SrqRegister::Limit => {
                assert!(value < 1 << 17, "a limit of {value} does not fit");
                srq.limit = value;
            }
            SrqRegister::Take | SrqRegister::Status => panic!("{register:?} cannot be written"),
        });
    }

    pub fn is_busy(&self) -> bool {
        !self.fetching.is_empty()
    }

    /// Ends any one fetch. It reads the ring only now.
    pub fn step(&mut self, memory: &Memory, rng: &mut Rng) {
        let Some(chosen) = rng.choice(0..self.fetching.len()) else { return };
        let number = self.fetching.swap_remove(chosen);
        self.update(number, |srq| {
            let next = srq.first.wrapping_add(srq.held.len() as u32);
            let read = |wqe| srq.ring.read(memory, RECEIVE, next.wrapping_add(wqe));
            match (0..std::mem::take(&mut srq.fetching)).map(read).collect::<Option<Vec<_>>>() {
                Some(wqes) => srq.held.extend(wqes),
                None => srq.is_broken = true,
            }
        });
    }
}
