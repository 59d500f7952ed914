//! The two places for an image, and what makes their contents fit to run.

use embedded_hal::delay::DelayNs;
use ferronic_bindings::host::bar;
use ferronic_bindings::host::flash::{SLOT_OFFSETS, SlotState};
use ferronic_bindings::host::image::{CHECKED_FROM, FORMAT, Header, MAGIC, MAX_SIZE};
use ferronic_bindings::host::status::BUILD_ID_OFFSET;
use zerocopy::transmute;

use crate::Result;
use crate::nor::{Nor, QuadSpi};

const HEADER_WORDS: usize = size_of::<Header>() / 4;
const HEADER_SIZE: u32 = size_of::<Header>() as u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Slot {
    A,
    B,
}

impl Slot {
    pub fn other(self) -> Self {
        match self {
            Self::A => Self::B,
            Self::B => Self::A,
        }
    }

    pub fn offset(self) -> u32 {
        SLOT_OFFSETS[self as usize]
    }

    pub fn header(self, nor: &mut Nor<impl QuadSpi, impl DelayNs>) -> Result<Header> {
        let mut words = [0; HEADER_WORDS];
        nor.read(self.offset(), &mut words).map(|()| transmute!(words))
    }

    pub fn build_id(self, nor: &mut Nor<impl QuadSpi, impl DelayNs>) -> Result<u32> {
        let mut word = [0];
        nor.read(self.offset() + HEADER_SIZE + BUILD_ID_OFFSET as u32, &mut word).map(|()| word[0])
    }

    /// Whether the slot holds a whole image for this card. With `load`, its code is then in code RAM.
    #[inline(never)]
    pub fn is_whole(self, nor: &mut Nor<impl QuadSpi, impl DelayNs>, load: bool) -> Result<bool> {
        let header = self.header(nor)?;
        let parts = [HEADER_SIZE - CHECKED_FROM as u32, header.code_length, header.table_length];
        Ok(length_of(&header).is_ok()
            && nor.crc(self.offset() + CHECKED_FROM as u32, parts, load)? == header.crc)
    }
}

/// The length of an image that this card could run, or what a slot with this header is instead.
#[inline(never)]
pub(crate) fn length_of(header: &Header) -> core::result::Result<u32, SlotState> {
    if header.magic == [0xFF; _] {
        return Err(SlotState::Empty);
    }
    if header.magic == MAGIC && (header.format, header.hardware) != (FORMAT, bar::HARDWARE_VERSION)
    {
        return Err(SlotState::Incompatible);
    }
    let length = HEADER_SIZE.saturating_add(header.code_length).saturating_add(header.table_length);
    let sound = header.magic == MAGIC
        && (BUILD_ID_OFFSET as u32 + 4..=bar::CODE_SIZE).contains(&header.code_length)
        && header.code_length.is_multiple_of(4)
        && length <= MAX_SIZE as u32;
    if sound { Ok(length) } else { Err(SlotState::Corrupt) }
}
