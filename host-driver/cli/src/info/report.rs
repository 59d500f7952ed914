//! Gathers what `info` shows, by reading the BAR alone, so that it works beside any owner.

use std::fmt;
use std::mem::offset_of;
use std::time::{Duration, Instant};

use ferronic::FirmwareVersion;
use ferronic::flash::Stage;
use ferronic::vfio::{Address, Monitor};
use ferronic_bindings::host::bar::{self, Counter};
use ferronic_bindings::host::status::{self, DRIVER_MADS, DriverMads, Status, Tally};
use ferronic_bindings::host::{ABI_VERSION, limits};
use heck::ToSnakeCase;
use serde::Serialize;
use zerocopy::{FromZeros, IntoBytes};

/// How long firmware may take to start after the reset that opening or closing a card brings.
const START_TIMEOUT: Duration = Duration::from_secs(3);

/// The tallies that count a MAD as lost, each with its name among the drops.
const MAD_DROPS: [(&str, Tally); 7] = [
    ("no_slot", Tally::MadNoSlot),
    ("overload", Tally::MadOverload),
    ("reply_no_slot", Tally::MadReplyNoSlot),
    ("unmatched", Tally::MadUnmatched),
    ("malformed", Tally::MadMalformed),
    ("timeout", Tally::MadTimeouts),
    ("backlog_timeout", Tally::MadBacklogTimeouts),
];

/// The fields are the keys of the JSON.
#[derive(Serialize)]
pub struct Report {
    pub device: String,
    pub owner_pid: Option<u32>,
    pub users: Vec<ferronic::vfio::User>,
    pub hardware_version: u32,
    pub harts: u32,
    pub mac: String,
    pub uptime_ns: u64,
    pub state: State,
    pub firmware: Option<Firmware>,
    pub crashes: Vec<Crash>,
    pub limits: Table,
    pub counters: Table,
    pub tallies: Option<Table>,
    pub mad_slots: Option<Table>,
    pub mad_drops: Option<Table>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Halted,
    NoFirmware,
    Starting,
    Running,
    Crashed,
    OtherAbi,
}

#[derive(Serialize)]
pub struct Firmware {
    pub version: String,
    pub abi: u32,
    pub build_id: String,
}

#[derive(Serialize)]
pub struct Crash {
    pub hart: usize,
    pub message: String,
}

pub struct Table(pub Vec<Row>);

pub struct Row {
    pub name: String,
    pub value: u64,
    pub meaning: &'static str,
}

impl Report {
    pub fn read(address: &Address, card: &mut Monitor) -> anyhow::Result<Self> {
        let hardware_version = word(card, bar::HARDWARE)?;
        anyhow::ensure!(
            hardware_version == bar::HARDWARE_VERSION,
            "{address} is hardware version {hardware_version}, and this release knows version {}; \
             use the release that its bitstream came from",
            bar::HARDWARE_VERSION
        );
        let harts = word(card, bar::HARTS)?.clamp(1, limits::MAX_HARTS);
        let state = settled_state(card, harts)?;
        let mac = wide(card, bar::MAC)?.to_be_bytes().map(|octet| format!("{octet:02x}"));
        let counter = |counter: &Counter| {
            let value = wide(card, bar::COUNTERS + 8 * *counter as u32)?;
            Ok(row(counter.name(), value, counter.description()))
        };
        let counters = Table(Counter::ALL.iter().map(counter).collect::<ferronic::Result<_>>()?);
        let mut report = Self {
            device: address.to_string(),
            owner_pid: card.owner(),
            users: ferronic::vfio::users(address),
            hardware_version,
            harts,
            mac: mac[2..].join(":"),
            uptime_ns: wide(card, bar::TIME)?.saturating_mul(bar::TIME_NS.into()),
            state,
            firmware: None,
            crashes: Vec::new(),
            limits: limits(),
            counters,
            tallies: None,
            mad_slots: None,
            mad_drops: None,
        };
        if matches!(state, State::Running | State::Crashed) {
            let mut words = [0; size_of::<DriverMads>() / 4];
            card.read_words(DRIVER_MADS, &mut words)?;
            let crashed = word(card, bar::CRASHED)?;
            report.add_status(&read_status(card)?, zerocopy::transmute!(words), crashed);
        }
        Ok(report)
    }

    fn add_status(&mut self, status: &Status, driver: DriverMads, crashed: u32) {
        self.firmware = Some(Firmware {
            version: FirmwareVersion::from_raw(status.version).to_string(),
            abi: status.abi,
            build_id: format!("{:08x}", status.build_id),
        });
        // A hart that crashes early enough has not written its ABI version yet.
        if ![ABI_VERSION, 0].contains(&status.abi) {
            self.state = State::OtherAbi;
            return;
        }
        let harts = 0..self.harts as usize;
        let crashed = harts.clone().filter(|hart| crashed >> hart & 1 != 0);
        self.crashes =
            crashed.map(|hart| Crash { hart, message: describe(&status.crashes[hart]) }).collect();

        let tally = |tally: &Tally| {
            let counts = harts.clone().map(|hart| u64::from(status.tallies[hart][*tally as usize]));
            row(tally.name(), counts.sum::<u64>(), tally.description())
        };
        self.tallies = Some(Table(Tally::ALL.iter().map(tally).collect()));
        let backlog = status.mad.backlog.saturating_add(driver.backlog);
        self.mad_slots = Some(Table(vec![
            row("free", status.mad.free, "Receives on QP1 that any MAD may take."),
            row("reserved", status.mad.reserved, "Receives held for replies."),
            row("backlog", backlog, "Sends that wait for a slot, in the card or in the host."),
        ]));
        let in_card = MAD_DROPS.map(|(name, cause)| Row { name: name.into(), ..tally(&cause) });
        let in_host = [
            row("host_backlog_timeout", driver.expired, "The same, while they waited in the host."),
            row("host_backlog_full", driver.refused, "Sends refused because too many waited."),
            row("host_unread", driver.unread, "Unsolicited MADs that no agent took."),
        ];
        self.mad_drops = Some(Table(in_card.into_iter().chain(in_host).collect()));
    }
}

fn settled_state(card: &mut Monitor, harts: u32) -> ferronic::Result<State> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        match Stage::from_raw(word(card, bar::BOOT)? as u8) {
            Some(Stage::Halted) => return Ok(State::Halted),
            Some(Stage::Service) => return Ok(State::NoFirmware),
            // What an image on trial does is for the boot ROM to judge.
            Some(Stage::Trial) => {}
            _ if word(card, bar::CRASHED)? != 0 => return Ok(State::Crashed),
            _ if word(card, bar::READY)?.count_ones() == harts => return Ok(State::Running),
            _ => {}
        }
        if Instant::now() > deadline {
            return Ok(State::Starting);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The status page without its long ring of events, which belongs to the owner.
fn read_status(card: &mut Monitor) -> ferronic::Result<Status> {
    let mut words = [0; offset_of!(Status, events) / 4];
    card.read_words(bar::STATUS, &mut words)?;
    let mut status = Status::new_zeroed();
    status.as_mut_bytes()[..size_of_val(&words)].copy_from_slice(words.as_bytes());
    Ok(status)
}

fn word(card: &mut Monitor, offset: u32) -> ferronic::Result<u32> {
    let mut word = [0];
    card.read_words(offset, &mut word).map(|()| word[0])
}

/// Reads a 64-bit register, again if its low word carried into the high one meanwhile.
fn wide(card: &mut Monitor, offset: u32) -> ferronic::Result<u64> {
    loop {
        let (high, mut words) = (word(card, offset + 4)?, [0; 2]);
        card.read_words(offset, &mut words)?;
        if words[1] == high {
            return Ok(u64::from(high) << 32 | u64::from(words[0]));
        }
    }
}

fn describe(crash: &status::Crash) -> String {
    let status::Crash { line, cause, pc, value, file } = crash;
    if *line == 0 {
        return format!("trap with mcause {cause:#x} at pc {pc:#x}, mtval {value:#x}");
    }
    let file = file.split(|&byte| byte == 0).next().unwrap_or_default();
    format!("panic at {}:{line}", file.escape_ascii())
}

fn limits() -> Table {
    Table(vec![
        row("qps", limits::MAX_QPS, "Queue pairs, of which the card keeps two."),
        row("cqs", limits::MAX_CQS, "Completion queues."),
        row("pds", limits::MAX_PDS, "Protection domains."),
        row("srqs", limits::MAX_SRQS, "Shared receive queues."),
        row("mrs", limits::MAX_MRS, "Memory regions and windows."),
        row("queue_entries", 1u32 << limits::MAX_QUEUE_LOG, "Entries in one work queue."),
        row("cq_entries", 1u32 << limits::MAX_CQ_LOG, "Entries in one completion queue."),
        row("sges", limits::MAX_SGES, "Scatter/gather entries of one work request."),
        row("inline_bytes", limits::MAX_INLINE, "Bytes that a work request can carry itself."),
        row("message_bytes", limits::MAX_MESSAGE, "Bytes in one message."),
        row("reads", limits::MAX_READS, "READs in flight on one queue pair."),
        row("vectors", limits::VECTORS, "Interrupt vectors."),
    ])
}

fn row(name: &str, value: impl Into<u64>, meaning: &'static str) -> Row {
    Row { name: name.to_snake_case(), value: value.into(), meaning }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Halted => "halted; any command that uses the card starts it",
            Self::NoFirmware => "none is running; see `ferronic flash status`",
            Self::Starting => "has not finished starting; see `ferronic log`",
            Self::Running => "running",
            Self::Crashed => "crashed; see `ferronic log`",
            Self::OtherAbi => "this release cannot read the rest of its status",
        })
    }
}
