//! Posting work. Programs leave the fields that a request does not use unset, so each is read
//! through the pointer, and only when it counts.

use std::ffi::c_int;
use std::ptr;

use ferronic::{Key, Payload, Qpn, ReceiveRequest, RemoteBuffer, SendRequest, Slice};
use ferronic_bindings::host::limits::{MAX_INLINE, MAX_SGES};

use super::Qp;
use super::address::Ah;
use crate::abi::{self, *};
use crate::call::{Failure, Result, or_errno, require};

pub unsafe extern "C" fn post_send(
    qp: *mut abi::Qp,
    mut request: *mut SendWr,
    failed: *mut *mut SendWr,
) -> c_int {
    or_errno("ibv_post_send", || unsafe {
        let qp = Qp::borrow(qp)?;
        while !request.is_null() {
            send(qp, request).inspect_err(|_| failed.write(request))?;
            request = (*request).next;
        }
        Ok(())
    })
}

pub unsafe extern "C" fn post_recv(
    qp: *mut abi::Qp,
    mut request: *mut RecvWr,
    failed: *mut *mut RecvWr,
) -> c_int {
    or_errno("ibv_post_recv", || unsafe {
        let qp = Qp::borrow(qp)?;
        while !request.is_null() {
            receive(qp, &*request).inspect_err(|_| failed.write(request))?;
            request = (*request).next;
        }
        Ok(())
    })
}

unsafe fn receive(qp: &Qp, request: &RecvWr) -> Result<()> {
    let buffer = registered(unsafe { entries(request.sg_list, request.num_sge) }?);
    Ok(qp.pair.post_receive(ReceiveRequest::new(request.wr_id, buffer))?)
}

unsafe fn send(qp: &Qp, wr: *const SendWr) -> Result<()> {
    let (id, opcode, flags) = unsafe { ((*wr).wr_id, (*wr).opcode, (*wr).send_flags) };
    let has = |flag| flags & flag != 0;
    let entries = unsafe { entries((*wr).sg_list, (*wr).num_sge) }?;
    let mut inline = [0; MAX_INLINE as usize];
    let data = match opcode {
        IBV_WR_RDMA_READ | IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD => {
            registered(entries)
        }
        _ if has(IBV_SEND_INLINE) => Payload::inline(unsafe { gather(entries, &mut inline) }?),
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
    Ok(qp.pair.post_send(request.id(id).signaled(qp.signals_all || has(IBV_SEND_SIGNALED)))?)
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
