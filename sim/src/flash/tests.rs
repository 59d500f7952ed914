//! The host build of the boot loader against this chip, which fails any test in which it is misused
//! or used outside the firmware's region. `tests/tests/system/flash.rs` does the same on the RTL.

mod board;
mod power_cuts;

use ferronic_bindings::host::bar;
use ferronic_bindings::host::boot::{Cause, FlashFault, Operation, Request};
use ferronic_bindings::host::flash::{REGION_SIZE, SLOT_OFFSETS, SlotState};
use ferronic_bindings::host::image::Header;
use zerocopy::IntoBytes;

use self::board::{Board, Firmware};
use super::{Cells, Flash, FlashFailure, Pins};
use crate::time::NS;

const MAC: [u8; 6] = [0x02, 0x11, 0x22, 0x33, 0x44, 0x55];

/// A board that has been given a MAC address, and then `Firmware::small` 1, 2 and so on.
fn board_after(updates: u64) -> Board {
    let board = Board::new();
    board.serve().ask(Operation::SetMac, 0, &MAC).unwrap();
    (1..=updates).for_each(|seed| board.update(&Firmware::small(seed)).unwrap());
    board.copy(0)
}

fn states(board: &Board) -> [SlotState; 2] {
    board.report().slots.map(|slot| SlotState::from_raw(slot.state as u8).unwrap())
}

fn header_of(firmware: &Firmware) -> &[u8] {
    &firmware.0[..size_of::<Header>()]
}

#[test]
fn layout_1_is_as_documented() {
    let record = [b"FEJR", &[1, 0, 3, 0, 1, 0, 0, 0][..], &MAC, &[0; 10]].concat();
    let record = [&record, crc32fast::hash(&record).as_bytes()].concat();
    let (image, cells) = (crate::firmware().to_bytes(), Cells::holding(crate::firmware(), MAC));
    assert_eq!((&cells.bytes()[..32], cells.bytes().len()), (&record[..], 1 << 20));
    assert!(cells.bytes()[0x4_0000..].starts_with(&image));

    let board = board_after(2);
    let wires = board.0.borrow();
    assert!(wires.flash.chip.cells.bytes()[0x8_0000..].starts_with(&Firmware::small(2).0));
}

#[test]
fn updates_take_turns_in_the_slots_and_keep_the_mac_through_laps_of_the_journal() {
    let board = board_after(0);
    assert_eq!((board.running(), states(&board)), (None, [SlotState::Empty; 2]));
    for seed in 0..140 {
        board.update(&Firmware::small(seed)).unwrap();
        let (code, mut rom) = board.boot();
        assert_eq!((code, rom.mac()), (Firmware::small(seed).code(), Some(MAC)));
        assert_eq!(u64::from(rom.report().started), seed % 2);
    }
}

#[test]
fn a_boot_of_a_confirmed_image_writes_nothing() {
    let board = board_after(2);
    assert_eq!((board.running(), board.steps()), (Firmware::small(2).code(), 0));
}

#[test]
fn a_failed_trial_is_remembered_and_the_next_update_spares_the_good_image() {
    // A trial that ends in a plain boot is one that took the card's power with it.
    for (trial, state) in [
        (Cause::Hung, SlotState::Hung),
        (Cause::Crashed, SlotState::Crashed),
        (Cause::Boot, SlotState::Interrupted),
    ] {
        let board = board_after(1);
        for seed in [8, 9] {
            board.update(&Firmware::new(seed, 600, trial)).unwrap();
            assert_eq!(board.copy(0).running(), Firmware::small(1).code());
            assert_eq!(states(&board), [SlotState::Confirmed, state]);
            assert_eq!(board.serve().ask(Operation::Rollback, 0, &[]), Err(FlashFault::NoFallback));
        }
    }
}

#[test]
fn a_rollback_swaps_two_good_images_and_refuses_a_damaged_one() {
    let board = board_after(2);
    for seed in [1, 2] {
        board.serve().ask(Operation::Rollback, 0, &[]).unwrap();
        assert_eq!(board.copy(0).running(), Firmware::small(seed).code());
    }
    board.flip_bit(SLOT_OFFSETS[0] + 300);
    assert_eq!(board.serve().ask(Operation::Rollback, 0, &[]), Err(FlashFault::NoFallback));
    assert_eq!(board.running(), Firmware::small(2).code());
}

#[test]
fn damage_to_any_byte_of_an_image_boots_the_other() {
    let board = board_after(2);
    for offset in (SLOT_OFFSETS[1]..).take(Firmware::small(2).0.len()) {
        board.flip_bit(offset);
        assert_eq!(board.running(), Firmware::small(1).code(), "{offset:#x}");
        assert!(matches!(states(&board)[1], SlotState::Corrupt | SlotState::Incompatible));
        board.flip_bit(offset);
    }
}

#[test]
fn an_image_is_found_again_when_the_journal_is_lost() {
    let board = board_after(1);
    (0..8).for_each(|record| board.flip_bit(32 * record + 9));
    assert_eq!((board.running(), board.boot().1.mac()), (Firmware::small(1).code(), None));
    assert_eq!(states(&board), [SlotState::Confirmed, SlotState::Empty]);
}

#[test]
fn each_failure_of_the_chip_at_each_step_is_reported_and_loses_nothing() {
    let (before, old, new) = (board_after(1), Firmware::small(1), Firmware::small(2));
    let whole = before.copy(0);
    whole.update(&new).unwrap();
    for step in 0..whole.steps() {
        let erases = step == 1;
        for (failure, fault) in [
            (FlashFailure::Flagged, if erases { FlashFault::Erase } else { FlashFault::Program }),
            (FlashFailure::Silent, FlashFault::Mismatch),
            (FlashFailure::Protected, FlashFault::Protected),
            (FlashFailure::NotEnabled, FlashFault::NotEnabled),
            (FlashFailure::Stuck, FlashFault::Busy),
        ] {
            let board = before.copy(step);
            // Something for the erase to fail at.
            (0..100).for_each(|offset| board.flip_bit(SLOT_OFFSETS[1] + offset));
            board.fail(step, failure);
            assert_eq!(board.update(&new), Err(fault), "{failure:?} at step {step}");
            assert!([old.code(), new.code()].contains(&board.copy(0).running()));
            if failure != FlashFailure::Stuck {
                assert_eq!((board.update(&new), board.running()), (Ok(()), new.code()));
            }
        }
    }
}

#[test]
fn the_driver_sleeps_while_the_chip_is_busy_and_gives_up_in_time() {
    let board = board_after(1);
    board.fail(1, FlashFailure::Stuck);
    assert_eq!(board.update(&Firmware::small(2)), Err(FlashFault::Busy));
    let wires = board.0.borrow();
    assert_eq!(wires.now / (1_000_000_000 * NS), 5);
    assert!(wires.commands < 200, "{}", wires.commands);
}

#[test]
fn a_missing_chip_is_named() {
    let board = board_after(1);
    board.fail(0, FlashFailure::PowerCut(0.0));
    assert_eq!(board.update(&Firmware::small(2)), Err(FlashFault::NoChip));
    assert_eq!((board.running(), board.report().fault), (None, FlashFault::NoChip as u8));
    assert_eq!(board.serve().ask(Operation::SetMac, 0, &MAC), Err(FlashFault::NoChip));
}

#[test]
fn the_driver_splits_writes_at_pages_and_stays_in_its_region() {
    let board = Board::new();
    let (mut nor, words, mut back) = (board.nor(), Vec::from_iter(0..130), [0; 130]);
    nor.program(REGION_SIZE - 4 * 130, &words).unwrap();
    nor.read(REGION_SIZE - 4 * 130, &mut back).unwrap();
    assert_eq!((&back[..], board.steps()), (&words[..], 3));
    for offset in [REGION_SIZE - 4 * 129, REGION_SIZE, u32::MAX - 3, 2] {
        assert_eq!(nor.program(offset, &words), Err(FlashFault::OutsideRegion));
    }
}

#[test]
fn bad_requests_are_refused_before_anything_is_written() {
    let (board, new) = (board_after(1), Firmware::small(2));
    let mut service = board.serve();
    for operation in [Operation::Write, Operation::Read, Operation::Commit] {
        assert_eq!(service.ask(operation, 0, &[0; 4]), Err(FlashFault::BadRequest));
    }
    let oversized = [(24, bar::CODE_SIZE + 4), (28, 256 << 10), (28, u32::MAX)];
    for (offset, word) in [(0, 0), (8, 2), (24, 4), (24, 602), (32, 0)].into_iter().chain(oversized)
    {
        let mut header = header_of(&new).to_vec();
        header[offset..][..4].copy_from_slice(word.as_bytes());
        assert_eq!(service.ask(Operation::Begin, 0, &header), Err(FlashFault::BadImage));
    }
    for mac in [[0; 6], [0xFF; 6], [1, 0, 0x5E, 0, 0, 1]] {
        assert_eq!(service.ask(Operation::SetMac, 0, &mac), Err(FlashFault::BadMac));
    }
    assert_eq!(board.steps(), 0);

    service.ask(Operation::Begin, 0, header_of(&new)).unwrap();
    for offset in [2, new.0.len().next_multiple_of(4) as u32, u32::MAX - 3] {
        assert_eq!(service.ask(Operation::Write, offset, &[0; 4]), Err(FlashFault::BadRequest));
    }
    assert_eq!(service.ask(Operation::Commit, 0, &[]), Err(FlashFault::BadImage));
}

#[test]
fn no_run_of_requests_touches_the_only_good_image() {
    let (mut rng, new) = (fastrand::Rng::with_seed(1), Firmware::small(2));
    let board = board_after(1);
    let mut service = board.serve();
    for _ in 0..2000 {
        let mut number = || rng.u32(..) >> rng.u32(..32) << 2;
        let (offset, length) = (number(), number() >> 16);
        let mut buffer = [0; 512];
        buffer.as_mut_bytes()[..size_of::<Header>()].copy_from_slice(header_of(&new));
        service
            .0
            .serve(&Request { sequence: 1, operation: rng.u32(..8), offset, length }, &mut buffer);
    }
    assert!(board.steps() > 500);
    assert_eq!(board.copy(0).running(), Firmware::small(1).code());
}

#[test]
fn the_chip_objects_to_what_a_real_one_would_get_wrong() {
    // Each command is whole bytes on one line, and starts at its time in nanoseconds.
    let outcome = |commands: &[(u64, &[u8])], high_lines: u8, enables: u8| {
        let mut flash = Flash::new(Cells::erased(), 0);
        for &(time, bytes) in commands {
            for bit in bytes.iter().flat_map(|byte| (0..8).rev().map(move |bit| byte >> bit & 1)) {
                for clock in [false, true, false] {
                    let pins = Pins { select: true, clock, lines: high_lines | bit, enables };
                    flash.drive(time * NS, pins)?;
                }
            }
            flash.drive(time * NS, Pins::default())?;
        }
        Ok::<_, &str>(flash.chip.steps)
    };
    let (enable, erase) = (&[0x06][..], &[0xDC, 0x07, 0xF4, 0, 0][..]);
    let proper = |commands: &[(u64, &[u8])]| outcome(commands, 0b1100, 0b1101);
    assert_eq!(proper(&[(0, enable), (50, erase)]), Ok(1));
    assert_eq!(proper(&[(0, erase)]), Ok(0));
    assert_eq!(proper(&[(0, enable), (50, &erase[..4])]), Ok(0));
    for (outcome, misuse) in [
        (proper(&[(0, enable), (49, erase)]), "too soon"),
        (proper(&[(0, enable), (50, erase), (100_000_000, enable)]), "while it was busy"),
        (proper(&[(0, enable), (50, &[0xDC, 0x07, 0xEF, 0xFF, 0xFF])]), "outside the firmware's"),
        (proper(&[(0, &[0xC4])]), "does not have"),
        (outcome(&[(0, enable)], 0b0100, 0b1101), "hold line"),
        (outcome(&[(0, &[0x05])], 0b1100, 0b1111), "the same line"),
    ] {
        assert!(outcome.unwrap_err().contains(misuse), "{outcome:?}");
    }
}
