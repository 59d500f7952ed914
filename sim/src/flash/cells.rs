//! The contents of the firmware's region of the flash, and the file that keeps them.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ferronic::Image;
use ferronic_bindings::host::flash::{JOURNAL_BLOCKS, REGION_SIZE, SLOT_OFFSETS};
use ferronic_bindings::host::image::Header;
use zerocopy::{FromBytes, IntoBytes};

use crate::Error;

const SIZE: usize = REGION_SIZE as usize;
const ERASED: u8 = 0xFF;

pub struct Cells {
    bytes: Vec<u8>,
    store: Option<Store>,
}

struct Store {
    path: PathBuf,
    file: File,
    /// A file may end early, and what is beyond its end is erased.
    length: usize,
}

impl Cells {
    /// Those of a new board, which no file keeps.
    pub fn erased() -> Self {
        Self { bytes: vec![ERASED; SIZE], store: None }
    }

    /// With a confirmed image in slot A, and a MAC address.
    pub fn holding(image: &Image, mac: [u8; 6]) -> Self {
        let mut cells = Self::erased();
        cells.copy(JOURNAL_BLOCKS[0] as usize, ferronic_boot::factory_record(mac).as_bytes());
        cells.copy(SLOT_OFFSETS[0] as usize, &image.to_bytes());
        cells
    }

    /// Those of a file, which is first made from `fresh` if it is missing.
    pub fn open(path: &Path, fresh: impl FnOnce() -> Self) -> Result<Self, Error> {
        let open = || File::options().read(true).write(true).open(path);
        let file = match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create(path, &fresh().bytes).and_then(|()| open())
            }
            opened => opened,
        };
        file.and_then(|file| Self::read(path, file)).map_err(Error::writing(path))
    }

    fn read(path: &Path, mut file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() > SIZE as u64 {
            let problem = "it is not a card's flash, which is a file of at most 1 MiB; move it";
            return Err(io::Error::other(problem));
        }
        let mut bytes = Vec::new();
        let length = file.read_to_end(&mut bytes)?;
        bytes.resize(SIZE, ERASED);
        Ok(Self { bytes, store: Some(Store { path: path.into(), file, length }) })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Changes cells, and their file at once: a simulator that is killed loses no finished step.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.copy(offset, bytes);
        let Some(Store { path, file, length }) = &mut self.store else { return Ok(()) };
        let (start, end) = (offset.min(*length), offset + bytes.len());
        file.write_all_at(&self.bytes[start..end], start as u64).map_err(Error::writing(path))?;
        *length = end.max(*length);
        Ok(())
    }

    fn copy(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// The image with this build ID, if a slot of these contents holds it whole.
pub fn find_image(flash: &[u8], build_id: u32) -> Option<Image> {
    let image_at = |&offset: &u32| {
        let slot = flash.get(offset as usize..)?;
        let (header, _) = Header::read_from_prefix(slot).ok()?;
        let length =
            size_of::<Header>() + header.code_length as usize + header.table_length as usize;
        Image::parse(slot.get(..length)?).ok()
    };
    SLOT_OFFSETS.iter().filter_map(image_at).find(|image| image.build_id() == build_id)
}

/// The file appears whole or not at all.
fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().expect("a file has a folder");
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    file.write_all(bytes)?;
    file.persist_noclobber(path).map(drop).map_err(|failed| failed.error)
}
