//! A send request as either way of posting gives it, and its translation for the driver.

use std::ffi::c_int;
use std::ptr;

use ferronic::{Key, Payload, Qpn, RemoteBuffer, Route, SendRequest, Slice};
use ferronic_bindings::host::limits::{MAX_INLINE, MAX_SGES, NARROW_INLINE, NARROW_SGES};
use smallvec::SmallVec;

use super::Qp;
use super::window::Bind;
use crate::abi::*;
use crate::call::{Failure, Result, require};

/// Fields that its opcode does not use are zero.
#[derive(Default)]
pub struct Request {
    pub id: u64,
    pub opcode: u32,
    pub flags: u32,
    /// Immediate data in network order, or the key to invalidate.
    pub immediate: u32,
    pub remote_address: u64,
    pub rkey: u32,
    pub compare_or_add: u64,
    pub swap: u64,
    /// Of a datagram: the way there, the QPN and the Q_Key.
    pub destination: Option<(Route, u32, u32)>,
    pub data: Data,
}

/// What a narrow queue takes needs no allocation.
pub enum Data {
    Registered(SmallVec<[Sge; NARROW_SGES as usize]>),
    Inline(SmallVec<[u8; NARROW_INLINE as usize]>),
    Bind(Box<Bind>),
}

impl Default for Data {
    fn default() -> Self {
        Self::Registered(SmallVec::new())
    }
}

impl Data {
    pub fn registered(entries: &[Sge]) -> Self {
        Self::Registered(SmallVec::from_slice(entries))
    }

    /// Copies the bytes at these addresses and of these lengths, which need not be registered.
    pub unsafe fn inline(pieces: impl Iterator<Item = (usize, usize)>) -> Result<Self> {
        let mut bytes = SmallVec::new();
        for (address, length) in pieces.filter(|&(_, length)| length > 0) {
            let fits = length <= MAX_INLINE as usize - bytes.len();
            require(fits, format_args!("at most {MAX_INLINE} bytes can be inline"))?;
            let source = ptr::with_exposed_provenance::<u8>(address);
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(source, length) });
        }
        Ok(Self::Inline(bytes))
    }
}

impl Request {
    /// Whether an opcode's buffer is written, and so cannot be inline.
    pub fn fetches(opcode: u32) -> bool {
        matches!(opcode, IBV_WR_RDMA_READ | IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD)
    }

    #[inline(always)]
    pub fn translate(&self, qp: &Qp) -> Result<SendRequest<'_>> {
        let has = |flag| self.flags & flag != 0;
        let mut request = self.operation(&qp.capacity)?;
        if matches!(self.opcode, IBV_WR_SEND_WITH_IMM | IBV_WR_RDMA_WRITE_WITH_IMM) {
            request = request.immediate(u32::from_be(self.immediate));
        }
        if qp.qp_type == IBV_QPT_UD {
            let is_send = matches!(self.opcode, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM);
            require(is_send, "a UD QP can only SEND")?;
            let destination = self.destination.as_ref();
            let (route, qpn, qkey) =
                destination.ok_or_else(|| Failure::invalid("a datagram needs an address"))?;
            request = request.to(route, Qpn::new(*qpn), *qkey);
        }
        if has(IBV_SEND_SOLICITED) {
            request = request.solicited();
        }
        if has(IBV_SEND_FENCE) {
            request = request.fenced();
        }
        Ok(request.id(self.id).signaled(qp.signals_all || has(IBV_SEND_SIGNALED)))
    }

    #[inline(always)]
    fn operation(&self, capacity: &QpCap) -> Result<SendRequest<'_>> {
        let remote = RemoteBuffer { address: self.remote_address, key: Key::new(self.rkey) };
        let data = match &self.data {
            Data::Registered(entries) => payload(entries, capacity.max_send_sge)?,
            Data::Inline(bytes) => {
                require(!Self::fetches(self.opcode), "a READ or an atomic cannot be inline")?;
                let most = capacity.max_inline_data;
                require(
                    bytes.len() <= most as usize,
                    format_args!("at most {most} bytes can be inline on this QP"),
                )?;
                Payload::inline(bytes)
            }
            Data::Bind(bind) => return Ok(bind.request()),
        };
        let result = || match &self.data {
            Data::Registered(entries) if entries.len() == 1 => Ok(slice(&entries[0])),
            _ => Err(Failure::invalid("an atomic has one entry, of 8 bytes")),
        };
        let word = || match &self.data {
            Data::Inline(bytes) => bytes[..].try_into().ok().map(u64::from_ne_bytes),
            _ => None,
        };
        Ok(match self.opcode {
            IBV_WR_SEND | IBV_WR_SEND_WITH_IMM => SendRequest::send(data),
            IBV_WR_SEND_WITH_INV => {
                SendRequest::send_and_invalidate(data, Key::new(self.immediate))
            }
            IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM => SendRequest::write(data, remote),
            IBV_WR_RDMA_READ => SendRequest::read(data, remote),
            IBV_WR_ATOMIC_CMP_AND_SWP => {
                SendRequest::compare_swap(result()?, remote, self.compare_or_add, self.swap)
            }
            IBV_WR_ATOMIC_FETCH_AND_ADD => {
                SendRequest::fetch_add(result()?, remote, self.compare_or_add)
            }
            IBV_WR_ATOMIC_WRITE => {
                let problem = || Failure::invalid("an atomic WRITE has 8 inline bytes");
                SendRequest::atomic_write(remote, word().ok_or_else(problem)?)
            }
            IBV_WR_LOCAL_INV => SendRequest::invalidate(Key::new(self.immediate)),
            IBV_WR_BIND_MW => return Err(Failure::invalid("a bind has no data")),
            opcode => {
                let name = crate::abi::value_name(crate::abi::OPCODE_NAMES, opcode);
                return Err(Failure::unsupported(format_args!("the opcode {name}")));
            }
        })
    }
}

/// A program's list of scatter/gather entries.
pub unsafe fn entries<'a>(list: *const Sge, count: c_int) -> Result<&'a [Sge]> {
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

/// The entries of a request for a queue that takes `most`.
#[inline(always)]
pub fn payload(entries: &[Sge], most: u32) -> Result<Payload<'static>> {
    let count = entries.len();
    require(
        count <= most as usize,
        format_args!("a request of this queue has 0 to {most} entries, not {count}"),
    )?;
    Ok(if let [only] = entries { slice(only).into() } else { entries.iter().map(slice).collect() })
}

/// Posts requests with one doorbell: all of them or none.
pub fn post_all(qp: &Qp, requests: &[Request]) -> Result<()> {
    if let [only] = requests {
        return Ok(qp.pair.post_sends(&[only.translate(qp)?])?);
    }
    let translated = requests.iter().map(|request| request.translate(qp));
    Ok(qp.pair.post_sends(&translated.collect::<Result<Vec<_>>>()?)?)
}
