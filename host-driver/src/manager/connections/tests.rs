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

fn dreq(local: u32, remote: u32, qpn: u32) -> Mad {
    Dreq { ids: Ids::new(local, remote), remote_qpn: Qpn::new(qpn).into(), ..Dreq::default() }
        .to_mad(1)
}

fn drep(local: u32, remote: u32) -> Mad {
    Drep { ids: Ids::new(local, remote), ..Drep::default() }.to_mad(1)
}

fn rej(local: u32, remote: u32) -> Mad {
    rejection(Ids::new(local, remote), Answers::Req).to_mad(1)
}

fn withdrawal(id: u32, guid: u64) -> Mad {
    let mut rej = rejection(Ids::new(id, 0), Answers::Other);
    rej.reason = Reject::TIMEOUT.into();
    rej.info[..8].copy_from_slice(&guid.to_be_bytes());
    rej.to_mad(1)
}

fn describe(mad: &Mad) -> String {
    match (Rej::from_mad(mad), Dreq::from_mad(mad)) {
        (Some(rej), _) => format!("REJ {} {} to {}", rej.answers(), rej.reason, rej.ids.remote),
        (_, Some(dreq)) => format!("DREQ to {} QP {}", dreq.ids.remote, dreq.remote_qpn.qpn()),
        _ => format!("DREP to {}", Drep::from_mad(mad).unwrap().ids.remote),
    }
}

impl Connections {
    /// Each port below 10 has the agent of that number as its listener.
    fn arrives(&mut self, mad: Mad) -> Addressee {
        self.received(Duration::ZERO, PEER, &mad, |port| (port < 10).then_some(port.into()))
    }

    fn leaves(&mut self, agent: u32, mad: Mad) {
        self.sent(agent, &Route::new(PEER, [2; 6]), &mad);
    }

    /// For a card whose own address is `PEER`.
    fn loops_back(&mut self, agent: u32, mad: Mad) -> Addressee {
        self.leaves(agent, mad);
        let addressee = self.arrives(mad);
        assert!(self.displaced_by(PEER, &mad).is_none());
        addressee
    }

    fn last_words(&mut self, agent: u32) -> Vec<Mad> {
        let farewells = self.abandon(agent).into_iter();
        farewells.map(|(Farewell::Once(_, mad) | Farewell::Dreq(_, mad, _))| mad).collect()
    }

    fn dies(&mut self, agent: u32) -> String {
        Vec::from_iter(self.last_words(agent).iter().map(describe)).join(", ")
    }

    fn is_empty(&self) -> bool {
        self.open.is_empty()
            && self.requests.by_sender.is_empty()
            && self.requests.counts.is_empty()
    }

    /// Agent 1 has connection 100 on QP 3, to the peer's 50 on QP 7.
    fn with_one() -> Self {
        let mut all = Self::default();
        all.arrives(req(50, 7, 1));
        all.leaves(1, rep(100, 50, 3));
        all.arrives(rtu(50, 100));
        all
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
    all.leaves(1, rej(0, 51));
    assert_eq!(all.arrives(req(51, 7, 2)), Addressee::Agent(2));
    assert!(all.abandon(1).is_empty());
}

#[test]
fn a_withdrawal_finds_its_request_by_the_guid_before_and_after_the_rep() {
    let mut all = Connections::default();
    all.arrives(req(50, 7, 1));
    all.arrives(req(51, 8, 2));
    all.leaves(2, rep(200, 51, 3));
    assert_eq!(all.arrives(withdrawal(50, GUID + 1)), Addressee::CommId(0));
    assert_eq!(all.arrives(withdrawal(50, GUID)), Addressee::Agent(1));
    assert_eq!(all.arrives(withdrawal(51, GUID)), Addressee::Agent(2));
    assert!(all.is_empty());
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

    let expected = "REJ 0 28 to 50, REJ 2 28 to 51, DREQ to 52 QP 52, REJ 2 4 to 0, \
                    REJ 1 28 to 54, DREQ to 55 QP 55";
    assert_eq!(all.dies(1), expected);
    assert_eq!(all.open.keys().collect::<Vec<_>>(), [&200]);
}

#[test]
fn a_withdrawal_does_not_end_a_connection_that_we_asked_for() {
    let mut all = Connections::default();
    all.leaves(1, req(100, 3, 9));
    all.arrives(rep(50, 100, 7));
    all.leaves(1, rtu(100, 50));
    assert_eq!(all.arrives(withdrawal(50, GUID)), Addressee::CommId(0));
    assert_eq!(all.dies(1), "DREQ to 50 QP 7");
}

#[test]
fn the_answer_to_a_stray_dreq_ends_no_connection() {
    let mut all = Connections::with_one();
    let stranger = Route::new(Ipv4Addr::new(192, 0, 2, 9), [4; 6]);
    all.received(Duration::ZERO, stranger.ip, &dreq(50, 100, 3), |_| None);
    all.sent(1, &stranger, &drep(100, 50));
    all.arrives(dreq(49, 100, 3));
    all.leaves(1, drep(100, 49));
    all.arrives(dreq(50, 100, 4));
    assert_eq!(all.dies(1), "DREQ to 50 QP 7");
}

#[test]
fn a_peer_that_has_disconnected_may_reuse_its_qp_before_the_drep() {
    let mut all = Connections::with_one();
    all.arrives(dreq(50, 100, 3));
    assert_eq!(all.arrives(req(51, 7, 2)), Addressee::Agent(2));
    all.leaves(3, req(300, 5, 9));
    all.arrives(rep(52, 300, 7));
    assert!(all.displaced_by(PEER, &rep(52, 300, 7)).is_none());
    assert_eq!(all.dies(1), "DREP to 50");
}

#[test]
fn a_req_that_crosses_the_end_of_a_stale_connection_is_tracked() {
    let mut all = Connections::with_one();
    assert_eq!(all.arrives(req(51, 7, 1)), Addressee::Agent(1));
    all.leaves(1, dreq(100, 50, 7));
    all.leaves(1, rep(101, 51, 4));
    all.arrives(rtu(51, 101));
    assert_eq!(all.dies(1), "DREQ to 51 QP 7");
}

#[test]
fn a_late_req_with_the_qp_of_a_connection_does_not_end_that() {
    let mut all = Connections::with_one();
    assert_eq!(all.arrives(req(49, 7, 1)), Addressee::Agent(1));
    all.expire(REQUEST_LIFE);
    assert_eq!(all.dies(1), "DREQ to 50 QP 7");
}

#[test]
fn a_req_that_follows_a_new_mac_address_keeps_a_rep_that_has_come() {
    let (mut all, moved) = (Connections::default(), Route::new(PEER, [4; 6]));
    all.leaves(1, req(100, 3, 9));
    all.arrives(rep(50, 100, 7));
    all.sent(1, &moved, &req(100, 3, 9));
    all.sent(1, &moved, &rtu(100, 50));
    let [Farewell::Dreq(route, mad, 100)] = all.abandon(1)[..] else { panic!("no DREQ") };
    assert_eq!((route, &*describe(&mad)), (moved, "DREQ to 50 QP 7"));
}

#[test]
fn a_request_that_is_accepted_anew_replaces_its_first_acceptance() {
    let mut all = Connections::default();
    for id in [100, 101] {
        assert_eq!(all.arrives(req(50, 7, 1)), Addressee::Agent(1));
        all.leaves(1, rep(id, 50, 3));
    }
    all.arrives(rtu(50, 101));
    assert_eq!(all.dies(1), "DREQ to 50 QP 7");
}

#[test]
fn a_flood_for_a_stopped_agent_is_bounded_and_spares_the_others() {
    let (mut all, next) = (Connections::default(), MAX_REQUESTS as u32 + 1);
    (1..next).for_each(|id| assert_eq!(all.arrives(req(id, id, 1)), Addressee::Agent(1)));
    assert_eq!(all.arrives(req(next, next, 1)), Addressee::Dropped);
    assert_eq!(all.arrives(req(next + 1, next + 1, 2)), Addressee::Agent(2));
    all.leaves(1, rej(0, 1));
    assert_eq!(all.arrives(req(next, next, 1)), Addressee::Agent(1));
    all.expire(REQUEST_LIFE);
    assert!(all.is_empty());
}

/// The life of a connection within the card, from ID 100 on QP 3 to ID 200 on QP 4. Agent 1 listens.
/// Each message has its sender, and whom it is for.
fn own_connection(client: u32) -> [(u32, Mad, Addressee); 7] {
    [
        (client, req(100, 3, 1), Addressee::Agent(1)),
        (client, req(100, 3, 1), Addressee::Agent(1)),
        (1, rep(200, 100, 4), Addressee::CommId(100)),
        (client, req(100, 3, 1), Addressee::Agent(1)),
        (client, rtu(100, 200), Addressee::CommId(200)),
        (client, dreq(100, 200, 4), Addressee::CommId(200)),
        (1, drep(200, 100), Addressee::CommId(100)),
    ]
}

fn own_connection_after(client: u32, messages: usize) -> Connections {
    let mut all = Connections::default();
    for (agent, mad, addressee) in own_connection(client).into_iter().take(messages) {
        assert_eq!(all.loops_back(agent, mad), addressee);
    }
    all
}

#[test]
fn a_connection_within_the_card_leaves_nothing_behind() {
    for client in [1, 2] {
        assert!(own_connection_after(client, 7).is_empty());

        let mut crossing = own_connection_after(client, 5);
        crossing.leaves(1, dreq(200, 100, 3));
        crossing.loops_back(client, dreq(100, 200, 4));
        crossing.arrives(dreq(200, 100, 3));
        assert!(crossing.is_empty());

        let mut rejected = own_connection_after(client, 1);
        assert_eq!(rejected.loops_back(1, rej(200, 100)), Addressee::CommId(100));
        assert!(rejected.is_empty());

        for messages in [1, 3] {
            let mut withdrawn = own_connection_after(client, messages);
            assert_eq!(withdrawn.loops_back(client, withdrawal(100, GUID)), Addressee::Agent(1));
            assert!(withdrawn.is_empty());
        }
    }
}

#[test]
fn the_death_of_either_end_within_the_card_reaches_the_other() {
    for (messages, dead, said, addressee) in [
        (1, 2, "REJ 2 4 to 0", Addressee::Agent(1)),
        (1, 1, "REJ 0 28 to 100", Addressee::CommId(100)),
        (3, 2, "REJ 1 28 to 200", Addressee::CommId(200)),
        (3, 1, "REJ 2 28 to 100", Addressee::CommId(100)),
        (5, 2, "DREQ to 200 QP 4", Addressee::CommId(200)),
        (5, 1, "DREQ to 100 QP 3", Addressee::CommId(100)),
        (6, 1, "DREP to 100", Addressee::CommId(100)),
    ] {
        let mut all = own_connection_after(2, messages);
        let [mad] = all.last_words(dead)[..] else { panic!("not one message for {said}") };
        assert_eq!((&*describe(&mad), all.arrives(mad)), (said, addressee));
        if Dreq::from_mad(&mad).is_some() {
            let Ids { local, remote } = ids_of(&mad);
            all.loops_back(3 - dead, drep(remote.get(), local.get()));
        }
        assert!(all.is_empty(), "after {said}");
    }
}

#[test]
fn the_death_of_an_agent_with_both_ends_leaves_nothing_behind() {
    for messages in 0..=7 {
        let mut all = own_connection_after(1, messages);
        for mad in all.last_words(1) {
            assert!(matches!(all.arrives(mad), Addressee::CommId(_)));
        }
        assert!(all.is_empty());
    }
}

#[test]
fn a_stopped_agent_with_a_stale_connection_does_not_keep_a_req_from_its_listener() {
    let mut all = Connections::with_one();
    assert_eq!([(); 3].map(|()| all.arrives(req(51, 7, 2))), [1, 2, 2].map(Addressee::Agent));
    all.leaves(2, rep(200, 51, 4));
    assert_eq!(all.dies(2), "REJ 2 28 to 51");
}

#[test]
fn a_repeat_of_an_accepted_req_reaches_its_agent_even_after_a_late_one() {
    let mut all = Connections::with_one();
    all.arrives(req(49, 7, 1));
    assert_eq!(all.received(Duration::ZERO, PEER, &req(50, 7, 1), |_| None), Addressee::Agent(1));
}
