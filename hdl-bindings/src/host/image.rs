//! The header of a firmware image, as it lies in a file or in flash.
//!
//! The code follows the header, and the table that decodes the log follows the code.

/// The first bytes of every image.
pub const MAGIC: [u8; 8] = *b"FERRONIC";
/// The version of the layout. It changes when an old reader would misread a new image.
pub const FORMAT: u32 = 1;
/// Bytes in the largest image, header included.
pub const MAX_SIZE: usize = 256 * 1024;
/// Where the bytes that [`Header::crc`] covers begin. They run to the end of the image.
pub const CHECKED_FROM: usize = core::mem::offset_of!(Header, version);

descriptor! {
    /// What an image starts with. `magic` and `format` keep their places in every format.
    Header {
        /// [`MAGIC`].
        magic: [u8; 8],
        /// [`FORMAT`].
        format: u32,
        /// The CRC-32, as in Ethernet and zip, of everything after this field.
        crc: u32,
        /// The firmware's version: major, minor and patch in bytes 2, 1 and 0.
        version: u32,
        /// The firmware's [`ABI_VERSION`](super::ABI_VERSION).
        abi: u32,
        /// Bytes of code: whole words, and at most [`CODE_SIZE`](super::bar::CODE_SIZE).
        code_length: u32,
        /// Bytes in the log table.
        table_length: u32,
        /// The [`HARDWARE_VERSION`](super::bar::HARDWARE_VERSION) whose registers the code uses.
        hardware: u32,
    }
}
