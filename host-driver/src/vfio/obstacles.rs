//! What usually stands between a user and a PCI card, each with its remedy.

use std::error::Error as _;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ferronic_bindings::host::bar;
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use vfio_ioctls::VfioError;

use super::sysfs::Function;
use crate::Error;

/// How long a card may take to pass from one owner to the next.
const HANDOVER: Duration = Duration::from_millis(2500);

pub(super) fn check_ids(vendor: u32, device: u32) -> Result<(), String> {
    if (vendor, device) == (bar::PCI_VENDOR, bar::PCI_DEVICE) {
        return Ok(());
    }
    Err(format!(
        "this is device {vendor:04x}:{device:04x}, not a ferronic card; `ferronic list` shows those"
    ))
}

pub(super) fn check_card(card: &Function) -> Result<(), String> {
    let missing = "there is no such PCI function; `ferronic list` shows the cards";
    let (vendor, device) = card.ids().ok_or(missing)?;
    check_ids(vendor, device)
}

/// Checks all that VFIO needs of the machine, and returns the file that opens the card's group.
pub(super) fn check_bindable(card: &Function) -> Result<PathBuf, String> {
    check_card(card)?;
    let group = card.group_file().ok_or(
        "it is behind no IOMMU; turn on VT-d or AMD-Vi in the machine's firmware, \
         and on Intel boot Linux with `intel_iommu=on`",
    )?;
    if !card.machine.has_vfio_pci() {
        return Err("the vfio-pci driver is not loaded; run `sudo modprobe vfio-pci`".into());
    }
    let (mut others, mut remedies) = (Vec::new(), Vec::new());
    for other in card.neighbours() {
        if let Some(driver) = other.blocking_driver() {
            let name = &other.name;
            others.push(format!("{name} ({driver})"));
            remedies
                .push(format!("echo {name} | sudo tee /sys/bus/pci/devices/{name}/driver/unbind"));
        }
    }
    if others.is_empty() {
        return Ok(group);
    }
    Err(format!(
        "its IOMMU group also holds {}; move the card to a slot of its own, or take each from its \
         driver with `{}`",
        others.join(", "),
        remedies.join("; ")
    ))
}

/// Checks all that sysfs tells, before anything is opened or reset.
pub(super) fn check_bound(card: &Function) -> Result<(), String> {
    check_bindable(card)?;
    if card.is_bound() {
        return Ok(());
    }
    Err(format!("it is not bound to vfio-pci; run `sudo ferronic bind {}`", card.name))
}

/// Asks without opening the group, which would turn an owner away for that moment.
pub(super) fn check_permission(card: &Function) -> Result<(), String> {
    let group = card.group_file().unwrap_or_default();
    match access(&group, Access::READ_OK | Access::WRITE_OK) {
        Ok(()) => Ok(()),
        Err(Errno::NOENT) => Err(no_group_file(&group)),
        Err(_) => Err(no_permission(card)),
    }
}

pub(super) fn no_group_file(group: &Path) -> String {
    format!("{} is missing; a container must be given that and /dev/vfio/vfio", group.display())
}

fn no_permission(card: &Function) -> String {
    format!("you may not open its IOMMU group; run `sudo ferronic bind {} --user $USER`", card.name)
}

pub(super) fn in_use(owner: Option<u32>) -> String {
    let owner = owner.map_or("another process".into(), |pid| format!("process {pid}"));
    in_use_by(&owner)
}

pub(super) fn in_use_by(who: &str) -> String {
    format!("the card is in use by {who}; stop that, or choose another card")
}

/// Refuses what only a card's owner may do.
pub(super) fn borrowed(name: &str) -> Error {
    Error::unusable(name, "the card is shared; close it, and take a new device from `vfio::open`")
}

/// Repeats `attempt` for a few seconds while it finds that the card has another owner, who may be a
/// manager that is just starting or ending.
pub(crate) fn outwait_owner<T>(attempt: impl FnMut() -> crate::Result<T>) -> crate::Result<T> {
    let is_busy = |error: &Error| {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        cause.is_some_and(|cause| cause.kind() == ErrorKind::ResourceBusy)
    };
    during_handover(attempt, |outcome| outcome.as_ref().is_err_and(is_busy))
}

/// Repeats `attempt` while its outcome `is_busy`, for as long as a handover may take.
pub(super) fn during_handover<T>(
    mut attempt: impl FnMut() -> T,
    is_busy: impl Fn(&T) -> bool,
) -> T {
    let (mut pause, mut waited) = (Duration::from_millis(5), Duration::ZERO);
    loop {
        match attempt() {
            outcome if is_busy(&outcome) && waited < HANDOVER => std::thread::sleep(pause),
            outcome => return outcome,
        }
        waited += pause;
        pause *= 2;
    }
}

/// Explains why VFIO would not open a card.
pub(super) fn explain(card: &Function, error: VfioError) -> Error {
    let problem = match &error {
        VfioError::OpenGroup(cause, group) => match cause.kind() {
            ErrorKind::ResourceBusy => in_use(card.holder()),
            ErrorKind::PermissionDenied => no_permission(card),
            ErrorKind::NotFound => no_group_file(group.as_ref()),
            _ => error.to_string(),
        },
        VfioError::OpenContainer(_) => {
            format!("{error}; it must exist, with mode 0666, in a container too")
        }
        VfioError::VfioExtension | VfioError::VfioType1V2 => {
            "VFIO has no IOMMU driver; run `sudo modprobe vfio_iommu_type1`".into()
        }
        VfioError::ContainerSetIOMMU(cause) if cause.errno() == libc::EPERM => {
            "the IOMMU does not remap interrupts; turn that on in the machine's firmware".into()
        }
        _ => format!("{error}; the kernel's log may say more"),
    };
    let explained = Error::unusable(&card.name, problem);
    match error {
        VfioError::OpenGroup(cause, _) | VfioError::OpenContainer(cause) => {
            explained.caused_by(cause)
        }
        error => explained.caused_by(error),
    }
}

pub(super) fn explain_map(name: &str, length: usize, cause: io::Error) -> Error {
    let remedy = match (cause.raw_os_error(), getrlimit(Resource::Memlock).current) {
        (Some(libc::ENOMEM), Some(limit)) => format!(
            ", which count as locked memory, of which you may have {} KiB (raise `ulimit -l`, or \
             `memlock` in /etc/security/limits.conf)",
            limit / 1024
        ),
        (Some(libc::ENOSPC), _) => " (raise vfio_iommu_type1's parameter `dma_entry_limit`)".into(),
        _ => String::new(),
    };
    Error::os(format!("give {name} {length} more bytes for DMA{remedy}"), cause)
}
