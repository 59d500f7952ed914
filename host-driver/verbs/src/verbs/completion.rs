//! Completion queues, and the channels through which they wake a program.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use ferronic::{Completion, CompletionQueue, WcStatus};
use ferronic_bindings::host::limits::MAX_QUEUE_LOG;

use super::Context;
use crate::call::{self, Result, or_errno, or_null, require};
use crate::events::{EventQueue, Unacknowledged};
use crate::notifier::{Channel, Notifier};
use crate::object::Object;
use crate::port::Subject;
use crate::{abi, lock};

/// A program that spins on a simulated card takes the processor from the simulator. So after this
/// many empty polls in a row, its thread pauses.
const SPINS: u32 = 64;
const PAUSE: Duration = Duration::from_micros(200);

pub type Cq = Object<abi::Cq, CqState>;

pub struct CqState {
    pub queue: CompletionQueue,
    /// Both its completion events and its asynchronous ones.
    pub events: Arc<Unacknowledged>,
    notifier: Option<Arc<Notifier>>,
    context: Arc<Context>,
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
        let most = 1 << MAX_QUEUE_LOG;
        require((1..=most).contains(&entries), format_args!("a CQ has 1 to {most} entries"))?;
        let (queue, events) = (context.card.create_cq(entries)?, Arc::<Unacknowledged>::default());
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
        let cq = Self::new(public, CqState { queue, events, notifier, context });
        cq.context.subscribe(Subject::Cq(cq.queue.number()), cq.public(), &cq.events);
        Ok(cq)
    }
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
    or_null("ibv_create_cq", || {
        require(vector == 0, "the only completion vector is 0")?;
        let (context, channel) = unsafe { (Context::of(context)?, Channel::hold(channel).ok()) };
        Ok(Cq::create(context, entries as usize, cq_context, channel)?.hand_out())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_cq(cq: *mut abi::Cq) -> c_int {
    or_errno("ibv_destroy_cq", || unsafe { Cq::take_back_unused(cq) }.map(drop))
}

pub unsafe extern "C" fn poll_cq(cq: *mut abi::Cq, room: c_int, out: *mut abi::Wc) -> c_int {
    thread_local!(static SPARE_BATCH: Cell<Vec<Completion>> = const { Cell::new(Vec::new()) });
    let outcome = call::run("ibv_poll_cq", || {
        let cq = unsafe { Cq::borrow(cq) }?;
        // A thread that is ending has no spare batch left.
        let mut batch = SPARE_BATCH.try_with(Cell::take).unwrap_or_default();
        let polled = cq.queue.poll_batch(&mut batch, room.max(0) as usize);
        let count = batch.len() as c_int;
        if count == 0 {
            polled?;
        }
        for (place, completion) in batch.drain(..).enumerate() {
            // Its event is owed even though the port's thread will find the queue empty.
            if let Some(notifier) = &cq.notifier {
                notifier.fire_if(|solicited_only| completion.is_solicited() || !solicited_only);
            }
            unsafe { out.add(place).write(translate(&completion)) };
        }
        let _ = SPARE_BATCH.try_with(|spare| spare.set(batch));
        if cq.context.port.is_simulated() {
            give_way(count == 0);
        }
        Ok(count)
    });
    outcome.unwrap_or_else(|errno| -errno)
}

fn give_way(was_empty: bool) {
    thread_local!(static EMPTY_POLLS: Cell<u32> = const { Cell::new(0) });
    EMPTY_POLLS.set(if was_empty { EMPTY_POLLS.get() % SPINS + 1 } else { 0 });
    if EMPTY_POLLS.get() == SPINS {
        std::thread::sleep(PAUSE);
    }
}

fn translate(completion: &Completion) -> abi::Wc {
    if !matches!(completion.status, WcStatus::Success | WcStatus::WrFlushErr) {
        log::warn!("{completion}");
    }
    let flag = |flag, is_set| if is_set { flag } else { 0 };
    abi::Wc {
        wr_id: completion.id,
        status: completion.status as u32,
        opcode: completion.opcode as u32,
        vendor_err: completion.fault.map_or(0, |fault| fault as u32),
        byte_len: completion.length as u32,
        imm_data: completion.immediate.unwrap_or(0).to_be(),
        qp_num: completion.qpn.get(),
        src_qp: completion.source.map_or(0, |(_, qpn)| qpn.get()),
        wc_flags: flag(abi::IBV_WC_GRH, completion.source.is_some())
            | flag(abi::IBV_WC_WITH_IMM, completion.immediate.is_some()),
        ..Default::default()
    }
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut abi::Cq, solicited_only: c_int) -> c_int {
    or_errno("ibv_req_notify_cq", || match &unsafe { Cq::borrow(cq) }?.notifier {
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
    let Some(address) = unsafe { &*channel.cast::<Channel>() }.take() else { return -1 };
    unsafe {
        *cq = ptr::with_exposed_provenance_mut(address);
        *cq_context = (**cq).cq_context;
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_ack_cq_events(cq: *mut abi::Cq, events: u32) {
    unsafe { &*cq.cast::<Cq>() }.events.acknowledge(events);
}
