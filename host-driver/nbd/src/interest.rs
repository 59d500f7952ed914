//! A file's place in an epoll set.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::epoll::{self, EventData, EventFlags};

/// What a file is watched for. With nothing, it is not registered, or a hang-up would still show.
pub struct Interest(EventFlags);

impl Interest {
    pub const NONE: Self = Self(EventFlags::empty());

    pub fn change(
        &mut self,
        epoll: &OwnedFd,
        file: impl AsFd,
        number: u64,
        wanted: EventFlags,
    ) -> io::Result<()> {
        match (self.0.is_empty(), wanted.is_empty()) {
            _ if self.0 == wanted => {}
            (true, _) => epoll::add(epoll, file, EventData::new_u64(number), wanted)?,
            (false, false) => epoll::modify(epoll, file, EventData::new_u64(number), wanted)?,
            (false, true) => epoll::delete(epoll, file)?,
        }
        self.0 = wanted;
        Ok(())
    }
}
