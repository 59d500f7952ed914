//! Memory windows through the driver, and the regions that they keep.

use ferronic::{
    Access, Fault, Key, MemoryRegion, MemoryWindow, Payload, QueuePair, ReceiveRequest,
    RemoteBuffer, SendRequest, Slice, WcOpcode, WcStatus, WindowType,
};

use crate::pair::{Pair, assert_holds, assert_refused, on_each_card, quick};

const BINDABLE: Access = Access(Access::LOCAL_WRITE.0 | Access::BIND_WINDOWS.0);

fn bindable(pair: &Pair, length: usize) -> MemoryRegion {
    pair.b.pd.alloc_region(length, BINDABLE).unwrap()
}

/// Opens `range` to WRITEs, by a queue pair of `b`.
fn bind(pair: &Pair, qp: &QueuePair, window: &MemoryWindow, range: Slice) -> RemoteBuffer {
    let key = window.rotate_key();
    let done = pair.b.perform(qp, SendRequest::bind(window, key, range, Access::REMOTE_WRITE));
    assert_eq!(done.opcode, WcOpcode::BindWindow);
    RemoteBuffer { key, ..range.remote() }
}

fn write(bytes: &[u8], to: RemoteBuffer) -> SendRequest<'_> {
    SendRequest::write(Payload::inline(bytes), to)
}

/// Tries it on a new connection, which the refusal ends.
#[track_caller]
fn assert_denied(pair: &Pair, request: SendRequest) {
    let (qa, _qb) = pair.connect(&quick());
    qa.post_send(request).unwrap();
    pair.a.failure(WcStatus::RemAccessErr, Fault::PeerAccessDenied);
}

#[test]
fn type_1_opens_its_range_to_every_queue_pair_until_the_next_bind() {
    on_each_card(|pair| {
        let ((_qa, binder), (other, _qb)) = (pair.connect(&quick()), pair.connect(&quick()));
        let (region, window) =
            (bindable(pair, 8), pair.b.pd.alloc_window(WindowType::One).unwrap());
        let first = bind(pair, &binder, &window, region.slice(1..3));
        pair.a.perform(&other, write(b"ab", first));
        assert_denied(pair, write(b"xxx", first));
        assert_denied(pair, write(b"x", region.remote(1)));
        assert_denied(pair, SendRequest::read(&pair.a.region(1), first));

        let second = bind(pair, &binder, &window, region.slice(5..7));
        pair.a.perform(&other, write(b"cd", second));
        assert_denied(pair, write(b"x", RemoteBuffer { key: first.key, ..second }));
        let unbound = bind(pair, &binder, &window, region.slice(5..5));
        assert_denied(pair, write(b"x", unbound));
        assert_holds(&region, b"\0ab\0\0cd\0");
    });
}

#[test]
fn type_2_serves_one_queue_pair_until_either_side_invalidates_it() {
    on_each_card(|pair| {
        let (qa, qb) = pair.connect(&quick());
        let (region, window) =
            (bindable(pair, 8), pair.b.pd.alloc_window(WindowType::Two).unwrap());
        let first = bind(pair, &qb, &window, region.slice(1..3));
        pair.a.perform(&qa, write(b"ab", first));
        assert_denied(pair, write(b"x", first));
        qb.post_receive(ReceiveRequest::new(0, Payload::EMPTY)).unwrap();
        pair.a.perform(&qa, SendRequest::send_and_invalidate(Payload::EMPTY, first.key));
        assert_eq!(pair.b.success().invalidated, Some(first.key));

        let (key, access) = (window.rotate_key(), Access::REMOTE_WRITE | Access::ZERO_BASED);
        pair.b.perform(&qb, SendRequest::bind(&window, key, region.slice(4..7), access));
        let second = RemoteBuffer { address: 1, key };
        pair.a.perform(&qa, write(b"cd", second));
        pair.b.perform(&qb, SendRequest::invalidate(key));
        qa.post_send(write(b"x", second)).unwrap();
        pair.a.failure(WcStatus::RemAccessErr, Fault::PeerAccessDenied);
        assert_holds(&region, b"\0ab\0\0cd\0");
    });
}

#[test]
fn a_window_keeps_its_region_until_it_has_moved_or_gone() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    let before = pair.b.card.resources();
    let keys = || pair.b.card.resources().keys - before.keys;
    let window = pair.b.pd.alloc_window(WindowType::One).unwrap();
    for _ in 0..3 {
        let open = bind(&pair, &qb, &window, bindable(&pair, 1).slice(..));
        pair.a.perform(&qa, write(b"a", open));
        assert_eq!(keys(), 2);
    }
    drop(window);
    assert_eq!(pair.b.card.resources(), before);

    // A bind that is never polled keeps its window, unless that is deallocated.
    let (region, window) = (bindable(&pair, 1), pair.b.pd.alloc_window(WindowType::One).unwrap());
    let open = RemoteBuffer { key: window.rotate_key(), ..region.remote(0) };
    qb.post_send(SendRequest::bind(&window, open.key, region.slice(..), Access::REMOTE_WRITE))
        .unwrap();
    pair.idle(std::time::Duration::from_micros(20));
    pair.a.perform(&qa, write(b"a", open));
    assert_refused(region.reregister(&pair.b.pd, BINDABLE), "still depend");
    window.deallocate();
    assert_denied(&pair, write(b"x", open));
    drop(region);
    assert_eq!(keys(), 0);
}

#[test]
fn memory_that_an_unchecked_slice_names_takes_its_window_with_it() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    let mut bytes = vec![0u8; 2];
    let (start, address) = (bytes.as_mut_ptr(), bytes.as_ptr().addr() as u64);
    // SAFETY: `bytes` is not touched until the region is gone.
    let lent = unsafe { pair.b.pd.register_memory(start, 2, address, BINDABLE) }.unwrap();
    let [window, bystander] = [(); 2].map(|()| pair.b.pd.alloc_window(WindowType::One).unwrap());
    let open = bind(&pair, &qb, &window, Slice::unchecked(address, 2, lent.key()));
    let elsewhere = bind(&pair, &qb, &bystander, bindable(&pair, 1).slice(..));
    let lent = lent.deregister().expect_err("a window is bound to it");
    pair.a.perform(&qa, write(b"ab", open));
    drop(lent);
    assert_denied(&pair, write(b"xx", open));
    pair.a.perform(&qa, write(b"c", elsewhere));
    assert_eq!(bytes, b"ab");
}

#[test]
fn a_bad_bind_names_its_cause() {
    let pair = Pair::new(1);
    let (qa, qb) = pair.connect(&quick());
    let (region, window) = (pair.b.region(1), pair.b.pd.alloc_window(WindowType::Two).unwrap());
    let request = |key| SendRequest::bind(&window, key, region.slice(..), Access::REMOTE_READ);
    assert_refused(
        qb.post_send(request(Key::new(window.key().get() ^ 0x100))),
        "only the low byte",
    );
    assert_refused(qa.post_send(request(window.key())), "the window belongs to");
    qb.post_send(request(window.rotate_key())).unwrap();
    pair.b.failure(WcStatus::MwBindErr, Fault::BindForbidden);
}

#[test]
fn a_region_goes_after_its_window_even_if_a_poll_has_just_released_that() {
    #[repr(align(4096))]
    struct Page([u8; 4096]);
    let (pair, mut page) = (Pair::new(1), Box::new(Page([0; _])));
    let (_qa, qb) = pair.connect(&quick());
    let before = pair.b.card.resources();
    // SAFETY: the page outlives the region, and nothing writes to it.
    let lent = unsafe { pair.b.pd.register_memory(page.0.as_mut_ptr(), 8, 0, BINDABLE) }.unwrap();
    let window = pair.b.pd.alloc_window(WindowType::One).unwrap();
    let range = Slice::unchecked(0, 8, lent.key());
    qb.post_send(SendRequest::bind(&window, window.rotate_key(), range, Access::REMOTE_READ))
        .unwrap();
    drop(window);
    pair.idle(std::time::Duration::from_micros(50));
    assert!(pair.b.cq.poll().unwrap().unwrap().is_success());
    drop(lent);
    assert_eq!(pair.b.card.resources().keys, before.keys);
    pair.b.card.alloc_pd().unwrap();
}
