//! Records of the frames that cross the switch.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriteError, PcapWriter};
use pcap_file::{DataLink, Endianness};

use crate::Error;
use crate::frame::Frame;
use crate::time::{self, Picos};

/// Bytes of the latest frames that stay in memory, to explain a failure.
const RECENT_BYTES: usize = 8 << 20;

/// Keeps the latest frames, and may write every frame to a file.
#[derive(Default)]
pub struct Capture {
    recent: VecDeque<(Picos, Frame)>,
    recent_bytes: usize,
    file: Option<PcapFile>,
    /// Why writing to the file stopped.
    failure: Option<Error>,
}

impl Capture {
    pub fn new(path: Option<&Path>) -> Result<Self, Error> {
        Ok(Self { file: path.map(PcapFile::create).transpose()?, ..Self::default() })
    }

    pub fn record(&mut self, time: Picos, frame: &Frame) {
        if let Some(Err(error)) = self.file.as_mut().map(|file| file.write(time, frame)) {
            (self.file, self.failure) = (None, Some(error));
        }
        self.recent.push_back((time, frame.clone()));
        self.recent_bytes += frame.len();
        while self.recent_bytes > RECENT_BYTES
            && let Some((_, oldest)) = self.recent.pop_front()
        {
            self.recent_bytes -= oldest.len();
        }
    }

    /// Brings the file up to date, or says why it is not.
    pub fn flush(&mut self) -> Result<(), Error> {
        match (self.failure.take(), &mut self.file) {
            (Some(error), _) => Err(error),
            (None, Some(file)) => file.flush(),
            (None, None) => Ok(()),
        }
    }

    /// Writes the latest frames to a file of their own.
    pub fn save_recent(&self, path: &Path) -> Result<(), Error> {
        let mut file = PcapFile::create(path)?;
        self.recent.iter().try_for_each(|(time, frame)| file.write(*time, frame))?;
        file.flush()
    }
}

struct PcapFile {
    path: PathBuf,
    writer: PcapWriter<BufWriter<File>>,
}

impl PcapFile {
    fn create(path: &Path) -> Result<Self, Error> {
        let header = PcapHeader {
            datalink: DataLink::ETHERNET,
            ts_resolution: PcapTsResolution::NanoSecond,
            endianness: Endianness::Little,
            ..PcapHeader::default()
        };
        let file = BufWriter::new(File::create(path).map_err(Error::writing(path))?);
        let writer = PcapWriter::with_header(file, header).map_err(|e| failure(path, e))?;
        Ok(Self { path: path.into(), writer })
    }

    fn write(&mut self, time: Picos, frame: &[u8]) -> Result<(), Error> {
        let packet = PcapPacket::new(time::to_duration(time), frame.len() as u32, frame)
            .expect("frames are short, and simulated time ends before pcap's does");
        self.writer.write_packet(&packet).map(drop).map_err(|e| failure(&self.path, e))
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.writer.flush().map_err(|e| failure(&self.path, e))
    }
}

fn failure(path: &Path, error: PcapWriteError) -> Error {
    Error::writing(path)(match error {
        PcapWriteError::Io(cause) | PcapWriteError::FieldWriteFailed(_, cause) => cause,
        other => io::Error::other(other),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_frames_stay_in_memory() {
        let (mut capture, frame) = (Capture::default(), Frame::from([0; 4096]));
        (0..5000).for_each(|time| capture.record(time, &frame));
        assert!(capture.recent.iter().map(|(time, _)| *time).eq(5000 - 2048..5000));
    }

    #[test]
    fn a_full_disk_is_reported() {
        let mut capture = Capture::new(Some(Path::new("/dev/full"))).unwrap();
        (0..10).for_each(|time| capture.record(time, &Frame::from([0; 4096])));
        let error = capture.flush().unwrap_err().to_string();
        assert!(error.starts_with("cannot write /dev/full: No space"), "{error}");
    }
}
