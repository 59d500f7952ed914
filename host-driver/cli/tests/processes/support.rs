//! Starts the program, and makes sure that no test waits for ever or leaves a process behind.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferronic::{Card, Device};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ferronic");
/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for `ready` to give a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs the program to its end.
pub fn run(arguments: &[&str]) -> Outcome {
    Process::start(arguments).wait()
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The stdout of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }

    #[track_caller]
    pub fn assert_failure(self, status: i32, message: &str) {
        assert!(self.status == Some(status) && self.stderr.contains(message), "{self:#?}");
    }
}

/// A run of the program, which is killed when this is dropped.
pub struct Process {
    child: Child,
    output: TempDir,
}

impl Process {
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_with_stdout(arguments, None)
    }

    pub fn start_with_stdout(arguments: &[&str], stdout: Option<Stdio>) -> Self {
        Self::spawn(Command::new(PROGRAM).args(arguments), stdout)
    }

    pub fn spawn(command: &mut Command, stdout: Option<Stdio>) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        command.stdin(Stdio::null()).stderr(file("stderr"));
        command.stdout(stdout.unwrap_or(file("stdout").into()));
        Self { child: command.spawn().unwrap(), output }
    }

    /// Starts a server, and waits until it says that it is ready.
    pub fn serving(arguments: &[&str]) -> Self {
        Self::start(arguments).ready()
    }

    pub fn ready(mut self) -> Self {
        eventually("`ready`", || {
            assert!(self.is_running(), "it ended: {}", self.stderr());
            self.stdout().lines().any(|line| line == "ready").then_some(())
        });
        self
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What its descriptors lead to.
    pub fn open_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap();
        entries.filter_map(|entry| entry.ok()?.path().read_link().ok()).collect()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(self.output.path().join("stdout")).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.output.path().join("stderr")).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stop(&mut self, signal: Signal) -> Outcome {
        self.signal(signal);
        self.wait()
    }

    pub fn wait(&mut self) -> Outcome {
        let status = eventually("the program to end", || self.child.try_wait().unwrap());
        Outcome { status: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        if std::thread::panicking() {
            eprintln!("stderr of process {}:\n{}", self.id(), self.stderr());
        }
    }
}

/// `ferronic sim`, in a folder of its own. Booting from flash is slow, and has tests of its own.
pub struct Sim {
    pub process: Process,
    pub folder: TempDir,
}

impl Sim {
    pub fn start(flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let dir = folder.path().to_str().unwrap();
        let arguments = [&["sim", "--no-flash", "--dir", dir], flags].concat();
        Self { process: Process::serving(&arguments), folder }
    }

    pub fn with_one_card() -> Self {
        Self::start(&["--cards", "1"])
    }

    /// A path in the simulator's folder.
    pub fn path(&self, name: &str) -> String {
        PathBuf::from_iter([self.folder.path(), name.as_ref()]).to_str().unwrap().into()
    }

    /// What `--device` takes for a card.
    pub fn card(&self, card: u8) -> String {
        self.path(&format!("card{card}.sock"))
    }

    pub fn info(&self, card: u8) -> Value {
        run(&["info", "--json", "--device", &self.card(card)]).json()
    }

    pub fn device(&self, card: u8) -> ferronic::Result<Arc<dyn Device>> {
        ferronic::vfio::open(&self.card(card).parse()?)
    }

    /// Makes the test's own process the owner of a card.
    pub fn claim(&self, card: u8) -> ferronic::Result<Arc<dyn Device>> {
        self.device(card).and_then(|device| device.claim().map(|()| device))
    }

    /// Opens a card for the test's own process, with the address 192.0.2.(card + 1).
    pub fn open(&self, card: u8) -> Card {
        let opened = Card::open(self.device(card).unwrap(), None).unwrap();
        opened.set_address([192, 0, 2, card + 1].into()).unwrap();
        opened
    }
}
