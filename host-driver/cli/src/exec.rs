//! `ferronic exec`: becomes a libibverbs program, with our library in the place of rdma-core's.

mod store;
mod sysfs;
mod unopened;

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path;
use std::process::Command;

use anyhow::{Context, Result};
use ferronic::vfio::{Address, Monitor};
use ferronic_bindings::host::bar;
use ferronic_bindings::host::boot::Stage;

use self::store::Store;
use self::sysfs::Tree;
use self::unopened::Notice;
use crate::flags::{self, Attachment, NetworkFlags};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/verbs.so"));
const SONAME: &str = "libibverbs.so.1";
/// The loader sees that these are the same file, and loads it once.
const ALIASES: [&str; 3] = ["libibverbs.so", "librdmacm.so.1", "librdmacm.so"];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    network: NetworkFlags,
    /// The program, and its own arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(Arguments { network, command }: Arguments) -> Result<()> {
    let (mut cards, mut tree) = (String::new(), Tree::default());
    for (index, card) in network.cards()?.into_iter().enumerate() {
        let Attachment { device, ip, gateway, vlan } = card;
        match network.cc {
            // Only the firmware can tell a mistake, which should not wait for the program's first call.
            Some(_) => drop(network.with_defaults(flags::open(device)?)?),
            None => start_firmware(device)?,
        }
        let interface = sysfs::interface_with(ip.addr());
        tree.add_card(index, &card, network.mtu, interface.as_deref())?;
        // The program may change its folder.
        let device = match device {
            Address::Socket(socket) => path::absolute(socket)?.display().to_string(),
            _ => device.to_string(),
        };
        let choices =
            [word(gateway), word(vlan), word(network.tos), word(network.cc), word(interface)];
        cards += &format!("{ip} {} {} {device}\n", network.mtu, choices.join(" "));
    }

    let store = Store::open()?;
    let libraries = store.folder(concat!("lib-", env!("VERBS_HASH")));
    libraries.write(SONAME, LIBRARY)?;
    ALIASES.iter().try_for_each(|alias| libraries.link(alias, SONAME))?;
    let root = tree.write(&store)?;

    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).env("FERRONIC_CARDS", cards).env("FERRONIC_ROOT", root);
    if log::log_enabled!(log::Level::Debug) {
        program.env("FERRONIC_LOG", log::max_level().as_str());
    }
    // What the user has preloaded stays first, as a sanitizer's library must.
    extend(&mut program, "LD_PRELOAD", libraries.path().join(SONAME), Place::Last);
    extend(&mut program, "LD_LIBRARY_PATH", libraries.path(), Place::First);
    extend(&mut program, "ASAN_OPTIONS", "verify_asan_link_order=0", Place::First);

    let notice = Notice::post(&store, &command[0])?;
    let cause = program.env("FERRONIC_UNOPENED", notice.variable()).exec();
    Err(cause).with_context(|| format!("cannot run {}", command[0].display()))
}

/// A value in `FERRONIC_CARDS`, which is empty if there is none.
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

enum Place {
    First,
    Last,
}

/// Adds an item to a variable that lists them with colons.
fn extend(program: &mut Command, variable: &str, item: impl AsRef<OsStr>, place: Place) {
    let theirs = env::var_os(variable).filter(|list| !list.is_empty());
    let mut items: Vec<_> = theirs.as_deref().into_iter().chain([item.as_ref()]).collect();
    if matches!(place, Place::First) {
        items.reverse();
    }
    program.env(variable, items.join(OsStr::new(":")));
}
