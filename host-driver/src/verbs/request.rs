//! Work requests, as the caller builds them and as the card reads them.

use ferronic_bindings::host::command::{Access, Transport};
use ferronic_bindings::host::work::{
    Atomic, Bind, Datagram, FastRegistration, SendFlags, SendOpcode, SendWqe, Sge,
};
use ferronic_bindings::ids::{Key, Qpn};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::binding::Binding;
use super::payload::HeldRegions;
use super::{FastRegion, MemoryWindow, Payload, QpCapacities, RemoteBuffer, Slice};
use crate::chores::Chores;
use crate::{Card, Error, Result, Route};

/// What the driver keeps of a request for as long as the card may work on it.
pub(super) struct Posted {
    pub id: u64,
    pub is_signaled_send: bool,
    binding: Option<Binding>,
    regions: HeldRegions,
}

impl Posted {
    /// Lets go of its memory without blocking, once the card has finished with it.
    #[inline(always)]
    pub fn release(self, has_succeeded: bool, chores: &Chores) {
        if let Some(binding) = self.binding {
            binding.release(has_succeeded, chores);
        }
        self.regions.release(chores);
    }
}

/// A buffer for one incoming message.
#[derive(Clone, Copy, Debug)]
pub struct ReceiveRequest<'a> {
    id: u64,
    buffer: Payload<'a>,
}

impl<'a> ReceiveRequest<'a> {
    /// A receive into `buffer`, whose completion carries `id`. A datagram needs 40 bytes before
    /// its payload. A WRITE with immediate data takes a receive and leaves its buffer alone, so
    /// [`Payload::EMPTY`] serves for that.
    pub fn new(id: u64, buffer: impl Into<Payload<'a>>) -> Self {
        Self { id, buffer: buffer.into() }
    }

    /// Fills in a WQE's `sges`, which start as zeros.
    #[inline]
    pub(super) fn encode(&self, card: &Card, sges: &mut [Sge]) -> Result<()> {
        if self.buffer.inline_bytes().is_some() {
            return invalid("a receive buffer cannot be inline");
        }
        self.buffer.encode(card, sges.len(), sges).map(drop)
    }

    #[inline]
    pub(super) fn hold(&self) -> Posted {
        Posted { id: self.id, is_signaled_send: false, binding: None, regions: self.buffer.hold() }
    }
}

/// Work for a send queue. It is signalled, with ID 0, until told otherwise.
#[derive(Clone, Copy, Debug)]
#[must_use = "a request does nothing until it is posted"]
pub struct SendRequest<'a> {
    id: u64,
    operation: Operation<'a>,
    local: Payload<'a>,
    remote: RemoteBuffer,
    flags: SendFlags,
    immediate: Option<u32>,
    destination: Option<Datagram>,
}

#[derive(Clone, Copy, Debug)]
enum Operation<'a> {
    Send,
    SendInvalidate(Key),
    Write,
    Read,
    CompareSwap { compare: u64, swap: u64 },
    FetchAdd(u64),
    AtomicWrite([u8; 8]),
    Invalidate(Key),
    Bind { window: &'a MemoryWindow, key: Key, range: Slice<'a>, access: Access },
    Register { fast: &'a FastRegion, key: Key, range: Slice<'a>, access: Access },
}

impl<'a> SendRequest<'a> {
    /// A SEND, which lands in the peer's next receive.
    #[inline]
    pub fn send(data: impl Into<Payload<'a>>) -> Self {
        Self::new(Operation::Send, data, RemoteBuffer::default())
    }

    /// A SEND that also invalidates a key of the peer: a fast-registered one, or that of a window of type 2.
    pub fn send_and_invalidate(data: impl Into<Payload<'a>>, key: Key) -> Self {
        Self::new(Operation::SendInvalidate(key), data, RemoteBuffer::default())
    }

    /// An RDMA WRITE to the peer's memory.
    #[inline]
    pub fn write(data: impl Into<Payload<'a>>, to: RemoteBuffer) -> Self {
        Self::new(Operation::Write, data, to)
    }

    /// An RDMA READ of the peer's memory, as long as `buffer`.
    #[inline]
    pub fn read(buffer: impl Into<Payload<'a>>, from: RemoteBuffer) -> Self {
        Self::new(Operation::Read, buffer, from)
    }

    /// Stores `swap` in the peer's aligned 64-bit word if it holds `compare`. The 8 bytes of
    /// `result` get its old value.
    pub fn compare_swap(result: Slice<'a>, word: RemoteBuffer, compare: u64, swap: u64) -> Self {
        Self::new(Operation::CompareSwap { compare, swap }, result, word)
    }

    /// Adds to the peer's aligned 64-bit word. The 8 bytes of `result` get its old value.
    pub fn fetch_add(result: Slice<'a>, word: RemoteBuffer, add: u64) -> Self {
        Self::new(Operation::FetchAdd(add), result, word)
    }

    /// Stores `value` in the peer's aligned 64-bit word, which never holds a part of it. The peer needs
    /// [`Access::REMOTE_WRITE`]. It counts among the READs and atomics in flight.
    pub fn atomic_write(word: RemoteBuffer, value: u64) -> Self {
        Self::new(Operation::AtomicWrite(value.to_ne_bytes()), Payload::EMPTY, word)
    }

    /// Lays `window` over `range`, with these remote rights, under a `key` that differs from the window's at
    /// most in its low byte. [`MemoryWindow::rotate_key`] gives one.
    ///
    /// The range keeps its addresses. With [`Access::ZERO_BASED`], which is for type 2, they start at zero.
    pub fn bind(window: &'a MemoryWindow, key: Key, range: Slice<'a>, access: Access) -> Self {
        let operation = Operation::Bind { window, key, range, access };
        Self::new(operation, Payload::EMPTY, RemoteBuffer::default())
    }

    /// Lays the present [`key`](FastRegion::key) of `fast`, which must be invalid by then, over
    /// `range`.
    pub fn register(fast: &'a FastRegion, range: Slice<'a>, access: Access) -> Self {
        let operation = Operation::Register { fast, key: fast.key(), range, access };
        Self::new(operation, Payload::EMPTY, RemoteBuffer::default())
    }

    /// Invalidates a key of this card: a fast-registered one, or that of a window of type 2.
    pub fn invalidate(key: Key) -> Self {
        Self::new(Operation::Invalidate(key), Payload::EMPTY, RemoteBuffer::default())
    }

    /// Sets the number that its completion carries.
    #[inline]
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// Adds immediate data to a SEND or a WRITE. It is a number here, and big-endian on the wire.
    #[inline]
    pub fn immediate(self, immediate: u32) -> Self {
        Self { immediate: Some(immediate), ..self }
    }

    /// Sets whether success gives a completion. Without one, the request keeps its place in the
    /// queue and its regions until a later request's completion is polled.
    #[inline]
    pub fn signaled(self, signaled: bool) -> Self {
        let others = SendFlags(self.flags.0 & !SendFlags::SIGNALED.0);
        Self { flags: others | SendFlags::SIGNALED.when(signaled), ..self }
    }

    /// Wakes a peer that waits for solicited completions only.
    #[inline]
    pub fn solicited(self) -> Self {
        Self { flags: self.flags | SendFlags::SOLICITED, ..self }
    }

    /// Holds it back until all earlier READs and atomics have finished.
    #[inline]
    pub fn fenced(self) -> Self {
        Self { flags: self.flags | SendFlags::FENCE, ..self }
    }

    /// Addresses a SEND on a datagram queue pair.
    pub fn to(self, route: &Route, qpn: Qpn, qkey: u32) -> Self {
        let route = route.encode(Qpn::new(0), qpn);
        Self { destination: Some(Datagram { route, qpn, qkey }), ..self }
    }

    #[inline]
    fn new(operation: Operation<'a>, local: impl Into<Payload<'a>>, remote: RemoteBuffer) -> Self {
        let (local, flags) = (local.into(), SendFlags::SIGNALED);
        Self { id: 0, operation, local, remote, flags, immediate: None, destination: None }
    }

    fn opcode(&self) -> Result<SendOpcode> {
        Ok(match (self.operation, self.immediate) {
            (Operation::Send, None) => SendOpcode::Send,
            (Operation::Send, Some(_)) => SendOpcode::SendImmediate,
            (Operation::Write, None) => SendOpcode::Write,
            (Operation::Write, Some(_)) => SendOpcode::WriteImmediate,
            (_, Some(_)) => return invalid("only a plain SEND or a WRITE has immediate data"),
            (Operation::SendInvalidate(_), None) => SendOpcode::SendInvalidate,
            (Operation::Read, None) if self.local.inline_bytes().is_some() => {
                return invalid("a READ's buffer cannot be inline");
            }
            (Operation::Read, None) => SendOpcode::Read,
            (Operation::CompareSwap { .. }, None) => SendOpcode::CompareSwap,
            (Operation::FetchAdd(_), None) => SendOpcode::FetchAdd,
            (Operation::AtomicWrite(_), None) => SendOpcode::AtomicWrite,
            (Operation::Bind { .. }, None) => SendOpcode::BindWindow,
            (Operation::Invalidate(_), None) => SendOpcode::LocalInvalidate,
            (Operation::Register { .. }, None) => SendOpcode::RegisterMr,
        })
    }

    /// The bytes that it carries in the ring.
    #[inline]
    pub(super) fn inline_bytes(&self) -> Option<&[u8]> {
        match &self.operation {
            Operation::AtomicWrite(bytes) => Some(bytes),
            _ => self.local.inline_bytes(),
        }
    }

    pub(super) fn payload(&self) -> &Payload<'a> {
        &self.local
    }

    /// Its WQE, with as much of its SGEs or its inline bytes as a narrow one holds.
    pub(super) fn encode(
        &self,
        card: &Card,
        transport: Transport,
        capacities: &QpCapacities,
    ) -> Result<SendWqe> {
        let (datagram, opcode, inline) =
            (transport == Transport::Ud, self.opcode()?, self.inline_bytes());
        check_opcode(transport, opcode)?;
        let mut wqe = SendWqe {
            opcode: opcode as u8,
            flags: self.flags | SendFlags::INLINE.when(inline.is_some()),
            immediate: self.immediate.unwrap_or(0),
            remote_address: self.remote.address,
            remote_key: self.remote.key,
            ..SendWqe::new_zeroed()
        };
        wqe.count = match inline {
            Some(bytes) if bytes.len() > capacities.inline_bytes => {
                let what = "inline bytes in one work request of this queue";
                return Err(Error::limit(what, capacities.inline_bytes as u32));
            }
            Some(bytes) => {
                let fitting = bytes.len().min(size_of_val(&wqe.sges));
                wqe.sges.as_mut_bytes()[..fitting].copy_from_slice(&bytes[..fitting]);
                bytes.len() as u8
            }
            None => self.local.encode(card, capacities.send_slices, &mut wqe.sges)?,
        };
        match (self.operation, self.destination) {
            (Operation::Send, Some(destination)) if datagram => set_detail(&mut wqe, &destination),
            (_, Some(_)) => return invalid("only a SEND on a UD queue pair has a destination"),
            (Operation::Send, None) if datagram => {
                return invalid("a SEND on a UD queue pair needs a destination");
            }
            (
                Operation::Send | Operation::Write | Operation::Read | Operation::AtomicWrite(_),
                None,
            ) => {}
            (Operation::SendInvalidate(key) | Operation::Invalidate(key), None) => {
                wqe.immediate = key.get();
            }
            (Operation::CompareSwap { compare, swap }, None) => {
                set_detail(&mut wqe, &Atomic { swap_or_add: swap, compare });
            }
            (Operation::FetchAdd(add), None) => {
                set_detail(&mut wqe, &Atomic { swap_or_add: add, compare: 0 });
            }
            (Operation::Bind { window, key, range, access }, None) => {
                card.owns(window.0.card(), "window")?;
                range.region.map_or(Ok(()), |region| card.owns(region.card(), "memory region"))?;
                if key.index() != window.key().index() {
                    return invalid("a bind can change only the low byte of its window's key");
                }
                let (address, length, region) = (range.address, range.length as u64, range.key);
                set_detail(
                    &mut wqe,
                    &Bind { address, length, key, region, access, reserved: [0; 3] },
                );
            }
            (Operation::Register { fast, key, range, access }, None) => {
                let Some(region) = range.region else {
                    return invalid("a fast registration needs a slice of a memory region");
                };
                card.owns(region.card(), "memory region")?;
                card.owns(fast.0.card(), "fast region")?;
                let (address, length) = (range.address, range.length as u64);
                let iova = region.iova() + (address - region.address());
                let detail = FastRegistration { iova, address, length, key, access, reserved: 0 };
                set_detail(&mut wqe, &detail);
            }
        }
        Ok(wqe)
    }

    #[inline]
    pub(super) fn hold(&self) -> Posted {
        let binding = match self.operation {
            Operation::Register { fast, range, .. } => Some(fast.0.bind(Some(range))),
            Operation::Bind { window, key, range, .. } => {
                window.0.set_tag(key.get() as u8);
                Some(window.0.bind((!range.is_empty()).then_some(range)))
            }
            _ => None,
        };
        let is_signaled_send = self.flags.contains(SendFlags::SIGNALED);
        Posted { id: self.id, is_signaled_send, binding, regions: self.local.hold() }
    }
}

#[inline]
fn check_opcode(transport: Transport, opcode: SendOpcode) -> Result<()> {
    use SendOpcode::{AtomicWrite, CompareSwap, FetchAdd, Read, Send, SendInvalidate};
    match (transport, opcode) {
        (Transport::Ethernet, opcode) if opcode != Send => {
            invalid("an Ethernet queue pair takes only plain SENDs, each a whole frame")
        }
        (Transport::Uc, Read | CompareSwap | FetchAdd | AtomicWrite | SendInvalidate) => {
            invalid("a UC queue pair takes no READ, atomic or SEND with invalidation")
        }
        _ => Ok(()),
    }
}

fn set_detail<T: IntoBytes + Immutable>(wqe: &mut SendWqe, detail: &T) {
    wqe.detail.as_mut_bytes()[..size_of::<T>()].copy_from_slice(detail.as_bytes());
}

fn invalid<T>(problem: &str) -> Result<T> {
    Err(Error::Invalid(problem.into()))
}
