//! How a manager starts, and whom it and its users trust. `make root-test` runs the tests that need root.

use std::ffi::{CStr, CString};
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io, ptr, thread};

use ferronic::vfio::{self, Address};
use ferronic::{Access, Card, LentRegion, ProtectionDomain, QpOptions};
use rustix::process::{Signal, geteuid};

use crate::support::{PROGRAM, Process, Sim, run};

const NOBODY: u32 = 65534;

static WAS_CONSTRUCTED: AtomicBool = AtomicBool::new(false);

/// A constructor of this program's own, as early as C's `constructor(102)`. It ends a manager.
#[used]
// SAFETY: the section holds pointers to functions that the loader calls before `main`.
#[unsafe(link_section = ".init_array.00102")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        if env::var_os("FERRONIC_BECOME_MANAGER").is_some() {
            process::exit(1);
        }
        WAS_CONSTRUCTED.store(true, Ordering::Relaxed);
    }
    construct
};

/// Opens card 0, without the wait for an address.
fn open(sim: &Sim) -> Card {
    Card::open(sim.device(0).unwrap(), None).unwrap()
}

fn register_heap(pd: &ProtectionDomain) -> ferronic::Result<LentRegion> {
    let start = vec![0u8; 64].leak().as_mut_ptr();
    // SAFETY: the memory is never freed, and nothing refers to it.
    unsafe { pd.register_memory(start, 64, start.addr() as u64, Access::LOCAL_WRITE) }
}

/// The address of no PCI function, and of no other run's test.
fn absent_card() -> String {
    let [.., bus, slot] = process::id().to_be_bytes();
    format!("fe{:02x}:{bus:02x}:{:02x}.{}", (process::id() >> 16) as u8, slot >> 3, slot & 7)
}

/// Where the managers of PCI cards have their sockets.
fn socket_folder() -> PathBuf {
    let folder = PathBuf::from(format!("/tmp/ferronic-{}", geteuid().as_raw()));
    DirBuilder::new().mode(0o700).recursive(true).create(&folder).unwrap();
    folder
}

/// Makes the manager of card 0 that of [`absent_card`] too, until the result is dropped.
fn pose_as_pci(sim: &Sim) -> tempfile::TempPath {
    let link = socket_folder().join(absent_card() + ".mgr");
    symlink(sim.path("card0.mgr"), &link).unwrap();
    tempfile::TempPath::try_from_path(link).unwrap()
}

/// Shows `folder` at `place` to the calling thread alone.
fn mount_privately(folder: &Path, place: &Path) -> io::Result<()> {
    let [folder, place] =
        [folder, place].map(|it| CString::new(it.as_os_str().as_bytes()).unwrap());
    let mount = |source: &CStr, target: &CStr, flags| {
        // SAFETY: both are C strings, and these flags take no type and no data.
        unsafe { libc::mount(source.as_ptr(), target.as_ptr(), ptr::null(), flags, ptr::null()) }
    };
    // SAFETY: it changes only this thread's view of the file system.
    let is_mounted = unsafe { libc::unshare(libc::CLONE_NEWNS) } == 0
        && mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE) == 0
        && mount(&folder, &place, libc::MS_BIND) == 0;
    if is_mounted { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[test]
fn a_manager_takes_over_before_the_programs_own_constructors() {
    assert!(WAS_CONSTRUCTED.load(Ordering::Relaxed));
    let sim = Sim::with_one_card();
    let _card = open(&sim);
    let manager = format!("/proc/{}/exe", sim.info(0)["owner_pid"]);
    assert_eq!(fs::read_link(manager).unwrap(), env::current_exe().unwrap());
}

#[test]
#[ignore = "needs root"]
fn a_user_that_drops_its_privileges_keeps_the_card() {
    const CARD: &str = "FERRONIC_TEST_CARD";
    assert!(geteuid().is_root(), "only root can change its user");
    // The change is to every thread, so the test runs again in a process of its own.
    let Ok(address) = env::var(CARD) else {
        let (sim, mut again) = (Sim::with_one_card(), Command::new(env::current_exe().unwrap()));
        again
            .args(["--ignored", "--exact", thread::current().name().unwrap()])
            .env(CARD, sim.card(0));
        assert!(Process::spawn(&mut again, None).wait().success().contains("1 passed"));
        return assert!(sim.info(0)["owner_pid"].is_null(), "the manager has outlived its user");
    };
    let device = || vfio::open(&address.parse().unwrap());
    let card = Card::open(device().unwrap(), None).unwrap();
    // SAFETY: it changes no memory.
    assert_eq!(unsafe { libc::seteuid(NOBODY) }, 0);

    let (pd, cq) = (card.alloc_pd().unwrap(), card.create_cq(16).unwrap());
    pd.create_qp(&cq, &cq, &QpOptions::default()).unwrap();
    pd.alloc_region(64, Access::LOCAL_WRITE).unwrap();
    register_heap(&pd).unwrap();
    assert!(device().and_then(|device| Card::open(device, None)).is_err());

    // SAFETY: they change no memory.
    assert_eq!(unsafe { [libc::seteuid(0), libc::setuid(NOBODY)] }, [0, 0]);
    register_heap(&pd).unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_simulator_of_another_user_gets_none_of_the_programs_memory() {
    // That user may be unable to reach the program where it was built.
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("ferronic");
    assert!(Command::new("cp").arg(PROGRAM).arg(&program).status().unwrap().success());
    chown(&folder, Some(NOBODY), None).unwrap();
    let mut command = Command::new(program);
    command.args(["sim", "--no-flash", "--cards", "1", "--dir"]).arg(folder.path()).uid(NOBODY);
    let sim = Sim { process: Process::spawn(&mut command, None).ready(), folder };

    let pd = open(&sim).alloc_pd().unwrap();
    pd.alloc_region(64, Access::LOCAL_WRITE).unwrap();
    let error = register_heap(&pd).unwrap_err().to_string();
    assert!(error.contains("belongs to another user"), "{error}");
    let leads_in =
        |file: &PathBuf| file.ends_with("mem") || file.ends_with("anon_inode:[userfaultfd]");
    assert!(!sim.process.open_files().iter().any(leads_in));
}

#[test]
fn a_child_of_fork_cannot_register_its_parents_memory() {
    let sim = Sim::with_one_card();
    let pd = open(&sim).alloc_pd().unwrap();
    // SAFETY: the child only tries to register, and an alarm ends it if it has inherited a lock.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(20);
            let error = register_heap(&pd).err().map(|error| error.to_string());
            libc::_exit(error.is_none_or(|error| !error.contains("before a fork")).into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    register_heap(&pd).unwrap();
}

#[test]
fn registered_memory_can_be_unmapped_after_the_simulator_has_died() {
    let mut sim = Sim::with_one_card();
    let pd = open(&sim).alloc_pd().unwrap();
    let (rights, flags) = (libc::PROT_READ, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: nothing else knows of the page, and the card is gone before it is.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), 4096, rights, flags, -1, 0);
        let _region = pd.register_memory(page.cast(), 64, 0, Access::REMOTE_READ).unwrap();
        sim.process.stop(Signal::KILL);
        assert_eq!(libc::munmap(page, 4096), 0);
    }
}

#[test]
#[ignore = "needs root"]
fn a_socket_folder_that_is_not_ours_alone_is_refused() {
    let (sim, folder) = (Sim::with_one_card(), tempfile::tempdir().unwrap());
    let (_card, address) = (open(&sim), absent_card().parse::<Address>().unwrap());
    let with_folder = |owner, mode| {
        chown(&folder, Some(owner), None).unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(mode)).unwrap();
        vfio::users(&address).len()
    };
    let in_private = || {
        mount_privately(folder.path(), &socket_folder()).expect("root can mount a folder");
        let (_link, us) = (pose_as_pci(&sim), geteuid().as_raw());
        assert_eq!(with_folder(us, 0o700), 1);
        assert_eq!(with_folder(NOBODY, 0o700), 0);
        assert_eq!(with_folder(us, 0o770), 0);
    };
    thread::scope(|scope| scope.spawn(in_private).join().unwrap());
}

#[test]
fn unbind_is_refused_with_the_names_of_the_users() {
    let sim = Sim::with_one_card();
    let (card, _link) = (open(&sim), pose_as_pci(&sim));
    let complaint = format!("in use by process {} (", process::id());
    run(&["unbind", &absent_card()]).assert_failure(1, &complaint);
    drop(card);
    let outcome = run(&["unbind", &absent_card()]);
    assert!(!outcome.stderr.contains("in use"), "{outcome:#?}");
}
