//! Posting work. Programs leave the fields that a request does not use unset, so each is read
//! through the pointer, and only when it counts.

use std::ffi::c_int;
use std::{iter, ptr};

use ferronic::{Key, Payload, Qpn, ReceiveRequest, RemoteBuffer, SendRequest, Slice};
use ferronic_bindings::host::limits::{MAX_INLINE, MAX_QUEUE_LOG, MAX_SGES};

use super::Qp;
use super::address::Ah;
use crate::abi::{self, *};
use crate::call::{Failure, Result, or_errno, require};

/// The bytes of an inline request, between their gathering and their posting.
type Inline = [u8; MAX_INLINE as usize];

pub unsafe extern "C" fn post_send(
    qp: *mut abi::Qp,
    first: *mut SendWr,
    failed: *mut *mut SendWr,
) -> c_int {
    or_errno("ibv_post_send", || unsafe {
        let qp = Qp::borrow(qp)?;
        let all = |chain: Vec<*mut SendWr>| {
            let mut inline = vec![[0; _]; chain.len()];
            let requests = chain.iter().zip(&mut inline).map(|(&wr, bytes)| send(qp, wr, bytes));
            Ok(qp.pair.post_sends(&requests.collect::<Result<Vec<_>>>()?)?)
        };
        let one = |wr: *mut SendWr| Ok(qp.pair.post_send(send(qp, wr, &mut [0; _])?)?);
        post_chain(first, |wr| (*wr).next, all, one).map_err(|(wr, failure)| {
            failed.write(wr);
            failure
        })
    })
}

pub unsafe extern "C" fn post_recv(
    qp: *mut abi::Qp,
    first: *mut RecvWr,
    failed: *mut *mut RecvWr,
) -> c_int {
    or_errno("ibv_post_recv", || unsafe {
        let qp = Qp::borrow(qp)?;
        let all = |chain: Vec<*mut RecvWr>| {
            let requests = chain.iter().map(|&wr| receive(&*wr));
            Ok(qp.pair.post_receives(&requests.collect::<Result<Vec<_>>>()?)?)
        };
        let one = |wr: *mut RecvWr| Ok(qp.pair.post_receive(receive(&*wr)?)?);
        post_chain(first, |wr| (*wr).next, all, one).map_err(|(wr, failure)| {
            failed.write(wr);
            failure
        })
    })
}

/// Posts a chain of requests with one doorbell. That takes all or none, but libibverbs posts those
/// before the first that fails, so a chain that is refused goes again one by one.
fn post_chain<Wr>(
    first: *mut Wr,
    next: impl Fn(*mut Wr) -> *mut Wr,
    all: impl FnOnce(Vec<*mut Wr>) -> Result<()>,
    one: impl Fn(*mut Wr) -> Result<()>,
) -> std::result::Result<(), (*mut Wr, Failure)> {
    let present = |wr: *mut Wr| (!wr.is_null()).then_some(wr);
    let chain = || iter::successors(present(first), |&wr| present(next(wr)));
    // A chain that no queue could hold may even be a circle.
    let batch = || chain().take((1 << MAX_QUEUE_LOG) + 1).collect();
    if chain().nth(1).is_some() && all(batch()).is_ok() {
        return Ok(());
    }
    chain().try_for_each(|wr| one(wr).map_err(|failure| (wr, failure)))
}

unsafe fn receive(request: &RecvWr) -> Result<ReceiveRequest<'static>> {
    let buffer = registered(unsafe { entries(request.sg_list, request.num_sge) }?);
    Ok(ReceiveRequest::new(request.wr_id, buffer))
}

unsafe fn send<'a>(qp: &Qp, wr: *const SendWr, inline: &'a mut Inline) -> Result<SendRequest<'a>> {
    let (id, opcode, flags) = unsafe { ((*wr).wr_id, (*wr).opcode, (*wr).send_flags) };
    let has = |flag| flags & flag != 0;
    let entries = unsafe { entries((*wr).sg_list, (*wr).num_sge) }?;
    let data = match opcode {
        IBV_WR_RDMA_READ | IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD => {
            registered(entries)
        }
        _ if has(IBV_SEND_INLINE) => Payload::inline(unsafe { gather(entries, inline) }?),
        _ => registered(entries),
    };

    let mut request = unsafe { operation(wr, data, entries) }?;
    if matches!(opcode, IBV_WR_SEND_WITH_IMM | IBV_WR_RDMA_WRITE_WITH_IMM) {
        request = request.immediate(u32::from_be(unsafe { (*wr).imm_data }));
    }
    if qp.is_datagram {
        require(matches!(opcode, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM), "a UD QP can only SEND")?;
        let wr = wr.cast::<DatagramWr>();
        let (ah, qpn, qkey) =
            unsafe { (Ah::borrow((*wr).ah)?, (*wr).remote_qpn, (*wr).remote_qkey) };
        request = request.to(&ah.route, Qpn::new(qpn), qkey);
    }
    if has(IBV_SEND_SOLICITED) {
        request = request.solicited();
    }
    if has(IBV_SEND_FENCE) {
        request = request.fenced();
    }
    Ok(request.id(id).signaled(qp.signals_all || has(IBV_SEND_SIGNALED)))
}

unsafe fn operation<'a>(
    wr: *const SendWr,
    data: Payload<'a>,
    entries: &[Sge],
) -> Result<SendRequest<'a>> {
    let (rdma, atomic) = (wr.cast::<RdmaWr>(), wr.cast::<AtomicWr>());
    let buffer =
        || unsafe { RemoteBuffer { address: (*rdma).remote_addr, key: Key::new((*rdma).rkey) } };
    let word = || unsafe {
        RemoteBuffer { address: (*atomic).remote_addr, key: Key::new((*atomic).rkey) }
    };
    let result = || match entries {
        [only] => Ok(slice(only)),
        _ => Err(Failure::invalid("an atomic has one entry, of 8 bytes")),
    };
    Ok(unsafe {
        match (*wr).opcode {
            IBV_WR_SEND | IBV_WR_SEND_WITH_IMM => SendRequest::send(data),
            IBV_WR_SEND_WITH_INV => {
                SendRequest::send_and_invalidate(data, Key::new((*wr).imm_data))
            }
            IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM => SendRequest::write(data, buffer()),
            IBV_WR_RDMA_READ => SendRequest::read(data, buffer()),
            IBV_WR_ATOMIC_CMP_AND_SWP => {
                SendRequest::compare_swap(result()?, word(), (*atomic).compare_add, (*atomic).swap)
            }
            IBV_WR_ATOMIC_FETCH_AND_ADD => {
                SendRequest::fetch_add(result()?, word(), (*atomic).compare_add)
            }
            opcode => return Err(Failure::unsupported(format_args!("opcode {opcode}"))),
        }
    })
}

unsafe fn entries<'a>(list: *const Sge, count: c_int) -> Result<&'a [Sge]> {
    match count as u32 {
        0 => Ok(&[]),
        1..=MAX_SGES => Ok(unsafe { std::slice::from_raw_parts(list, count as usize) }),
        _ => Err(Failure::invalid(format_args!(
            "a request has 0 to {MAX_SGES} entries, not {count}"
        ))),
    }
}

fn slice(entry: &Sge) -> Slice<'static> {
    Slice::unchecked(entry.addr, entry.length as usize, Key::new(entry.lkey))
}

fn registered(entries: &[Sge]) -> Payload<'static> {
    let slices: [_; MAX_SGES as usize] =
        std::array::from_fn(|index| slice(entries.get(index).unwrap_or(&Sge::default())));
    slices[..entries.len()].into()
}

/// Copies the bytes of an inline request, which need not be registered.
unsafe fn gather<'a>(entries: &[Sge], buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let mut used = 0;
    for entry in entries.iter().filter(|entry| entry.length > 0) {
        let place = buffer[used..].get_mut(..entry.length as usize);
        let place = place.ok_or_else(|| {
            Failure::invalid(format_args!("at most {MAX_INLINE} bytes can be inline"))
        })?;
        let source = ptr::with_exposed_provenance::<u8>(entry.addr as usize);
        unsafe { source.copy_to(place.as_mut_ptr(), place.len()) };
        used += place.len();
    }
    Ok(&buffer[..used])
}
