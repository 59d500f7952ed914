use super::*;

/// An image whose log has one message: index 1, a warning with a `u16`.
pub(crate) fn sample() -> Image {
    Image::assemble(sample_code(), sample_table(), SourceMap::default()).unwrap()
}

fn sample_code() -> Vec<u8> {
    [vec![0x13; BUILD_ID_OFFSET], vec![0; 4], vec![0x6F; 5]].concat()
}

fn sample_table() -> Manifest {
    Manifest {
        timestamp: Some("{=u32:us}".into()),
        strings: [(1, ("Warn".into(), "number {=u16}".into()))].into(),
        counters: [].into(),
    }
}

fn with_word(offset: usize, word: u32) -> Vec<u8> {
    let mut bytes = sample().to_bytes();
    bytes[offset..offset + 4].copy_from_slice(&word.to_le_bytes());
    bytes
}

/// A RISC-V ELF file with one loadable segment for each address and contents.
fn elf(segments: &[(u32, &[u8])]) -> Vec<u8> {
    let mut file = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    file.extend([2u16, 243].as_bytes());
    file.extend([1u32, 0, 52, 0, 0].as_bytes());
    file.extend([52, 32, segments.len() as u16, 40, 0, 0].as_bytes());
    let mut offset = 52 + 32 * segments.len() as u32;
    for &(address, bytes) in segments {
        let length = bytes.len() as u32;
        file.extend([1, offset, address, address, length, length, 5, 4].as_bytes());
        offset += length;
    }
    file.extend(segments.iter().flat_map(|(_, bytes)| *bytes));
    file
}

#[test]
fn format_1_is_read_and_written_as_documented() {
    let table = br#"{"timestamp":"{=u32:us}","strings":{"1":["Warn","number {=u16}"]}}"#;
    let mut code = [sample_code(), vec![0; 3]].concat();
    let build_id = crc32fast::hash(&[&code[..], table].concat());
    code[0x7C..0x80].copy_from_slice(&build_id.to_le_bytes());
    let checked = [[0x01_0203, 7, 136, table.len() as u32, 9].as_bytes(), &code, table].concat();
    let file = [b"FERRONIC", [1, crc32fast::hash(&checked)].as_bytes(), &checked].concat();

    let image = Image::parse(&file).unwrap();
    assert_eq!((image.version().to_string().as_str(), image.abi()), ("1.2.3", 7));
    assert_eq!((image.hardware(), image.to_bytes()), (9, file));
    assert_eq!((sample().code(), sample().build_id()), (&code[..], build_id));
    assert_eq!(sample().version().to_string(), env!("CARGO_PKG_VERSION"));
    assert_eq!(Image::parse(&sample().to_bytes()), Ok(sample()));
}

#[test]
fn every_truncation_is_called_one() {
    let bytes = sample().to_bytes();
    for length in 0..bytes.len() {
        let result = Image::parse(&bytes[..length]);
        assert!(matches!(result, Err(ImageError::Truncated { .. })), "{length}: {result:?}");
    }
}

#[test]
fn every_flipped_bit_is_refused() {
    let bytes = sample().to_bytes();
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(Image::parse(&damaged).is_err(), "bit {bit}");
    }
}

#[test]
fn each_refusal_names_its_cause() {
    let refusal = |bytes: &[u8]| Image::parse(bytes).unwrap_err().to_string();
    assert!(refusal(&elf(&[])).contains("not a ferronic firmware image"));
    assert!(refusal(&with_word(8, 2)).contains("in format 2"));
    assert!(refusal(&with_word(24, bar::CODE_SIZE + 4)).contains("code is too large"));
    assert!(refusal(&with_word(28, u32::MAX)).contains("image is too large"));
    assert!(refusal(&with_word(40, 1)).contains("CRC does not match"));
    assert!(refusal(&[sample().to_bytes(), vec![0]].concat()).contains("longer than"));
}

#[test]
fn the_build_id_follows_the_table_and_needs_its_word() {
    let reworded = Manifest { timestamp: None, ..sample_table() };
    assert_ne!(
        Image::assemble(sample_code(), reworded, SourceMap::default()).unwrap().build_id(),
        sample().build_id()
    );
    assert!(Image::assemble(vec![0x13; 256], sample_table(), SourceMap::default()).is_err());
    assert!(Image::assemble(vec![0; 16], sample_table(), SourceMap::default()).is_err());
}

#[test]
fn segments_are_placed_by_address_and_only_in_code_ram() {
    let code = elf::loadable_bytes(&elf(&[(4, b"cd"), (0, b"ab"), (0x10_0000, b"")]));
    assert_eq!(code.unwrap(), b"ab\0\0cd");
    let at_an_odd_address = [vec![0], elf(&[(0, b"ab")])].concat();
    assert_eq!(elf::loadable_bytes(&at_an_odd_address[1..]).unwrap(), b"ab");

    let refusal = |file: &[u8]| Image::from_elf(file).unwrap_err().to_string();
    assert!(refusal(&elf(&[(0x10_0000, b"data")])).contains("data at 0x100000"));
    assert!(refusal(&elf(&[(bar::CODE_SIZE - 1, b"ab")])).contains("code is too large"));
    assert!(refusal(b"#!/bin/sh").contains("not a 32-bit RISC-V program"));
}
