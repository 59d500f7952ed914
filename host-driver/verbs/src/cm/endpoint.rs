//! Making and destroying IDs, and the endpoints that wrap several steps in one call.

use std::ffi::{c_int, c_void};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::channel::{Channel, Event, conclude, start_and_wait};
use super::{Id, State, TABLE, addresses, ports, queue_pair, srq, with_id};
use crate::call::{Failure, Result, or_minus_one, or_null, require};
use crate::object::Object;
use crate::verbs::c_list;
use crate::{abi, lock, port};

/// How long `rdma_create_ep` looks for its peer, as in rdma-core.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(2);

impl Id {
    pub(super) fn new(channel: Arc<Channel>, context: *mut c_void, is_datagram: bool) -> Self {
        let public = abi::CmId {
            channel: channel.public(),
            context,
            ps: if is_datagram { abi::RDMA_PS_UDP } else { abi::RDMA_PS_TCP },
            qp_type: if is_datagram { abi::IBV_QPT_UD } else { abi::IBV_QPT_RC },
            ..Default::default()
        };
        let nowhere = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
        Self {
            object: Object::new(public, ()),
            channel,
            is_synchronous: false,
            is_datagram,
            events: Arc::default(),
            state: State::New,
            card: None,
            local: nowhere,
            peer: nowhere,
            path: Object::new(Default::default(), ()),
            has_port: false,
            is_ipv6: false,
            bindings: Vec::new(),
            options: Default::default(),
            time_wait: Duration::ZERO,
            qp: Weak::new(),
            template: None,
        }
    }
}

fn create(
    channel: Option<Arc<Channel>>,
    context: *mut c_void,
    space: u32,
) -> Result<*mut abi::CmId> {
    let is_datagram = match space {
        abi::RDMA_PS_TCP => false,
        abi::RDMA_PS_UDP => true,
        abi::RDMA_PS_IB => return Err(Failure::unsupported("RDMA_PS_IB")),
        abi::RDMA_PS_IPOIB => return Err(Failure::unsupported("RDMA_PS_IPOIB")),
        _ => return Err(Failure::invalid("there is no such port space")),
    };
    let is_synchronous = channel.is_none();
    let id = Id::new(channel.map_or_else(Channel::create, Ok)?, context, is_datagram);
    Ok(lock(&TABLE).insert(Id { is_synchronous, ..id }))
}

/// Ends whatever it was doing. Requests that the program has not seen are rejected.
fn destroy(pointer: *mut abi::CmId) -> Result<()> {
    let events = {
        let mut table = lock(&TABLE);
        let id = table.id(pointer)?;
        id.finish();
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
    unsafe { queue_pair::destroy(id).and(srq::destroy(id)) }.and(destroy(id))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_id(
    channel: *mut abi::EventChannel,
    out: *mut *mut abi::CmId,
    context: *mut c_void,
    space: u32,
) -> c_int {
    or_minus_one("rdma_create_id", || unsafe {
        create(Channel::hold_if_given(channel)?, context, space).map(|id| out.write(id))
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
                addresses::resolve(id, info.ai_src_addr, info.ai_dst_addr, ENDPOINT_TIMEOUT)?;
                addresses::resolve_route(id)?;
                return attributes
                    .map_or(Ok(()), |attributes| queue_pair::create(id, pd, attributes));
            }
            ports::bind(id, info.ai_src_addr)?;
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
unsafe extern "C-unwind" fn rdma_get_request(
    listener: *mut abi::CmId,
    out: *mut *mut abi::CmId,
) -> c_int {
    let start = |id: &mut Id| {
        require(matches!(id.state, State::Listening { .. }), "the ID is not listening")?;
        require(id.is_synchronous, "the ID has a channel").map(|()| true)
    };
    let finish = |listener, event: Arc<Event>| unsafe {
        let id = event.get().id;
        conclude(id, event)?;
        let template =
            with_id(listener, |id| Ok(id.template.as_ref().map(|template| *template.public())))?;
        if let Some(mut attributes) = template {
            queue_pair::create(id, (*listener).pd, &mut attributes)
                .inspect_err(|_| drop(destroy(id)))?;
        }
        out.write(id);
        Ok(())
    };
    start_and_wait("rdma_get_request", listener, || with_id(listener, start), finish)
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
