//! A client's PDs, keys, CQs, SRQs and QPs, which the manager makes and destroys for it.

use ferronic_bindings::host::command::{
    Access, CreateQp, CreateSrq, ModifyQp, QpState, RegisterMr,
};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::ids::{Key, Qpn};
use serde::de::DeserializeOwned;

use super::Client;
use super::messages::{Call, ObjectCall, Raw};
use crate::Result;
use crate::congestion::Selection;
use crate::control::Resources;

impl Client {
    pub fn alloc_pd(&self) -> Result<u32> {
        self.make(ObjectCall::AllocPd)
    }

    pub fn free_pd(&self, number: u32) {
        self.destroy(ObjectCall::FreePd(number));
    }

    pub fn register_mr(
        &self,
        pd: u32,
        iova: u64,
        address: Option<u64>,
        length: u64,
        access: Access,
    ) -> Result<Key> {
        let access = Raw(access);
        self.make(ObjectCall::RegisterMr { pd, iova, address, length, access }).map(Key::new)
    }

    pub fn reregister_mr(&self, arguments: &RegisterMr) -> Result<()> {
        self.change(ObjectCall::ReregisterMr(Raw(*arguments)))
    }

    pub fn alloc_window(&self, pd: u32, kind: u16) -> Result<Key> {
        self.make(ObjectCall::AllocWindow { pd, kind }).map(Key::new)
    }

    /// If this fails the card may still use the key, so the client leaves.
    pub fn deregister_mr(&self, key: Key) -> bool {
        let freed = self.change(ObjectCall::DeregisterMr(Raw(key)));
        freed.map_err(|error| self.registers().fail(error)).unwrap_or(true)
    }

    pub fn create_cq(&self, iova: u64, entries_log: u8, has_timestamps: bool) -> Result<u32> {
        let number = self.make(ObjectCall::CreateCq { iova, entries_log, has_timestamps })?;
        // It must not inherit an overflow from the last CQ with this number.
        self.caller.with_inbox(|_| true, |inbox| inbox.overflowed.remove(&number))?;
        Ok(number)
    }

    pub fn resize_cq(&self, cq: u32, iova: u64, entries_log: u8) -> Result<()> {
        self.change(ObjectCall::ResizeCq { cq, iova, entries_log })
    }

    pub fn destroy_cq(&self, number: u32) {
        self.destroy(ObjectCall::DestroyCq(number));
    }

    pub fn create_srq(&self, arguments: CreateSrq) -> Result<u32> {
        self.make(ObjectCall::CreateSrq(Raw(arguments)))
    }

    pub fn arm_srq(&self, srq: u32, limit: u32) -> Result<()> {
        self.change(ObjectCall::ArmSrq { srq, limit })
    }

    pub fn query_srq(&self, srq: u32) -> Result<u32> {
        self.make(ObjectCall::QuerySrq(srq))
    }

    pub fn destroy_srq(&self, srq: u32) {
        self.destroy(ObjectCall::DestroySrq(srq));
    }

    pub fn create_qp(&self, arguments: CreateQp) -> Result<Qpn> {
        self.make(ObjectCall::CreateQp(Raw(arguments))).map(Qpn::new)
    }

    pub fn modify_qp(&self, change: &ModifyQp) -> Result<()> {
        self.change(ObjectCall::ModifyQp(Raw(*change)))
    }

    pub fn connect_qp(&self, change: &ModifyQp) -> Result<()> {
        self.change(ObjectCall::ConnectQp(Raw(*change)))
    }

    pub fn query_qp(&self, qpn: Qpn) -> Result<(QpState, Option<Fault>)> {
        let (state, fault) = self.change(ObjectCall::QueryQp(Raw(qpn)))?;
        let unknown = || self.registers().unusable(format!("a QP has the unknown state {state}"));
        Ok((QpState::from_raw(state).ok_or_else(unknown)?, Fault::from_raw(fault)))
    }

    pub fn set_congestion(&self, qpn: Qpn, selection: Option<Selection>) -> Result<()> {
        self.make(ObjectCall::SetCongestion(Raw(qpn), selection))
    }

    pub fn destroy_qp(&self, qpn: Qpn) {
        self.destroy(ObjectCall::DestroyQp(Raw(qpn)));
    }

    /// A card that has been given up holds nothing for anyone.
    pub fn resources(&self) -> Resources {
        let nothing = Resources { pds: 0, cqs: 0, qps: 0, srqs: 0, keys: 0, mapped_bytes: 0 };
        self.caller.call(Call::Resources).unwrap_or(nothing)
    }

    pub fn clear_crashes(&self) -> Result<()> {
        self.caller.call(Call::ClearCrashes)
    }

    fn make<T: DeserializeOwned>(&self, call: ObjectCall) -> Result<T> {
        self.caller.call(Call::Object(call))
    }

    /// The manager's writes take another way to the card, and must not overtake our doorbells.
    fn change<T: DeserializeOwned>(&self, call: ObjectCall) -> Result<T> {
        let registers = self.registers();
        registers.alive()?;
        registers.device().flush().map_err(|error| registers.fail(error))?;
        self.make(call)
    }

    /// If this fails the card may still use the object, so the client leaves.
    fn destroy(&self, call: ObjectCall) {
        if let Err(error) = self.change::<()>(call) {
            self.registers().fail(error);
        }
    }
}
