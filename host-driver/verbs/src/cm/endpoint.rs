//! Making and destroying IDs, and the endpoints that wrap several steps in one call.

use std::ffi::{c_int, c_void};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use super::channel::{Channel, next_own_event};
use super::{Id, State, TABLE, addresses, queue_pair, with_id};
use crate::call::{Failure, Result, or_minus_one, or_null, require};
use crate::object::Object;
use crate::verbs::c_list;
use crate::{abi, lock, port};

impl Id {
    pub(super) fn new(channel: Arc<Channel>, is_synchronous: bool, context: *mut c_void) -> Self {
        let public = abi::CmId {
            channel: channel.public(),
            context,
            ps: abi::RDMA_PS_TCP,
            qp_type: abi::IBV_QPT_RC,
            ..Default::default()
        };
        let nowhere = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
        Self {
            object: Object::new(public, ()),
            channel,
            is_synchronous,
            events: Arc::default(),
            state: State::New,
            card: None,
            local: nowhere,
            peer: nowhere,
            path: Object::new(Default::default(), ()),
            ack_timeout: None,
            type_of_service: None,
            template: None,
        }
    }
}

fn create(
    channel: Option<Arc<Channel>>,
    context: *mut c_void,
    space: u32,
) -> Result<*mut abi::CmId> {
    if space != abi::RDMA_PS_TCP {
        return Err(Failure::unsupported("a port space other than RDMA_PS_TCP"));
    }
    let is_synchronous = channel.is_none();
    let id = Id::new(channel.map_or_else(Channel::create, Ok)?, is_synchronous, context);
    Ok(lock(&TABLE).insert(id))
}

/// Ends whatever it was doing. Requests that the program has not seen are rejected.
fn destroy(pointer: *mut abi::CmId) -> Result<()> {
    let events = {
        let mut table = lock(&TABLE);
        let id = table.id(pointer)?;
        id.state = State::Finished;
        id.card = None;
        id.keep_event(None);
        let events = id.events.clone();
        for unseen in id.channel.withdraw(&events).iter().map(|event| event.get()) {
            if unseen.listen_id == pointer {
                table.ids.remove(&unseen.id.addr());
            }
        }
        events
    };
    events.wait();
    lock(&TABLE).ids.remove(&pointer.addr());
    Ok(())
}

unsafe fn destroy_endpoint(id: *mut abi::CmId) -> Result<()> {
    unsafe { queue_pair::destroy(id) }.and(destroy(id))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_id(
    channel: *mut abi::EventChannel,
    out: *mut *mut abi::CmId,
    context: *mut c_void,
    space: u32,
) -> c_int {
    or_minus_one("rdma_create_id", || unsafe {
        create(Channel::hold(channel).ok(), context, space).map(|id| out.write(id))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_id(id: *mut abi::CmId) -> c_int {
    or_minus_one("rdma_destroy_id", || destroy(id))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_ep(
    out: *mut *mut abi::CmId,
    info: &abi::AddrInfo,
    pd: *mut abi::Pd,
    mut attributes: Option<&mut abi::QpInitAttr>,
) -> c_int {
    or_minus_one("rdma_create_ep", || unsafe {
        let id = create(None, std::ptr::null_mut(), info.ai_port_space)?;
        if let Some(attributes) = &mut attributes {
            attributes.qp_type = info.ai_qp_type;
        }
        let set_up = || {
            if info.ai_flags & abi::RAI_PASSIVE == 0 {
                addresses::resolve(id, info.ai_src_addr, info.ai_dst_addr)?;
                addresses::resolve_route(id)?;
                return attributes
                    .map_or(Ok(()), |attributes| queue_pair::create(id, pd, attributes));
            }
            addresses::bind(id, info.ai_src_addr)?;
            if !pd.is_null() {
                (*id).pd = pd;
            }
            with_id(id, |id| {
                id.template = attributes.map(|attributes| Object::new(*attributes, ()));
                Ok(())
            })
        };
        set_up().map(|()| out.write(id)).inspect_err(|_| drop(destroy_endpoint(id)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_destroy_ep(id: *mut abi::CmId) {
    or_minus_one("rdma_destroy_ep", || unsafe { destroy_endpoint(id) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_get_request(listener: *mut abi::CmId, out: *mut *mut abi::CmId) -> c_int {
    or_minus_one("rdma_get_request", || unsafe {
        let mut template = with_id(listener, |id| {
            require(matches!(id.state, State::Listening { .. }), "the ID is not listening")?;
            Ok(id.template.as_ref().map(|template| *template.public()))
        })?;
        let event =
            next_own_event(listener)?.ok_or_else(|| Failure::invalid("the ID has a channel"))?;
        let (id, outcome) = (event.get().id, event.outcome());
        lock(&TABLE).id(id)?.keep_event(Some(event));
        outcome?;
        if let Some(attributes) = &mut template {
            queue_pair::create(id, (*listener).pd, attributes)
                .inspect_err(|_| drop(destroy(id)))?;
        }
        out.write(id);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_set_option(
    id: *mut abi::CmId,
    level: c_int,
    name: c_int,
    value: *const u8,
    length: usize,
) -> c_int {
    or_minus_one("rdma_set_option", || match (level, name) {
        // A port is free as soon as its ID is gone, and there is only IPv4.
        (abi::RDMA_OPTION_ID, abi::RDMA_OPTION_ID_REUSEADDR | abi::RDMA_OPTION_ID_AFONLY) => Ok(()),
        (abi::RDMA_OPTION_ID, abi::RDMA_OPTION_ID_ACK_TIMEOUT) => {
            require(
                length == 1 && unsafe { *value } < 32,
                "the timeout is one byte, from 0 to 31",
            )?;
            lock(&TABLE).id(id)?.ack_timeout = Some(match unsafe { *value } {
                0 => Duration::MAX,
                code => Duration::from_nanos(4096 << code),
            });
            Ok(())
        }
        (abi::RDMA_OPTION_ID, abi::RDMA_OPTION_ID_TOS) => {
            require(length == 1, "the type of service is one byte")?;
            lock(&TABLE).id(id)?.type_of_service = Some(unsafe { *value });
            Ok(())
        }
        _ => Err(Failure::unsupported(format_args!("option {name} of level {level}"))),
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_devices(count: Option<&mut c_int>) -> *mut *mut abi::Context {
    or_null("rdma_get_devices", || {
        let open = |device| Ok(lock(&TABLE).attach(device)?.context.pointer());
        let contexts = port::devices()?.iter().map(|device| open(device));
        c_list(&contexts.collect::<Result<Vec<_>>>()?, count)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_free_devices(list: *mut *mut abi::Context) {
    unsafe { libc::free(list.cast()) }
}
