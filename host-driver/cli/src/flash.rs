//! `ferronic flash`: a card's firmware and MAC address, in its flash.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ferronic::flash::{Flash, FlashStatus, Progress, Slot, Stage};
use ferronic::vfio::{self, Address, Monitor};
use ferronic_bindings::host::{ABI_VERSION, bar};
use heck::ToSnakeCase;
use macaddr::MacAddr6;
use serde_json::json;

use crate::flags::CardFlags;
use crate::{image, output};

/// How long `status` waits for a card that is booting, before it says that it is.
const BOOT_PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write an image to the idle slot, read it back, and boot it on trial
    Write {
        /// The image, such as target/firmware/ferronic.img; `ferronic image` writes one too
        image: PathBuf,
        #[command(flatten)]
        card: CardFlags,
    },
    /// Show what each slot holds, and which one the card runs
    Status(CardFlags),
    /// Boot the image in the other slot from now on
    Rollback(CardFlags),
    /// Store the card's MAC address
    Mac {
        /// The address, such as 02:fe:00:00:00:01
        #[arg(value_parser = unicast)]
        address: [u8; 6],
        #[command(flatten)]
        card: CardFlags,
    },
}

pub fn run(Arguments { action }: Arguments) -> anyhow::Result<()> {
    match action {
        Action::Write { image, card } => change(&card, |address| write(address, &image)),
        Action::Rollback(card) => change(&card, |address| Ok(open(address)?.rollback()?)),
        Action::Mac { address: mac, card } => {
            change(&card, |address| Ok(open(address)?.set_mac(mac)?))
        }
        Action::Status(card) => card.devices()?.iter().try_for_each(|address| {
            print(address, &settled_status(address)?, card.json);
            Ok(())
        }),
    }
}

fn open(address: &Address) -> ferronic::Result<Flash> {
    Flash::open(vfio::open(address)?)
}

fn change(
    card: &CardFlags,
    action: impl FnOnce(&Address) -> anyhow::Result<FlashStatus>,
) -> anyhow::Result<()> {
    let address = card.only_device()?;
    print(address, &action(address)?, card.json);
    Ok(())
}

fn write(address: &Address, path: &Path) -> anyhow::Result<FlashStatus> {
    let image = image::read(path)?;
    let flash = open(address)?;
    // An image for other hardware is refused below.
    if image.abi() != ABI_VERSION && image.hardware() == bar::HARDWARE_VERSION {
        log::warn!(
            "the image has ABI version {}, and this program {ABI_VERSION}: to use the card, \
             update ferronic too",
            image.abi()
        );
    }
    let bar = output::progress("erasing", image.to_bytes().len() as u64);
    let show = |label: &'static str, bytes: usize| {
        if bar.message() != label {
            log::debug!("{label}");
            bar.set_message(label);
            bar.reset();
        }
        bar.set_position(bytes as u64);
    };
    Ok(flash.write(&image, |progress| match progress {
        Progress::Written(bytes) => show("writing", bytes),
        Progress::Verified(bytes) => show("reading back", bytes),
        Progress::Trying => bar.set_message("booting it on trial"),
        _ => bar.tick(),
    })?)
}

fn settled_status(address: &Address) -> ferronic::Result<FlashStatus> {
    let (name, mut card) = (address.to_string(), Monitor::open(address)?);
    let deadline = Instant::now() + BOOT_PATIENCE;
    loop {
        let status = FlashStatus::read(&name, |offset, words| card.read_words(offset, words))?;
        if !matches!(status.stage, Stage::Booting | Stage::Trial) || Instant::now() > deadline {
            return Ok(status);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn print(address: &Address, status: &FlashStatus, as_json: bool) {
    if !as_json {
        return say!("{address}: {status}");
    }
    let slot = |Slot { name, state, image, .. }: &Slot| {
        let firmware = image.map(|image| {
            let (version, build_id) = (image.version.to_string(), format!("{:08x}", image.build_id));
            json!({ "version": version, "abi": image.abi, "build_id": build_id, "bytes": image.bytes })
        });
        json!({ "slot": name, "state": state.name().to_snake_case(), "firmware": firmware })
    };
    output::json(&json!({
        "device": address.to_string(),
        "stage": status.stage.name().to_snake_case(),
        "running": status.running.map(|slot| status.slots[slot].name),
        "rolled_back": status.rolled_back_from().is_some(),
        "message": status.outcome(),
        "slots": status.slots.each_ref().map(slot),
        "mac": MacAddr6::from(status.mac).to_string().to_lowercase(),
        "mac_in_flash": status.mac_in_flash,
        "fault": status.fault.map(|fault| fault.description()),
        "layout": status.layout,
    }));
}

fn unicast(text: &str) -> Result<[u8; 6], &'static str> {
    let mac = text.parse::<MacAddr6>().ok().filter(|mac| mac.is_unicast() && !mac.is_nil());
    mac.map(MacAddr6::into_array).ok_or("give a unicast MAC address, such as 02:fe:00:00:00:01")
}
