//! The test is its own client, and plays the placer so as to choose the worst moment.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use ferronic::vfio::protocol::Placement;
use memmap2::MmapMut;
use rustix::event::{PollFd, PollFlags, poll};
use zerocopy::{FromZeros, IntoBytes};

use super::*;

/// A placer's ends of its sockets.
struct Ends {
    requests: UnixStream,
    bytes: UnixStream,
}

impl Ends {
    fn request(&mut self) -> Placement {
        let mut request = Placement::new_zeroed();
        self.requests.read_exact(request.as_mut_bytes()).unwrap();
        request
    }

    fn reply(&mut self) {
        self.requests.write_all(0i32.as_bytes()).unwrap();
    }

    #[track_caller]
    fn assert_no_bytes(&mut self) {
        self.bytes.set_nonblocking(true).unwrap();
        assert_eq!(self.bytes.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

/// The region must be dropped before the page, whose unmapping would wait for it.
fn watched_page() -> (MmapMut, Region, Ends) {
    let page = MmapMut::map_anon(PAGE_SIZE).unwrap();
    let [(asker, requests), (sender, bytes)] = [(); 2].map(|()| UnixStream::pair().unwrap());
    let sockets = [asker, sender, bytes.try_clone().unwrap()].map(OwnedFd::from);
    let placer = Placers::default().find_or_add(sockets).ok();
    let memory = File::options().read(true).write(true).open("/proc/self/mem").unwrap();
    let fds = [memory.into(), Userfaultfd::new().unwrap().as_fd().try_clone_to_owned().unwrap()];
    let start = page.as_ptr() as u64;
    let map = DmaMap { offset: start, size: PAGE, ..DmaMap::default() };
    let watch = Watch { process: 0, start, size: PAGE };
    let region = Processes::default().watch(map, watch, fds, placer).unwrap();
    (page, region, Ends { requests, bytes })
}

fn piece(offset: u64, bytes: &[u8]) -> Piece {
    Piece { offset, bytes: bytes.into() }
}

#[test]
fn nothing_is_placed_in_a_page_that_went_just_before_it_was_pinned() {
    let (page, region, mut placer) = watched_page();
    thread::scope(|scope| {
        scope.spawn(|| region.write(&[piece(0, b"late")]));
        assert_eq!(placer.request().address, region.start);
        scope.spawn(|| drop(page));
        poll(&mut [PollFd::new(&region.process, PollFlags::IN)], None).unwrap();
        placer.reply();
        let request = placer.request();
        placer.reply();
        region.process.serve();
        assert_eq!((request.size, request.pieces[0]), (0, [0, 0]));
    });
    placer.assert_no_bytes();
}

#[test]
fn each_piece_lands_once_if_the_placer_stops_halfway() {
    let (page, region, mut placer) = watched_page();
    thread::scope(|scope| {
        scope.spawn(|| region.write(&[piece(0, b"one"), piece(3, b"two")]));
        placer.request();
        placer.reply();
        placer.request();
        placer.bytes.read_exact(&mut [0; 3]).unwrap();
    });
    assert_eq!(&page[..6], b"\0\0\0two");
    placer.assert_no_bytes();
}
