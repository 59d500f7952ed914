//! librdmacm, for reliable connections and datagrams over IPv4.
//!
//! One lock guards every ID. The driver's connection manager runs the protocol, and each card's
//! thread turns the changes of its connections into events.

mod addresses;
mod channel;
mod connect;
mod datagram;
mod endpoint;
mod lookup;
mod options;
mod ports;
mod progress;
mod qp_attributes;
mod queue_pair;
pub mod sockets;
mod srq;

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ferronic::cm_manual::ManualConnection;
use ferronic::{ConnectRequest, ConnectionManager, PortBinding, cm_sidr};

use self::channel::Channel;
use self::connect::Phase;
use self::options::Options;
use crate::call::{Failure, Result};
use crate::events::Unacknowledged;
use crate::fork::PerProcess;
use crate::object::Object;
use crate::port::{Device, Port, Service};
use crate::verbs::{Context, Pd, Qp};
use crate::{abi, lock};

static TABLE: PerProcess<Mutex<Table>> = PerProcess::new(Mutex::default);

#[derive(Default)]
struct Table {
    /// By the address that the program has.
    ids: BTreeMap<usize, Id>,
    cards: Vec<Attachment>,
    /// How often a free port has been looked for.
    ports_taken: usize,
    /// The cards' PDs, and through them their contexts, once the process is exiting.
    kept: Vec<Arc<Pd>>,
}

/// What all IDs on one card share.
#[derive(Clone)]
struct Attachment {
    context: Arc<Context>,
    /// For programs that bring no protection domain.
    pd: Arc<Pd>,
    manager: ConnectionManager,
}

struct Id {
    object: Arc<Object<abi::CmId, ()>>,
    channel: Arc<Channel>,
    /// Whether the channel is its own, and each call waits there for its event.
    is_synchronous: bool,
    events: Arc<Unacknowledged>,
    /// Whether it is of `RDMA_PS_UDP`.
    is_datagram: bool,
    state: State,
    card: Option<Attachment>,
    local: SocketAddrV4,
    peer: SocketAddrV4,
    path: Arc<Object<abi::PathRecord, ()>>,
    /// Whether it holds its local port. A request has its listener's, and does not.
    has_port: bool,
    /// Whether it was bound in that family.
    is_ipv6: bool,
    /// What keeps other processes from its port.
    bindings: Vec<(Attachment, PortBinding)>,
    options: Options,
    /// From the end of a disconnect to `RDMA_CM_EVENT_TIMEWAIT_EXIT`.
    time_wait: Duration,
    /// Its QP. Many programs destroy that with `ibv_destroy_qp`, which leaves the public field stale.
    qp: Weak<Qp>,
    /// The queue pair that each of a passive endpoint's requests gets.
    template: Option<Arc<Object<abi::QpInitAttr, ()>>>,
}

enum State {
    New,
    Bound,
    Resolving {
        until: Duration,
    },
    AddressResolved,
    RouteResolved,
    Listening {
        listeners: Vec<(Attachment, Listener)>,
        backlog: usize,
    },
    /// It counts against the backlog of the listener `unseen_at`, until the program takes its event.
    Requested {
        request: Request,
        unseen_at: Option<usize>,
    },
    Connected(ManualConnection, Phase),
    TimeWait {
        until: Duration,
    },
    Querying(cm_sidr::Query),
    /// The request is kept, so that a repeat of it gets the same answer.
    Answered {
        _request: cm_sidr::Request,
    },
    Finished,
}

enum Listener {
    Connections(ferronic::Listener),
    Datagrams(cm_sidr::Listener),
}

enum Request {
    Connection(ConnectRequest),
    Datagram(cm_sidr::Request),
}

impl Table {
    fn id(&mut self, id: *mut abi::CmId) -> Result<&mut Id> {
        self.ids.get_mut(&id.addr()).ok_or_else(|| Failure::invalid("there is no such ID"))
    }

    fn insert(&mut self, id: Id) -> *mut abi::CmId {
        let pointer = id.public();
        self.ids.insert(pointer.addr(), id);
        pointer
    }

    fn attached(&self, port: &Port) -> Option<Attachment> {
        self.cards.iter().find(|card| card.is(port)).cloned()
    }

    fn attach(&mut self, device: &'static Device) -> Result<Attachment> {
        if let Some(card) = self.attached(device) {
            return Ok(card);
        }
        let service = Service { poll: progress::serve, on_failure: progress::remove_device };
        device.service.get_or_init(|| service);
        let context = Context::open(device)?;
        let (pd, manager) = (Pd::allocate(context.clone())?, ConnectionManager::new(context.card)?);
        manager.arm()?;
        self.cards.push(Attachment { context, pd, manager });
        self.attach(device)
    }
}

impl Attachment {
    fn is(&self, port: &Port) -> bool {
        std::ptr::eq(self.context.port, port)
    }
}

impl Id {
    fn public(&self) -> *mut abi::CmId {
        self.object.public()
    }

    fn card(&self) -> Result<Attachment> {
        self.card.clone().ok_or_else(|| Failure::invalid("the ID has no card yet"))
    }

    /// Ends whatever it was doing, and frees its port.
    fn finish(&mut self) {
        (self.state, self.card, self.has_port) = (State::Finished, None, false);
        self.bindings.clear();
    }

    fn is_on(&self, port: &Port) -> bool {
        self.card.as_ref().is_some_and(|card| card.is(port))
    }
}

/// Runs `act` on an ID, under the lock.
fn with_id<T>(id: *mut abi::CmId, act: impl FnOnce(&mut Id) -> Result<T>) -> Result<T> {
    act(lock(&TABLE).id(id)?)
}

/// It runs after the program's own exit handlers and destructors, which may still use their connections.
#[used]
// SAFETY: the loader calls the functions of this section at exit, without arguments.
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = say_goodbye;

/// Does what the kernel does for a process that ends: tells every peer, and lets the last answers
/// leave before the card is reset.
extern "C" fn say_goodbye() {
    // A signal handler that calls `exit` may have interrupted the lock's holder.
    for _ in 0..1000 {
        if let Ok(mut table) = TABLE.try_lock() {
            table.ids.values_mut().for_each(Id::finish);
            // Other threads may still use the contexts.
            let cards = std::mem::take(&mut table.cards);
            table.kept.extend(cards.into_iter().map(|card| card.pd));
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
