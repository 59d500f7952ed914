//! Finding datagram QPs.

use std::time::Duration;

use ferronic_bindings::ids::Qpn;
use ferronic_bindings::wire::sidr::{self, Message, Rep};
use ferronic_rig::for_seeds;
use zerocopy::IntoBytes;

use super::network::Faults;
use super::world::{HOSTS, PORT, World, address};
use super::{MOMENT, world};
use crate::ConnectOptions;
use crate::cm::machine::CommId;

fn ask(world: &mut World, from: usize, to: usize, data: &[u8]) -> CommId {
    let options = ConnectOptions::default().source_port(0x1234);
    world.hosts[from].machine.query(world.now, address(to), &options, data).unwrap()
}

fn status(world: &mut World, id: CommId) -> Option<u8> {
    world.run_for(MOMENT);
    world.hosts[0].machine.sidr.reply(id).unwrap().map(|rep| rep.status)
}

#[test]
fn each_query_is_one_request_and_gets_its_own_answer_despite_loss() {
    for_seeds("lib", 0..100, |seed| {
        let mut world = world(seed, Faults { loss: 0.15, duplication: 0.3, delay: 0.3 });
        world.hosts.iter_mut().for_each(|host| host.machine.sidr.listen(PORT, 64).unwrap());
        let queries = Vec::from_iter((0..30).map(|number| {
            let [from, to] = [(); 2].map(|()| world.random.usize(..HOSTS));
            (from, ask(&mut world, from, to, &[number]))
        }));
        let mut requests = Vec::new();
        for _ in 0..70 {
            world.run_for(Duration::from_secs(1));
            for (index, host) in world.hosts.iter_mut().enumerate() {
                while let Some(id) = host.machine.sidr.next_request(PORT) {
                    let number = host.machine.sidr.request(id).req.private_data[0];
                    let qp = (Qpn::new(number.into()), 99);
                    host.machine.answer_sidr(id, Some(qp), &[number]).unwrap();
                    requests.push((index, id));
                }
            }
        }
        world.settle();
        assert_eq!(requests.len(), queries.len());
        for (number, (host, id)) in (0..).zip(queries) {
            let rep = world.hosts[host].machine.sidr.reply(id).unwrap().unwrap();
            assert_eq!((rep.status, rep.qpn.get(), rep.qkey.get()), (sidr::SUCCESS, number, 99));
            assert_eq!(u32::from(rep.private_data[0]), number);
            world.hosts[host].machine.sidr.end_query(id);
        }
        requests.into_iter().for_each(|(host, id)| world.hosts[host].machine.release_sidr(id));
        world.check_nothing_is_left();
    });
}

#[test]
fn each_refusal_has_its_status() {
    let mut world = world(0, Faults::default());
    let unheard = ask(&mut world, 0, 1, &[]);
    assert_eq!(status(&mut world, unheard), Some(sidr::UNSUPPORTED), "only connections listen");

    world.hosts[1].machine.sidr.listen(PORT, 2).unwrap();
    let [dropped, waiting, extra] = [(); 3].map(|()| {
        let id = ask(&mut world, 0, 1, &[]);
        world.run_for(MOMENT);
        id
    });
    assert_eq!(status(&mut world, extra), Some(sidr::REJECTED));
    let request = world.hosts[1].machine.sidr.next_request(PORT).unwrap();
    world.hosts[1].machine.release_sidr(request);
    assert_eq!(status(&mut world, dropped), Some(sidr::REJECTED));
    assert_eq!(status(&mut world, waiting), None);
    world.hosts[1].machine.stop_sidr_listening(PORT);
    assert_eq!(status(&mut world, waiting), Some(sidr::REJECTED));
}

#[test]
fn a_query_ignores_a_strangers_reply_and_ends_after_16_tries() {
    let mut world = world(0, Faults::default());
    world.hosts[1].machine.sidr.listen(PORT, 2).unwrap();
    let id = ask(&mut world, 0, 1, &[]);
    let forged = Message::Rep(Rep { request_id: id.into(), ..Rep::default() }).to_mad(id.into());
    world.hosts[0].machine.receive(world.now, *address(2).ip(), &forged);
    world.run_for(Duration::from_secs(68));
    assert_eq!(status(&mut world, id), None);
    world.run_for(Duration::from_secs(1));
    assert!(world.hosts[0].machine.sidr.reply(id).is_err());
    assert_eq!(world.network.history.len(), 16);
}

#[test]
fn the_fields_are_where_linux_has_them() {
    let mut world = world(0, Faults::default());
    world.hosts[1].machine.sidr.listen(PORT, 1).unwrap();
    let id = ask(&mut world, 0, 1, b"?").to_be_bytes();
    world.run_for(MOMENT);
    let request = world.hosts[1].machine.sidr.next_request(PORT).unwrap();
    let qp = (Qpn::new(0xABCDEF), 0x0123_4567);
    world.hosts[1].machine.answer_sidr(request, Some(qp), b"!").unwrap();
    world.run_for(MOMENT);

    let [req, rep] = [0, 1].map(|index| world.network.history[index].mad);
    let service = [0, 0, 0, 0, 0x01, 0x11, 0, PORT as u8];
    assert_eq!([req, rep].map(|mad| mad.as_bytes()[17]), [0x17, 0x18]);
    let start = [&id[..], &[0xFF, 0xFF, 0, 0], &service, &[0, 0x40, 0x12, 0x34]].concat();
    assert_eq!((&req.data[..20], req.data[52]), (&start[..], b'?'));
    let start = [&id[..], &[0; 4], &[0xAB, 0xCD, 0xEF, 0], &service, &[1, 0x23, 0x45, 0x67]];
    assert_eq!((&rep.data[..24], rep.data[96]), (&start.concat()[..], b'!'));
}
