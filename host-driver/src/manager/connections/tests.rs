use ferronic_bindings::wire::cm::Rtu;

use super::*;

const PEER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const GUID: u64 = 0xABCD;

fn req(id: u32, qpn: u32, port: u16) -> Mad {
    let (local_id, qpn, service_id) =
        (id.into(), Qpn::new(qpn).into(), cm::service_id(port).into());
    Req { local_id, qpn, service_id, guid: GUID.into(), ..Req::default() }.to_mad(1)
}

fn rep(local: u32, remote: u32, qpn: u32) -> Mad {
    let (ids, qpn) = (Ids::new(local, remote), Qpn::new(qpn).into());
    Rep { ids, qpn, guid: GUID.into(), ..Rep::default() }.to_mad(1)
}

fn rtu(local: u32, remote: u32) -> Mad {
    Rtu { ids: Ids::new(local, remote), ..Rtu::default() }.to_mad(1)
}

impl Connections {
    /// Each port below 10 has the agent of that number as its listener.
    fn arrives(&mut self, mad: Mad) -> Addressee {
        self.received(Duration::ZERO, PEER, &mad, |port| (port < 10).then_some(port.into()))
    }

    fn leaves(&mut self, agent: u32, mad: Mad) {
        self.sent(agent, &Route::new(PEER, [2; 6]), &mad);
    }
}

#[test]
fn a_req_goes_to_its_listener_unless_another_agent_knows_it_or_its_qp() {
    let mut all = Connections::default();
    assert_eq!(all.arrives(req(50, 7, 99)), Addressee::Nobody);
    assert_eq!(all.arrives(req(50, 7, 1)), Addressee::Agent(1));
    let without_listeners =
        |all: &mut Connections| all.received(Duration::ZERO, PEER, &req(50, 7, 1), |_| None);
    assert_eq!(without_listeners(&mut all), Addressee::Agent(1));
    all.leaves(1, rep(100, 50, 3));
    assert_eq!(without_listeners(&mut all), Addressee::Agent(1));
    assert_eq!(all.arrives(req(51, 7, 2)), Addressee::Agent(1), "it must end its stale one");

    all.leaves(1, Dreq { ids: Ids::new(100, 50), ..Dreq::default() }.to_mad(1));
    assert_eq!(all.arrives(req(51, 7, 2)), Addressee::Agent(2));
    assert!(all.abandon(1).is_empty());
}

#[test]
fn a_withdrawal_finds_its_request_by_the_guid_before_and_after_the_rep() {
    let withdrawal = |id, guid: u64| {
        let mut rej = rejection(Ids::new(id, 0), Answers::Other);
        rej.reason = Reject::TIMEOUT.into();
        rej.info[..8].copy_from_slice(&guid.to_be_bytes());
        rej.to_mad(1)
    };
    let mut all = Connections::default();
    all.arrives(req(50, 7, 1));
    all.arrives(req(51, 8, 2));
    all.leaves(2, rep(200, 51, 3));
    assert_eq!(all.arrives(withdrawal(50, GUID + 1)), Addressee::CommId(0));
    assert_eq!(all.arrives(withdrawal(50, GUID)), Addressee::Agent(1));
    assert_eq!(all.arrives(withdrawal(51, GUID)), Addressee::Agent(2));
    assert!(all.open.is_empty() && all.requests.is_empty());
}

#[test]
fn a_rep_with_the_qp_of_another_agents_connection_ends_that() {
    let mut all = Connections::default();
    for (agent, ours, theirs) in [(1, 100, 50), (2, 200, 51)] {
        all.leaves(agent, req(ours, agent, 9));
        assert_eq!(all.arrives(rep(theirs, ours, 7)), Addressee::CommId(ours));
    }
    let (agent, mad) = all.displaced_by(PEER, &rep(51, 200, 7)).unwrap();
    let rej = Rej::from_mad(&mad).unwrap();
    assert_eq!((agent, rej.ids.remote.get(), rej.reason.get()), (1, 100, Reject::STALE_CONNECTION));
    assert!(all.displaced_by(PEER, &rep(51, 200, 7)).is_none());
}

#[test]
fn each_peer_of_a_dead_agent_gets_the_message_of_its_stage() {
    let mut all = Connections::default();
    (50..53).for_each(|id| _ = all.arrives(req(id, id, 1)));
    all.leaves(1, rep(101, 51, 3));
    all.leaves(1, rep(102, 52, 4));
    all.arrives(rtu(52, 102));
    (103..106).for_each(|id| all.leaves(1, req(id, id, 9)));
    all.arrives(rep(54, 104, 54));
    all.arrives(rep(55, 105, 55));
    all.leaves(1, rtu(105, 55));
    all.leaves(2, req(200, 9, 9));

    let describe = |farewell| match farewell {
        Farewell::Rej(_, mad) => {
            let rej = Rej::from_mad(&mad).unwrap();
            format!("REJ {} {} to {}", rej.answers(), rej.reason, rej.ids.remote)
        }
        Farewell::Dreq(_, mad, _) => {
            let dreq = Dreq::from_mad(&mad).unwrap();
            format!("DREQ to {} QP {}", dreq.ids.remote, dreq.remote_qpn.qpn())
        }
    };
    let said: Vec<_> = all.abandon(1).into_iter().map(describe).collect();
    let expected = "REJ 0 28 to 50, REJ 2 28 to 51, DREQ to 52 QP 52, REJ 2 4 to 0, \
                    REJ 1 28 to 54, DREQ to 55 QP 55";
    assert_eq!(said.join(", "), expected);
    assert_eq!(all.open.keys().collect::<Vec<_>>(), [&200]);
}
