//! rping, in both roles.

use std::net::SocketAddrV4;

use ferronic::rping::{Client, MAX_SIZE, PORT, Server};
use ferronic_sim::{Testbed, Verdict};

use super::{drive, hosts};
use crate::pair::quick;

#[test]
fn a_server_echoes_for_several_clients_and_forgets_those_that_leave_or_vanish() {
    let testbed = Testbed::new();
    let hosts = hosts(&testbed, 2);
    let (card, address) = (hosts[0].card(), hosts[1].card().address().unwrap());
    let mut server = Server::listen(&hosts[1], PORT, &quick()).unwrap();
    let mut clients = [1, 64, 4097, MAX_SIZE].map(|size| {
        (Client::connect(&hosts[0], SocketAddrV4::new(address, PORT), size, &quick()).unwrap(), 0)
    });
    drive(card, |now| {
        let mut deadline = server.poll(now)?;
        for (client, echoes) in &mut clients {
            deadline = deadline.min(client.poll(now)?);
            *echoes += client.take_round_trip().iter().count();
            if client.is_ready() && *echoes < 2 {
                client.ping(now)?;
            }
        }
        Ok(clients.iter().any(|(_, echoes)| *echoes < 2).then_some(deadline))
    })
    .unwrap();
    assert_eq!((server.clients(), server.echoes()), (4, 8));

    let mut await_clients = |count| {
        drive(card, |now| Ok(Some(server.poll(now)?).filter(|_| server.clients() > count)))
            .unwrap();
        testbed.now().as_secs()
    };
    clients[0].0.close().unwrap();
    assert_eq!(await_clients(3), 0);
    testbed.simulation().set_filter(|_| Verdict::Drop);
    assert_eq!(await_clients(0), 5);
}
