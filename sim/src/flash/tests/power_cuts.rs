//! The power fails at every erase and every program of an update, from every kind of start.

use ferronic_bindings::host::boot::{Cause, Operation};
use ferronic_bindings::host::flash::SLOT_OFFSETS;

use super::board::{Board, Firmware};
use super::{MAC, board_after};
use crate::FlashFailure::PowerCut;

/// How much of the step was done: none, a few bits, half, all but a few bits, and all.
const TEARS: [f64; 5] = [0.0, 0.01, 0.5, 0.99, 1.0];

/// Cuts the power in each step of `change`, and gives `check` each board when it has power again.
/// Returns the number of steps.
fn cut_each_step(
    before: &Board,
    tears: &[f64],
    change: impl Fn(&Board),
    mut check: impl FnMut(Board, &str),
) -> u64 {
    let uncut = before.copy(0);
    change(&uncut);
    for step in 0..uncut.steps() {
        for &tear in tears {
            let board = before.copy(step);
            board.fail(step, PowerCut(tear));
            change(&board);
            assert!(!board.0.borrow().flash.chip.is_powered());
            check(board.copy(step), &format!("cut in step {step}, {tear} done"));
        }
    }
    uncut.steps()
}

/// Also cuts the power again in the boot that follows, and then repeats the update.
fn survives_every_cut(before: &Board, new: &Firmware) -> u64 {
    let old = before.copy(0).running();
    let either = |board: &Board, case: &str| {
        let (code, rom) = board.boot();
        assert!(code == old || code == new.code(), "{case}: neither image boots");
        assert_eq!(rom.mac(), Some(MAC), "{case}");
        assert_eq!(board.running(), code, "{case}: the next boot differs");
    };
    let update = |board: &Board| _ = board.update(new);
    cut_each_step(before, &TEARS, update, |board, case| {
        let boot = |board: &Board| _ = board.boot();
        cut_each_step(&board, &[0.5], boot, |board, again| {
            either(&board, &format!("{case}; {again}"))
        });
        either(&board, case);
        assert_eq!((board.update(new), board.running()), (Ok(()), new.code()), "{case}");
    })
}

#[test]
fn in_an_update_to_an_image_of_the_real_size() {
    let length = crate::firmware().code().len() as u32;
    let [older, old, new] = [1, 2, 3].map(|seed| Firmware::new(seed, length, Cause::Passed));
    let before = board_after(0);
    [&older, &old].iter().for_each(|image| before.update(image).unwrap());
    let mut booted = [0; 2];
    let update = |board: &Board| _ = board.update(&new);
    let steps = cut_each_step(&before, &[0.5], update, |board, case| {
        let code = board.running();
        booted[[&old, &new].iter().position(|image| image.code() == code).expect(case)] += 1;
    });
    // Four records, the erases and the pages. Only a torn start of the trial leaves it to be tried.
    assert_eq!(steps as usize, 4 + new.0.len().div_ceil(64 << 10) + new.0.len().div_ceil(256));
    assert_eq!(booted, [steps - 1, 1]);
}

#[test]
fn with_no_image_one_or_two() {
    for updates in 0..4 {
        assert_eq!(survives_every_cut(&board_after(updates), &Firmware::small(9)), 8);
    }
}

#[test]
fn as_each_record_of_an_update_moves_the_journal_to_its_other_block() {
    // This has written 253 of 256 records, so the block that is erased next is full of old ones.
    let before = board_after(63);
    for _ in 0..4 {
        assert_eq!(survives_every_cut(&before, &Firmware::small(99)), 9);
        before.serve().ask(Operation::SetMac, 0, &MAC).unwrap();
    }
}

#[test]
fn when_the_newest_image_is_damaged_or_has_failed_its_trial() {
    let damaged = board_after(2);
    damaged.flip_bit(SLOT_OFFSETS[1] + 300);
    let failed = board_after(1);
    failed.update(&Firmware::new(2, 600, Cause::Hung)).unwrap();
    for before in [damaged, failed] {
        assert_eq!(before.running(), Firmware::small(1).code());
        survives_every_cut(&before, &Firmware::small(9));
    }
}

#[test]
fn in_an_update_to_an_image_that_hangs() {
    let update = |board: &Board| _ = board.update(&Firmware::new(9, 600, Cause::Hung));
    cut_each_step(&board_after(2), &TEARS, update, |board, case| {
        assert_eq!(board.running(), Firmware::small(2).code(), "{case}");
    });
}

#[test]
fn in_a_rollback_or_a_change_of_mac() {
    const OTHER: [u8; 6] = [0x06, 9, 8, 7, 6, 5];
    let change = |board: &Board| {
        _ = board.serve().ask(Operation::Rollback, 0, &[]);
        _ = board.serve().ask(Operation::SetMac, 0, &OTHER);
    };
    let steps = cut_each_step(&board_after(2), &TEARS, change, |board, case| {
        let (code, rom) = board.boot();
        assert!([1, 2].map(|seed| Firmware::small(seed).code()).contains(&code), "{case}");
        assert!([Some(MAC), Some(OTHER)].contains(&rom.mac()), "{case}");
    });
    assert_eq!(steps, 2);
}
