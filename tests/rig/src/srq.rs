//! A raw host's shared receive queues.

use std::cell::Cell;
use std::rc::Rc;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::command::{ArmSrq, CreateSrq, Opcode, Transport};
use ferronic_bindings::host::work::Sge;

use crate::{Grant, Host, PD, Qp, Shape, work};

/// A shared receive queue.
pub struct Srq {
    /// Its host.
    pub host: Rc<Host>,
    /// How it was made.
    pub arguments: CreateSrq,
    /// WQEs ever posted.
    pub posted: Cell<u32>,
}

impl Srq {
    /// A narrow one with 16 entries, in the protection domain of the queue pairs.
    pub fn new(host: &Rc<Host>) -> Self {
        Self::with(host, PD, 4, false)
    }

    /// Any other.
    pub fn with(host: &Rc<Host>, pd: u16, entries_log: u8, is_wide: bool) -> Self {
        let arguments = CreateSrq {
            iova: host.lend(work::receive(&[], is_wide).len() << entries_log, Grant::Read),
            pd: pd.into(),
            srq: host.new_srq_number(),
            entries_log,
            is_wide: is_wide.into(),
            reserved: 0,
        };
        host.command(Opcode::CreateSrq, &arguments);
        Self { host: host.clone(), arguments, posted: host.machine.first_index().into() }
    }

    /// Its number.
    pub fn number(&self) -> u32 {
        self.arguments.srq.into()
    }

    /// A new queue pair that takes its receives from here.
    pub fn qp(&self, transport: Transport) -> Qp {
        Qp::shaped(&self.host, transport, Shape { srq: Some(self), ..Shape::default() })
    }

    /// Posts a receive.
    pub fn post(&self, sges: &[Sge]) {
        let CreateSrq { iova, entries_log, is_wide, .. } = self.arguments;
        self.host.push(iova, entries_log, &self.posted, &work::receive(sges, is_wide != 0));
        self.ring(self.posted.get());
    }

    /// Writes its doorbell.
    pub fn ring(&self, value: u32) {
        self.host.write(bar::SRQ_DOORBELLS + 4 * self.number(), value);
    }

    /// Arms its limit, or with zero disarms it.
    pub fn arm(&self, limit: u32) {
        self.host.command(Opcode::ArmSrq, &ArmSrq { srq: self.number(), limit });
    }

    /// The limit that is armed, or zero.
    pub fn limit(&self) -> u32 {
        self.host.command(Opcode::QuerySrq, &self.number())[0]
    }

    /// Destroys it. From then on, touching its ring is a stray access.
    pub fn destroy(&self) {
        self.host.command(Opcode::DestroySrq, &self.number());
        self.host.memory.revoke(self.arguments.iova);
    }
}
