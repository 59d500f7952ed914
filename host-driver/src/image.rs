//! Firmware images: the code that the harts run, and the table that explains their log, counters and crashes.

mod deflated;
mod elf;
mod manifest;
mod source_map;

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferronic_bindings::host::image::{CHECKED_FROM, FORMAT, Header, MAGIC, MAX_SIZE};
use ferronic_bindings::host::status::BUILD_ID_OFFSET;
use ferronic_bindings::host::{ABI_VERSION, bar};
use object::{Object, ObjectSymbol};
use zerocopy::{FromBytes, IntoBytes};

use self::elf::Elf;
pub use self::manifest::Manifest;
pub use self::source_map::SourceLine;
use self::source_map::SourceMap;

const BUILD_ID: std::ops::Range<usize> = BUILD_ID_OFFSET..BUILD_ID_OFFSET + 4;

/// A firmware image that has been checked. `docs/image-format.md` describes its bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    version: FirmwareVersion,
    abi: u32,
    hardware: u32,
    code: Vec<u8>,
    /// Kept as stored, so that an image is written out exactly as it was read.
    stored_table: Vec<u8>,
    manifest: Manifest,
    source: Arc<SourceMap>,
}

/// The JSON that follows an image's code.
#[derive(serde::Serialize, serde::Deserialize)]
struct Table<M> {
    #[serde(flatten)]
    manifest: M,
    /// A deflated [`SourceMap`], in base 64.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
}

/// A firmware's version, shown as `major.minor.patch`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct FirmwareVersion(u32);

/// Why some bytes are not, or cannot become, a firmware image.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum ImageError {
    #[error("this is not a ferronic firmware image; `make` builds target/firmware/ferronic.img")]
    Foreign,
    #[error("the image is in format {format}, and this release reads {FORMAT}; update ferronic")]
    #[non_exhaustive]
    NewerFormat { format: u32 },
    #[error("the image is cut short, at {length} of {expected} bytes; copy it again")]
    #[non_exhaustive]
    Truncated { length: usize, expected: usize },
    #[error("the {part} is too large: it has {length} bytes, and the card has room for {limit}")]
    #[non_exhaustive]
    Oversized { part: &'static str, length: u64, limit: u64 },
    #[error("the image is corrupt: {0}; copy or build it again")]
    Corrupt(&'static str),
    #[error("the ELF file cannot become a firmware image: {0}")]
    Elf(String),
}

impl Image {
    /// Builds an image from the firmware's ELF file, which must be of this release: the image
    /// takes its versions from the driver.
    pub fn from_elf(elf: &[u8]) -> Result<Self, ImageError> {
        let mut code = elf::loadable_bytes(elf)?;
        let elf = Elf::parse(elf).map_err(|error| ImageError::Elf(error.to_string()))?;
        let manifest = Manifest::from_elf(&elf)?;
        // link.x ends the code with a word for it.
        if elf
            .symbol_by_name("_manifest")
            .is_some_and(|symbol| symbol.address() + 4 == code.len() as u64)
        {
            code.splice(code.len() - 4.., manifest.for_card()?);
        }
        Self::assemble(code, manifest, SourceMap::from_elf(&elf)?)
    }

    fn assemble(
        mut code: Vec<u8>,
        manifest: Manifest,
        source: SourceMap,
    ) -> Result<Self, ImageError> {
        code.resize(code.len().next_multiple_of(4), 0);
        if code.get(BUILD_ID) != Some(&[0; 4]) {
            let problem = format!("the word at {BUILD_ID_OFFSET:#x} is not free for the build ID");
            return Err(ImageError::Elf(problem));
        }
        let packed = (source != SourceMap::default())
            .then(|| BASE64_STANDARD.encode(deflated::pack(&source)));
        let stored_table = serde_json::to_vec(&Table { manifest: &manifest, source: packed })
            .expect("numbers and strings always make JSON");
        checked_size(code.len() as u64, stored_table.len() as u64)?;

        // Zero is left to mean code that never went through this builder.
        let build_id = crc32fast::hash(&[&code[..], &stored_table].concat()).max(1);
        code[BUILD_ID].copy_from_slice(&build_id.to_le_bytes());
        let version = FirmwareVersion::of_this_release();
        Ok(Self {
            version,
            abi: ABI_VERSION,
            hardware: bar::HARDWARE_VERSION,
            code,
            stored_table,
            manifest,
            source: source.into(),
        })
    }

    /// Checks and reads the bytes of an image file.
    pub fn parse(bytes: &[u8]) -> Result<Self, ImageError> {
        let length = bytes.len();
        if !bytes.starts_with(&MAGIC[..length.min(MAGIC.len())]) {
            return Err(ImageError::Foreign);
        }
        let (header, body) = Header::read_from_prefix(bytes)
            .map_err(|_| ImageError::Truncated { length, expected: size_of::<Header>() })?;
        match header.format {
            FORMAT => {}
            0 => return Err(ImageError::Corrupt("its format version is zero")),
            format => return Err(ImageError::NewerFormat { format }),
        }
        let expected = checked_size(header.code_length.into(), header.table_length.into())?;
        if length < expected {
            return Err(ImageError::Truncated { length, expected });
        }
        if length > expected {
            return Err(ImageError::Corrupt("it is longer than its header says"));
        }
        if crc32fast::hash(&bytes[CHECKED_FROM..]) != header.crc {
            return Err(ImageError::Corrupt("its CRC does not match"));
        }
        let (code, stored_table) = body.split_at(header.code_length as usize);
        if code.len() < BUILD_ID.end || !code.len().is_multiple_of(4) {
            return Err(ImageError::Corrupt("its code has an impossible length"));
        }
        let (manifest, source) =
            read_table(stored_table).ok_or(ImageError::Corrupt("its log table cannot be read"))?;
        Ok(Self {
            version: FirmwareVersion(header.version),
            abi: header.abi,
            hardware: header.hardware,
            code: code.to_vec(),
            stored_table: stored_table.to_vec(),
            manifest,
            source: source.into(),
        })
    }

    /// The bytes of the image's file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut header = Header {
            magic: MAGIC,
            format: FORMAT,
            crc: 0,
            version: self.version.0,
            abi: self.abi,
            code_length: self.code.len() as u32,
            table_length: self.stored_table.len() as u32,
            hardware: self.hardware,
        };
        let body = [&self.code[..], &self.stored_table].concat();
        header.crc = crc32fast::hash(&[&header.as_bytes()[CHECKED_FROM..], &body].concat());
        [header.as_bytes(), &body].concat()
    }

    /// What goes into the harts' code RAM, from address 0. It is a whole number of words.
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// The firmware's version.
    pub fn version(&self) -> FirmwareVersion {
        self.version
    }

    /// The version of the host interface that the firmware speaks.
    pub fn abi(&self) -> u32 {
        self.abi
    }

    /// The version of the hardware that the firmware runs on.
    pub fn hardware(&self) -> u32 {
        self.hardware
    }

    /// What tells this build from every other. A card that runs it reports the same number.
    pub fn build_id(&self) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|byte| self.code[BUILD_ID_OFFSET + byte]))
    }

    /// Why the cards of this release cannot run it, if they cannot.
    pub fn misfit(&self) -> Option<String> {
        let (theirs, ours) = ((self.hardware, self.abi), (bar::HARDWARE_VERSION, ABI_VERSION));
        (theirs != ours).then(|| {
            format!(
                "the image is for hardware version {} and ABI {}, and this release has {} and {}; build it from \
                 this release's source",
                theirs.0, theirs.1, ours.0, ours.1
            )
        })
    }

    /// Its counters and the strings of its log.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The source of the instruction at an address, if the image knows it.
    pub fn source_at(&self, address: u32) -> Option<SourceLine<'_>> {
        self.source.runs().take_while(|&(start, _)| start <= address).last()?.1
    }

    /// The start and the name of the function whose code holds an address. Others may have been inlined there.
    pub fn symbol_at(&self, address: u32) -> Option<(u32, &str)> {
        self.source.symbol_at(address)
    }

    /// The place that a panic names by the end of its file's path.
    pub(crate) fn find_line(&self, end_of_path: &str, line: u32) -> Option<SourceLine<'_>> {
        let mut places = self.source.runs().filter_map(|(_, place)| place);
        places.find(|place| place.line == line && place.file.ends_with(end_of_path))
    }
}

fn read_table(bytes: &[u8]) -> Option<(Manifest, SourceMap)> {
    // A flattened structure cannot be read if it has numbers as keys, so the two parts are read apart.
    let manifest =
        serde_json::from_slice::<Manifest>(bytes).ok().filter(|it| it.decoder().is_some())?;
    let source = match serde_json::from_slice::<Table<()>>(bytes).ok()?.source {
        Some(text) => deflated::unpack(&BASE64_STANDARD.decode(text).ok()?)?,
        None => SourceMap::default(),
    };
    Some((manifest, source))
}

/// The size of a whole image with these parts, if the card has room for it.
fn checked_size(code: u64, table: u64) -> Result<usize, ImageError> {
    let whole = size_of::<Header>() as u64 + code + table;
    let parts = [("code", code, bar::CODE_SIZE.into()), ("image", whole, MAX_SIZE as u64)];
    match parts.into_iter().find(|(_, length, limit)| length > limit) {
        Some((part, length, limit)) => Err(ImageError::Oversized { part, length, limit }),
        None => Ok(whole as usize),
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({}, build {:08x})", self.version, self.build_id())
    }
}

impl FirmwareVersion {
    /// From the form in an image's header and in the card's status page, which a
    /// [`Monitor`](crate::vfio::Monitor) reads: `0x00_01_02_03` is version 1.2.3.
    pub fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    fn of_this_release() -> Self {
        let part = |text: &str| text.parse().expect("each part of our version fits in a byte");
        Self(u32::from_be_bytes([
            0,
            part(env!("CARGO_PKG_VERSION_MAJOR")),
            part(env!("CARGO_PKG_VERSION_MINOR")),
            part(env!("CARGO_PKG_VERSION_PATCH")),
        ]))
    }
}

impl fmt::Display for FirmwareVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [_, major, minor, patch] = self.0.to_be_bytes();
        write!(f, "{major}.{minor}.{patch}")
    }
}

#[cfg(test)]
pub(crate) mod tests;
