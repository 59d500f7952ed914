//! `get` and `put` treat their local file as `cp` does.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};

use rustix::fs::{CWD, Mode, XattrFlags, getxattr, mkfifoat, setxattr};
use rustix::process::Signal;

use crate::storage::random_bytes;
use crate::support::{Process, Sim, eventually};

/// By then it has opened its local file.
fn await_open_card(process: &Process) {
    let is_interrupt = |file: &std::path::PathBuf| file.to_string_lossy().contains("eventfd");
    eventually("an open card", || process.open_files().iter().any(is_interrupt).then_some(()));
}

#[test]
fn a_get_changes_a_files_bytes_and_nothing_else() {
    let sim = Sim::start(&[]);
    let mut bytes = random_bytes(1, 400_000);
    bytes[10_000..200_000].fill(0);
    bytes[210_000..].fill(0);
    let _server = sim.server(&["serve", &sim.file("disk", &bytes)]);

    let (file, other_name) = (sim.file("file", &[1; 500_000]), sim.path("other name"));
    fs::hard_link(&file, &other_name).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o604)).unwrap();
    setxattr(&file, "user.colour", b"red", XattrFlags::empty()).unwrap();
    let facts = |path| fs::metadata(path).map(|it| (it.ino(), it.mode(), it.nlink())).unwrap();
    let before = facts(&file);
    let dangling = sim.path("dangling");
    symlink("made", &dangling).unwrap();
    for (given, found) in
        [(&file, &other_name), (&dangling, &sim.path("made")), (&sim.path("new"), &sim.path("new"))]
    {
        sim.copy(&["get", given]).success();
        assert!(fs::read(found).unwrap() == bytes, "{given}");
        assert!(fs::metadata(found).unwrap().blocks() * 512 < 40_000, "{given} has no holes");
    }
    assert_eq!((facts(&file), getxattr(&file, "user.colour", &mut [0; 3][..])), (before, Ok(3)));
    assert!(fs::symlink_metadata(&dangling).unwrap().is_symlink());
    let mode = |path: String| fs::metadata(path).unwrap().mode();
    assert_eq!(mode(sim.path("new")), mode(sim.file("usual", &[])));
}

#[test]
fn a_get_writes_streams_in_order_and_keeps_its_result_out_of_them() {
    let sim = Sim::start(&[]);
    let bytes = random_bytes(2, 400_001);
    let _server = sim.server(&["serve", &sim.file("disk", &bytes)]);
    sim.copy(&["get", "/dev/null", "--length", "1"]).success();
    sim.copy(&["get", "/dev/full", "--length", "1"]).assert_failure(1, "No space left");

    let (mut reader, writer) = std::io::pipe().unwrap();
    let remote = ["--server", "192.0.2.2", "--name", "disk", "--ip", "192.0.2.1", "--device"];
    let card = sim.card(0);
    let arguments = [&["get", "/dev/stdout", "--offset", "3"], &remote[..], &[&card]].concat();
    let (mut get, mut found) =
        (Process::start_with_stdout(&arguments, Some(writer.into())), Vec::new());
    reader.read_to_end(&mut found).unwrap();
    assert!(found == bytes[3..] && get.stderr().contains("read 399998 bytes"));
    get.wait().success();

    // This reader stops, which must not keep the command from stopping too.
    mkfifoat(CWD, sim.path("pipe"), Mode::RWXU).unwrap();
    let mut get = sim.start_copy(&["get", &sim.path("pipe")]);
    let mut pipe = File::open(sim.path("pipe")).unwrap();
    pipe.read_exact(&mut found[..100]).unwrap();
    get.stop(Signal::TERM).assert_failure(1, "interrupted");
    assert_eq!(found[..100], bytes[..100]);
}

#[test]
fn a_get_leaves_a_served_file_alone_under_any_name() {
    let sim = Sim::start(&[]);
    let disk = sim.file("disk", &[7; 512]);
    fs::hard_link(&disk, sim.path("link")).unwrap();
    for flags in [&[][..], &["--read-only"]] {
        let _server = sim.server(&[&["serve", &disk], flags].concat());
        sim.copy(&["get", &sim.path("link"), "--length", "1"]).assert_failure(1, "has locked it");
    }
    assert_eq!(fs::read(&disk).unwrap(), [7; 512]);

    // This one waits for a server, and holds the file meanwhile.
    let get = sim.start_copy(&["get", &disk]);
    await_open_card(&get);
    get.signal(Signal::STOP);
    sim.start_client(&["serve", &disk, "--read-only"]).wait().assert_failure(1, "has locked");
}

#[test]
fn a_put_fails_if_its_file_grows() {
    let sim = Sim::start(&[]);
    let (disk, local) = (sim.file("disk", &[0; 1024]), sim.file("local", &[1; 512]));
    let server = sim.server(&["serve", &disk]);
    server.signal(Signal::STOP);
    let mut put = sim.start_copy(&["put", &local]);
    await_open_card(&put);
    File::options().write(true).open(&local).unwrap().write_all_at(&[2], 512).unwrap();
    server.signal(Signal::CONT);
    put.wait().assert_failure(1, "it changed while it was read");
}
