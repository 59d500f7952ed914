//! An RTRS service that finishes its requests later.

use std::io;
use std::time::Duration;

use ferronic::rtrs::{Client, ClientOptions, Incoming, Reply, Request, Server, Service};
use ferronic::{ConnectionManager, Result};
use ferronic_sim::{Testbed, Verdict};

use super::{drive, errno, hosts};
use crate::pair::quick;

struct Later(Vec<Reply>);

impl Service for Later {
    fn serve(&mut self, request: &Incoming<'_>) -> io::Result<()> {
        self.0.push(request.defer());
        Ok(())
    }
}

struct Scene {
    client: Client,
    server: Server,
    service: Later,
    hosts: Vec<ConnectionManager>,
    testbed: Testbed,
}

impl Scene {
    fn new() -> Self {
        let testbed = Testbed::new();
        let hosts = hosts(&testbed, 2);
        let server = Server::listen(&hosts[1], 7, &Default::default()).unwrap();
        let address = std::net::SocketAddrV4::new(hosts[1].card().address().unwrap(), 7);
        let options = ClientOptions::default().connect(quick());
        let client = Client::connect(&hosts[0], address, &options).unwrap();
        let mut scene = Self { client, server, service: Later(Vec::new()), hosts, testbed };
        scene.run(Duration::from_millis(10));
        scene
    }

    fn run(&mut self, time: Duration) {
        let (card, end) = (self.hosts[0].card(), self.testbed.now() + time);
        drive(card, |now| {
            let deadline = self.server.poll(now, &mut self.service)?.min(self.client.poll(now)?);
            Ok((now < end).then_some(deadline.min(end)))
        })
        .unwrap();
    }

    fn next(&mut self) -> (u64, Result<()>) {
        self.client.next_finished().map(|finished| (finished.id, finished.result)).unwrap()
    }
}

#[test]
fn replies_come_in_any_order_after_any_time_and_end_a_wait() {
    let mut scene = Scene::new();
    let buffer = scene.client.alloc(5).unwrap();
    scene.client.submit(0, Request::bare(b"dropped")).unwrap();
    scene.client.submit(1, Request::bare(b"refused")).unwrap();
    scene.client.submit(2, Request::read(b"read", &buffer)).unwrap();
    scene.run(Duration::from_secs(61));
    assert_eq!((scene.client.unfinished(), scene.client.paths()[0].failovers), (3, 0));

    let [dropped, refused, read] = std::mem::take(&mut scene.service.0).try_into().unwrap();
    let card = scene.hosts[1].card();
    card.sleep(Duration::ZERO).unwrap();
    read.data().write(0, b"later");
    std::thread::spawn(|| read.finish(Ok(()))).join().unwrap();
    card.sleep(card.now() + Duration::from_secs(1)).unwrap();
    assert_eq!(card.now().as_secs(), 61);
    refused.finish(Err(io::Error::from_raw_os_error(libc::ENOSPC)));
    drop(dropped);
    scene.run(Duration::from_millis(1));
    let ends = [(); 3].map(|()| scene.next()).map(|(id, result)| (id, -errno(result)));
    assert_eq!(ends, [(2, 0), (1, libc::ENOSPC), (0, libc::EIO)]);
    assert_eq!(buffer.to_vec(), b"later");
}

#[test]
fn a_write_is_not_sent_again_while_the_service_has_its_first_copy() {
    let mut scene = Scene::new();
    scene.client.submit(0, Request::bare(b"write")).unwrap();
    scene.run(Duration::from_millis(1));
    scene.testbed.simulation().set_filter(|_| Verdict::Drop);
    scene.run(Duration::from_secs(6));
    scene.testbed.simulation().set_filter(|_| Verdict::Pass);
    scene.run(Duration::from_secs(10));
    assert_eq!((scene.service.0.len(), scene.client.is_connected()), (1, false));
    for _ in 0..2 {
        assert_eq!(scene.client.unfinished(), 1);
        scene.service.0.pop().unwrap().finish(Ok(()));
        scene.run(Duration::from_secs(2));
    }
    assert!(scene.next().1.is_ok());
}
