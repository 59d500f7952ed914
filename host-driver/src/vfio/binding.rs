//! Finding PCI cards, and handing one to `vfio-pci` or back.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::sysfs::{Function, Machine, VFIO_PCI};
use super::{Address, User, obstacles, users};
use crate::{Error, Result};

#[cfg(test)]
mod tests;

/// What Linux knows of a PCI card. Finding it out does not touch the card.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct PciCard {
    /// Its PCI address.
    pub device: String,
    /// The kernel's driver that has it.
    pub driver: Option<String>,
    /// The number of its IOMMU group.
    pub iommu_group: Option<u32>,
    /// Its PCIe link's speed and width. Line rate needs 8.0 GT/s and 16 lanes.
    pub link: Option<String>,
    /// The process that has it open. Only root sees those of other users.
    pub owner_pid: Option<u32>,
    /// What keeps this process from opening it, with the remedy.
    pub obstacle: Option<String>,
}

/// The machine's PCI cards, in the order of their addresses.
pub fn list() -> Result<Vec<PciCard>> {
    let cards = Machine::this().cards().map_err(|error| Error::os("list PCI functions", error))?;
    Ok(cards.iter().map(describe).map(unless_shared).collect())
}

/// Hands a card to `vfio-pci` until the machine restarts, and makes the user with the ID `user` the
/// owner of its IOMMU group. It needs root. A card that is bound already stays so.
pub fn bind(address: &Address, user: Option<u32>) -> Result<PciCard> {
    change(address, |card| bind_function(card, user)).map(unless_shared)
}

/// Takes a card from `vfio-pci`, and offers it to the kernel's other drivers. It needs root, and
/// refuses a card that is in use. A card that is not bound stays as it is.
pub fn unbind(address: &Address) -> Result<PciCard> {
    change(address, |card| match &users(address)[..] {
        [] => unbind_function(card),
        users => Err(obstacles::in_use_by(&User::list(users)).into()),
    })
}

/// An owner is no obstacle if it is a manager that we can join.
fn unless_shared(mut card: PciCard) -> PciCard {
    let (in_use, address) = (obstacles::in_use(card.owner_pid), Address::Pci(card.device.clone()));
    card.obstacle.take_if(|obstacle| *obstacle == in_use && !users(&address).is_empty());
    card
}

/// Why a card's driver cannot be changed, with the system's error if there was one.
#[derive(Debug)]
struct Failure {
    problem: String,
    cause: Option<io::Error>,
}

impl From<String> for Failure {
    fn from(problem: String) -> Self {
        Self { problem, cause: None }
    }
}

fn change(
    address: &Address,
    act: impl FnOnce(&Function) -> Result<(), Failure>,
) -> Result<PciCard> {
    let Address::Pci(name) = address else {
        return Err(Error::Invalid(format!(
            "`{address}` is not a PCI address, such as 3b:00.0; a simulated card needs no binding"
        )));
    };
    let card = Machine::this().function(name);
    act(&card).map_err(|Failure { problem, cause }| {
        cause.into_iter().fold(Error::unusable(name, problem), Error::caused_by)
    })?;
    Ok(describe(&card))
}

fn describe(card: &Function) -> PciCard {
    let owner_pid = card.holder();
    let ready = obstacles::check_bound(card).and_then(|()| obstacles::check_permission(card));
    let speed = card.attribute("current_link_speed").filter(|speed| speed.contains("GT/s"));
    let link = speed.zip(card.attribute("current_link_width"));
    PciCard {
        device: card.name.clone(),
        driver: card.driver(),
        iommu_group: card.group(),
        link: link.map(|(speed, lanes)| format!("{} x{lanes}", speed.trim_end_matches(" PCIe"))),
        owner_pid,
        obstacle: ready.err().or_else(|| owner_pid.map(|pid| obstacles::in_use(Some(pid)))),
    }
}

fn bind_function(card: &Function, user: Option<u32>) -> Result<(), Failure> {
    let group = obstacles::check_bindable(card)?;
    if !card.is_bound() {
        let before = card.driver_override();
        card.set_driver_override(Some(VFIO_PCI)).map_err(refused)?;
        let moved = card.leave_driver().and_then(|()| card.probe());
        if !card.is_bound() {
            // Back to the driver that it had. The first failure is the one to report.
            let _ = card.set_driver_override(before.as_deref()).and_then(|()| card.probe());
            moved.map_err(refused)?;
            let problem = "vfio-pci would not take it; the kernel's log may say why";
            return Err(problem.to_owned().into());
        }
    }
    user.map_or(Ok(()), |user| grant(card, group, user))
}

fn grant(card: &Function, group: PathBuf, user: u32) -> Result<(), Failure> {
    std::os::unix::fs::chown(&group, Some(user), None).map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            Failure { problem: obstacles::no_group_file(&group), cause: Some(error) }
        }
        _ => refused(error),
    })?;
    for neighbour in card.neighbours().iter().filter(|neighbour| neighbour.is_bound()) {
        log::warn!("the user also gets {}, which is in the same IOMMU group", neighbour.name);
    }
    Ok(())
}

fn unbind_function(card: &Function) -> Result<(), Failure> {
    obstacles::check_card(card)?;
    // Linux would not refuse: it would wait, for ever if need be, until the card is closed.
    // A manager outlives its last user by a moment.
    if card.is_bound() && obstacles::during_handover(|| is_in_use(card), |&is_used| is_used) {
        return Err(obstacles::in_use(card.holder()).into());
    }
    let reserved = card.driver_override().as_deref() == Some(VFIO_PCI);
    if reserved {
        card.set_driver_override(None).map_err(refused)?;
    }
    if card.is_bound() {
        card.leave_driver().map_err(refused)?;
    }
    // Without our override, `vfio-pci` had it by its IDs, and a probe would only give it back.
    if reserved { card.probe().map_err(refused) } else { Ok(()) }
}

/// A group opens only once at a time, which also shows an owner whose process we cannot see.
fn is_in_use(card: &Function) -> bool {
    let is_busy = |file| File::open(file).is_err_and(|e| e.kind() == ErrorKind::ResourceBusy);
    card.holder().is_some() || card.group_file().is_some_and(is_busy)
}

fn refused(error: io::Error) -> Failure {
    let problem = match error.kind() {
        ErrorKind::PermissionDenied => "only root may do that; run the command with `sudo`".into(),
        ErrorKind::ReadOnlyFilesystem => {
            "/sys is read-only here; run the command outside the container".into()
        }
        _ => format!("the kernel refused: {error}; its log may say why"),
    };
    Failure { problem, cause: Some(error) }
}
