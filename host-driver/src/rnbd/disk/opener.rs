//! Opens a disk's export, and opens it again whenever a path has connected.
//!
//! That path may have met a server which no longer knows the session, and which gives the device
//! another number. A server that still knows it just repeats its answer. The user's requests wait
//! until the open, and the recovery that it may call for, have succeeded.

use std::time::Duration;

use ferronic_bindings::wire::rnbd::{
    AccessMode, Claim, Close, EXTENSION_MAGIC, Grant, Io, Kind, Open, OpenResponse, SessionInfo,
    VERSION,
};
use zerocopy::{FromBytes, IntoBytes};

use super::OpenMode;
use super::recovery::{self, Failure, Recovery};
use super::requests::Requests;
use super::target::Target;
use crate::rnbd::{ANOTHER_DISK, TURN_PASSED, name_field};
use crate::rtrs::{Buffer, Client, Foundings, Request, RequestError};
use crate::{Error, Result};

/// The pause after a server has refused to open the export again.
const RETRY: Duration = Duration::from_secs(2);
const ZEROS_BYTES: usize = 128 << 10;

pub struct Opener {
    name: String,
    mode: OpenMode,
    open: Open,
    /// Takes the server's replies, and the data of a recovery.
    memory: Buffer,
    zeros: Buffer,
    step: Step,
    /// The session's counts when the last greeting left.
    joins: u64,
    foundings: Foundings,
    /// Those foundings that a recovery has dealt with.
    recovered: Foundings,
    /// The device under its latest number, as it was first described.
    pub target: Option<Target>,
}

enum Step {
    Idle { until: Duration },
    Greeting,
    Opening,
    Recovering(Box<(Target, Recovery)>),
}

impl Opener {
    pub fn new(session: &mut Client, name: &str, mode: OpenMode) -> Result<Self> {
        let access = match mode {
            OpenMode::ReadOnly => AccessMode::ReadOnly,
            OpenMode::ReadWrite => AccessMode::ReadWrite,
            OpenMode::Migration => AccessMode::Migration,
        };
        let (header, field) = (Kind::Open.header(), name_field(name)?);
        let memory = session.alloc(recovery::MEMORY_BYTES + ZEROS_BYTES)?;
        session.admit(0, |_| {});
        Ok(Self {
            open: Open { header, access_mode: access as u8, name: field, ..Open::default() },
            zeros: memory.part(recovery::MEMORY_BYTES..memory.len()),
            memory: memory.part(0..recovery::MEMORY_BYTES),
            step: Step::Idle { until: Duration::ZERO },
            joins: 0,
            foundings: Foundings::default(),
            recovered: Foundings::default(),
            target: None,
            name: name.into(),
            mode,
        })
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.step, Step::Idle { .. })
    }

    /// Takes the next step, and returns when there will be another. An error is final.
    pub fn poll(
        &mut self,
        session: &mut Client,
        requests: &mut Requests,
        now: Duration,
    ) -> Result<Duration> {
        if requests.is_ousted {
            return Err(self.ousted());
        }
        let outcome = match &mut self.step {
            Step::Idle { .. } if session.is_admitted() => return Ok(Duration::MAX),
            Step::Idle { .. } if self.target.is_some() && !session.is_connected() => {
                return Ok(Duration::MAX);
            }
            &mut Step::Idle { until } if now < until && session.joins() == self.joins => {
                return Ok(until);
            }
            Step::Idle { .. } => return self.greet(session).map(|()| now),
            Step::Greeting | Step::Opening => match session.next_control_finished() {
                Some(finished) => finished.result,
                None => return Ok(Duration::MAX),
            },
            Step::Recovering(recovering) => {
                let (target, recovery) = &mut **recovering;
                match recovery.poll(target, &self.memory, requests, session) {
                    Some(Ok(())) => Ok(()),
                    Some(Err(Failure::Interrupted(error))) => Err(error),
                    Some(Err(failure)) => return Err(self.explain(failure)),
                    None => return Ok(Duration::MAX),
                }
            }
        };
        match (outcome, std::mem::replace(&mut self.step, Step::Idle { until: now })) {
            (Err(error), _) => self.retry(error, session, now)?,
            (Ok(()), Step::Greeting) => self.ask_to_open(session)?,
            (Ok(()), Step::Recovering(recovering)) => {
                (self.recovered, requests.lost_flush) = (self.foundings, None);
                self.admit(recovering.0, session);
            }
            (Ok(()), _) => self.accept(session, requests)?,
        }
        Ok(now)
    }

    /// Asks to close the export, which must be open.
    pub fn close(&self, session: &mut Client) -> Result<()> {
        let device = self.target.as_ref().map_or(0, |target| target.device).into();
        let close = Close { header: Kind::Close.header(), device };
        session.control(0, Request::bare(close.as_bytes()).named("close").management())
    }

    fn greet(&mut self, session: &mut Client) -> Result<()> {
        let header = Kind::SessionInfo.header();
        let hello = SessionInfo { header, version: VERSION, reserved: [0; 31] };
        let reply = self.memory.part(0..size_of::<SessionInfo>());
        (self.step, self.joins, self.foundings) =
            (Step::Greeting, session.joins(), session.foundings());
        session.control(0, Request::read(hello.as_bytes(), &reply).named("greet").management())
    }

    fn ask_to_open(&mut self, session: &mut Client) -> Result<()> {
        if Kind::of(&self.reply().to_vec()) != Some(Kind::SessionInfoResponse) {
            return Err(session.violation("did not answer the greeting of RNBD"));
        }
        let disk = self.target.as_ref().and_then(Target::identity).unwrap_or_default();
        let claim = Claim { magic: EXTENSION_MAGIC, disk, ..Claim::default() };
        let message = [self.open.as_bytes(), claim.as_bytes()].concat();
        self.step = Step::Opening;
        session.control(0, Request::read(&message, &self.reply()).named("open").management())
    }

    fn reply(&self) -> Buffer {
        self.memory.part(0..size_of::<OpenResponse>() + size_of::<Grant>())
    }

    fn accept(&mut self, session: &mut Client, requests: &mut Requests) -> Result<()> {
        let limit = session.max_io_size().unwrap_or(0);
        let mut target =
            Target::parse(&self.reply().to_vec(), limit, &self.zeros).ok_or_else(|| {
                session.violation("described the export in a way that makes no sense")
            })?;
        let recovery = match &self.target {
            None => Recovery::first(&target, self.mode, requests),
            Some(first) => {
                self.check_same(first, &target, session)?;
                target.info = first.info;
                if self.foundings == self.recovered {
                    self.admit(target, session);
                    return Ok(());
                }
                let was_unwatched = self.foundings.after_silence != self.recovered.after_silence;
                if was_unwatched && self.mode.is_writable() && !target.is_alone() {
                    return Err(self.stale(
                        "was out of reach for longer than the timeout, and its server cannot say \
                         whether another host has written it meanwhile; open it again",
                    ));
                }
                Recovery::again(&target, self.mode, requests)
            }
        };
        self.step = Step::Recovering(Box::new((target, recovery)));
        Ok(())
    }

    fn check_same(&self, first: &Target, found: &Target, session: &Client) -> Result<()> {
        let (old, new) = (first.info, found.info);
        if first.grant.is_some() != found.grant.is_some() {
            Err(self
                .stale("now has another kind of server, so it may be another disk; open it again"))
        } else if first.identity() != found.identity() {
            Err(self.another_disk())
        } else if new.can_stand_for(&old) {
            Ok(())
        } else {
            Err(session.violation(&format!(
                "now has another disk under this name: it had {} bytes in blocks of {}, and has {} \
                 in blocks of {}, or lower limits",
                old.size, old.block_size, new.size, new.block_size
            )))
        }
    }

    fn admit(&mut self, target: Target, session: &mut Client) {
        session.admit(self.joins, |message| {
            if let Ok(io) = Io::mut_from_bytes(message) {
                io.device.set(target.device);
            }
        });
        self.target = Some(target);
    }

    /// Plans another attempt, unless this one has shown that there is no hope.
    fn retry(&mut self, error: Error, session: &mut Client, now: Duration) -> Result<()> {
        match RequestError::refusal(&error) {
            // The server began the session anew while the witnesses were read.
            Some(libc::ENOTCONN) if session.joins() != self.joins => {}
            _ if self.target.is_none() => return Err(error),
            // Linux's server says the second when another host has the export open for writing.
            Some(TURN_PASSED | libc::EPERM) if self.mode.is_writable() => return Err(self.ousted()),
            Some(ANOTHER_DISK) => return Err(self.another_disk()),
            _ => session.refuse(error),
        }
        self.step = Step::Idle { until: now + RETRY };
        Ok(())
    }

    fn explain(&self, failure: Failure) -> Error {
        match failure {
            Failure::Refused(error) if RequestError::refusal(&error) == Some(TURN_PASSED) => self.ousted(),
            Failure::Refused(error) | Failure::Interrupted(error) => {
                self.stale(&format!("may have lost the writes since the last flush, and sending them again failed: {error}"))
            }
            Failure::Changed => self.stale(
                "no longer holds what it did before the reconnect: it is another disk, or another \
                 host has written it",
            ),
            Failure::Unaccounted => self.stale(
                "lacks writes that had not been flushed: its server has crashed, or another host \
                 has written it",
            ),
        }
    }

    fn ousted(&self) -> Error {
        self.stale("has been opened for writing by another session, so this one's turn is over")
    }

    fn another_disk(&self) -> Error {
        self.stale("is now the name of another disk than the one that this session opened")
    }

    fn stale(&self, problem: &str) -> Error {
        Error::Stale { name: self.name.clone(), problem: problem.into() }
    }
}
