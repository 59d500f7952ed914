//! `ibv_modify_qp`. The card judges each transition and its values, and this only the mask.

use std::ffi::c_int;

use ferronic::{ConnectOptions, Mtu, Psn, QpState, Qpn};

use super::query::check_entry;
use super::{PORT, Qp, address, memory};
use crate::abi::{self, *};
use crate::call::{Failure, Result, or_errno, require};

/// Attributes that any transition may carry, since they can only repeat what is so.
const HARMLESS: u32 = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_qp(qp: *mut abi::Qp, attributes: &QpAttr, mask: u32) -> c_int {
    or_errno("ibv_modify_qp", || modify(unsafe { Qp::borrow(qp) }?, attributes, mask))
}

fn modify(qp: &Qp, new: &QpAttr, mask: u32) -> Result<()> {
    let has = |attribute| mask & attribute != 0;
    let from = qp.pair.query()?.state;
    let asked = u8::try_from(new.qp_state).ok().and_then(QpState::from_raw);
    let to = if has(IBV_QP_STATE) { asked } else { Some(from) };
    let to = to.ok_or_else(|| Failure::invalid("there is no such state"))?;

    let step = format_args!("from {from:?} to {to:?}");
    let (needed, optional) = attributes_of(qp.is_datagram, from, to);
    let (missing, extra) = (needed & !mask, mask & !(needed | optional | HARMLESS));
    require(missing == 0, format_args!("going {step} also needs the attributes {missing:#x}"))?;
    if extra != 0 {
        return Err(Failure::unsupported(format_args!("setting the attributes {extra:#x} {step}")));
    }
    let port = if has(IBV_QP_PORT) { new.port_num } else { PORT };
    check_entry(port.into(), if has(IBV_QP_PKEY_INDEX) { new.pkey_index.into() } else { 0 })?;
    let access =
        has(IBV_QP_ACCESS_FLAGS).then(|| memory::access(new.qp_access_flags)).transpose()?;

    let enter = |state| {
        qp.pair.enter(state, |change| {
            let set = |attribute, field: &mut u8, value| {
                *field = if has(attribute) { value } else { *field }
            };
            set(IBV_QP_MIN_RNR_TIMER, &mut change.rnr_timer, new.min_rnr_timer);
            set(IBV_QP_MAX_QP_RD_ATOMIC, &mut change.initiator_depth, new.max_rd_atomic);
            set(IBV_QP_TIMEOUT, &mut change.ack_timeout, new.timeout);
            set(IBV_QP_RETRY_CNT, &mut change.retry_count, new.retry_cnt);
            set(IBV_QP_RNR_RETRY, &mut change.rnr_retry, new.rnr_retry);
            change.access = access.unwrap_or(change.access);
            if has(IBV_QP_QKEY) {
                change.qkey = new.qkey;
            }
            if has(IBV_QP_SQ_PSN) {
                change.send_psn = Psn::new(new.sq_psn).get();
            }
            if qp.is_datagram {
                change.mtu_log = qp.pd.context.port.mtu.bytes().ilog2() as u8;
            }
        })
    };
    // The card takes new rights and Q_Keys on the way into Init, and not on the way out.
    if (from, to) == (QpState::Init, QpState::ReadyToReceive) && has(optional) {
        enter(from)?;
    }
    if has(IBV_QP_AV) {
        connect(qp, new)?
    } else {
        enter(to)?
    }
    qp.show(to);
    Ok(())
}

fn connect(qp: &Qp, new: &QpAttr) -> Result<()> {
    require((IBV_MTU_256..=IBV_MTU_4096).contains(&new.path_mtu), "there is no such path MTU")?;
    let (mtu, most) = (Mtu::new(256 << (new.path_mtu - IBV_MTU_256))?, qp.pd.context.port.mtu);
    require(mtu <= most, format_args!("the path MTU of {mtu} is above the port's --mtu {most}"))?;
    let options = ConnectOptions::default()
        .mtu(mtu)
        .rnr_timer(new.min_rnr_timer)
        .responder_resources(new.max_dest_rd_atomic);
    let route = address::resolve(&qp.pd.context, &new.ah_attr)?;
    Ok(qp.pair.ready_to_receive(
        &route,
        Qpn::new(new.dest_qp_num),
        Psn::new(new.rq_psn),
        &options,
    )?)
}

/// The attributes that a transition needs, and the others that the card can take with it.
fn attributes_of(is_datagram: bool, from: QpState, to: QpState) -> (u32, u32) {
    use QpState::{Init, ReadyToReceive, ReadyToSend, Reset, SendDrained};
    const PEER: u32 = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    const RESPONDER: u32 = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const REQUESTER: u32 =
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    let admission = if is_datagram { IBV_QP_QKEY } else { IBV_QP_ACCESS_FLAGS };
    let reliable = |attributes| if is_datagram { 0 } else { attributes };
    let running = reliable(IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER);
    match (from, to) {
        (Reset, Init) => (IBV_QP_PKEY_INDEX | IBV_QP_PORT | admission, 0),
        (Init, Init) => (0, admission),
        (Init, ReadyToReceive) => (reliable(PEER | RESPONDER), admission),
        (ReadyToReceive, ReadyToSend) => (IBV_QP_SQ_PSN | reliable(REQUESTER), running),
        (_, ReadyToSend) => (0, running),
        (_, SendDrained) => (0, IBV_QP_EN_SQD_ASYNC_NOTIFY),
        _ => (0, 0),
    }
}
