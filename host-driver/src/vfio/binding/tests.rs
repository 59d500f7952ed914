//! On a made-up tree, where no kernel acts on the orders. `make vfio-test` has a real one.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::*;

const CARD: &str = "0000:3b:00.0";
const OTHER: &str = "0000:3b:00.1";

struct Tree(TempDir);

impl Tree {
    /// A card and another device, with no IOMMU and no drivers.
    fn bare() -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        tree.write("sys/bus/pci/drivers_probe", "");
        for (name, device) in [(CARD, "0xfe40\n"), (OTHER, "0x1111\n")] {
            for (file, text) in
                [("vendor", "0x1234\n"), ("device", device), ("driver_override", "(null)\n")]
            {
                tree.write(&format!("sys/bus/pci/devices/{name}/{file}"), text);
            }
        }
        tree
    }

    fn bindable() -> Self {
        let tree = Self::bare();
        tree.add_iommu();
        tree.write("sys/bus/pci/drivers/vfio-pci/unbind", "");
        tree
    }

    fn add_iommu(&self) {
        for name in [CARD, OTHER] {
            self.write(&format!("sys/kernel/iommu_groups/7/devices/{name}"), "");
            self.link(
                &format!("sys/bus/pci/devices/{name}/iommu_group"),
                "sys/kernel/iommu_groups/7",
            );
        }
    }

    fn set_driver(&self, name: &str, driver: &str) {
        let folder = format!("sys/bus/pci/drivers/{driver}");
        self.write(&format!("{folder}/unbind"), "");
        self.link(&format!("sys/bus/pci/devices/{name}/driver"), &folder);
    }

    fn function(&self, name: &str) -> Function<'_> {
        Machine(self.0.path()).function(name)
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, text: &str) {
        fs::write(self.place(path), text).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        let _ = fs::remove_file(self.place(path));
        symlink(self.place(target), self.place(path)).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.place(&format!("sys/bus/pci/{path}"))).unwrap()
    }
}

#[test]
fn each_obstacle_is_named_in_turn_and_nothing_is_changed() {
    let tree = Tree::bare();
    let refusal = |name| bind_function(&tree.function(name), None).unwrap_err().problem;
    assert!(refusal("0000:3c:00.0").contains("no such PCI function"));
    assert!(refusal(OTHER).contains("1234:1111, not a ferronic card"));
    assert_eq!(unbind_function(&tree.function(OTHER)).unwrap_err().problem, refusal(OTHER));
    assert!(refusal(CARD).contains("intel_iommu=on"));
    tree.add_iommu();
    assert!(refusal(CARD).contains("modprobe vfio-pci"));
    tree.write("sys/bus/pci/drivers/vfio-pci/unbind", "");
    tree.set_driver(OTHER, "nvme");
    assert!(refusal(CARD).contains("also holds 0000:3b:00.1 (nvme)"));

    for name in [CARD, OTHER] {
        assert_eq!(tree.read(&format!("devices/{name}/driver_override")), "(null)\n");
    }
    assert_eq!(tree.read("drivers_probe") + &tree.read("drivers/nvme/unbind"), "");
}

#[test]
fn a_card_that_vfio_does_not_take_goes_back_to_its_driver() {
    let tree = Tree::bindable();
    tree.set_driver(OTHER, "pcieport");
    tree.set_driver(CARD, "xdma");
    let card = tree.function(CARD);
    card.set_driver_override(Some("xdma")).unwrap();
    assert!(bind_function(&card, None).unwrap_err().problem.contains("would not take it"));
    assert_eq!(tree.read("drivers/xdma/unbind").trim(), CARD);
    assert_eq!(card.driver_override().as_deref(), Some("xdma"));
    assert_eq!(tree.read("drivers_probe").trim(), CARD);
}

#[test]
fn unbinding_spares_another_driver_and_a_card_in_use() {
    let tree = Tree::bindable();
    let card = tree.function(CARD);
    tree.set_driver(CARD, "xdma");
    unbind_function(&card).unwrap();
    assert_eq!(tree.read("drivers/xdma/unbind"), "");

    tree.set_driver(CARD, VFIO_PCI);
    card.set_driver_override(Some(VFIO_PCI)).unwrap();
    tree.link("proc/41/fd/3", "dev/vfio/70");
    tree.link("proc/42/fd/3", "dev/vfio/7");
    assert!(unbind_function(&card).unwrap_err().problem.contains("in use by process 42;"));
    assert_eq!(tree.read("drivers/vfio-pci/unbind"), "");

    fs::remove_dir_all(tree.place("proc/42")).unwrap();
    unbind_function(&card).unwrap();
    assert_eq!(tree.read("drivers/vfio-pci/unbind").trim(), CARD);
    assert_eq!(card.driver_override(), None);
}

#[test]
fn the_list_has_only_our_cards_each_with_its_next_step() {
    let tree = Tree::bindable();
    tree.write(&format!("sys/bus/pci/devices/{CARD}/current_link_speed"), "8.0 GT/s PCIe\n");
    tree.write(&format!("sys/bus/pci/devices/{CARD}/current_link_width"), "16\n");
    let only = || {
        let [card] = &Machine(tree.0.path()).cards().unwrap()[..] else { panic!() };
        describe(card)
    };
    assert_eq!((only().iommu_group, only().link.as_deref()), (Some(7), Some("8.0 GT/s x16")));
    assert!(only().obstacle.unwrap().contains("`sudo ferronic bind 0000:3b:00.0`"));
    tree.set_driver(CARD, VFIO_PCI);
    assert!(only().obstacle.unwrap().contains("dev/vfio/7 is missing"));
    tree.write("dev/vfio/7", "");
    assert_eq!(only().obstacle, None);
    assert!(Machine(&tree.place("empty")).cards().unwrap().is_empty());
}
