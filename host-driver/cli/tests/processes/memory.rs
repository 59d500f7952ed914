//! A program's own memory on a simulated card. What its keys reach is checked by tests/verbs/memory.c.

use std::process::Command;
use std::ptr::{self, NonNull};

use ferronic::PAGE_SIZE;
use ferronic::device::HostMemory;

use crate::support::{Sim, run};

#[test]
fn regions_take_no_descriptors_however_many_there_are() {
    const REGIONS: usize = 16_384;
    let sim = Sim::with_one_card();
    let device = sim.claim(0).unwrap();
    let iova = |n| device.iova_range().start + (n * PAGE_SIZE) as u64;
    for sharing in [libc::MAP_PRIVATE, libc::MAP_SHARED] {
        let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, sharing | libc::MAP_ANONYMOUS);
        let size = 2 * REGIONS * PAGE_SIZE;
        // SAFETY: this only adds a mapping.
        let pages = unsafe { libc::mmap(ptr::null_mut(), size, rights, flags, -1, 0) };
        let map = |n: usize| {
            let page = NonNull::new(pages.wrapping_byte_add(2 * n * PAGE_SIZE).cast()).unwrap();
            // SAFETY: the pages are never freed, and nothing refers to them.
            unsafe { device.map(iova(n), HostMemory::new(page, PAGE_SIZE, None)) }.unwrap();
        };
        let idle = sim.process.open_files().len();
        (0..REGIONS).for_each(map);
        assert!(sim.process.open_files().len() <= idle + 8);
        (0..REGIONS).for_each(|n| device.unmap(iova(n), PAGE_SIZE).unwrap());
        assert!(sim.process.open_files().len() <= idle + 1);
    }
}

#[test]
#[ignore = "needs root"]
fn keys_keep_to_their_pages_after_a_program_has_dropped_its_privileges() {
    let sim = Sim::start(&[]);
    let (program, cards) = (sim.path("memory"), [sim.card(0), sim.card(1)]);
    let build = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/verbs/build");
    assert!(Command::new(build).args([&program, "memory.c"]).status().unwrap().success());
    let first = ["--device", &cards[0], "--ip", "192.0.2.1/24"];
    let second = ["--device", &cards[1], "--ip", "192.0.2.2/24"];
    let check = ["--", &program, "unprivileged"];
    let said = run(&[&["exec"][..], &first, &second, &check].concat()).success();
    assert_eq!(said, "ok: unprivileged\n");
}
