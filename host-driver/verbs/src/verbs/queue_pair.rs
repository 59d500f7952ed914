//! Making, describing and destroying queue pairs.

use std::ffi::c_int;
use std::net::Ipv4Addr;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, Mutex};

use ferronic::{QpOptions, QpState, QueuePair};
use ferronic_bindings::host::limits::{MAX_INLINE, MAX_QUEUE_LOG, MAX_SGES};

use super::address::attributes_of;
use super::builder::{self, Batch};
use super::{Cq, PORT, Pd, Srq, mtu_code};
use crate::abi;
use crate::call::{Failure, Result, or_errno, or_null, require_limit};
use crate::events::Unacknowledged;
use crate::object::{Dependent, Object};
use crate::port::Subject;

pub type Qp = Object<abi::Qp, QpParts, abi::QpEx>;

pub struct QpParts {
    pub pair: QueuePair,
    pub pd: Arc<Pd>,
    pub qp_type: u32,
    pub signals_all: bool,
    pub events: Arc<Unacknowledged>,
    pub batch: Mutex<Batch>,
    /// Which of the card's equal GIDs the program has named as its source.
    pub sgid_index: AtomicU8,
    /// The program has asked for `ibv_wr_*`.
    is_extended: AtomicBool,
    pub capacity: abi::QpCap,
    _cqs: [Arc<Cq>; 2],
    _srq: Option<Arc<Srq>>,
}

impl Dependent for QpParts {
    fn stop_waiting(&self) {
        self.events.give_up();
    }
}

impl Qp {
    /// Makes one in [`QpState::Reset`], and writes what it holds back to `attributes`.
    ///
    /// # Safety
    /// As for [`Object::hold`], of the CQs and the SRQ.
    pub unsafe fn create(pd: Arc<Pd>, attributes: &mut abi::QpInitAttr) -> Result<Arc<Self>> {
        let abi::QpInitAttr { qp_context, send_cq, recv_cq, srq, cap, qp_type, .. } = *attributes;
        // With an SRQ the receive capacities are ignored, as ibv_create_qp(3) says.
        let cap =
            if srq.is_null() { cap } else { abi::QpCap { max_recv_wr: 0, max_recv_sge: 0, ..cap } };
        let options = options_for(cap)?;
        let options = match qp_type {
            abi::IBV_QPT_RC => options,
            abi::IBV_QPT_UC => options.unreliable(),
            abi::IBV_QPT_UD => options.datagram(0),
            _ => {
                let name = abi::value_name(abi::QP_TYPE_NAMES, qp_type);
                return Err(Failure::unsupported(format_args!("a QP of type {name}")));
            }
        };
        let cqs = unsafe { [Cq::hold(send_cq)?, Cq::hold(recv_cq)?] };
        let shared = (!srq.is_null()).then(|| unsafe { Srq::hold(srq) }).transpose()?;
        let (sends, receives) = (&cqs[0].queue, &cqs[1].queue);
        let pair = match &shared {
            Some(srq) => pd.domain.create_qp_with_srq(sends, receives, &srq.queue, &options),
            None => pd.domain.create_qp(sends, receives, &options),
        }?;
        let granted = pair.capacities();
        let capacity = abi::QpCap {
            max_send_sge: granted.send_slices as u32,
            max_recv_sge: granted.receive_slices as u32,
            max_inline_data: granted.inline_bytes as u32,
            ..cap
        };
        let qp_num = pair.qpn().get();
        let public = abi::Qp {
            context: pd.context.pointer(),
            qp_context,
            pd: pd.public(),
            send_cq,
            recv_cq,
            srq,
            handle: qp_num,
            qp_num,
            state: QpState::Reset as u32,
            qp_type,
            ..Default::default()
        };
        let parts = QpParts {
            pair,
            pd,
            qp_type,
            signals_all: attributes.sq_sig_all != 0,
            events: Arc::default(),
            batch: Mutex::default(),
            sgid_index: AtomicU8::new(0),
            is_extended: AtomicBool::new(false),
            capacity,
            _cqs: cqs,
            _srq: shared,
        };
        let qp = Self::new(builder::extend(public), parts);
        qp.pd.context.subscribe(Subject::Qp(qp_num), qp.public(), &qp.events);
        attributes.cap = capacity;
        Ok(qp)
    }

    /// Checks extended attributes, and has `create` make a QP from the plain ones and the PD, which is null if
    /// they name none.
    ///
    /// # Safety
    /// `create` returns a QP that it has handed out.
    pub unsafe fn create_extended(
        attributes: *mut abi::QpInitAttrEx,
        create: impl FnOnce(*mut abi::Pd, &mut abi::QpInitAttr) -> Result<*mut abi::Qp>,
    ) -> Result<*mut abi::Qp> {
        const KNOWN: u32 = abi::IBV_QP_INIT_ATTR_PD
            | abi::IBV_QP_INIT_ATTR_CREATE_FLAGS
            | abi::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        // An older program's structure ends after the last field that its mask names.
        let mask = unsafe { (*attributes).comp_mask };
        let has = |attribute| mask & attribute != 0;
        if has(!KNOWN)
            || has(abi::IBV_QP_INIT_ATTR_CREATE_FLAGS) && unsafe { (*attributes).create_flags } != 0
        {
            return Err(Failure::unsupported("a QP with XRC, TSO, RSS or creation flags"));
        }
        let pd =
            if has(abi::IBV_QP_INIT_ATTR_PD) { unsafe { (*attributes).pd } } else { null_mut() };
        let operations = has(abi::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
            .then(|| unsafe { (*attributes).send_ops_flags });
        let plain = unsafe { &mut *attributes.cast::<abi::QpInitAttr>() };
        let (offered, problem) = match plain.qp_type {
            abi::IBV_QPT_UD => (builder::UD_OPERATIONS, "any operation but SEND on a UD QP"),
            abi::IBV_QPT_UC => (
                builder::UC_OPERATIONS,
                "a READ, an atomic, TSO or SEND with invalidation on a UC QP",
            ),
            _ => (builder::RC_OPERATIONS, "TSO, or an operation that is newer than atomic WRITE,"),
        };
        if operations.is_some_and(|asked| asked & !offered != 0) {
            return Err(Failure::unsupported(problem));
        }
        let qp = create(pd, plain)?;
        unsafe { Self::enter(qp) }?.is_extended.store(operations.is_some(), Ordering::Relaxed);
        Ok(qp)
    }

    /// Updates the state that programs can read without a call.
    pub fn show(&self, state: QpState) {
        // SAFETY: the structure is ours, and libibverbs writes this field in the same calls.
        unsafe { (*self.public()).state = state as u32 };
    }
}

impl Drop for QpParts {
    fn drop(&mut self) {
        self.pd.context.port.unsubscribe(Subject::Qp(self.pair.qpn().get()));
        // A connection may hold it for longer, but the program's buffers are free from now on.
        if self.pair.is_shared()
            && let Err(error) = self.pair.reset()
        {
            log::debug!("while destroying a QP: {error}");
        }
    }
}

fn options_for(asked: abi::QpCap) -> Result<QpOptions> {
    let limits = [
        ("requests in a queue", asked.max_send_wr.max(asked.max_recv_wr), 1 << MAX_QUEUE_LOG),
        ("entries in a request", asked.max_send_sge.max(asked.max_recv_sge), MAX_SGES),
        ("inline bytes", asked.max_inline_data, MAX_INLINE),
    ];
    for (what, asked, most) in limits {
        require_limit(
            asked <= most,
            format_args!("a QP takes at most {most} {what}, not {asked}"),
        )?;
    }
    Ok(QpOptions::default()
        .in_reset()
        .send_depth(asked.max_send_wr as usize)
        .receive_depth(asked.max_recv_wr as usize)
        .send_slices(asked.max_send_sge as usize)
        .receive_slices(asked.max_recv_sge as usize)
        .inline_bytes(asked.max_inline_data as usize))
}

unsafe fn create(pd: *mut abi::Pd, attributes: &mut abi::QpInitAttr) -> Result<*mut abi::Qp> {
    let pd = unsafe { Pd::hold(pd) }?;
    pd.context.adopt(unsafe { Qp::create(pd.clone(), attributes) }?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_qp(
    pd: *mut abi::Pd,
    attributes: &mut abi::QpInitAttr,
) -> *mut abi::Qp {
    or_null("ibv_create_qp", || unsafe { create(pd, attributes) })
}

pub unsafe extern "C" fn create_qp_ex(
    _: *mut abi::Context,
    attributes: *mut abi::QpInitAttrEx,
) -> *mut abi::Qp {
    or_null("ibv_create_qp_ex", || unsafe {
        Qp::create_extended(attributes, |pd, plain| create(pd, plain))
    })
}

/// Programs call it on any QP, to see whether it is extended.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_qp_to_qp_ex(qp: *mut abi::Qp) -> *mut abi::QpEx {
    let extended =
        unsafe { Qp::borrow(qp) }.ok().filter(|qp| qp.is_extended.load(Ordering::Relaxed));
    extended.map_or(null_mut(), Qp::whole)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_qp(qp: *mut abi::Qp) -> c_int {
    or_errno("ibv_destroy_qp", || unsafe { Qp::take_back(qp) }.map(drop))
}

/// Gives every attribute, whatever the mask. The PSNs are the first ones.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_qp(
    pointer: *mut abi::Qp,
    out: *mut abi::QpAttr,
    _mask: c_int,
    created: *mut abi::QpInitAttr,
) -> c_int {
    or_errno("ibv_query_qp", || {
        let qp = unsafe { Qp::enter(pointer) }?;
        let (state, set) = (qp.pair.query()?.state, qp.pair.attributes());
        qp.show(state);
        let mut attributes = abi::QpAttr {
            qp_state: state as u32,
            cur_qp_state: state as u32,
            path_mtu: set.mtu.map_or(0, |mtu| mtu_code(mtu.bytes())),
            qkey: set.qkey,
            rq_psn: set.receive_psn.get(),
            sq_psn: set.send_psn.get(),
            dest_qp_num: set.peer.map_or(0, |(_, qpn)| qpn.get()),
            qp_access_flags: set.access.0.into(),
            cap: qp.capacity,
            ah_attr: match set.peer {
                Some((route, _)) => attributes_of(route.ip, route.traffic_class, route.hop_limit),
                None => attributes_of(Ipv4Addr::UNSPECIFIED, 0, 0),
            },
            max_rd_atomic: set.initiator_depth,
            max_dest_rd_atomic: set.responder_resources,
            min_rnr_timer: set.rnr_timer,
            port_num: PORT,
            timeout: set.ack_timeout_code,
            retry_cnt: set.retry_count,
            rnr_retry: set.rnr_retry,
            ..Default::default()
        };
        attributes.ah_attr.grh.sgid_index = qp.sgid_index.load(Ordering::Relaxed);
        let abi::Qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = unsafe { *pointer };
        let (cap, sq_sig_all) = (qp.capacity, qp.signals_all.into());
        unsafe {
            out.write(attributes);
            created.write(abi::QpInitAttr {
                qp_context,
                send_cq,
                recv_cq,
                srq,
                cap,
                qp_type,
                sq_sig_all,
            });
        }
        Ok(())
    })
}
