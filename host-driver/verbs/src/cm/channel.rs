//! Event channels and their events.

use std::ffi::c_int;
use std::io;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use super::{Id, State, TABLE, with_id};
use crate::call::{self, Failure, Result, or_minus_one, or_null};
use crate::events::{EventQueue, Unacknowledged};
use crate::object::Object;
use crate::{abi, lock};

pub type Channel = Object<abi::EventChannel, Arc<EventQueue<Arc<Event>>>>;
pub type Event = Object<abi::CmEvent, EventState>;

pub struct EventState {
    /// The ID that it keeps from being destroyed. For a request, that is the listener.
    subject: Arc<Unacknowledged>,
    _private_data: Vec<u8>,
}

impl Channel {
    pub fn create() -> Result<Arc<Self>> {
        let queue = EventQueue::new()?;
        Ok(Self::new(abi::EventChannel { fd: queue.fd() }, queue))
    }
}

impl Event {
    pub fn get(&self) -> abi::CmEvent {
        // SAFETY: nobody writes an event once it is made.
        unsafe { *self.public() }
    }

    /// What a synchronous call makes of it.
    pub fn outcome(&self) -> Result<()> {
        match self.get() {
            abi::CmEvent { event: abi::RDMA_CM_EVENT_DEVICE_REMOVAL, .. } => {
                Err(Failure::quiet(libc::ENODEV))
            }
            abi::CmEvent { status: 0, .. } => Ok(()),
            abi::CmEvent { event: abi::RDMA_CM_EVENT_REJECTED, .. } => {
                Err(Failure::quiet(libc::ECONNREFUSED))
            }
            abi::CmEvent { status, .. } => Err(Failure::quiet(status.abs())),
        }
    }
}

impl Id {
    pub(super) fn event(&self, event: u32, status: c_int) -> abi::CmEvent {
        abi::CmEvent { id: self.public(), event, status, ..Default::default() }
    }

    pub(super) fn report(&self, event: u32, status: c_int) {
        self.report_with(self.event(event, status), Vec::new());
    }

    /// Both members of an event's union start with the private data.
    pub(super) fn report_with(&self, mut event: abi::CmEvent, private_data: Vec<u8>) {
        if !private_data.is_empty() {
            event.conn.private_data = private_data.as_ptr().cast();
            event.conn.private_data_len = private_data.len() as u8;
        }
        let state = EventState { subject: self.events.clone(), _private_data: private_data };
        self.channel.push(Event::new(event, state), &self.events);
    }

    /// Moves it, with the events that have not been taken, to `channel` or else to one of its own.
    pub(super) fn move_to(&mut self, channel: Option<Arc<Channel>>) -> Result<()> {
        let is_synchronous = channel.is_none();
        let channel = channel.map_or_else(Channel::create, Ok)?;
        self.forget_own_event();
        for event in self.channel.withdraw(&self.events) {
            channel.push(event, &self.events);
        }
        unsafe { (*self.public()).channel = channel.public() };
        (self.channel, self.is_synchronous) = (channel, is_synchronous);
        Ok(())
    }

    /// The `event` field of an asynchronous ID is the program's to use.
    fn forget_own_event(&self) {
        if self.is_synchronous {
            self.keep_event(None);
        }
    }

    /// A synchronous ID shows the program its latest event, until the next one.
    pub(super) fn keep_event(&self, event: Option<Arc<Event>>) {
        let event = event.map_or(ptr::null_mut(), Event::hand_out);
        unsafe { acknowledge(ptr::replace(&raw mut (*self.public()).event, event)).ok() };
    }
}

/// If the ID is synchronous, waits for the event that ends what it has started. That comes in a bounded time.
pub fn complete(id: *mut abi::CmId) -> Result<()> {
    let Some(channel) = own_channel(id)? else { return Ok(()) };
    let interrupted =
        || Failure::quiet(io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO));
    conclude(id, deliver(channel.take().ok_or_else(interrupted)?)?)
}

/// Shows a synchronous ID the event that ends its call, and returns what that makes of the call.
pub fn conclude(id: *mut abi::CmId, event: Arc<Event>) -> Result<()> {
    with_id(id, |id| {
        let outcome = event.outcome();
        id.keep_event(Some(event));
        outcome
    })
}

/// The body of an exported function that may wait for its peer. If `start` says that an event is to come and the
/// ID is synchronous, `finish` gets that event. As on Linux, the thread can be cancelled while it waits.
pub fn start_and_wait(
    function: &str,
    id: *mut abi::CmId,
    start: impl Copy + FnOnce() -> Result<bool>,
    finish: impl Copy + FnOnce(*mut abi::CmId, Arc<Event>) -> Result<()>,
) -> c_int {
    // Cancellation must find nothing to drop in this frame.
    let started = call::run(function, || {
        Ok(if start()? { own_channel(id)? } else { None }.map(ManuallyDrop::new))
    });
    let channel = match started {
        Ok(Some(channel)) => channel,
        Ok(None) => return 0,
        Err(_) => return -1,
    };
    let event = channel.take();
    drop(ManuallyDrop::into_inner(channel));
    event.map_or(-1, |event| or_minus_one(function, || finish(id, deliver(event)?)))
}

/// The channel of a synchronous ID, whose last event is acknowledged now. Any other ID gives `None`.
fn own_channel(id: *mut abi::CmId) -> Result<Option<Arc<Channel>>> {
    with_id(id, |id| {
        id.forget_own_event();
        Ok(id.is_synchronous.then(|| id.channel.clone()))
    })
}

/// Does what rdma-core's `rdma_get_cm_event` does as the program takes an event.
fn deliver(event: Arc<Event>) -> Result<Arc<Event>> {
    let (abi::CmEvent { id, listen_id, event: kind, .. }, mut table) = (event.get(), lock(&TABLE));
    match kind {
        // The new ID takes after its listener.
        abi::RDMA_CM_EVENT_CONNECT_REQUEST => {
            let listener = table.id(listen_id)?;
            let channel = (!listener.is_synchronous).then(|| listener.channel.clone());
            unsafe { (*id).context = (*listen_id).context };
            let id = table.id(id)?;
            if let State::Requested { unseen_at, .. } = &mut id.state {
                *unseen_at = None;
            }
            if let Err(failure) = id.move_to(channel) {
                // The program never learns of the ID, and dropping it rejects the request.
                event.subject.acknowledge(1);
                table.ids.remove(&event.get().id.addr());
                return Err(failure);
            }
        }
        abi::RDMA_CM_EVENT_ESTABLISHED => table.id(id)?.show_qp(),
        // A failure here is the card's, which has an event of its own.
        abi::RDMA_CM_EVENT_REJECTED | abi::RDMA_CM_EVENT_CONNECT_ERROR => {
            table.id(id)?.stop_qp().ok();
        }
        _ => {}
    }
    Ok(event)
}

unsafe fn acknowledge(event: *mut abi::CmEvent) -> Result<()> {
    unsafe { Event::take_back(event) }.map(|event| event.subject.acknowledge(1))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_event_channel() -> *mut abi::EventChannel {
    or_null("rdma_create_event_channel", || Ok(Channel::create()?.hand_out()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_destroy_event_channel(channel: *mut abi::EventChannel) {
    or_minus_one("rdma_destroy_event_channel", || unsafe { Channel::take_back(channel) }.map(drop));
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_get_cm_event(
    channel: *mut abi::EventChannel,
    out: *mut *mut abi::CmEvent,
) -> c_int {
    let Ok(channel) = call::run("rdma_get_cm_event", || unsafe { Channel::borrow(channel) }) else {
        return -1;
    };
    let Some(event) = channel.take() else { return -1 };
    or_minus_one("rdma_get_cm_event", || {
        deliver(event).map(|event| unsafe { out.write(event.hand_out()) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_ack_cm_event(event: *mut abi::CmEvent) -> c_int {
    or_minus_one("rdma_ack_cm_event", || unsafe { acknowledge(event) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_migrate_id(id: *mut abi::CmId, channel: *mut abi::EventChannel) -> c_int {
    or_minus_one("rdma_migrate_id", || {
        let channel = unsafe { Channel::hold_if_given(channel) }?;
        let events = with_id(id, |id| {
            call::require(channel.is_some() || !id.is_synchronous, "it is synchronous already")?;
            id.move_to(channel).map(|()| id.events.clone())
        })?;
        // Its manual page promises that no thread is still busy with an event of the old channel.
        events.wait();
        Ok(())
    })
}
