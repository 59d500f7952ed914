//! Completion queues, and the channels through which they wake a program.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use ferronic::CompletionQueue;
use ferronic_bindings::host::limits::MAX_CQ_LOG;

use super::{Context, polling};
use crate::call::{Failure, Result, or_errno, or_null, require, require_limit};
use crate::events::{EventQueue, Unacknowledged};
use crate::notifier::{Channel, Notifier};
use crate::object::{Dependent, Object};
use crate::port::Subject;
use crate::{abi, lock};

pub type Cq = Object<abi::Cq, CqState, polling::ExtendedCq>;

pub struct CqState {
    pub queue: CompletionQueue,
    /// Both its completion events and its asynchronous ones.
    pub events: Arc<Unacknowledged>,
    pub notifier: Option<Arc<Notifier>>,
    pub context: Arc<Context>,
}

impl Dependent for CqState {
    fn stop_waiting(&self) {
        self.events.give_up();
    }
}

impl Channel {
    pub fn create(context: &Context) -> Result<Arc<Self>> {
        let queue = EventQueue::new()?;
        Ok(Self::new(
            abi::CompChannel { context: context.pointer(), fd: queue.fd(), refcnt: 0 },
            queue,
        ))
    }
}

impl Cq {
    pub fn create(
        context: Arc<Context>,
        entries: usize,
        cq_context: *mut c_void,
        channel: Option<Arc<Channel>>,
    ) -> Result<Arc<Self>> {
        let queue = context.card.create_cq(check_entries(entries)?)?;
        Ok(Self::around(queue, context, cq_context, channel))
    }

    fn around(
        queue: CompletionQueue,
        context: Arc<Context>,
        cq_context: *mut c_void,
        channel: Option<Arc<Channel>>,
    ) -> Arc<Self> {
        let events = Arc::<Unacknowledged>::default();
        let public = abi::Cq {
            context: context.pointer(),
            channel: channel.as_ref().map_or(ptr::null_mut(), |channel| channel.public()),
            cq_context,
            handle: queue.number(),
            cqe: queue.capacity() as c_int,
            ..Default::default()
        };
        let notifier =
            channel.map(|channel| Arc::new(Notifier::new(queue.clone(), channel, events.clone())));
        lock(&context.port.notifiers).extend(notifier.clone());
        let state = CqState { queue, events, notifier, context };
        let cq = Self::new(polling::extend(public), state);
        cq.context.subscribe(Subject::Cq(cq.queue.number()), cq.public(), &cq.events);
        cq
    }
}

fn check_entries(entries: usize) -> Result<usize> {
    let most = 1 << MAX_CQ_LOG;
    require_limit((1..=most).contains(&entries), format_args!("a CQ has 1 to {most} entries"))?;
    Ok(entries)
}

impl Drop for CqState {
    fn drop(&mut self) {
        if let Some(notifier) = &self.notifier {
            lock(&self.context.port.notifiers).retain(|other| !Arc::ptr_eq(other, notifier));
            notifier.channel.withdraw(&self.events);
        }
        self.context.port.unsubscribe(Subject::Cq(self.queue.number()));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_comp_channel(context: *mut abi::Context) -> *mut abi::CompChannel {
    or_null("ibv_create_comp_channel", || {
        Ok(Channel::create(&*unsafe { Context::of(context) }?)?.hand_out())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut abi::CompChannel) -> c_int {
    or_errno("ibv_destroy_comp_channel", || unsafe { Channel::take_back_unused(channel) }.map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_cq(
    context: *mut abi::Context,
    entries: c_int,
    cq_context: *mut c_void,
    channel: *mut abi::CompChannel,
    vector: c_int,
) -> *mut abi::Cq {
    or_null("ibv_create_cq", || unsafe {
        create(context, entries as u32, cq_context, channel, vector as u32, false)
    })
}

pub unsafe extern "C" fn create_cq_ex(
    context: *mut abi::Context,
    attributes: *const abi::CqInitAttrEx,
) -> *mut abi::Cq {
    or_null("ibv_create_cq_ex", || unsafe {
        const STAMPS: u64 = abi::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
        let fields = (*attributes).wc_flags;
        if fields & !(abi::IBV_WC_STANDARD_FLAGS | STAMPS) != 0 {
            return Err(Failure::unsupported(
                "a field beyond IBV_WC_STANDARD_FLAGS and the card's timestamp",
            ));
        }
        // Being single-threaded is only a hint.
        match (*attributes).comp_mask {
            0 => {}
            abi::IBV_CQ_INIT_ATTR_MASK_FLAGS
                if (*attributes).flags & !abi::IBV_CREATE_CQ_ATTR_SINGLE_THREADED == 0 => {}
            _ => return Err(Failure::unsupported("a parent domain, or ignoring overruns,")),
        }
        let (entries, vector) = ((*attributes).cqe, (*attributes).comp_vector);
        create(
            context,
            entries,
            (*attributes).cq_context,
            (*attributes).channel,
            vector,
            fields & STAMPS != 0,
        )
    })
}

unsafe fn create(
    context: *mut abi::Context,
    entries: u32,
    cq_context: *mut c_void,
    channel: *mut abi::CompChannel,
    vector: u32,
    has_timestamps: bool,
) -> Result<*mut abi::Cq> {
    require(vector == 0, "the only completion vector is 0")?;
    let (context, channel) = unsafe { (Context::of(context)?, Channel::hold_if_given(channel)?) };
    let (card, entries) = (context.card, check_entries(entries as usize)?);
    let queue = if has_timestamps {
        card.create_cq_with_timestamps(entries)
    } else {
        card.create_cq(entries)
    }?;
    context.adopt(Cq::around(queue, context.clone(), cq_context, channel))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_resize_cq(pointer: *mut abi::Cq, entries: u32) -> c_int {
    or_errno("ibv_resize_cq", || {
        let cq = unsafe { Cq::enter(pointer) }?;
        cq.queue.resize(check_entries(entries as usize)?)?;
        unsafe { (*pointer).cqe = cq.queue.capacity() as c_int };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_cq(cq: *mut abi::Cq) -> c_int {
    or_errno("ibv_destroy_cq", || unsafe { Cq::take_back_unused(cq) }.map(drop))
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut abi::Cq, solicited_only: c_int) -> c_int {
    or_errno("ibv_req_notify_cq", || match &unsafe { Cq::enter(cq) }?.notifier {
        Some(notifier) => Ok(notifier.arm(cq.expose_provenance(), solicited_only != 0)?),
        None => Ok(()),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ibv_get_cq_event(
    channel: *mut abi::CompChannel,
    cq: *mut *mut abi::Cq,
    cq_context: *mut *mut c_void,
) -> c_int {
    let channel = crate::call::run("ibv_get_cq_event", || unsafe { Channel::borrow(channel) });
    let Some(address) = channel.ok().and_then(|channel| channel.take()) else { return -1 };
    unsafe {
        *cq = ptr::with_exposed_provenance_mut(address);
        *cq_context = (**cq).cq_context;
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_ack_cq_events(cq: *mut abi::Cq, events: u32) {
    // A thread that is destroying the CQ may free it as soon as this is done, so the call ends first.
    let unacknowledged = unsafe { Cq::enter(cq) }.map(|cq| cq.events.clone());
    if let Ok(unacknowledged) = unacknowledged {
        unacknowledged.acknowledge(events);
    }
}
