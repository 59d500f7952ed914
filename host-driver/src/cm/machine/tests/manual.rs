//! Connections whose users hold the QP, message by message.

use std::time::Duration;

use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::cm::{Answers, Attribute, Message, Mra};
use ferronic_bindings::wire::mad::Mad;

use super::world::{PORT, address};
use crate::cm::machine::{Action, CommId, CommIds, Interface, Machine, Outcome, State};
use crate::route::Lookup;
use crate::{ConnectOptions, Route};

const NOW: Duration = Duration::ZERO;

struct End {
    machine: Machine,
    id: CommId,
}

impl End {
    fn new(host: usize) -> Self {
        let (ip, guid) = (*address(host).ip(), host as u64);
        let interface =
            Interface { ip, guid, is_tagged: false, gateway: None, type_of_service: None };
        Self { machine: Machine::new(interface, CommIds::ALL, guid), id: 0 }
    }

    fn state(&self) -> &State {
        &self.machine.get(self.id).state
    }

    fn sent(&mut self) -> Vec<Mad> {
        let mut mads = Vec::new();
        self.machine.poll(NOW);
        while let Some(action) = self.machine.next_action() {
            match action {
                Action::Send { mad, .. } => mads.push(mad),
                Action::Request(request) => mads.push(request.mad),
                Action::Resolve(peer) => {
                    self.machine.resolved(NOW, peer, Lookup::Found(Route::new(peer, [2; 6])));
                }
                Action::ConnectQp(..) | Action::FlushQp(_) => panic!("it touches its user's QP"),
                _ => {}
            }
        }
        mads
    }

    /// Delivers the one message that it has to send.
    fn tells(&mut self, peer: &mut Self, kind: Attribute) -> Mad {
        let [mad] = self.sent()[..] else { panic!("it does not send one {kind:?}") };
        assert_eq!(Attribute::of(&mad.header), Some(kind));
        peer.machine.receive(NOW, self.machine.interface.ip, &mad);
        mad
    }

    fn call(&mut self, server: &mut Self, options: &ConnectOptions) {
        self.id = self.machine.connect(Qpn::new(3), address(1), options, &[]).unwrap();
        self.machine.set_manual(self.id);
        self.tells(server, Attribute::Req);
        assert!(server.sent().is_empty());
        server.id = server.machine.next_request(PORT).unwrap();
        server.machine.set_manual(server.id);
    }
}

/// The client has had this REP, and has not answered it.
fn replied() -> (End, End, Mad) {
    let (mut client, mut server, options) = (End::new(0), End::new(1), ConnectOptions::default());
    server.machine.listen(PORT, 4).unwrap();
    client.call(&mut server, &options);
    server.machine.accept(NOW, server.id, Qpn::new(4), &options, &[]).unwrap();
    let rep = server.tells(&mut client, Attribute::Rep);
    (client, server, rep)
}

fn established() -> (End, End) {
    let (mut client, mut server, _) = replied();
    client.machine.qp_connected(NOW, client.id, Ok(()));
    client.tells(&mut server, Attribute::Rtu);
    assert!(matches!((client.state(), server.state()), (State::Established, State::Established)));
    (client, server)
}

#[test]
fn the_rtu_waits_for_the_user_and_a_repeated_rep_gets_more_time() {
    let (mut client, mut server, rep) = replied();
    assert!(client.sent().is_empty());
    client.machine.receive(NOW, *address(1).ip(), &rep);
    let mra = Mra::from_mad(&client.tells(&mut server, Attribute::Mra)).unwrap();
    assert_eq!(mra.answers(), Answers::Rep as u8);

    client.machine.reject(NOW, client.id, b"no").unwrap();
    client.tells(&mut server, Attribute::Rej);
    assert!(matches!(server.state(), State::Closed(Err(_))));
}

#[test]
fn the_drep_waits_for_the_user_to_disconnect_or_to_let_go() {
    for end in [Machine::disconnect, Machine::release] {
        let (mut client, mut server) = established();
        client.machine.disconnect(NOW, client.id);
        let dreq = client.tells(&mut server, Attribute::Dreq);
        server.machine.receive(NOW, *address(0).ip(), &dreq);
        assert!(server.sent().is_empty() && matches!(server.state(), State::DreqReceived));

        end(&mut server.machine, NOW, server.id);
        let drep = server.tells(&mut client, Attribute::Drep);
        assert_eq!(drep.header.transaction_id, dreq.header.transaction_id);
        assert!(matches!(client.state(), State::Closed(Ok(()))));
        assert!(!client.machine.get(client.id).missed_drep);
    }
}

#[test]
fn a_peer_whose_dreq_has_timed_out_may_offer_its_qp_again() {
    let (mut client, mut server) = established();
    client.machine.disconnect(NOW, client.id);
    client.tells(&mut server, Attribute::Dreq);
    client.machine.request_ended(NOW, client.id, Outcome::TimedOut);
    assert!(client.machine.get(client.id).missed_drep);

    let old = server.id;
    client.call(&mut server, &ConnectOptions::default());
    server.machine.release(NOW, old);
    assert_eq!(server.machine.counts(0).peer_qps, 1, "the new request has lost its QP");
}
