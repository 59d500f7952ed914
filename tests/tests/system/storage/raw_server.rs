//! The client against a server made of plain verbs, which does what ours never would.

use std::net::SocketAddrV4;

use ferronic::rtrs::{Client, ClientOptions, Request};
use ferronic::{ConnectRequest, Payload, ReceiveRequest, RemoteBuffer, SendRequest};
use ferronic_bindings::wire::rtrs::{
    self, ConnectResponse, Descriptor, Immediate, InfoResponse, Kind,
};
use ferronic_sim::Testbed;
use zerocopy::IntoBytes;

use super::{drive, errno, hosts};
use crate::pair::{Host, quick};

const PORT: u16 = 1234;

fn offer(flags: u32) -> ConnectResponse {
    ConnectResponse {
        magic: rtrs::MAGIC.into(),
        version: rtrs::VERSION.into(),
        queue_depth: 2.into(),
        max_io_size: 4096.into(),
        max_header_size: 4096.into(),
        flags: flags.into(),
        ..ConnectResponse::default()
    }
}

#[test]
fn a_reject_is_explained_with_its_errno_and_fails_at_once_without_one() {
    let testbed = Testbed::new();
    let hosts = hosts(&testbed, 2);
    let listener = hosts[1].listen(PORT).unwrap();
    let address = SocketAddrV4::new(hosts[1].card().address().unwrap(), PORT);
    let refusal = ConnectResponse { errno: (-libc::EEXIST as i16).into(), ..offer(0) };
    for (data, has_errno) in [(refusal.as_bytes(), true), (&[], false)] {
        let mut client = Client::connect(&hosts[0], address, &ClientOptions::default()).unwrap();
        let error = drive(hosts[0].card(), |now| {
            let deadline = hosts[1].poll(now)?;
            listener.next_request().map_or(Ok(()), |request| request.reject(data))?;
            Ok(Some(client.poll(now)?.min(deadline)))
        });
        let text = error.unwrap_err().to_string();
        assert!(text.contains("consumer defined") && text.contains("[ferronic0:1]"), "{text}");
        assert_eq!(text.contains("rtrs errno -17 (the session already has a path"), has_errno);
    }
    assert_eq!(testbed.now().as_secs(), 0);
}

#[test]
fn a_senseless_answer_ends_the_session_and_its_request() {
    let testbed = Testbed::new();
    let hosts = hosts(&testbed, 2);
    let (listener, server) = (hosts[1].listen(PORT).unwrap(), Host::new(hosts[1].card().clone()));
    let address = SocketAddrV4::new(server.card.address().unwrap(), PORT);
    let chunks = server.region(16384);
    let (key, length) = (chunks.key().get().into(), 16384.into());
    let descriptor = Descriptor { address: chunks.address().into(), key, length };
    let info = InfoResponse { kind: Kind::InfoResponse.field(), count: 1.into(), reserved: [0; 4] };
    let info = [info.as_bytes(), descriptor.as_bytes()].concat();

    let answer = |chunk| Immediate::Response { chunk, errno: 0, invalidated: false }.raw();
    for (flags, immediate, complaint) in [
        (0, answer(1), "answered no request"),
        (0, answer(1 << 16), "answered no request"),
        (0, Immediate::Request(0).raw(), "sent a request"),
        (0, 15 << 28, "unknown RTRS message"),
        (rtrs::NEW_KEY, answer(0), "without the buffer's next key"),
    ] {
        let accept = |request: ConnectRequest| {
            let qp = server.qp();
            qp.post_receive(ReceiveRequest::new(0, &chunks)).unwrap();
            (request.accept(&qp, &quick(), offer(flags).as_bytes()).unwrap(), qp)
        };
        let mut accepted = Vec::new();
        let mut client = Client::connect(&hosts[0], address, &ClientOptions::default()).unwrap();
        let error = drive(&server.card, |now| {
            let deadline = hosts[1].poll(now)?;
            accepted.extend(listener.next_request().map(accept));
            if let Some(receive) = server.cq.poll()? {
                let (connection, reply) = match receive.immediate {
                    None => (0, SendRequest::send(Payload::inline(&info))),
                    Some(_) => {
                        let signal = SendRequest::write(Payload::EMPTY, RemoteBuffer::default());
                        (1, signal.immediate(immediate))
                    }
                };
                accepted[connection].1.post_send(reply.signaled(false))?;
            }
            if client.is_connected() && client.unfinished() == 0 {
                client.submit(9, Request::bare(b"hello"))?;
            }
            Ok(Some(client.poll(now)?.min(deadline)))
        });
        let text = error.unwrap_err().to_string();
        assert!(text.contains(complaint), "{text}");
        assert_eq!(errno(client.next_finished().unwrap().result), -libc::ECONNABORTED);
    }
}
