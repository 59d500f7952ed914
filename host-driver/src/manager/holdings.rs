//! What one client holds on the card, so that all of it can be freed when the client goes.

use std::collections::{BTreeMap, BTreeSet};

use ferronic_bindings::host::command::QpFlags;
use ferronic_bindings::ids::{Key, Qpn};
use serde_json::{Value, json};

use crate::client::messages::{ObjectCall, Raw};
use crate::control::{AsyncEvent, Control, EventSubject, vector_of};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Holdings {
    qps: BTreeSet<u32>,
    srqs: BTreeSet<u32>,
    /// Each by the key that it was made with.
    windows: BTreeSet<u32>,
    keys: BTreeSet<u32>,
    cqs: BTreeSet<u32>,
    pds: BTreeSet<u32>,
    /// The size of each range of the address space, by its start.
    ranges: BTreeMap<u64, usize>,
}

impl Holdings {
    pub fn carry_out(&mut self, control: &Control, call: ObjectCall) -> Result<Value> {
        Ok(match call {
            ObjectCall::TakeAddresses(size) => {
                let iova = control.dma()?.pool().take(size)?;
                self.ranges.extend(iova.map(|iova| (iova, size)));
                json!(iova)
            }
            ObjectCall::FreeAddresses(iova) => {
                check(self.ranges.remove(&iova).is_some(), "address range")?;
                control.dma()?.pool().free(iova);
                Value::Null
            }
            ObjectCall::AllocPd => keep(&mut self.pds, control.alloc_pd()?),
            ObjectCall::RegisterMr { pd, iova, address, length, access } => {
                check(self.pds.contains(&pd), "PD")?;
                let key = control.register_mr(pd, iova, address, length, access.0)?;
                keep(&mut self.keys, key.get())
            }
            ObjectCall::ReregisterMr(Raw(region)) => {
                check(self.keys.contains(&region.key.get()), "key")?;
                check(self.pds.contains(&region.pd.into()), "PD")?;
                json!(control.reregister_mr(&region)?)
            }
            ObjectCall::AllocWindow { pd, kind } => {
                check(self.pds.contains(&pd), "PD")?;
                keep(&mut self.windows, control.alloc_window(pd, kind)?.get())
            }
            ObjectCall::CreateCq { iova, entries_log, has_timestamps } => {
                keep(&mut self.cqs, control.create_cq(iova, entries_log, has_timestamps)?)
            }
            ObjectCall::ResizeCq { cq, iova, entries_log } => {
                check(self.cqs.contains(&cq), "CQ")?;
                json!(control.resize_cq(cq, iova, entries_log)?)
            }
            ObjectCall::CreateSrq(Raw(srq)) => {
                check(self.pds.contains(&srq.pd), "PD")?;
                keep(&mut self.srqs, control.create_srq(srq)?)
            }
            ObjectCall::ArmSrq { srq, limit } => {
                check(self.srqs.contains(&srq), "SRQ")?;
                json!(control.arm_srq(srq, limit)?)
            }
            ObjectCall::QuerySrq(srq) => {
                check(self.srqs.contains(&srq), "SRQ")?;
                json!(control.query_srq(srq)?)
            }
            ObjectCall::DestroySrq(srq) => {
                check(self.srqs.remove(&srq), "SRQ")?;
                json!(control.destroy_srq(srq))
            }
            ObjectCall::CreateQp(Raw(qp)) => {
                check(self.pds.contains(&qp.pd), "PD")?;
                let cqs = [qp.send_cq, qp.receive_cq].map(u32::from);
                check(cqs.iter().all(|cq| self.cqs.contains(cq)), "CQ")?;
                let has_srq = qp.flags.contains(QpFlags::SHARED_RECEIVES);
                check(!has_srq || self.srqs.contains(&qp.srq.into()), "SRQ")?;
                keep(&mut self.qps, control.create_qp(qp)?.get())
            }
            ObjectCall::ModifyQp(Raw(change)) => {
                self.own(change.qpn)?;
                json!(control.modify_qp(&change)?)
            }
            ObjectCall::ConnectQp(Raw(change)) => {
                self.own(change.qpn)?;
                json!(control.connect_qp(&change)?)
            }
            ObjectCall::QueryQp(Raw(qpn)) => {
                let (state, fault) = control.query_qp(self.own(qpn)?)?;
                json!((state as u8, fault.map_or(0, |fault| fault as u8)))
            }
            ObjectCall::SetCongestion(Raw(qpn), selection) => {
                json!(control.set_congestion(self.own(qpn)?, selection)?)
            }
            ObjectCall::DestroyQp(Raw(qpn)) => {
                check(self.qps.remove(&qpn.get()), "QP")?;
                json!(control.destroy_qp(qpn))
            }
            ObjectCall::DeregisterMr(Raw(key)) => {
                let is_window = self.windows.contains(&key.get());
                let keys = if is_window { &mut self.windows } else { &mut self.keys };
                check(keys.contains(&key.get()), "key")?;
                json!(control.deregister_mr(key) && keys.remove(&key.get()))
            }
            ObjectCall::DestroyCq(cq) => {
                check(self.cqs.remove(&cq), "CQ")?;
                json!(control.destroy_cq(cq))
            }
            ObjectCall::FreePd(pd) => {
                check(self.pds.remove(&pd), "PD")?;
                json!(control.free_pd(pd))
            }
        })
    }

    /// Frees one thing, so that other clients are served in between, and says whether there was
    /// any. Each goes before what it uses, and memory goes last, when nothing can reach it.
    pub fn free_one(&mut self, control: &Control) -> Result<bool> {
        if let Some(qpn) = self.qps.pop_first() {
            control.destroy_qp(Qpn::new(qpn));
        } else if let Some(srq) = self.srqs.pop_first() {
            control.destroy_srq(srq);
        } else if let Some(key) = self.windows.pop_first().or_else(|| self.keys.pop_first()) {
            control.deregister_mr(Key::new(key));
        } else if let Some(cq) = self.cqs.pop_first() {
            control.destroy_cq(cq);
        } else if let Some(pd) = self.pds.pop_first() {
            control.free_pd(pd);
        } else if let Some((iova, size)) = self.ranges.pop_first() {
            control.dma()?.reclaim(iova, size);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    pub fn is_subject_of(&self, event: &AsyncEvent) -> bool {
        match event.subject() {
            EventSubject::Qp(qpn) => self.has_qp(qpn),
            EventSubject::Cq(cq) => self.cqs.contains(&cq),
            EventSubject::Srq(srq) => self.srqs.contains(&srq),
        }
    }

    /// Whether one of its CQs raises this vector.
    pub fn uses_vector(&self, vector: u32) -> bool {
        self.cqs.iter().any(|&cq| vector_of(cq) == vector)
    }

    pub fn has_qp(&self, qpn: Qpn) -> bool {
        self.qps.contains(&qpn.get())
    }

    pub fn has_qps(&self) -> bool {
        !self.qps.is_empty()
    }

    fn own(&self, qpn: Qpn) -> Result<Qpn> {
        check(self.has_qp(qpn), "QP").map(|()| qpn)
    }
}

fn keep(numbers: &mut BTreeSet<u32>, new: u32) -> Value {
    numbers.insert(new);
    new.into()
}

fn check(is_held: bool, what: &str) -> Result<()> {
    if is_held { Ok(()) } else { Err(Error::Invalid(format!("that {what} is not this process's"))) }
}
