//! What becomes of lent pages when their client and its manager have parted.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use super::*;
use crate::client::messages::{Answer, Notice};
use crate::device::stand_in::StandIn;
use crate::device::{HostMemory, PAGE_SIZE};
use crate::dma::{DmaSpace, LentPages};
use crate::ipc::Socket;

/// The manager's ends of a client's sockets.
struct Manager {
    calls: Socket,
    notices: Socket,
}

/// A client that has lent a page. If it `has_given_up`, its manager was silent at the time.
fn lend(has_given_up: bool) -> (LentPages, Manager, Arc<StandIn>) {
    let device = Arc::new(StandIn::default());
    let [(calls, our_calls), (notices, our_notices)] = [(); 2].map(|()| Socket::pair().unwrap());
    let link = Link::new("card".into(), 1, our_calls.into(), our_notices.into());
    let mut caller = Caller::new(link, device.clone());
    if has_given_up {
        // The real way to give up waits half a minute for the manager.
        caller.registers = Arc::new(Registers::giving_up_with(device.clone(), |_, error| error));
    }
    calls.send(&Answer::Ok(Some(1u64 << 32)), &[]).unwrap();
    let space = DmaSpace::with_pool(device.clone(), caller.clone());
    // SAFETY: the stand-in touches no memory.
    let pages =
        unsafe { LentPages::new(space, HostMemory::new(NonNull::dangling(), PAGE_SIZE, None)) };
    if has_given_up {
        caller.registers.fail(Error::gone("card", "its manager is silent"));
    }
    (pages.unwrap(), Manager { calls, notices }, device)
}

#[test]
fn a_range_that_a_late_manager_has_reclaimed_is_left_alone() {
    let (pages, manager, device) = lend(true);
    manager.notices.send(&Notice::Released, &[]).unwrap();
    drop(pages);
    assert_eq!(device.unmaps.load(SeqCst), 0, "the range may be another user's by now");
    assert!(!device.has_stopped_dma.load(SeqCst));
}

#[test]
fn a_failed_unmap_waits_for_the_manager_and_spares_the_other_users() {
    for has_given_up in [false, true] {
        let (pages, manager, device) = lend(has_given_up);
        let dropping = thread::spawn(|| drop(pages));
        while let Ok(Some(_)) = manager.calls.receive::<Call>(Duration::from_secs(10)) {}
        assert!(!dropping.is_finished(), "the card can still reach the page");
        manager.notices.send(&Notice::Released, &[]).unwrap();
        dropping.join().unwrap();
        assert!(!device.has_stopped_dma.load(SeqCst));
    }
}

#[test]
fn a_failed_unmap_stops_the_dma_if_there_is_no_manager() {
    for has_given_up in [false, true] {
        let (pages, manager, device) = lend(has_given_up);
        drop(manager);
        drop(pages);
        assert!(device.has_stopped_dma.load(SeqCst));
    }
}
