//! Takes the code out of the firmware's ELF file.

use ferronic_bindings::host::bar;
use object::LittleEndian as Le;
use object::elf::{EM_RISCV, FileHeader32, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use super::ImageError;

pub(super) type Elf<'a> = object::read::elf::ElfFile32<'a, Le>;

/// The contents of code RAM from address 0, with zeros in any gap between segments.
pub(super) fn loadable_bytes(elf: &[u8]) -> Result<Vec<u8>, ImageError> {
    let bad = |problem: &str| ImageError::Elf(problem.into());
    let header = FileHeader32::<Le>::parse(elf)
        .ok()
        .filter(|header| header.e_machine(Le) == EM_RISCV)
        .ok_or_else(|| bad("it is not a 32-bit RISC-V program"))?;
    let segments = header.program_headers(Le, elf).map_err(|_| bad("it is cut short"))?;

    let mut code = Vec::new();
    for segment in segments.iter().filter(|s| s.p_type(Le) == PT_LOAD && s.p_filesz(Le) > 0) {
        let bytes = segment.data(Le, elf).map_err(|()| bad("it is cut short"))?;
        let start = segment.p_paddr(Le) as usize;
        let end = start + bytes.len();
        let limit = bar::CODE_SIZE as usize;
        if start >= limit {
            return Err(bad(&format!("it has initialised data at {start:#x}, outside code RAM")));
        }
        if end > limit {
            return Err(ImageError::Oversized {
                part: "code",
                length: end as u64,
                limit: limit as u64,
            });
        }
        code.resize(code.len().max(end), 0);
        code[start..end].copy_from_slice(bytes);
    }
    Ok(code)
}
