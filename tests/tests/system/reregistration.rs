//! Giving a region new rights, another protection domain or other memory, under the same key.

use ferronic::{Access, Fault, Payload, RemoteBuffer, SendRequest, WcStatus};

use crate::pair::{PATIENCE, Pair, assert_holds, assert_refused, on_each_card, quick};

const WRITABLE: Access = Access(Access::LOCAL_WRITE.0 | Access::REMOTE_WRITE.0);

/// Whether a WRITE on a new connection is allowed.
fn writes(pair: &Pair, byte: u8, to: RemoteBuffer) -> bool {
    let (qa, _qb) = pair.connect(&quick());
    qa.post_send(SendRequest::write(Payload::inline(&[byte]), to)).unwrap();
    pair.a.cq.wait(PATIENCE).unwrap().is_success()
}

#[test]
fn new_rights_and_a_new_domain_count_at_once() {
    on_each_card(|pair| {
        let (qa, _qb) = pair.connect(&quick());
        let region = pair.b.pd.alloc_region(4, WRITABLE).unwrap();
        let write = SendRequest::write(Payload::inline(b"a"), region.remote(0));
        // The hart of this queue pair now has the old rights in its cache.
        pair.a.perform(&qa, write);
        region.reregister(&pair.b.pd, Access::REMOTE_READ).unwrap();
        qa.post_send(write).unwrap();
        pair.a.failure(WcStatus::RemAccessErr, Fault::PeerAccessDenied);

        let pds = pair.b.card.resources().pds;
        region.reregister(&pair.b.card.alloc_pd().unwrap(), WRITABLE).unwrap();
        assert!(!writes(pair, b'x', region.remote(1)));
        assert_eq!(pair.b.card.resources().pds, pds + 1);
        region.reregister(&pair.b.pd, WRITABLE).unwrap();
        assert_eq!(pair.b.card.resources().pds, pds);

        assert_refused(region.reregister(&pair.b.pd, Access::REMOTE_WRITE), "need local write");
        assert_refused(region.reregister(&pair.a.pd, WRITABLE), "belongs to");
        assert_refused(region.reregister(&pair.b.pd, Access::FAST), "alloc_fast_region");
        assert!(writes(pair, b'c', region.remote(2)));
        assert_holds(&region, b"a\0c\0");
    });
}

#[test]
fn lent_memory_can_become_writable_and_can_be_exchanged() {
    let pair = Pair::new(1);
    let (pd, before) = (&pair.b.pd, pair.b.card.resources());
    let [mut old, mut new] = [vec![0u8; 2], vec![0u8; 2]];
    let [old_address, new_address] = [&old, &new].map(|bytes| bytes.as_ptr().addr() as u64);
    // SAFETY: neither vector is touched until the region is gone.
    let mut lent =
        unsafe { pd.register_memory(old.as_mut_ptr(), 2, old_address, Access::REMOTE_READ) }
            .unwrap();
    let key = lent.key();
    let at = |address| RemoteBuffer { address, key };
    assert!(!writes(&pair, b'x', at(old_address)));
    // SAFETY: as above.
    unsafe { lent.reregister(pd, WRITABLE) }.unwrap();
    assert!(writes(&pair, b'a', at(old_address)));
    // SAFETY: as above.
    unsafe { lent.reregister_memory(pd, new.as_mut_ptr(), 2, new_address, WRITABLE) }.unwrap();
    assert!(!writes(&pair, b'x', at(old_address + 1)) && writes(&pair, b'b', at(new_address + 1)));
    lent.deregister().unwrap();
    assert_eq!([old, new], [b"a\0", b"\0b"]);
    assert_eq!(pair.b.card.resources(), before);
}
