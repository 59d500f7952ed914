//! The programs in the manual of release 0.1.0, word for word. They must build and run for ever, so
//! change the driver and never them. The manual's fragments are given what they leave out.

use std::net::SocketAddrV4;

use ferronic::{ConnectionManager, Payload, ReceiveRequest, Result, SendRequest};

use crate::pair::{PATIENCE, Pair, assert_holds, quick, random_bytes};

#[rustfmt::skip]
mod first_co_simulation {
    use std::time::Duration;

    use ferronic::{Access, ReceiveRequest, SendRequest};
    use ferronic_sim::Testbed;

    #[test]
    fn a_message_arrives() {
        let testbed = Testbed::new();
        let [client, server] = testbed.connect().unwrap();

        let inbox = server.pd.alloc_region(64, Access::LOCAL_WRITE).unwrap();
        server.qp.post_receive(ReceiveRequest::new(1, &inbox)).unwrap();

        let message = client.pd.alloc_region(5, Access::NONE).unwrap();
        message.write(0, b"hello");
        client.qp.post_send(SendRequest::send(&message)).unwrap();

        let completion = server.cq.wait(Duration::from_millis(1)).unwrap();
        assert!(completion.is_success(), "{completion}");
        assert_eq!(inbox.to_vec(..5), b"hello");
    }
}

#[rustfmt::skip]
mod second_co_simulation {
    use std::time::Duration;

    use ferronic::{Access, SendRequest, WcStatus};
    use ferronic_sim::{Testbed, Verdict};

    #[test]
    fn a_cut_link_fails_the_request() {
        let testbed = Testbed::new();
        let [client, server] = testbed.connect().unwrap();
        let source = client.pd.alloc_region(64, Access::NONE).unwrap();
        let target = server.pd.alloc_region(64, Access::LOCAL_WRITE | Access::REMOTE_WRITE).unwrap();

        testbed.simulation().set_filter(|_| Verdict::Drop);
        client.qp.post_send(SendRequest::write(&source, target.remote(0))).unwrap();

        let completion = client.cq.wait(Duration::from_secs(60)).unwrap();
        assert_eq!(completion.status, WcStatus::RetryExcErr);
    }
}

#[test]
#[rustfmt::skip]
fn posting_work() -> Result<()> {
    let (pair, bytes) = (Pair::new(1), random_bytes(1, 5000));
    let ((qp, peer), cq, timeout) = (pair.connect(&quick()), &pair.a.cq, PATIENCE);
    let (region, target, inbox) = (pair.a.region_of(&bytes), pair.b.region(968), pair.b.region(4));
    let remote = target.remote(0);
    peer.post_receive(ReceiveRequest::new(0, &inbox))?;

    let (header, body) = (region.slice(..64), region.slice(4096..));
    qp.post_sends(&[
        SendRequest::write([header, body], remote).signaled(false),
        SendRequest::send(Payload::inline(b"done")).immediate(7).id(42),
    ])?;
    let completion = cq.wait(timeout)?.ok()?;

    assert_eq!((completion.id, pair.b.success().immediate), (42, Some(7)));
    assert_holds(&target, &[&bytes[..64], &bytes[4096..]].concat());
    assert_holds(&inbox, b"done");
    Ok(())
}

#[test]
#[rustfmt::skip]
fn one_thread_runs_two_hosts() -> Result<()> {
    let (pair, options) = (Pair::new(1), quick());
    let (card, client_qp, server_qp) = (&pair.a.card, pair.a.qp(), pair.b.qp());
    let (client_cm, server_cm) = (ConnectionManager::new(card)?, ConnectionManager::new(&pair.b.card)?);
    let (listener, mut accepted) = (server_cm.listen(7000)?, None);
    let server = SocketAddrV4::new(pair.b.card.address()?, 7000);
    let connection = client_cm.connect(&client_qp, server, &options, &[])?;

    while !connection.established()? {
        let deadline = client_cm.poll(card.now())?.min(server_cm.poll(card.now())?);
        if let Some(request) = listener.next_request() {
            accepted = Some(request.accept(&server_qp, &options, &[])?);
        }
        card.wait(deadline)?;
    }

    assert_eq!(accepted.map(|accepted| accepted.peer()), Some(connection.local()));
    Ok(())
}

/// It takes a board, so it is only built.
#[rustfmt::skip]
fn _opening_a_board(firmware: ferronic::Image) -> Result<ferronic::Card> {
    let device = ferronic::vfio::open(&"3b:00.0".parse()?)?;
    let card = ferronic::Card::open(device, Some(&firmware))?;
    Ok(card)
}
