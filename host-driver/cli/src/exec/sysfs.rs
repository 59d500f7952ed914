//! What a kernel driver would put in `/sys` and `/dev` for each card. The verbs library leads programs there.
//!
//! The files are written once, so there are none for what changes, such as counters. `tests/verbs/found.c`
//! compares them with the library's answers.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::offset_of;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::{fs, iter, ptr};

use anyhow::Result;
use ferronic::FirmwareVersion;
use ferronic::vfio::{Address, Monitor};
use ferronic_bindings::host::bar;
use ferronic_bindings::host::status::Status;

use super::store::Store;
use crate::flags::Attachment;

/// The length of the library's table of GIDs, and the entries that hold the card's address.
const GIDS: usize = 16;
const USED_GIDS: usize = 4;
/// What an interface's MTU must have beyond the path's: IP, UDP and the longest transport headers.
const ROCE_OVERHEAD: u32 = 104;

/// Each file's text, by its path.
#[derive(Default)]
pub struct Tree(BTreeMap<String, String>);

impl Tree {
    /// `interface` is the kernel's that has the card's address.
    pub fn add_card(
        &mut self,
        index: usize,
        card: &Attachment,
        mtu: u32,
        interface: Option<&str>,
    ) -> Result<()> {
        let (name, file) = (format!("ferronic{index}"), format!("uverbs{index}"));
        let device = format!("sys/class/infiniband/{name}");
        let (mac, firmware) = identify(card.device)?;
        let [a, b, c, d, e, f] = mac;
        let guid = grouped(&[a ^ 2, b, c, 0xFF, 0xFE, d, e, f], 2);
        self.add(
            &device,
            &[
                ("node_type", "1: CA"),
                ("node_desc", &name),
                ("node_guid", &guid),
                ("sys_image_guid", &guid),
                ("device/vendor", &format!("{:#06x}", bar::PCI_VENDOR)),
                ("device/device", &format!("{:#06x}", bar::PCI_DEVICE)),
                ("device/numa_node", "-1"),
            ],
        );
        if let Some(version) = firmware {
            self.add(&device, &[("fw_ver", &version.to_string())]);
        }
        if let function @ Address::Pci { .. } = card.device {
            for file in ["numa_node", "local_cpus", "local_cpulist"] {
                if let Ok(text) =
                    fs::read_to_string(format!("/sys/bus/pci/devices/{function}/{file}"))
                {
                    self.add(&format!("{device}/device"), &[(file, text.trim())]);
                }
            }
        }
        self.add_port(&format!("{device}/ports/1"), card.ip.addr(), interface.unwrap_or(&name));
        for folder in ["sys/class".into(), format!("{device}/device")] {
            let folder = format!("{folder}/infiniband_verbs/{file}");
            self.add(&folder, &[("ibdev", &name), ("abi_version", "1")]);
        }
        self.add("sys/class/infiniband_verbs", &[("abi_version", "6")]);
        self.add("dev/infiniband", &[(&file, ""), ("rdma_cm", "")]);

        let address = grouped(&mac, 1);
        match interface {
            // Programs hand a name that they find here to the kernel, as with `ip address show`.
            Some(real) => {
                self.add(&format!("{device}/device/net/{real}"), &[("address", &address)])
            }
            None => self.add(
                &format!("sys/class/net/{name}"),
                &[
                    ("address", &address),
                    ("mtu", &(mtu + ROCE_OVERHEAD).to_string()),
                    ("operstate", "up"),
                    ("speed", "100000"),
                    ("type", "1"),
                ],
            ),
        }
        Ok(())
    }

    fn add_port(&mut self, port: &str, ip: Ipv4Addr, interface: &str) {
        self.add(
            port,
            &[
                ("state", "4: ACTIVE"),
                ("phys_state", "5: LinkUp"),
                ("rate", "100 Gb/sec (4X EDR)"),
                ("link_layer", "Ethernet"),
                ("cap_mask", "0x04010000"),
                ("lid", "0x0"),
                ("lid_mask_count", "0"),
                ("sm_lid", "0x0"),
                ("sm_sl", "0"),
                ("pkeys/0", "0xffff"),
            ],
        );
        for index in 0..GIDS {
            let gid = if index < USED_GIDS { ip.to_ipv6_mapped().octets() } else { [0; _] };
            self.add(port, &[(&format!("gids/{index}"), &grouped(&gid, 2))]);
        }
        for index in 0..USED_GIDS {
            self.add(
                port,
                &[
                    (&format!("gid_attrs/types/{index}"), "RoCE v2"),
                    (&format!("gid_attrs/ndevs/{index}"), interface),
                ],
            );
        }
    }

    fn add(&mut self, folder: &str, files: &[(&str, &str)]) {
        self.0.extend(
            files.iter().map(|(name, text)| (format!("{folder}/{name}"), format!("{text}\n"))),
        );
    }

    /// Returns the folder that stands for `/`.
    pub fn write(&self, store: &Store) -> Result<PathBuf> {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.0);
        let root = store.folder(&format!("root-{hash:016x}"));
        self.0.iter().try_for_each(|(path, text)| root.write(path, text.as_bytes()))?;
        Ok(root.path().into())
    }
}

/// A card's MAC address, and the version of its firmware if that has started.
fn identify(address: &Address) -> Result<([u8; 6], Option<FirmwareVersion>)> {
    let (mut card, mut mac, mut version) = (Monitor::open(address)?, [0; 2], [0]);
    card.read_words(bar::MAC, &mut mac)?;
    card.read_words(bar::STATUS + offset_of!(Status, version) as u32, &mut version)?;
    let [_, _, mac @ ..] = (u64::from(mac[1]) << 32 | u64::from(mac[0])).to_be_bytes();
    Ok((mac, (version[0] != 0).then(|| FirmwareVersion::from_raw(version[0]))))
}

/// Hexadecimal, with a colon after each group of so many bytes.
fn grouped(bytes: &[u8], group: usize) -> String {
    bytes.chunks(group).map(hex::encode).collect::<Vec<_>>().join(":")
}

/// The kernel's interface that has an address. Programs pass over a loopback one, and so does this.
pub fn interface_with(ip: Ipv4Addr) -> Option<String> {
    let mut list = ptr::null_mut();
    // SAFETY: a success gives a list that ends with a null pointer, and lasts until it is freed. Each address is
    // null, or as long as its family says.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return None;
        }
        let has_it = |entry: &&libc::ifaddrs| {
            entry.ifa_flags & libc::IFF_LOOPBACK as u32 == 0
                && entry
                    .ifa_addr
                    .as_ref()
                    .is_some_and(|it| i32::from(it.sa_family) == libc::AF_INET)
                && (*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes()
                    == ip.octets()
        };
        let entries = iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref());
        let names = entries.filter(has_it).map(|entry| CStr::from_ptr(entry.ifa_name));
        // Under another `exec`, the list also has that one's interfaces, which the kernel does not know.
        let socket = std::os::unix::net::UnixDatagram::unbound().ok();
        let is_real = |name: &&str| {
            socket
                .as_ref()
                .is_some_and(|it| rustix::net::netdevice::name_to_index(it, name).is_ok())
        };
        let name = names.filter_map(|name| name.to_str().ok()).find(is_real).map(str::to_owned);
        libc::freeifaddrs(list);
        name
    }
}
