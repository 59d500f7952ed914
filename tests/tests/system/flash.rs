//! Booting and updating: the boot ROM on the RTL, at the pins of the flash, through the driver.
//! `sim/src/flash/tests` has the exhaustive runs, against the host build of the same logic.

use std::fs;
use std::mem::offset_of;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use ferronic::flash::{Flash, FlashStatus, Progress, SlotState, Stage};
use ferronic::{Card, Image};
use ferronic_bindings::card::words::HartState;
use ferronic_bindings::card::{map, registers::Registers};
use ferronic_bindings::host::bar;
use ferronic_bindings::host::flash::SLOT_OFFSETS;
use ferronic_bindings::wire::ethernet::{Arp, BROADCAST};
use ferronic_bindings::wire::frame::{Body, Frame};
use ferronic_sim::{Config, FlashFailure, Testbed, firmware};
use tempfile::TempDir;
use zerocopy::IntoBytes;

const MAC: [u8; 6] = [0x06, 0x12, 0x34, 0x56, 0x78, 0x9A];

// A few instructions make an image that boots in a fraction of the real firmware's time.
const SPIN: u32 = 0x0000_006F;
const SLEEP: u32 = 0x1050_0073;
const HART_NUMBER_TO_T0: u32 = 0xF140_22F3;
const T0_TO_STATE: u32 = {
    let address = (map::REGISTERS + offset_of!(Registers, state) as u32) & 0xFFF;
    address >> 5 << 25 | 5 << 20 | 2 << 12 | (address & 31) << 7 | 0x23
};

const fn to_t0(state: HartState) -> u32 {
    state.0 << 20 | 5 << 7 | 0x13
}

fn image(build_id: u32, program: &[u32], hardware: u32) -> Image {
    let mut code = vec![0; 0x7C / 4];
    code.extend([&[build_id], program].concat());
    code.resize(170, build_id.wrapping_mul(0x9E37_79B9));
    let table = br#"{"timestamp":null,"strings":{}}"#;
    let header = [1, 1, 4 * code.len() as u32, table.len() as u32, hardware];
    let checked = [header.as_bytes(), code.as_bytes(), table].concat();
    Image::parse(&[b"FERRONIC", [1, crc32fast::hash(&checked)].as_bytes(), &checked].concat())
        .unwrap()
}

fn good(build_id: u32) -> Image {
    image(build_id, &[to_t0(HartState::READY), T0_TO_STATE, SLEEP], bar::HARDWARE_VERSION)
}

/// A card's flash, which outlives each time that it has power.
struct Board(TempDir);

impl Board {
    fn holding(contents: &[u8]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("card0.flash"), contents).unwrap();
        Self(folder)
    }

    fn with(images: &[Image]) -> Self {
        let board = Self::holding(&[]);
        let (_power, flash) = board.power_on(1);
        flash.set_mac(MAC).unwrap();
        images.iter().for_each(|image| _ = flash.write(image, drop).unwrap());
        board
    }

    fn contents(&self) -> Vec<u8> {
        fs::read(self.0.path().join("card0.flash")).unwrap()
    }

    fn power_on(&self, harts: u32) -> (Testbed, Flash) {
        let mut config = Config::default();
        (config.cards, config.harts, config.flash) = (1, harts, Some(self.0.path().into()));
        let testbed = Testbed::with_config(&config).unwrap();
        let flash = Flash::open(testbed.device(0)).unwrap();
        (testbed, flash)
    }

    /// The build that runs after a power cut, with every hart ready and the MAC address intact.
    fn boots(&self) -> Option<u32> {
        let (testbed, flash) = self.power_on(1);
        let status = flash.status().unwrap();
        assert_eq!((status.mac, status.fault), (MAC, None));
        assert_eq!(
            testbed.device(0).read(bar::READY).unwrap(),
            u32::from(status.running.is_some())
        );
        running(&status)
    }
}

fn running(status: &FlashStatus) -> Option<u32> {
    status.running.map(|slot| status.slots[slot].image.unwrap().build_id)
}

fn refusal<T: std::fmt::Debug>(outcome: ferronic::Result<T>) -> String {
    outcome.unwrap_err().to_string()
}

#[test]
fn a_new_board_is_flashed_and_then_boots_and_works_with_its_own_mac() {
    let board = Board::holding(&[]);
    let (testbed, flash) = board.power_on(2);
    let status = flash.status().unwrap();
    assert_eq!((status.stage, status.running, status.mac_in_flash), (Stage::Service, None, false));
    assert!(refusal(Card::open(testbed.device(0), None)).contains("`ferronic flash write FILE`"));
    flash.set_mac(MAC).unwrap();
    let (mut seen, length) = (Vec::new(), firmware().to_bytes().len());
    flash.write(firmware(), |progress| seen.push(progress)).unwrap();
    assert!(
        seen.contains(&Progress::Written(length)) && seen.contains(&Progress::Verified(length))
    );
    drop((flash, testbed));
    assert!(board.contents()[SLOT_OFFSETS[0] as usize..].starts_with(&firmware().to_bytes()));

    let (testbed, _) = board.power_on(2);
    let card = Card::open(testbed.device(0), None).unwrap();
    assert_eq!((card.info().build_id, card.info().mac), (firmware().build_id(), MAC));
    card.set_address([192, 0, 2, 1].into()).unwrap();
    let mut simulation = testbed.simulation();
    let (port, station) = (simulation.add_port(), [2, 0, 0, 0, 0, 7]);
    let request = Arp::request(station, 0xC000_0207, 0xC000_0201);
    let reply = Frame { destination: station, source: MAC, body: Body::Arp(request.reply(MAC)) };
    for destination in [BROADCAST, MAC] {
        let frame = Frame { destination, source: station, body: Body::Arp(request) };
        simulation.send(port, &frame.to_bytes());
        simulation.run_for(Duration::from_millis(1));
        assert_eq!(Frame::parse(&simulation.receive(port).unwrap()).unwrap(), reply);
    }
}

#[test]
fn a_card_with_nothing_to_boot_runs_the_drivers_image_until_power_off() {
    let board = Board::holding(&crate::pair::random_bytes(1, 1 << 20));
    let (testbed, flash) = board.power_on(1);
    assert_eq!(flash.status().unwrap().slots.map(|slot| slot.state), [SlotState::Corrupt; 2]);
    testbed.open(0).unwrap().alloc_pd().unwrap();
    assert_eq!(flash.status().unwrap().stage, Stage::Loaded);
    assert_eq!(running(&flash.write(&good(1), drop).unwrap()), Some(1));
}

#[test]
fn an_image_that_does_not_start_on_every_hart_is_rolled_back() {
    let board = Board::with(&[good(1)]);
    for (program, state, text) in [
        (&[SPIN][..], SlotState::Hung, "hung at its start"),
        (&[SLEEP], SlotState::Hung, "hung at its start"),
        (&[HART_NUMBER_TO_T0, T0_TO_STATE, SLEEP], SlotState::Hung, "hung at its start"),
        (&[to_t0(HartState::CRASHED), T0_TO_STATE, SLEEP], SlotState::Crashed, "crashed at its"),
    ] {
        let error =
            refusal(board.power_on(2).1.write(&image(2, program, bar::HARDWARE_VERSION), drop));
        assert!(error.contains(text) && error.contains("rolled back to"), "{error}");
        let status = board.power_on(1).1.status().unwrap();
        assert_eq!((running(&status), status.rolled_back_from().unwrap().state), (Some(1), state));
    }
}

#[test]
fn the_watchdog_needs_no_host_and_idle_time_costs_nothing() {
    // The power fails just as the update is committed, so the trial comes at the next power-on.
    let board = Board::with(&[good(1)]);
    let (testbed, flash) = board.power_on(1);
    testbed.simulation().fail_flash_step(0, 5, FlashFailure::PowerCut(1.0));
    flash.write(&image(2, &[SLEEP], bar::HARDWARE_VERSION), drop).unwrap_err();
    assert!(testbed.now() > Duration::from_millis(100) && testbed.simulation().cycles(0) < 200_000);
    drop((flash, testbed));

    let (testbed, flash) = board.power_on(1);
    let status = flash.status().unwrap();
    assert_eq!((running(&status), status.slots[1].state), (Some(1), SlotState::Hung));
    assert!(testbed.now() > Duration::from_millis(2) && testbed.simulation().cycles(0) < 200_000);
}

#[test]
fn a_rollback_lasts_and_a_damaged_image_is_passed_over() {
    let only_one = refusal(Board::with(&[good(1)]).power_on(1).1.rollback());
    assert!(only_one.contains("cannot roll back: the other slot holds no"), "{only_one}");
    let board = Board::with(&[good(1), good(2)]);
    let status = board.power_on(1).1.rollback().unwrap();
    assert_eq!((running(&status), status.rolled_back_from()), (Some(1), None));
    assert_eq!(board.boots(), Some(1));

    // In the header, the code and the table.
    for offset in [17, 400, good(1).to_bytes().len() - 1] {
        let mut contents = board.contents();
        contents[SLOT_OFFSETS[0] as usize + offset] ^= 0x10;
        let status = Board::holding(&contents).power_on(1).1.status().unwrap();
        let given_up = status.rolled_back_from().unwrap().state;
        assert_eq!((running(&status), given_up), (Some(2), SlotState::Corrupt));
    }
}

/// `FERRONIC_CUTS` sets the number of seeds.
#[test]
fn a_power_cut_in_an_update_leaves_the_old_image_or_the_new() {
    let before = Board::with(&[good(1), good(2)]).contents();
    let steps = {
        let board = Board::holding(&before);
        let (testbed, flash) = board.power_on(1);
        flash.write(&good(3), drop).unwrap();
        testbed.simulation().flash_steps(0)
    };
    let seeds = std::env::var("FERRONIC_CUTS").map_or(2 * steps, |count| count.parse().unwrap());
    let mut booted = [0; 2];
    for seed in 0..seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let tear = if seed / steps == 1 { 1.0 } else { rng.f64() };
        let board = Board::holding(&before);
        let (testbed, flash) = board.power_on(1);
        testbed.simulation().fail_flash_step(0, seed % steps, FlashFailure::PowerCut(tear));
        flash.write(&good(3), drop).unwrap_err();
        drop((flash, testbed));
        match board.boots() {
            Some(build @ (2 | 3)) => booted[build as usize - 2] += 1,
            other => panic!("seed {seed}: the card boots {other:?}"),
        }
        if seed % 3 == 0 {
            assert_eq!(running(&board.power_on(1).1.write(&good(4), drop).unwrap()), Some(4));
        }
    }
    assert!(booted.iter().all(|count| *count > 0), "{booted:?}");
}

#[test]
fn a_failing_chip_is_explained_and_the_old_image_runs_on() {
    let before = Board::with(&[good(1)]).contents();
    for (step, failure, text) in [
        (0, FlashFailure::Protected, "cannot erase the idle slot: the flash chip protects"),
        (1, FlashFailure::Flagged, "the flash chip failed to erase"),
        (3, FlashFailure::Silent, "did not read back"),
        (6, FlashFailure::NotEnabled, "the update failed: the flash chip ignored a write enable"),
    ] {
        let board = Board::holding(&before);
        let (testbed, flash) = board.power_on(1);
        testbed.simulation().fail_flash_step(0, step, failure);
        let error = refusal(flash.write(&good(2), drop));
        assert!(error.contains(text), "{error}");
        assert_eq!(running(&flash.status().unwrap()), Some(1), "{failure:?}");
    }
    let board = Board::holding(&before);
    let (testbed, flash) = board.power_on(1);
    testbed.simulation().fail_flash_step(0, 2, FlashFailure::Stuck);
    assert!(refusal(flash.write(&good(2), drop)).contains("stayed busy for too long"));
    drop((flash, testbed));
    assert_eq!(board.boots(), Some(1));
}

#[test]
fn an_image_for_other_hardware_is_refused_before_anything_is_erased() {
    let board = Board::holding(&[]);
    let (testbed, flash) = board.power_on(1);
    assert!(refusal(flash.write(&image(1, &[SLEEP], 77), drop)).contains("hardware version 77"));
    assert_eq!(testbed.simulation().flash_steps(0), 0);
}

#[test]
fn a_host_that_dies_in_an_update_leaves_a_card_that_boots_by_itself() {
    let board = Board::with(&[good(1)]);
    let (testbed, flash) = board.power_on(1);
    let die = |progress| {
        if matches!(progress, Progress::Written(_)) {
            std::panic::resume_unwind(Box::new(()));
        }
    };
    catch_unwind(AssertUnwindSafe(|| flash.write(&good(2), die))).unwrap_err();
    assert_eq!(flash.status().unwrap().stage, Stage::Service);
    // The kernel resets a function that its owner has left.
    testbed.device(0).reset().unwrap();
    assert_eq!(running(&Flash::open(testbed.device(0)).unwrap().status().unwrap()), Some(1));
}

#[test]
fn the_boot_rom_may_be_restarted_at_any_moment_of_a_request() {
    use ferronic_bindings::host::boot::{BUFFER, Cause, Operation, REQUEST};
    let board = Board::with(&[good(1)]);
    let (testbed, _) = board.power_on(1);
    let (device, mut rng) = (testbed.device(0), fastrand::Rng::with_seed(1));
    let header: Vec<u32> =
        good(2).to_bytes()[..36].as_chunks().0.iter().map(|w| u32::from_le_bytes(*w)).collect();
    for _ in 0..20 {
        device.write(bar::BOOT, Cause::Serve as u32).unwrap();
        Flash::open(device.clone()).unwrap();
        device.write_words(BUFFER, &header).unwrap();
        device.write(REQUEST + 4, Operation::Begin as u32).unwrap();
        device.write(REQUEST, 1).unwrap();
        testbed.simulation().run_for(Duration::from_nanos(rng.u64(..400_000)));
        device.reset().unwrap();
        assert_eq!(running(&Flash::open(device.clone()).unwrap().status().unwrap()), Some(1));
    }
}

#[test]
fn firmware_of_another_abi_is_refused_with_the_remedy() {
    let board = Board::with(&[good(1)]);
    let error = refusal(Card::open_with_fallback(board.power_on(1).0.device(0), firmware()));
    assert!(error.contains("ABI version 0") && error.contains("ferronic flash write"), "{error}");
}

#[test]
fn no_panic_is_linked_into_the_boot_rom() {
    let rom = include_bytes!(concat!(env!("FIRMWARE_DIR"), "/boot-rom"));
    assert!(!rom.windows(3).any(|bytes| bytes == b".rs"));
}
