//! `ibv_modify_qp`. The card judges each transition and its values, and this only the mask.

use std::ffi::c_int;
use std::sync::atomic::Ordering;

use ferronic::{Access, ConnectOptions, Mtu, Psn, QpChange, QpState, Qpn};

use super::query::check_pkey_index;
use super::{PORT, Qp, address, check_port, memory};
use crate::abi::{self, *};
use crate::call::{Failure, Result, or_errno, require};

/// Attributes that any transition may carry, since they can only repeat what is so.
const HARMLESS: u32 = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_qp(qp: *mut abi::Qp, attributes: &QpAttr, mask: u32) -> c_int {
    or_errno("ibv_modify_qp", || modify(&*unsafe { Qp::enter(qp) }?, attributes, mask))
}

fn modify(qp: &Qp, new: &QpAttr, mask: u32) -> Result<()> {
    let has = |attribute| mask & attribute != 0;
    let from = qp.pair.query()?.state;
    let asked = u8::try_from(new.qp_state).ok().and_then(QpState::from_raw);
    let to = if has(IBV_QP_STATE) { asked } else { Some(from) };
    let to = to.ok_or_else(|| Failure::invalid("there is no such state"))?;

    let name = |state: QpState| abi::value_name(abi::QP_STATE_NAMES, state as u32);
    let step = format_args!("from {} to {}", name(from), name(to));
    let (needed, optional) = attributes_of(qp.qp_type, from, to);
    let (missing, extra) = (needed & !mask, mask & !(needed | optional | HARMLESS));
    let names = |mask| abi::flag_names(abi::QP_ATTRIBUTE_NAMES, mask);
    require(missing == 0, format_args!("going {step} also needs {}", names(missing)))?;
    if extra != 0 {
        return Err(Failure::unsupported(format_args!("setting {} {step}", names(extra))));
    }
    check_port(if has(IBV_QP_PORT) { new.port_num } else { PORT }.into())?;
    check_pkey_index(if has(IBV_QP_PKEY_INDEX) { new.pkey_index.into() } else { 0 })?;
    let access =
        has(IBV_QP_ACCESS_FLAGS).then(|| memory::access(new.qp_access_flags)).transpose()?;
    // A QP serves no bind, but programs give it their regions' flags.
    let access = access.map(|access| Access(access.0 & !Access::BIND_WINDOWS.0));

    let given = |attribute, change, set: &dyn Fn(QpChange) -> QpChange| {
        if has(attribute) { set(change) } else { change }
    };
    let with_admission = |change: QpChange| {
        let change = access.map_or(change, |access| change.access(access));
        given(IBV_QP_QKEY, change, &|change| change.qkey(new.qkey))
    };
    if (from, to) == (QpState::Init, QpState::ReadyToReceive) {
        // The card takes new rights and Q_Keys on the way into Init, and not on the way out.
        if has(optional) {
            qp.pair.modify(&with_admission(QpChange::to(from)))?;
        }
        match qp.qp_type == IBV_QPT_UD {
            true => qp.pair.modify(&QpChange::to(to).mtu(qp.pd.context.port.mtu))?,
            false => connect(qp, new)?,
        }
    } else {
        let mut change = with_admission(QpChange::to(to));
        change = given(IBV_QP_MIN_RNR_TIMER, change, &|it| it.rnr_timer(new.min_rnr_timer));
        change = given(IBV_QP_SQ_PSN, change, &|it| it.send_psn(Psn::new(new.sq_psn)));
        change =
            given(IBV_QP_MAX_QP_RD_ATOMIC, change, &|it| it.initiator_depth(new.max_rd_atomic));
        change = given(IBV_QP_TIMEOUT, change, &|it| it.ack_timeout_code(new.timeout));
        change = given(IBV_QP_RETRY_CNT, change, &|it| it.retry_count(new.retry_cnt));
        change = given(IBV_QP_RNR_RETRY, change, &|it| it.rnr_retry(new.rnr_retry));
        qp.pair.modify(&change)?;
    }
    qp.show(to);
    Ok(())
}

fn connect(qp: &Qp, new: &QpAttr) -> Result<()> {
    require((IBV_MTU_256..=IBV_MTU_4096).contains(&new.path_mtu), "there is no such path MTU")?;
    let (mtu, most) = (Mtu::new(256 << (new.path_mtu - IBV_MTU_256))?, qp.pd.context.port.mtu);
    require(mtu <= most, format_args!("the path MTU of {mtu} is above the port's --mtu {most}"))?;
    let options = ConnectOptions::default().mtu(mtu);
    let options = match qp.qp_type {
        IBV_QPT_RC => {
            options.rnr_timer(new.min_rnr_timer).responder_resources(new.max_dest_rd_atomic)
        }
        _ => options.rnr_timer(0).responder_resources(0),
    };
    let route = address::resolve(&qp.pd.context, &new.ah_attr)?;
    qp.pair.ready_to_receive(&route, Qpn::new(new.dest_qp_num), Psn::new(new.rq_psn), &options)?;
    qp.sgid_index.store(new.ah_attr.grh.sgid_index, Ordering::Relaxed);
    Ok(())
}

/// The attributes that a transition needs, and the others that the card can take with it.
fn attributes_of(qp_type: u32, from: QpState, to: QpState) -> (u32, u32) {
    use QpState::{Init, ReadyToReceive, ReadyToSend, Reset, SendDrained};
    const PEER: u32 = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    const RESPONDER: u32 = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const REQUESTER: u32 =
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    let admission = if qp_type == IBV_QPT_UD { IBV_QP_QKEY } else { IBV_QP_ACCESS_FLAGS };
    let connected = |attributes| if qp_type == IBV_QPT_UD { 0 } else { attributes };
    let reliable = |attributes| if qp_type == IBV_QPT_RC { attributes } else { 0 };
    let running = connected(IBV_QP_ACCESS_FLAGS) | reliable(IBV_QP_MIN_RNR_TIMER);
    match (from, to) {
        (Reset, Init) => (IBV_QP_PKEY_INDEX | IBV_QP_PORT | admission, 0),
        (Init, Init) => (0, admission),
        (Init, ReadyToReceive) => (connected(PEER) | reliable(RESPONDER), admission),
        (ReadyToReceive, ReadyToSend) => (IBV_QP_SQ_PSN | reliable(REQUESTER), running),
        (_, ReadyToSend) => (0, running),
        (_, SendDrained) => (0, IBV_QP_EN_SQD_ASYNC_NOTIFY),
        _ => (0, 0),
    }
}
