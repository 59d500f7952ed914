//! Completions and connections on Tokio.

use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use ferronic::asynchronous::{AsyncCard, AsyncManager};
use ferronic::{
    ConnectOptions, Error, EventKind, Key, Payload, ReceiveRequest, RemoteBuffer, SendRequest,
    WcStatus,
};
use ferronic_sim::{Endpoint, Testbed};
use tokio::runtime::{Builder, Handle};
use tokio::time::{sleep, timeout};

use super::{PATIENCE, Served};
use crate::pair::Host;

const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), 7000);

/// Runs a test on a runtime with several threads.
fn run(test: impl Future<Output = ()>) {
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async { timeout(PATIENCE, test).await.unwrap() });
}

fn cards(served: &Served) -> [AsyncCard; 2] {
    served.open_both().map(|card| AsyncCard::new(&card).unwrap())
}

/// Polls a future once, and cancels it unless that finishes it.
async fn once<T>(future: impl Future<Output = T>) -> Poll<T> {
    let mut future = pin!(future);
    poll_fn(|context| Poll::Ready(future.as_mut().poll(context))).await
}

#[test]
fn tasks_serve_several_connections_until_each_client_leaves() {
    const MESSAGES: u32 = 3;
    let served = Served::start();
    run(async {
        let [a, b] = cards(&served);
        let listener = AsyncManager::new(&b).unwrap().listen(SERVER.port()).unwrap();
        let (manager, options) = (AsyncManager::new(&a).unwrap(), ConnectOptions::default());
        let clients = [1, 2, 3].map(|name: u8| {
            let (card, manager) = (a.clone(), manager.clone());
            tokio::spawn(async move {
                let host = Host::new((*card).clone());
                let qp = host.qp();
                let connection = manager.connect(&qp, SERVER, &options, &[name]).await.unwrap();
                assert_eq!(connection.private_data()[0], !name);
                for number in 0..MESSAGES {
                    qp.post_send(SendRequest::send(Payload::EMPTY).immediate(number)).unwrap();
                    card.completion(&host.cq).await.unwrap().ok().unwrap();
                }
                connection.close().await.unwrap();
            })
        });
        let mut servers = Vec::new();
        for _ in &clients {
            let (request, card) = (listener.request().await.unwrap(), b.clone());
            servers.push(tokio::spawn(async move {
                let host = Host::new((*card).clone());
                let (qp, answer) = (host.qp(), [!request.private_data()[0]]);
                qp.post_receives(&[ReceiveRequest::new(0, Payload::EMPTY); 4]).unwrap();
                let connection = request.accept(&qp, &options, &answer).await.unwrap();
                let mut batch = Vec::new();
                while batch.len() < 4 {
                    assert!(card.completions(&host.cq, &mut batch, 2).await.unwrap() > 0);
                }
                let numbers: Vec<_> = batch.iter().map(|message| message.immediate).collect();
                assert_eq!(numbers, [Some(0), Some(1), Some(2), None]);
                assert_eq!(batch[3].status, WcStatus::WrFlushErr);
                connection.closed().await.unwrap();
            }));
        }
        for task in servers.into_iter().chain(clients) {
            task.await.unwrap();
        }
    });
}

#[test]
fn each_completion_wakes_its_task() {
    let served = Served::start();
    run(async {
        let [a, b] = cards(&served);
        let [client, _server] = Endpoint::pair(&a, &b, &ConnectOptions::default()).unwrap();
        // At one for each tick of the notifier's timer, they would outlast the patience.
        for id in 0..2 * PATIENCE.as_secs() {
            let nowhere = RemoteBuffer { address: 0, key: Key::new(0) };
            client.qp.post_send(SendRequest::write(Payload::EMPTY, nowhere).id(id)).unwrap();
            assert_eq!(a.completion(&client.cq).await.unwrap().ok().unwrap().id, id);
        }
    });
}

#[test]
fn cancelled_waits_lose_no_completion_and_no_event() {
    let served = Served::start();
    run(async {
        let [a, b] = cards(&served);
        let [client, server] = Endpoint::pair(&a, &b, &ConnectOptions::default()).unwrap();
        assert!(once(b.completion(&server.cq)).await.is_pending());
        assert!(once(a.event()).await.is_pending());
        for id in 0..8 {
            server.qp.post_receive(ReceiveRequest::new(id, Payload::EMPTY)).unwrap();
            client.qp.post_send(SendRequest::send(Payload::EMPTY)).unwrap();
            let completion = loop {
                if let Ok(taken) = timeout(Duration::ZERO, b.completion(&server.cq)).await {
                    break taken.unwrap();
                }
            };
            assert_eq!(completion.id, id);
        }
        client.qp.drain().unwrap();
        assert_eq!(a.event().await.unwrap().kind, EventKind::SendDrained);
        assert!(matches!(a.completion(&server.cq).await, Err(Error::Invalid(_))));
    });
}

#[test]
fn rejects_timeouts_and_cancelled_connects_end_cleanly() {
    let served = Served::start();
    run(async {
        let [a, b] = cards(&served);
        let [near, far] = [&a, &b].map(|card| AsyncManager::new(card).unwrap());
        let (host, options) = (Host::new((*a).clone()), ConnectOptions::default());
        let reason = |error| match error {
            Error::Rejected { reject, .. } => reject.reason(),
            error => panic!("{error}"),
        };
        // Nothing is awaited on the other card, whose task must answer by itself.
        assert_eq!(reason(near.connect(&host.qp(), SERVER, &options, &[]).await.unwrap_err()), 8);

        let (listener, qp) = (far.listen(SERVER.port()).unwrap(), host.qp());
        let refuse = async { listener.request().await.unwrap().reject(b"no").unwrap() };
        let (refused, ()) = tokio::join!(near.connect(&qp, SERVER, &options, &[]), refuse);
        assert_eq!(reason(refused.unwrap_err()), 28);

        let qp = host.qp();
        qp.post_receive(ReceiveRequest::new(0, Payload::EMPTY)).unwrap();
        let _undecided = tokio::select! {
            outcome = near.connect(&qp, SERVER, &options, &[]) => panic!("{outcome:?}"),
            request = listener.request() => request.unwrap(),
        };
        assert_eq!(a.completion(&host.cq).await.unwrap().status, WcStatus::WrFlushErr);

        // Only the manager's deadlines can end this one.
        let nobody = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 77), 1);
        let error = near.connect(&host.qp(), nobody, &options, &[]).await.unwrap_err();
        assert!(matches!(error, Error::NoNeighbour(_)), "{error}");
    });
}

#[test]
fn idle_waits_are_not_polled_and_dropping_the_handles_frees_the_card_at_once() {
    let served = Served::start();
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let [card, _] = cards(&served);
        let listener = AsyncManager::new(&card).unwrap().listen(SERVER.port()).unwrap();
        let cq = card.create_cq(1).unwrap();
        sleep(Duration::from_millis(50)).await;
        let mut polls = 0;
        {
            let mut waits = pin!(async { tokio::join!(card.completion(&cq), listener.request()) });
            let counted = poll_fn(|context| {
                polls += 1;
                waits.as_mut().poll(context)
            });
            assert!(timeout(Duration::from_millis(300), counted).await.is_err());
        }
        assert!(polls < 10, "{polls}");

        drop((card, listener, cq));
        served.take(0).unwrap();
        sleep(Duration::from_millis(1)).await;
        assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
    });
}

#[test]
fn every_wait_fails_when_the_card_vanishes() {
    let served = Served::start();
    run(async {
        let [card, _] = cards(&served);
        let listener = AsyncManager::new(&card).unwrap().listen(SERVER.port()).unwrap();
        let cq = card.create_cq(1).unwrap();
        let (completion, event, request, ()) =
            tokio::join!(card.completion(&cq), card.event(), listener.request(), async {
                drop(served);
            });
        for error in [completion.err(), event.err(), request.err(), listener.request().await.err()]
        {
            assert!(matches!(error, Some(Error::Gone { .. })), "{error:?}");
        }
    });
}

#[test]
fn a_card_in_this_process_and_a_missing_runtime_are_errors() {
    run(async {
        let error = AsyncCard::new(&Testbed::new().open(0).unwrap()).unwrap_err();
        assert!(error.to_string().contains("use a card of `ferronic sim`"), "{error}");
    });
    let served = Served::start();
    let error = AsyncCard::new(&served.take(0).unwrap()).unwrap_err();
    assert!(error.to_string().contains("needs a Tokio runtime"), "{error}");
}
