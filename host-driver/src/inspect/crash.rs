//! The records of crashes that a card keeps, and their causes in words.

use std::mem::offset_of;
use std::time::Duration;

use ferronic_bindings::card::map;
use ferronic_bindings::host::bar;
use ferronic_bindings::host::limits::MAX_HARTS;
use ferronic_bindings::host::status::{self, Status};

use super::{Bar, escape_controls, read};
use crate::{Error, Image, Result, SourceLine};

// Values of RISC-V's `mcause`.
const FETCH_FAULT: u32 = 1;
const ILLEGAL_INSTRUCTION: u32 = 2;
const BREAKPOINT: u32 = 3;
const LOAD_FAULT: u32 = 5;
const STORE_FAULT: u32 = 7;
const TIMER_INTERRUPT: u32 = 1 << 31 | 7;

/// The last time that a hart stopped. A card keeps this until power-off or
/// [`Card::clear_crashes`](crate::Card::clear_crashes), whatever firmware it runs meanwhile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Crash {
    /// The hart.
    pub hart: u32,
    /// The [build ID](Image::build_id) of the image that crashed.
    pub build_id: u32,
    /// The card's time then, since power-on.
    pub time: Duration,
    /// Whether the hart is still stopped. Opening the card afresh restarts it.
    pub is_current: bool,
    record: status::Crash,
}

/// The crashes that a card has kept.
pub fn crashes(bar: Bar) -> Result<Vec<Crash>> {
    let (harts, stopped) = (read::<u32>(bar, bar::HARTS)?, read::<u32>(bar, bar::CRASHED)?);
    let mut crashes = Vec::new();
    for hart in 0..harts.min(MAX_HARTS) {
        let offset = bar::STATUS
            + (offset_of!(Status, crashes) + hart as usize * size_of::<status::Crash>()) as u32;
        let is_current = stopped >> hart & 1 != 0;
        if is_current || read::<u32>(bar, offset)? != 0 {
            let record: status::Crash = read(bar, offset)?;
            let ticks: u64 = zerocopy::transmute!(record.ticks);
            let time =
                Duration::from_nanos(ticks.wrapping_mul(u64::from(bar::TIME_NS) << map::TICK_LOG));
            crashes.push(Crash { hart, build_id: record.build_id, time, is_current, record });
        }
    }
    Ok(crashes)
}

impl Crash {
    /// Its cause and its place. A trap's function, file and line need the image that crashed, and any other is
    /// ignored.
    pub fn describe(&self, image: Option<&Image>) -> String {
        let (record, image) =
            (&self.record, image.filter(|image| image.build_id() == self.build_id));
        let in_source =
            |place: SourceLine| format!("in `{}` at {}:{}", place.function, place.file, place.line);
        let text = if record.line != 0 {
            let file = String::from_utf8_lossy(
                record.file.split(|&byte| byte == 0).next().unwrap_or_default(),
            );
            let file = file.trim_start_matches('/');
            let place = image.and_then(|image| image.find_line(file, record.line));
            format!(
                "panic {}",
                place.map_or_else(|| format!("at {file}:{}", record.line), in_source)
            )
        } else {
            let (pc, cause) = (record.pc, self.trap());
            let symbol =
                image.and_then(|image| image.symbol_at(pc)).filter(|_| pc < bar::CODE_SIZE);
            let address = symbol
                .map_or(format!("pc {pc:#x}"), |(_, name)| format!("pc {pc:#x}, within {name}"));
            match image.and_then(|image| image.source_at(pc)) {
                Some(place) => format!("{cause} {} ({address})", in_source(place)),
                None => format!("{cause} at {address}"),
            }
        };
        escape_controls(&text)
    }

    /// Whether the watchdog stopped the hart.
    pub fn is_hang(&self) -> bool {
        self.record.line == 0 && self.record.cause == TIMER_INTERRUPT
    }

    /// The error that a user of that device gets for it.
    pub fn to_error(&self, device: &str, image: Option<&Image>) -> Error {
        Error::Crashed { device: device.into(), hart: self.hart, cause: self.describe(image) }
    }

    fn trap(&self) -> String {
        let status::Crash { cause, value, .. } = self.record;
        // The stack is at the bottom of the data RAM, and nothing is below that.
        let is_below_stack = (map::DATA / 2..map::DATA).contains(&value);
        match cause {
            LOAD_FAULT | STORE_FAULT if is_below_stack => "stack overflow".into(),
            LOAD_FAULT => format!("load from the bad address {value:#x}"),
            STORE_FAULT => format!("store to the bad address {value:#x}"),
            FETCH_FAULT => "jump out of the code".into(),
            ILLEGAL_INSTRUCTION => format!("illegal instruction {value:#010x}"),
            BREAKPOINT => "breakpoint instruction".into(),
            TIMER_INTERRUPT => format!("no progress for {} cycles", 1 << map::WATCHDOG_LOG),
            _ => format!("trap with mcause {cause:#x} and mtval {value:#x}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn without_its_image_a_crash_is_described_by_what_the_card_knows() {
        let describe = |record| {
            Crash { hart: 0, build_id: 1, time: Duration::ZERO, is_current: true, record }
                .describe(None)
        };
        let trap = |cause, value| {
            describe(status::Crash { cause, pc: 0x1A4, value, ..FromZeros::new_zeroed() })
        };
        assert_eq!(trap(7, map::DATA - 4), "stack overflow at pc 0x1a4");
        assert_eq!(trap(7, 0), "store to the bad address 0x0 at pc 0x1a4");
        assert_eq!(trap(11, 0), "trap with mcause 0xb and mtval 0x0 at pc 0x1a4");
        let mut panic = status::Crash { line: 17, ..FromZeros::new_zeroed() };
        panic.file[..10].copy_from_slice(b"src/\nqp.rs");
        assert_eq!(describe(panic), "panic at src/\\nqp.rs:17");
    }
}
