//! The client against a server made of plain verbs, which does what ours never would.

use std::net::SocketAddrV4;

use ferronic::rtrs::{Client, ClientOptions, PathState, Request};
use ferronic::{
    ConnectRequest, Connection, MemoryRegion, Payload, QueuePair, ReceiveRequest, RemoteBuffer,
    SendRequest,
};
use ferronic_bindings::wire::rtrs::{
    self, ConnectResponse, Descriptor, Immediate, InfoResponse, Kind,
};
use ferronic_sim::{Config, Testbed};
use zerocopy::{FromBytes, IntoBytes};

use super::{drive, errno, hosts};
use crate::pair::{Host, quick};

const PORT: u16 = 1234;
const HEARTBEAT: u32 = Immediate::Heartbeat.raw();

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

/// Two chunks, and the info response that lends them.
fn lend_chunks(server: &Host) -> (MemoryRegion, Vec<u8>) {
    let chunks = server.region(16384);
    let (key, length) = (chunks.key().get().into(), 16384.into());
    let descriptor = Descriptor { address: chunks.address().into(), key, length };
    let info = InfoResponse { kind: Kind::InfoResponse.field(), count: 1.into(), reserved: [0; 4] };
    (chunks, [info.as_bytes(), descriptor.as_bytes()].concat())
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
    let (chunks, info) = lend_chunks(&server);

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
            qp.post_receives(&[ReceiveRequest::new(0, &chunks); 2]).unwrap();
            (request.accept(&qp, &quick(), offer(flags).as_bytes()).unwrap(), qp)
        };
        let mut accepted = Vec::new();
        let mut client = Client::connect(&hosts[0], address, &ClientOptions::default()).unwrap();
        let error = drive(&server.card, |now| {
            let deadline = hosts[1].poll(now)?;
            accepted.extend(listener.next_request().map(accept));
            if let Some(receive) = server.cq.poll()?.filter(|one| one.immediate != Some(HEARTBEAT))
            {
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

/// Linux's server keeps a closed path until its disk has finished, and its paths share their chunks.
#[test]
fn a_lost_write_and_its_chunk_rest_for_as_long_as_the_server_has_their_path() {
    let mut config = Config::default();
    config.cards = 3;
    let testbed = Testbed::with_config(&config).unwrap();
    let hosts = hosts(&testbed, 3);
    let (listener, server) = (hosts[1].listen(PORT).unwrap(), Host::new(hosts[1].card().clone()));
    let address = SocketAddrV4::new(server.card.address().unwrap(), PORT);
    let (chunks, info) = lend_chunks(&server);
    let mut client = Client::connect(&hosts[0], address, &ClientOptions::default()).unwrap();
    client.add_path(&hosts[2], address).unwrap();

    let mut verdicts = vec![libc::EEXIST, libc::ECONNRESET, libc::ENOMEM, libc::ECONNRESET];
    let mut accepted: Vec<(Connection, QueuePair)> = Vec::new();
    // Each request's chunk, and how many verdicts were still to come.
    let mut seen = Vec::new();
    drive(&server.card, |now| {
        let deadline = hosts[1].poll(now)?;
        while let Some(request) = listener.next_request() {
            let data = rtrs::ConnectRequest::read_from_bytes(&request.private_data()).unwrap();
            if data.reconnects == 1 {
                let qp = server.qp();
                qp.post_receives(&[ReceiveRequest::new(0, &chunks); 8])?;
                accepted.push((request.accept(&qp, &quick(), offer(0).as_bytes())?, qp));
                continue;
            }
            assert_eq!((*request.peer().ip(), data.flags), (hosts[2].card().address()?, 0));
            let errno = (-verdicts.pop().unwrap() as i16).into();
            request.reject(ConnectResponse { errno, ..offer(0) }.as_bytes())?;
            client.submit(1, Request::bare(b"new"))?;
        }
        while let Some(receive) = server.cq.poll()? {
            let (connection, qp) = accepted.iter().find(|one| one.1.qpn() == receive.qpn).unwrap();
            let reply = match receive.immediate.and_then(Immediate::from_raw) {
                None if receive.is_success() => SendRequest::send(Payload::inline(&info)),
                Some(Immediate::Request(place)) => {
                    let chunk = place >> 27;
                    seen.push((chunk, verdicts.len()));
                    if seen.len() == 1 {
                        connection.disconnect()?;
                        continue;
                    }
                    let answer = Immediate::Response { chunk, errno: 0, invalidated: false };
                    SendRequest::write(Payload::EMPTY, RemoteBuffer::default())
                        .immediate(answer.raw())
                }
                _ => continue,
            };
            qp.post_send(reply.signaled(false))?;
        }
        let is_ready = client.paths().iter().all(|path| path.state == PathState::Connected);
        if is_ready && seen.is_empty() && client.unfinished() == 0 {
            client.submit(0, Request::bare(b"old"))?;
        }
        let deadline = client.poll(now)?.min(deadline);
        Ok((seen.is_empty() || !verdicts.is_empty() || client.unfinished() > 0).then_some(deadline))
    })
    .unwrap();
    assert_eq!(seen[..4], [(0, 4), (1, 3), (1, 2), (1, 1)]);
    let finished: Vec<_> = std::iter::from_fn(|| client.next_finished()).collect();
    assert!(finished.len() == 5 && finished.iter().all(|one| one.result.is_ok()));
    assert!(finished[..3].iter().all(|one| one.id == 1));
}
