//! What usually stands between a user and a PCI card, each with its remedy.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use ferronic_bindings::host::bar;
use rustix::process::{Resource, getrlimit};
use vfio_ioctls::VfioError;

use super::Address;
use crate::Error;

pub(super) fn check_ids(vendor: u32, device: u32) -> Result<(), String> {
    let (our_vendor, our_device) = (bar::PCI_VENDOR, bar::PCI_DEVICE);
    if (vendor, device) == (our_vendor, our_device) {
        return Ok(());
    }
    Err(format!(
        "this is device {vendor:04x}:{device:04x}, not a ferronic card; \
         `lspci -d {our_vendor:04x}:{our_device:04x}` lists those"
    ))
}

/// Checks all that a function's folder in sysfs tells, before anything is opened or reset.
pub(super) fn check_sysfs(function: &Path) -> Result<(), String> {
    let id = |file| {
        let text = fs::read_to_string(function.join(file)).ok()?;
        u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
    };
    let (Some(vendor), Some(device)) = (id("vendor"), id("device")) else {
        let ids = format!("{:04x}:{:04x}", bar::PCI_VENDOR, bar::PCI_DEVICE);
        return Err(format!("there is no such PCI function; `lspci -d {ids}` lists the cards"));
    };
    check_ids(vendor, device)?;
    if !function.join("iommu_group").exists() {
        return Err("it is behind no IOMMU; turn on VT-d or AMD-Vi in the machine's firmware, \
                    and on Intel boot Linux with `intel_iommu=on`"
            .into());
    }
    let (folder, name) = (function.display(), last_part(function));
    let unbind = match driver(function).as_deref() {
        Some("vfio-pci") => return Ok(()),
        Some(_) => format!("echo {name} > {folder}/driver/unbind; "),
        None => String::new(),
    };
    Err(format!(
        "it is not bound to vfio-pci; as root, run `modprobe vfio-pci; {unbind}\
         echo vfio-pci > {folder}/driver_override; echo {name} > /sys/bus/pci/drivers_probe`"
    ))
}

/// Explains why VFIO would not open the function whose folder in sysfs is `function`.
pub(super) fn explain(address: &Address, function: &Path, error: VfioError) -> Error {
    let problem = match &error {
        VfioError::OpenGroup(cause, _) if cause.kind() == ErrorKind::ResourceBusy => {
            return super::in_use(address);
        }
        VfioError::OpenGroup(cause, _) if cause.kind() == ErrorKind::PermissionDenied => {
            let group = fs::read_link(function.join("iommu_group")).unwrap_or_default();
            let group = last_part(&group);
            format!("you may not open its IOMMU group; run `sudo chown $USER /dev/vfio/{group}`")
        }
        VfioError::OpenContainer(_) | VfioError::OpenGroup(..) => {
            format!("{error}; run `modprobe vfio-pci`, and let a container see /dev/vfio")
        }
        VfioError::VfioExtension | VfioError::VfioType1V2 => {
            "VFIO has no IOMMU driver; run `modprobe vfio_iommu_type1`".into()
        }
        VfioError::GroupViable => format!(
            "its IOMMU group also holds {}; bind the whole group to vfio-pci, or move the card to \
             a slot of its own",
            others_in_group(function).join(", ")
        ),
        VfioError::ContainerSetIOMMU(cause) if cause.errno() == libc::EPERM => {
            "the IOMMU does not remap interrupts; turn that on in the machine's firmware".into()
        }
        _ => format!("{error}; the kernel's log may say more"),
    };
    Error::unusable(address.to_string(), problem)
}

pub(super) fn explain_map(name: &str, length: usize, error: VfioError) -> Error {
    let VfioError::IommuDmaMap(cause) = error else { return Error::unusable(name, error) };
    let remedy = match (cause.errno(), getrlimit(Resource::Memlock).current) {
        (libc::ENOMEM, Some(limit)) => format!(
            "; it counts as locked memory, of which you may have {} KiB: raise `ulimit -l`, or \
             `memlock` in /etc/security/limits.conf",
            limit / 1024
        ),
        (libc::ENOSPC, _) => "; raise vfio_iommu_type1's parameter `dma_entry_limit`".into(),
        _ => String::new(),
    };
    Error::unusable(name, format!("cannot map {length} more bytes for DMA: {cause}{remedy}"))
}

/// The functions of the same IOMMU group that a driver of the kernel has.
fn others_in_group(function: &Path) -> Vec<String> {
    let members = fs::read_dir(function.join("iommu_group/devices")).into_iter().flatten();
    let describe = |member: &Path| {
        let driver = driver(member).filter(|driver| driver != "vfio-pci")?;
        Some(format!("{} ({driver})", last_part(member)))
    };
    members.flatten().filter_map(|member| describe(&member.path())).collect()
}

fn driver(function: &Path) -> Option<String> {
    fs::read_link(function.join("driver")).ok().map(|driver| last_part(&driver))
}

fn last_part(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn each_missing_step_is_named_until_the_card_is_ready() {
        let sysfs = tempfile::tempdir().unwrap();
        let card = sysfs.path().join("0000:3b:00.0");
        let obstacle = || check_sysfs(&card).unwrap_err();
        assert!(obstacle().contains("no such PCI function"));

        fs::create_dir(&card).unwrap();
        fs::write(card.join("vendor"), "0x1234\n").unwrap();
        fs::write(card.join("device"), "0x1111\n").unwrap();
        assert!(obstacle().contains("1234:1111, not a ferronic card"));
        fs::write(card.join("device"), "0xfe40\n").unwrap();
        assert!(obstacle().contains("intel_iommu=on"));

        let neighbour = card.join("iommu_group/devices/0000:3b:00.1");
        fs::create_dir_all(&neighbour).unwrap();
        assert!(obstacle().contains("modprobe vfio-pci; echo vfio-pci > "));
        symlink("../drivers/xdma", card.join("driver")).unwrap();
        assert!(obstacle().contains("/driver/unbind"));
        fs::remove_file(card.join("driver")).unwrap();
        symlink("../drivers/vfio-pci", card.join("driver")).unwrap();
        assert_eq!(check_sysfs(&card), Ok(()));

        symlink("../drivers/nvme", neighbour.join("driver")).unwrap();
        let error = explain(&"3b:00.0".parse().unwrap(), &card, VfioError::GroupViable);
        assert!(error.to_string().contains("also holds 0000:3b:00.1 (nvme)"));
    }
}
