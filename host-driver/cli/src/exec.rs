//! `ferronic exec`: becomes a libibverbs program, with our library in front of rdma-core's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ferronic::vfio::{Address, Monitor};
use ferronic_bindings::host::bar;
use ferronic_bindings::host::boot::Stage;

use crate::flags::{self, Attachment, NetworkFlags};

const LIBRARY: &str = "libferronic_verbs.so";
/// Where it is, seen from this program's folder: in a build, and in an installation.
const FOLDERS: [&str; 2] = ["", "../lib/ferronic"];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    network: NetworkFlags,
    /// The program, and its own arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(Arguments { network, command }: Arguments) -> Result<()> {
    let mut cards = String::new();
    for Attachment { device, ip, gateway, vlan } in network.cards()? {
        match network.cc {
            // Only the firmware can tell a mistake, which should not wait for the program's first call.
            Some(_) => drop(network.with_defaults(flags::open(device)?)?),
            None => start_firmware(device)?,
        }
        // The program may change its folder.
        let device = match device {
            Address::Socket(socket) => path::absolute(socket)?.display().to_string(),
            _ => device.to_string(),
        };
        let choices = [word(gateway), word(vlan), word(network.tos), word(network.cc)].join(" ");
        cards += &format!("{ip} {} {choices} {device}\n", network.mtu);
    }
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).env("FERRONIC_CARDS", cards);
    if log::log_enabled!(log::Level::Debug) {
        program.env("FERRONIC_LOG", log::max_level().as_str());
    }
    let folder = library_folder()?;
    // LD_PRELOAD cannot hold a space, and LD_LIBRARY_PATH can.
    if folder.as_os_str().as_encoded_bytes().contains(&b' ') {
        append(&mut program, "LD_LIBRARY_PATH", folder.as_ref());
        append(&mut program, "LD_PRELOAD", LIBRARY.as_ref());
    } else {
        append(&mut program, "LD_PRELOAD", folder.join(LIBRARY).as_ref());
    }
    Err(program.exec()).with_context(|| format!("cannot run {}", command[0].display()))
}

/// A flag's value in `FERRONIC_CARDS`, which is empty if it was not given.
fn word(value: Option<impl ToString>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

/// The library holds no firmware for a card with a blank flash. A running card is left alone.
fn start_firmware(address: &Address) -> Result<()> {
    let mut stage = [0];
    Monitor::open(address)?.read_words(bar::BOOT, &mut stage)?;
    if !matches!(Stage::from_raw(stage[0] as u8), Some(Stage::Flashed | Stage::Loaded)) {
        flags::open(address)?;
    }
    Ok(())
}

fn library_folder() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let folders = FOLDERS.map(|folder| program.with_file_name(folder));
    let [first, second] = folders.each_ref().map(|folder| folder.display());
    folders.iter().find(|folder| folder.join(LIBRARY).exists()).cloned().with_context(|| {
        format!("{LIBRARY} is in neither {first} nor {second}; `make` builds it in target/release")
    })
}

/// What the user has put there stays first, as a sanitizer's library must.
fn append(program: &mut Command, variable: &str, item: &OsStr) {
    let theirs = env::var_os(variable).filter(|list| !list.is_empty());
    let items: Vec<_> = theirs.as_deref().into_iter().chain([item]).collect();
    program.env(variable, items.join(OsStr::new(":")));
}
