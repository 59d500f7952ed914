//! The state of the slots and the MAC address, which change all at once or not at all.
//!
//! Records are appended to one of two blocks. When it is full, the other is erased and takes the
//! next. So the newest valid record is never written over, and a torn one merely fails its CRC.

use core::mem::offset_of;

use crc::{CRC_32_ISO_HDLC, Crc, NoTable};
use embedded_hal::delay::DelayNs;
use ferronic_bindings::host::boot::FlashFault;
use ferronic_bindings::host::flash::{
    JOURNAL_BLOCK_SIZE, JOURNAL_BLOCKS, LAYOUT, RECORD_MAGIC, Record, SLOTS, SlotState,
};
use zerocopy::{IntoBytes, transmute};

use crate::Result;
use crate::nor::{Nor, QuadSpi, SUBSECTOR};
use crate::slot::Slot;

type Words = [u32; size_of::<Record>() / 4];

const RECORD_SIZE: u32 = size_of::<Record>() as u32;
const ERASED: Words = [u32::MAX; _];

const _: () = assert!(JOURNAL_BLOCK_SIZE == SUBSECTOR.size);

/// What a record says.
#[derive(Clone, Copy)]
pub(crate) struct State {
    pub slots: [SlotState; SLOTS],
    pub preferred: Slot,
    /// Zeros for none.
    pub mac: [u8; 6],
}

impl State {
    /// What holds without any record: each slot's image, if it has one, deserves a trial.
    pub const BLANK: Self =
        Self { slots: [SlotState::Pending; SLOTS], preferred: Slot::A, mac: [0; 6] };

    /// The same with a slot in another state.
    pub fn with(mut self, slot: Slot, state: SlotState) -> Self {
        self.slots[slot as usize] = state;
        self
    }

    /// The same with another slot to try first.
    pub fn preferring(self, preferred: Slot) -> Self {
        Self { preferred, ..self }
    }

    fn to_record(self, sequence: u32) -> Record {
        let mut record = Record {
            magic: RECORD_MAGIC,
            layout: LAYOUT,
            states: self.slots.map(|state| state as u8),
            sequence,
            mac: self.mac,
            preferred: self.preferred as u8,
            reserved: [0; _],
            crc: 0,
        };
        record.crc = crc_of(&record);
        record
    }

    fn from_record(record: &Record) -> Option<Self> {
        let valid =
            record.magic == RECORD_MAGIC && record.layout == LAYOUT && record.crc == crc_of(record);
        let [a, b] = record.states.map(SlotState::from_raw);
        let preferred = if record.preferred == 0 { Slot::A } else { Slot::B };
        valid.then_some(Self { slots: [a?, b?], preferred, mac: record.mac })
    }
}

#[inline(never)]
fn crc_of(record: &Record) -> u32 {
    const CRC: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISO_HDLC);
    CRC.checksum(&record.as_bytes()[..offset_of!(Record, crc)])
}

/// The first record of a flash that is prepared outside a card, with a good image in slot A.
pub fn factory_record(mac: [u8; 6]) -> Record {
    State { slots: [SlotState::Confirmed, SlotState::Empty], preferred: Slot::A, mac }.to_record(1)
}

/// The newest valid record, and where it is.
struct Head {
    state: State,
    sequence: u32,
    block: u32,
    /// Bytes of the block before its first erased entry.
    used: u32,
}

fn find_head(nor: &mut Nor<impl QuadSpi, impl DelayNs>) -> Result<Head> {
    // The first record of all finds this block full, and so goes into a freshly erased one.
    let (block, used) = (JOURNAL_BLOCKS[1], JOURNAL_BLOCK_SIZE);
    let mut head = Head { state: State::BLANK, sequence: 0, block, used };
    for block in JOURNAL_BLOCKS {
        let mut used = 0;
        while used < JOURNAL_BLOCK_SIZE && read_words(nor, block + used)? != ERASED {
            used += RECORD_SIZE;
        }
        for index in (0..used / RECORD_SIZE).rev() {
            let record: Record = transmute!(read_words(nor, block + index * RECORD_SIZE)?);
            if let Some(state) = State::from_record(&record) {
                if record.sequence > head.sequence {
                    head = Head { state, sequence: record.sequence, block, used };
                }
                break;
            }
        }
    }
    Ok(head)
}

pub(crate) fn read(nor: &mut Nor<impl QuadSpi, impl DelayNs>) -> Result<State> {
    find_head(nor).map(|head| head.state)
}

/// After a failure the flash holds `state` or the one before.
pub(crate) fn append(nor: &mut Nor<impl QuadSpi, impl DelayNs>, state: State) -> Result {
    // An append that failed may have written anything or nothing, so only the flash knows the end.
    let head = find_head(nor)?;
    let mut offset = head.block + head.used;
    if head.used == JOURNAL_BLOCK_SIZE {
        let [first, second] = JOURNAL_BLOCKS;
        offset = if head.block == first { second } else { first };
        nor.erase(SUBSECTOR, offset)?;
    }
    let words: Words = transmute!(state.to_record(head.sequence.saturating_add(1)));
    nor.program(offset, &words)?;
    if read_words(nor, offset)? == words { Ok(()) } else { Err(FlashFault::Mismatch) }
}

fn read_words(nor: &mut Nor<impl QuadSpi, impl DelayNs>, offset: u32) -> Result<Words> {
    let mut words = ERASED;
    nor.read(offset, &mut words).map(|()| words)
}
