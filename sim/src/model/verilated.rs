//! The Verilated RTL of one card.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use ferronic_bindings::card::rom;

use super::{Inputs, Outputs};

const BOOT_ROM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/boot-rom.bin"));
const _: () = assert!(BOOT_ROM.len() <= rom::SIZE as usize, "the boot ROM's code does not fit it");

type Handle = NonNull<c_void>;
type Constructor = extern "C" fn() -> Handle;

macro_rules! models {
    ($($harts:literal => $fast:ident, $traced:ident;)*) => {
        unsafe extern "C" { $(safe fn $fast() -> Handle; safe fn $traced() -> Handle;)* }
        const MODELS: &[(u32, Constructor, Constructor)] = &[$(($harts, $fast, $traced)),*];
    };
}
include!(concat!(env!("OUT_DIR"), "/models.rs"));

unsafe extern "C" {
    safe fn ferronic_pins_size() -> usize;
    fn ferronic_card_run(card: Handle, cycle: u64, i: &Inputs, o: &mut Outputs) -> *const c_char;
    fn ferronic_card_fill_rom(card: Handle, bytes: *const u8, length: usize);
    fn ferronic_card_trace(card: Handle, path: *const c_char);
    fn ferronic_card_free(card: Handle);
}

/// The hart counts for which a model is linked.
pub fn hart_counts() -> impl Iterator<Item = u32> {
    MODELS.iter().map(|&(harts, ..)| harts)
}

/// Owns one instance of the RTL.
pub struct Model(Handle);

// SAFETY: each instance has a Verilator context of its own, and every call makes that context the
// calling thread's current one.
unsafe impl Send for Model {}

impl Model {
    /// A card with this many harts, if such a model is linked. Only a `traced` one, which is
    /// slower, can [`trace`](Self::trace).
    pub fn new(harts: u32, traced: bool) -> Option<Self> {
        let size = size_of::<Inputs>() + size_of::<Outputs>();
        assert_eq!(ferronic_pins_size(), size, "model/card.h and src/model.rs disagree");
        let (_, new_fast, new_traced) = MODELS.iter().find(|model| model.0 == harts)?;
        let card = if traced { new_traced() } else { new_fast() };
        // SAFETY: the handle is live, and the bytes are copied before the call returns.
        unsafe { ferronic_card_fill_rom(card, BOOT_ROM.as_ptr(), BOOT_ROM.len()) };
        Some(Self(card))
    }

    /// Runs one cycle of the datapath. The harts' clock rises in the even ones.
    ///
    /// # Errors
    /// The message of an assertion in the RTL that failed.
    #[inline]
    pub fn run(&mut self, cycle: u64, inputs: &Inputs, out: &mut Outputs) -> Result<(), String> {
        // SAFETY: the handle is live, and C++ declares both structures as Rust does.
        let failure = unsafe { ferronic_card_run(self.0, cycle, inputs, out) };
        if failure.is_null() {
            return Ok(());
        }
        // SAFETY: it is a C string, which lives until this thread's next call.
        let printed = unsafe { CStr::from_ptr(failure) }.to_string_lossy();
        // Verilator's last word repeats the line, in a copy of the file that is long gone.
        Err(Vec::from_iter(printed.lines().filter(|line| !line.ends_with("$stop"))).join("\n"))
    }

    /// Records every signal from now on, in FST format. The file is complete once this is dropped.
    pub fn trace(&mut self, path: &Path) -> std::io::Result<()> {
        // Verilator does not say why it could not open a file.
        std::fs::File::create(path)?;
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the handle is live, and the path outlives the call.
        unsafe { ferronic_card_trace(self.0, path.as_ptr()) };
        Ok(())
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is never used again.
        unsafe { ferronic_card_free(self.0) }
    }
}
