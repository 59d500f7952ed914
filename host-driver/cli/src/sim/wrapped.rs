//! `ferronic sim -- COMMAND`: cards for as long as one command runs, and the evidence if it fails.

use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{self, Path};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Arguments, socket_of};
use crate::environment::{DEVICE, IP};
use crate::stop::Stop;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A command that outlasts SIGTERM by this long is killed.
const PATIENCE: Duration = Duration::from_secs(10);

/// The command has failed, and this program ends with its status.
#[derive(Debug)]
pub struct Failed(pub u8);

impl std::fmt::Display for Failed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the command ended with status {}", self.0)
    }
}

impl std::error::Error for Failed {}

pub fn run(arguments: &Arguments, stop: &Stop) -> Result<()> {
    let scratch = TempDir::with_prefix("ferronic-").context("cannot make a temporary folder")?;
    // The command may change its own folder.
    let folder = path::absolute(arguments.dir.as_deref().unwrap_or(scratch.path()))?;
    let mut server = arguments.bind(&folder)?;
    let child = start(arguments, &folder)?;

    let (has_ended, ends) = UnixStream::pair()?;
    let must_end = AtomicBool::new(false);
    let outcome = thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let _hangs_up = ends;
            watch(child, || stop.is_requested() || must_end.load(Ordering::Relaxed))
        });
        // An assertion in the RTL panics, and the command would then wait for its cards for ever.
        let served = catch_unwind(AssertUnwindSafe(|| {
            server.run_for_test(&has_ended).inspect_err(|_| {
                must_end.store(true, Ordering::Relaxed);
                // The command may need its cards to end cleanly.
                server.run(&has_ended).ok();
            })
        }));
        must_end.store(true, Ordering::Relaxed);
        let status = watcher.join().expect("waiting does not panic")?;
        served.map_err(|_| anyhow!("the simulator has failed"))??;
        match status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) {
            0 => Ok(()),
            code => Err(Failed(code as u8).into()),
        }
    });
    if outcome.is_err() {
        match server.keep_evidence() {
            Ok(kept) => log::info!("the capture and the firmware logs are in {}", kept.display()),
            Err(error) => log::warn!("the capture and the firmware logs are lost: {error}"),
        }
    }
    outcome
}

fn start(arguments: &Arguments, folder: &Path) -> Result<Child> {
    let (program, rest) =
        arguments.command.split_first().expect("the parser asks for a command or --dir");
    let mut command = Command::new(program);
    command.args(rest).env("FERRONIC_SIM_DIR", folder);
    for card in 0..arguments.cards {
        let (device, ip) = (socket_of(folder, card), format!("192.0.2.{}/24", card + 1));
        command.env(format!("{DEVICE}_{card}"), &device).env(format!("{IP}_{card}"), &ip);
        if card == 0 {
            command.env(DEVICE, device).env(IP, ip);
        }
    }
    command.spawn().with_context(|| format!("cannot run {}", program.display()))
}

/// Waits for the command, and ends it once `must_end`.
fn watch(mut child: Child, must_end: impl Fn() -> bool) -> io::Result<ExitStatus> {
    let mut asked_at: Option<Instant> = None;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if asked_at.is_some_and(|time| time.elapsed() > PATIENCE) {
            child.kill()?;
        } else if asked_at.is_none() && must_end() {
            kill_process(Pid::from_child(&child), Signal::TERM)?;
            asked_at = Some(Instant::now());
        }
        thread::sleep(POLL_INTERVAL);
    }
}
