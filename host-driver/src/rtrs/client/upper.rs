//! What a layer such as RNBD needs in order to keep state of its own on the server.
//!
//! A path that connects may have met a server which has restarted, or which has dropped the session
//! and begun it anew. So that layer can have the user's requests held back until it has spoken to
//! the server again.

use super::ledger::Owner;
use super::{Client, Phase, Request};
use crate::{Error, Result};

pub(super) struct Gate {
    /// The user's requests leave for as long as the count of joins is this.
    admitted: u64,
    /// Why the layer has not been able to open the gate.
    pub refusal: Option<Error>,
}

impl Client {
    /// How often a path has connected.
    pub(crate) fn joins(&self) -> u64 {
        self.joins
    }

    /// The user's requests that are unfinished, or whose end has not been taken.
    pub(crate) fn outstanding(&self) -> usize {
        self.unfinished() + self.finished.len()
    }

    pub(crate) fn is_admitted(&self) -> bool {
        self.gate.as_ref().is_none_or(|gate| gate.admitted == self.joins)
    }

    /// Lets the user's requests leave until a path connects after the first `joins`. `amend` may edit
    /// the message of each one that is unfinished.
    pub(crate) fn admit(&mut self, joins: u64, amend: impl Fn(&mut [u8])) {
        self.gate = Some(Gate { admitted: joins, refusal: None });
        self.ledger.amend(amend);
    }

    /// Gives the cause for requests that wait in vain to be admitted.
    pub(crate) fn refuse(&mut self, refusal: Error) {
        if let Some(gate) = &mut self.gate {
            gate.refusal = Some(refusal);
        }
    }

    /// Sends a request of the layer itself, ahead of the user's. It has one at a time.
    pub(crate) fn control(&mut self, request: Request) -> Result<()> {
        self.check(&request).map(|()| self.ledger.submit(Owner::Control, request.management()))
    }

    pub(crate) fn take_control_result(&mut self) -> Option<Result<()>> {
        self.control_result.take()
    }

    /// The error for a reply that breaks the layer's protocol.
    pub(crate) fn violation(&self, problem: &str) -> Error {
        Error::protocol(self.paths[0].server, problem)
    }

    /// Closes the session, and fails its requests with `cause`.
    pub(crate) fn abort(&mut self, cause: Error) {
        if !matches!(self.phase, Phase::Closing(_)) {
            self.phase = Phase::Closing(Vec::new());
            self.end(&self.paths[0].blame(cause));
        }
    }
}
