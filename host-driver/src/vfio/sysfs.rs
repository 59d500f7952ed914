//! What Linux's sysfs says of PCI functions, and the files through which it takes orders.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ferronic_bindings::host::bar;

pub(super) const VFIO_PCI: &str = "vfio-pci";
/// Drivers that start no DMA of their own, so VFIO tolerates them in a group.
const HARMLESS_DRIVERS: [&str; 3] = [VFIO_PCI, "pci-stub", "pcieport"];

/// The folder that holds `sys`, `dev` and `proc`. Tests make one up.
#[derive(Clone, Copy)]
pub(super) struct Machine<'a>(pub &'a Path);

impl<'a> Machine<'a> {
    pub fn this() -> Self {
        Self(Path::new("/"))
    }

    pub fn function(self, name: &str) -> Function<'a> {
        Function { machine: self, name: name.into() }
    }

    /// Every ferronic card, in the order of their addresses.
    pub fn cards(self) -> io::Result<Vec<Function<'a>>> {
        let mut functions = match self.functions_in(&self.bus().join("devices")) {
            // A machine without PCI has no such folder.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            functions => functions?,
        };
        functions.retain(|function| function.ids() == Some((bar::PCI_VENDOR, bar::PCI_DEVICE)));
        Ok(functions)
    }

    pub fn has_vfio_pci(self) -> bool {
        self.bus().join("drivers").join(VFIO_PCI).exists()
    }

    fn bus(self) -> PathBuf {
        self.0.join("sys/bus/pci")
    }

    fn functions_in(self, folder: &Path) -> io::Result<Vec<Function<'a>>> {
        let names = fs::read_dir(folder)?.map(|entry| Ok(last_part(&entry?.path())));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names.iter().map(|name| self.function(name)).collect())
    }
}

/// A PCI address, at which there may be nothing.
pub(super) struct Function<'a> {
    pub machine: Machine<'a>,
    pub name: String,
}

impl Function<'_> {
    pub fn folder(&self) -> PathBuf {
        self.machine.bus().join("devices").join(&self.name)
    }

    pub fn attribute(&self, file: &str) -> Option<String> {
        fs::read_to_string(self.folder().join(file)).ok().map(|text| text.trim().into())
    }

    /// The vendor's and the device's.
    pub fn ids(&self) -> Option<(u32, u32)> {
        let id = |file| u32::from_str_radix(self.attribute(file)?.strip_prefix("0x")?, 16).ok();
        id("vendor").zip(id("device"))
    }

    pub fn driver(&self) -> Option<String> {
        self.link("driver")
    }

    pub fn is_bound(&self) -> bool {
        self.driver().as_deref() == Some(VFIO_PCI)
    }

    pub fn group(&self) -> Option<u32> {
        self.link("iommu_group")?.parse().ok()
    }

    /// The file that opens its IOMMU group, while any member is bound to `vfio-pci`.
    pub fn group_file(&self) -> Option<PathBuf> {
        Some(self.machine.0.join(format!("dev/vfio/{}", self.group()?)))
    }

    /// The other functions of its IOMMU group.
    pub fn neighbours(&self) -> Vec<Self> {
        let members = self.machine.functions_in(&self.folder().join("iommu_group/devices"));
        members.into_iter().flatten().filter(|member| member.name != self.name).collect()
    }

    /// The driver of the kernel that has it, if that keeps its whole group from VFIO.
    pub fn blocking_driver(&self) -> Option<String> {
        self.driver().filter(|driver| !HARMLESS_DRIVERS.contains(&driver.as_str()))
    }

    /// The process that has its group open. Only root sees those of other users.
    pub fn holder(&self) -> Option<u32> {
        let group = self.group_file()?;
        fs::read_dir(self.machine.0.join("proc")).ok()?.flatten().find_map(|process| {
            let pid = process.file_name().to_str()?.parse().ok()?;
            let mut files = fs::read_dir(process.path().join("fd")).ok()?.flatten();
            files.any(|file| fs::read_link(file.path()).is_ok_and(|to| to == group)).then_some(pid)
        })
    }

    /// The only driver that may take it, if one has been named.
    pub fn driver_override(&self) -> Option<String> {
        self.attribute("driver_override").filter(|name| !["", "(null)"].contains(&name.as_str()))
    }

    pub fn set_driver_override(&self, driver: Option<&str>) -> io::Result<()> {
        order(&self.folder().join("driver_override"), driver.unwrap_or(""))
    }

    pub fn leave_driver(&self) -> io::Result<()> {
        match self.driver() {
            Some(_) => order(&self.folder().join("driver/unbind"), &self.name),
            None => Ok(()),
        }
    }

    /// Offers it to the drivers. This succeeds even if none takes it.
    pub fn probe(&self) -> io::Result<()> {
        order(&self.machine.bus().join("drivers_probe"), &self.name)
    }

    fn link(&self, name: &str) -> Option<String> {
        fs::read_link(self.folder().join(name)).ok().map(|target| last_part(&target))
    }
}

/// Writes one line in one call, as sysfs wants it.
fn order(file: &Path, line: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).truncate(true).open(file)?;
    file.write_all(format!("{line}\n").as_bytes())
}

fn last_part(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
