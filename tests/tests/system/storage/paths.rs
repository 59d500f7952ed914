//! How requests are spread over paths, and how paths come and go.

use std::net::SocketAddrV4;
use std::time::Duration;

use ferronic::rnbd::{self, Disk, Export, OpenMode, Server};
use ferronic::rtrs::{ClientOptions, PathState, PathStatistics, Policy, ServerOptions};
use ferronic_bindings::wire::frame::Frame;
use ferronic_bindings::wire::rtrs::Immediate;
use ferronic_sim::Verdict;

use super::cables::{CARDS, Cut};
use super::{DISK, Site, file_of};

/// Writes a sector several times, so many at once, and returns how many writes each path took.
fn spread(site: &mut Site, disk: &mut Disk, at_once: &[u64]) -> Vec<u64> {
    let (before, buffer) = (disk.paths(), disk.alloc(512).unwrap());
    for &count in at_once {
        (0..count).for_each(|id| disk.write(id, 0, &buffer).unwrap());
        (0..count).for_each(|_| site.next_finished(disk).result.unwrap());
    }
    let taken = |(after, before): (PathStatistics, PathStatistics)| {
        assert_eq!(
            after.written_bytes - before.written_bytes,
            512 * (after.writes - before.writes)
        );
        after.writes - before.writes
    };
    disk.paths().into_iter().zip(before).map(taken).collect()
}

#[test]
fn each_policy_chooses_its_own_way() {
    let mut site = Site::with_three_cards(&ServerOptions::default(), &[0; 512]);
    for (policy, one_by_one, together) in [
        (Policy::RoundRobin, [2, 2], [3, 3]),
        (Policy::MinInflight, [4, 0], [3, 3]),
        (Policy::MinLatency, [0, 4], [0, 6]),
    ] {
        // The first path's first heartbeat has to be repeated, which makes that path the slower.
        let mut is_first = true;
        site.testbed.simulation().set_filter(move |transit| {
            let immediate = Frame::parse(transit.frame).unwrap().packet().and_then(|p| p.immediate);
            let is_heartbeat = immediate.is_some_and(|it| it.data == Immediate::Heartbeat.raw());
            if is_heartbeat && std::mem::take(&mut is_first) {
                Verdict::Drop
            } else {
                Verdict::Pass
            }
        });
        let mut disk = site.open_on_two_paths(ClientOptions::default().policy(policy));
        assert_eq!(spread(&mut site, &mut disk, &[1; 4]), one_by_one, "{policy:?}");
        assert_eq!(spread(&mut site, &mut disk, &[6]), together, "{policy:?}");
        site.close(disk);
    }
    assert_eq!("Round_Robin".parse::<Policy>().unwrap(), Policy::RoundRobin);
}

#[test]
fn a_path_is_added_and_another_removed_under_load() {
    let mut site = Site::with_three_cards(&ServerOptions::default(), &[7; 512]);
    let mut disk = site.open_disk();
    // The second card has yet to learn of this buffer.
    let (first, buffer) = (disk.paths()[0].id, disk.alloc(512).unwrap());
    assert!(disk.remove_path(first).unwrap_err().to_string().contains("the session's last"));
    let twice = disk.add_path(&site.hosts[0], site.address).unwrap_err();
    assert!(twice.to_string().contains("already has"), "{twice}");
    let second = disk.add_path(&site.hosts[2], site.address).unwrap();
    site.await_paths(&mut disk);

    (0..8).for_each(|id| disk.read(id, 0, &buffer).unwrap());
    site.run_until(&mut disk, |disk| disk.paths()[0].in_flight == 4);
    disk.remove_path(first).unwrap();
    assert_eq!(disk.paths()[0].state, PathState::Leaving);
    (0..8).for_each(|_| site.next_finished(&mut disk).result.unwrap());
    buffer.fill(0);
    disk.read(0, 0, &buffer).unwrap();
    site.next_finished(&mut disk).result.unwrap();
    assert_eq!(buffer.to_vec(), [7; 512]);
    site.run_for(&mut disk, Duration::from_millis(1));
    let [only] = &disk.paths()[..] else { panic!() };
    assert_eq!((only.id, only.failovers, site.server.paths()), (second, 0, 1));
}

#[test]
fn a_session_starts_without_a_dead_path_which_joins_later() {
    let mut site = Site::with_three_cards(&ServerOptions::default(), &[7; 512]);
    site.cut(CARDS[0], Cut::Both);
    let mut session = site.session(CARDS[0], ClientOptions::default());
    session.add_path(&site.hosts[CARDS[1]], site.address).unwrap();
    let mut disk = site.open_over(session, DISK, OpenMode::ReadWrite).unwrap();
    assert_eq!(site.get(&mut disk, 0, 512).unwrap(), [7; 512]);
    site.mend();
    site.await_paths(&mut disk);
    assert_eq!(spread(&mut site, &mut disk, &[2]), [1, 1]);
}

#[test]
fn one_card_reaches_both_cards_of_a_server_and_never_another_server() {
    let mut site = Site::with_three_cards(&ServerOptions::default(), &[7; 512]);
    let there = site.hosts[2].clone();
    let address = SocketAddrV4::new(there.card().address().unwrap(), rnbd::PORT);
    let mut disk = site.open_disk();
    disk.add_path(&site.hosts[0], address).unwrap();

    let file = file_of(&[8; 512]);
    let export = Export::open(DISK, file.path(), OpenMode::ReadWrite).unwrap();
    let mut stranger = Server::listen(&there, rnbd::PORT, [export], &Default::default()).unwrap();
    // Not even while the path to the right one is down.
    let home = site.testbed.simulation().card_port(1);
    site.testbed
        .simulation()
        .set_filter(move |transit| if transit.to == home { Verdict::Drop } else { Verdict::Pass });
    disk.flush(0).unwrap();
    site.run(|now| {
        let deadline = stranger.poll(now)?.min(disk.poll(now)?);
        Ok((disk.paths()[1].failed_connects < 3).then_some(deadline))
    })
    .unwrap();
    assert!(disk.paths()[0].failovers == 1 && stranger.paths() == 0 && disk.outstanding() == 1);

    drop(stranger);
    site.mend();
    site.server.add_card(&there).unwrap();
    site.next_finished(&mut disk).result.unwrap();
    site.await_paths(&mut disk);
    assert_eq!(spread(&mut site, &mut disk, &[2]), [1, 1]);
}
