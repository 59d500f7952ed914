//! What a failed test leaves behind: the latest frames, and each card's log, crashes and refused DMA.

use std::convert::Infallible;
use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::{env, fs};

use ferronic::LogReader;

use crate::{Error, Simulation};

impl Simulation {
    pub(crate) fn firmware_log(&mut self, card: usize) -> String {
        let Ok(entries) = LogReader::for_any_image()
            .read(|offset| Ok::<_, Infallible>(self.read32(card, offset)));
        entries.iter().map(|entry| format!("{entry}\n")).collect()
    }

    /// Saves the evidence in a new folder whose name starts with `name`, and returns that.
    pub(crate) fn keep_evidence(&mut self, name: &str) -> Result<PathBuf, Error> {
        let parent = env::var_os("FERRONIC_FAILURES")
            .map_or_else(|| env::temp_dir().join("ferronic-failures"), PathBuf::from);
        let folder = fs::create_dir_all(&parent)
            .and_then(|()| tempfile::TempDir::with_prefix_in(format!("{name}-"), &parent))
            .map(tempfile::TempDir::keep)
            .map_err(Error::writing(&parent))?;
        self.save_evidence(&folder).map(|()| folder)
    }

    pub(crate) fn save_evidence(&mut self, folder: &Path) -> Result<(), Error> {
        fs::create_dir_all(folder).map_err(Error::writing(folder))?;
        self.switch.capture.save_recent(&folder.join("capture.pcap"))?;
        for card in 0..self.cards() {
            // Broken RTL may be why the evidence is wanted, and reading the log runs it.
            let mut log = catch_unwind(AssertUnwindSafe(|| self.log_and_crashes(card)))
                .unwrap_or_else(|_| "the card's log cannot be read\n".into());
            for fault in self.take_dma_faults(card) {
                let _ = writeln!(log, "{fault}");
            }
            let path = folder.join(format!("card{card}.log"));
            fs::write(&path, log).map_err(Error::writing(&path))?;
        }
        Ok(())
    }

    fn log_and_crashes(&mut self, card: usize) -> String {
        let mut text = self.firmware_log(card);
        for crash in self.crashes(card) {
            let _ = writeln!(
                text,
                "hart {} crashed: {}",
                crash.hart,
                crash.describe(Some(&self.image_for(card, &crash)))
            );
        }
        text
    }
}
