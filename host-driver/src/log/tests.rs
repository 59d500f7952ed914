use std::convert::Infallible;

use super::*;
use crate::image::tests::sample;

/// The log's part of a BAR, filled with the one message of the sample image.
struct Ring {
    bytes: Vec<u8>,
    written: u32,
    build_id: u32,
    next_number: u16,
}

impl Ring {
    fn new() -> Self {
        let bytes = vec![0; bar::LOG_SIZE as usize];
        Self { bytes, written: 0, build_id: sample().build_id(), next_number: 0 }
    }

    fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.bytes[(self.written % bar::LOG_SIZE) as usize] = byte;
            self.written = self.written.wrapping_add(1);
        }
    }

    fn log(&mut self, messages: usize) {
        for _ in 0..messages {
            let plain = [&[1, 0][..], &1_500_000u32.to_le_bytes(), &self.next_number.to_le_bytes()];
            // rzCOBS: the non-zero bytes of each group of seven, then a mask of the zero ones.
            for group in plain.concat().chunks(7) {
                let zeros = (0..7).filter(|&i| group.get(i).is_none_or(|&byte| byte == 0));
                self.push(&group.iter().copied().filter(|&byte| byte != 0).collect::<Vec<_>>());
                self.push(&[zeros.map(|i| 1 << i).sum()]);
            }
            self.push(&[0]);
            self.next_number += 1;
        }
    }

    fn word(&self, offset: u32) -> Result<u32, Infallible> {
        Ok(match offset {
            WRITTEN => self.written,
            BUILD_ID => self.build_id,
            _ => u32::from_le_bytes(
                *self.bytes[(offset - bar::LOG) as usize..].first_chunk().unwrap(),
            ),
        })
    }

    fn read(&self, reader: &mut LogReader) -> Vec<LogEntry> {
        reader.read(|offset| self.word(offset)).unwrap()
    }
}

fn messages(numbers: std::ops::Range<u16>) -> Vec<LogEntry> {
    let message =
        |n| LogEntry::Message { time_us: 1_500_000, level: "warn", text: format!("number {n}") };
    numbers.map(message).collect()
}

#[test]
fn a_reader_that_keeps_up_sees_each_message_once_as_ring_and_count_wrap() {
    let (mut ring, mut reader) = (Ring::new(), LogReader::new(&sample()));
    (ring.written, reader.position) = (u32::MAX - 20_000, u32::MAX - 20_000);
    for round in 0..60 {
        ring.log(101);
        assert_eq!(ring.read(&mut reader), messages(round * 101..(round + 1) * 101));
        assert_eq!(ring.read(&mut reader), []);
    }
    assert_eq!(messages(7..8)[0].to_string(), "   1.500000 WARN  number 7");
}

#[test]
fn a_late_reader_is_told_of_the_loss_and_gets_the_newest_messages() {
    for count in 5000..5012 {
        let mut ring = Ring::new();
        ring.log(count.into());
        let entries = ring.read(&mut LogReader::new(&sample()));
        assert!(matches!(entries[0], LogEntry::Lost { bytes } if bytes >= ring.written - TRUSTED));
        assert!(entries.len() > 1400);
        assert_eq!(entries[1..], messages(count + 1 - entries.len() as u16..count));
    }
}

#[test]
fn messages_overwritten_during_the_copy_are_lost_and_not_garbled() {
    let mut ring = Ring::new();
    ring.log(1400);
    let racing = |offset| {
        if offset == bar::LOG {
            ring.log(700);
        }
        ring.word(offset)
    };
    let entries = LogReader::new(&sample()).read(racing).unwrap();
    assert!(matches!(entries[0], LogEntry::Lost { .. }) && entries.len() > 500);
    assert_eq!(entries[1..], messages(1401 - entries.len() as u16..1400));
}

#[test]
fn a_damaged_message_costs_only_itself_and_a_restart_nothing() {
    let (mut ring, mut reader) = (Ring::new(), LogReader::new(&sample()));
    ring.push(&[0, 9, 0xF0, 0]);
    ring.log(2);
    assert_eq!(ring.read(&mut reader), [vec![LogEntry::Undecodable], messages(0..2)].concat());
    ring.written = 0;
    ring.log(1);
    assert_eq!(ring.read(&mut reader), messages(2..3));
}

#[test]
fn another_build_is_named_and_not_decoded() {
    let mut ring = Ring { build_id: 0xABCD, ..Ring::new() };
    ring.log(3);
    let expected = LogEntry::OtherBuild { running: 0xABCD, image: sample().build_id() };
    assert_eq!(ring.read(&mut LogReader::new(&sample())), [expected]);
}
