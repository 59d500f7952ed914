//! A clean stop on SIGINT and SIGTERM.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level::pipe};

/// Turns the first SIGINT or SIGTERM into a request. A second one ends the process as usual.
pub struct Stop {
    requested: Arc<AtomicBool>,
    readable: UnixStream,
}

impl Stop {
    /// A server calls this before it says that it is ready.
    pub fn on_signals() -> anyhow::Result<Self> {
        Self::register().context("cannot handle signals")
    }

    fn register() -> std::io::Result<Self> {
        let requested = Arc::new(AtomicBool::new(false));
        let (readable, writer) = UnixStream::pair()?;
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, requested.clone())?;
            flag::register(signal, requested.clone())?;
            pipe::register(signal, writer.try_clone()?)?;
        }
        Ok(Self { requested, readable })
    }

    pub fn is_requested(&self) -> bool {
        self.requested.load(Ordering::Relaxed)
    }

    /// Becomes readable with the request, for a loop that sleeps in `poll`.
    pub fn socket(&self) -> &UnixStream {
        &self.readable
    }
}
