//! Takes apart frames that Linux sent to Linux, and builds each again from its values.
//!
//! Rebuilding alone would pass with two fields swapped, so values are also compared with what the
//! recorded programs did, and with each other.

#[path = "captures/management.rs"]
mod management;
#[path = "captures/storage.rs"]
mod storage;
#[path = "captures/transport.rs"]
mod transport;

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::PathBuf;

use ferronic_bindings::wire::frame::{Body, Frame, Ip, Packet};
use pcap_file::pcap::PcapReader;

const CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

/// The frames of one file.
struct Capture {
    name: String,
    frames: Vec<Vec<u8>>,
}

impl Capture {
    fn folder() -> PathBuf {
        [env!("CARGO_MANIFEST_DIR"), "tests", "captures"].iter().collect()
    }

    fn load(name: &str) -> Self {
        let file = File::open(Self::folder().join(name).with_extension("pcap")).unwrap();
        let mut reader = PcapReader::new(file).unwrap();
        let mut frames = Vec::new();
        while let Some(packet) = reader.next_packet() {
            frames.push(packet.unwrap().data().to_vec());
        }
        Self { name: name.into(), frames }
    }

    fn all() -> Vec<Self> {
        let paths = fs::read_dir(Self::folder()).unwrap().map(|entry| entry.unwrap().path());
        let all: Vec<_> = paths
            .filter(|path| path.extension().is_some_and(|extension| extension == "pcap"))
            .map(|path| Self::load(path.file_stem().unwrap().to_str().unwrap()))
            .collect();
        assert_eq!(all.len(), 22, "a capture is missing");
        all
    }

    /// The RoCE packets.
    fn packets(&self) -> impl Iterator<Item = (Ip, Packet<'_>)> {
        self.frames.iter().filter_map(|bytes| match Frame::parse(bytes).unwrap().body {
            Body::Roce(ip, packet) => Some((ip, packet)),
            _ => None,
        })
    }

    /// The packets that one host sent on its connections.
    fn sent_by(&self, host: Ipv4Addr) -> impl Iterator<Item = Packet<'_>> {
        self.packets().filter(move |(ip, p)| ip.source == host && p.deth.is_none()).map(|(_, p)| p)
    }
}
