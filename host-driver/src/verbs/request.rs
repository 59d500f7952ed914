//! Work requests, as the caller builds them and as the card reads them.

use ferronic_bindings::host::command::{Access, Transport};
use ferronic_bindings::host::limits::{MAX_INLINE, MAX_MESSAGE, MAX_SGES};
use ferronic_bindings::host::work::{
    Atomic, Datagram, FastRegistration, ReceiveWqe, SendFlags, SendOpcode, SendWqe, Sge,
};
use ferronic_bindings::ids::{Key, Qpn};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::region::Binding;
use super::{FastRegion, MemoryRegion, RemoteBuffer, Slice};
use crate::chores::Chores;
use crate::{Card, Error, Result, Route};

const SGES: usize = MAX_SGES as usize;

/// The local bytes of a work request: up to four slices, or up to 64 bytes carried inline.
///
/// It is made from a [`Slice`], an array or a slice of them, or a whole [`MemoryRegion`].
#[derive(Clone, Copy, Debug)]
pub struct Payload<'a>(Source<'a>);

#[derive(Clone, Copy, Debug)]
enum Source<'a> {
    Slices([Option<Slice<'a>>; SGES]),
    Inline(&'a [u8]),
    /// Reported by the post, so that building a request cannot fail.
    TooManySlices,
}

impl<'a> Payload<'a> {
    /// No bytes.
    pub const EMPTY: Self = Self(Source::Slices([None; SGES]));

    /// Bytes for a SEND or a WRITE that are copied when it is posted, and need no region.
    pub fn inline(bytes: &'a [u8]) -> Self {
        Self(Source::Inline(bytes))
    }

    /// Fills in `sges`, and returns the count of entries or of inline bytes.
    fn encode(&self, card: &Card, sges: &mut [Sge; SGES]) -> Result<u8> {
        match &self.0 {
            Source::TooManySlices => Err(Error::limit("slices in one work request", MAX_SGES)),
            Source::Inline(bytes) if bytes.len() > MAX_INLINE as usize => {
                Err(Error::limit("inline bytes in one work request", MAX_INLINE))
            }
            Source::Inline(bytes) => {
                sges.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
                Ok(bytes.len() as u8)
            }
            Source::Slices(slices) => {
                let mut total = 0usize;
                for (sge, slice) in sges.iter_mut().zip(slices.iter().flatten()) {
                    if let Some(region) = slice.region {
                        card.owns(region.card(), "memory region")?;
                    }
                    total = total.saturating_add(slice.length);
                    *sge =
                        Sge { address: slice.address, length: slice.length as u32, key: slice.key };
                }
                if total > MAX_MESSAGE as usize {
                    return Err(Error::limit("bytes in one message", MAX_MESSAGE));
                }
                Ok(slices.iter().flatten().count() as u8)
            }
        }
    }

    fn is_inline(&self) -> bool {
        matches!(self.0, Source::Inline(_))
    }

    fn regions(&self) -> [Option<MemoryRegion>; SGES] {
        match self.0 {
            Source::Slices(slices) => slices.map(|slice| slice?.region.cloned()),
            Source::Inline(_) | Source::TooManySlices => Default::default(),
        }
    }
}

impl<'a> From<&[Slice<'a>]> for Payload<'a> {
    fn from(slices: &[Slice<'a>]) -> Self {
        if slices.len() > SGES {
            return Self(Source::TooManySlices);
        }
        Self(Source::Slices(std::array::from_fn(|index| slices.get(index).copied())))
    }
}

impl<'a, const N: usize> From<[Slice<'a>; N]> for Payload<'a> {
    fn from(slices: [Slice<'a>; N]) -> Self {
        slices.as_slice().into()
    }
}

impl<'a> From<Slice<'a>> for Payload<'a> {
    fn from(slice: Slice<'a>) -> Self {
        [slice].into()
    }
}

impl<'a> From<&'a MemoryRegion> for Payload<'a> {
    fn from(region: &'a MemoryRegion) -> Self {
        region.slice(..).into()
    }
}

/// What the driver keeps of a request for as long as the card may work on it.
pub(super) struct Posted {
    pub id: u64,
    binding: Option<Binding>,
    regions: [Option<MemoryRegion>; SGES],
}

impl Posted {
    /// Lets go of its memory without blocking, once the card has finished with it.
    #[inline]
    pub fn release(self, has_succeeded: bool, chores: &Chores) {
        if let Some(binding) = self.binding {
            binding.release(has_succeeded, chores);
        }
        self.regions.into_iter().flatten().for_each(|region| region.release(chores));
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

    pub(super) fn encode(&self, card: &Card) -> Result<ReceiveWqe> {
        if self.buffer.is_inline() {
            return Err(Error::Invalid("a receive buffer cannot be inline".into()));
        }
        let mut wqe = ReceiveWqe::new_zeroed();
        self.buffer.encode(card, &mut wqe.sges)?;
        Ok(wqe)
    }

    pub(super) fn hold(&self) -> Posted {
        Posted { id: self.id, binding: None, regions: self.buffer.regions() }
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
    Invalidate(Key),
    Register { fast: &'a FastRegion, key: Key, range: Slice<'a>, access: Access },
}

impl<'a> SendRequest<'a> {
    /// A SEND, which lands in the peer's next receive.
    pub fn send(data: impl Into<Payload<'a>>) -> Self {
        Self::new(Operation::Send, data, RemoteBuffer::default())
    }

    /// A SEND that also invalidates a fast-registered key of the peer.
    pub fn send_and_invalidate(data: impl Into<Payload<'a>>, key: Key) -> Self {
        Self::new(Operation::SendInvalidate(key), data, RemoteBuffer::default())
    }

    /// An RDMA WRITE to the peer's memory.
    pub fn write(data: impl Into<Payload<'a>>, to: RemoteBuffer) -> Self {
        Self::new(Operation::Write, data, to)
    }

    /// An RDMA READ of the peer's memory, as long as `buffer`.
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

    /// Lays the present [`key`](FastRegion::key) of `fast`, which must be invalid by then, over
    /// `range`.
    pub fn register(fast: &'a FastRegion, range: Slice<'a>, access: Access) -> Self {
        let operation = Operation::Register { fast, key: fast.key(), range, access };
        Self::new(operation, Payload::EMPTY, RemoteBuffer::default())
    }

    /// Invalidates a fast-registered key of this card.
    pub fn invalidate(key: Key) -> Self {
        Self::new(Operation::Invalidate(key), Payload::EMPTY, RemoteBuffer::default())
    }

    /// Sets the number that its completion carries.
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// Adds immediate data to a SEND or a WRITE. It is a number here, and big-endian on the wire.
    pub fn immediate(self, immediate: u32) -> Self {
        Self { immediate: Some(immediate), ..self }
    }

    /// Sets whether success gives a completion. Without one, the request keeps its place in the
    /// queue and its regions until a later request's completion is polled.
    pub fn signaled(self, signaled: bool) -> Self {
        let others = SendFlags(self.flags.0 & !SendFlags::SIGNALED.0);
        Self { flags: others | SendFlags::SIGNALED.when(signaled), ..self }
    }

    /// Wakes a peer that waits for solicited completions only.
    pub fn solicited(self) -> Self {
        Self { flags: self.flags | SendFlags::SOLICITED, ..self }
    }

    /// Holds it back until all earlier READs and atomics have finished.
    pub fn fenced(self) -> Self {
        Self { flags: self.flags | SendFlags::FENCE, ..self }
    }

    /// Addresses a SEND on a datagram queue pair.
    pub fn to(self, route: &Route, qpn: Qpn, qkey: u32) -> Self {
        let route = route.encode(Qpn::new(0), qpn);
        Self { destination: Some(Datagram { route, qpn, qkey }), ..self }
    }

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
            (Operation::Read, None) if self.local.is_inline() => {
                return invalid("a READ's buffer cannot be inline");
            }
            (Operation::Read, None) => SendOpcode::Read,
            (Operation::CompareSwap { .. }, None) => SendOpcode::CompareSwap,
            (Operation::FetchAdd(_), None) => SendOpcode::FetchAdd,
            (Operation::Invalidate(_), None) => SendOpcode::LocalInvalidate,
            (Operation::Register { .. }, None) => SendOpcode::RegisterMr,
        })
    }

    pub(super) fn encode(&self, card: &Card, transport: Transport) -> Result<SendWqe> {
        let datagram = transport == Transport::Ud;
        if transport == Transport::Ethernet && self.opcode()? != SendOpcode::Send {
            return invalid("an Ethernet queue pair takes only plain SENDs, each a whole frame");
        }
        let mut wqe = SendWqe {
            opcode: self.opcode()? as u8,
            flags: self.flags | SendFlags::INLINE.when(self.local.is_inline()),
            immediate: self.immediate.unwrap_or(0),
            remote_address: self.remote.address,
            remote_key: self.remote.key,
            ..SendWqe::new_zeroed()
        };
        wqe.count = self.local.encode(card, &mut wqe.sges)?;
        match (self.operation, self.destination) {
            (Operation::Send, Some(destination)) if datagram => set_detail(&mut wqe, &destination),
            (_, Some(_)) => return invalid("only a SEND on a UD queue pair has a destination"),
            (Operation::Send, None) if datagram => {
                return invalid("a SEND on a UD queue pair needs a destination");
            }
            (Operation::Send | Operation::Write | Operation::Read, None) => {}
            (Operation::SendInvalidate(key) | Operation::Invalidate(key), None) => {
                wqe.immediate = key.get();
            }
            (Operation::CompareSwap { compare, swap }, None) => {
                set_detail(&mut wqe, &Atomic { swap_or_add: swap, compare });
            }
            (Operation::FetchAdd(add), None) => {
                set_detail(&mut wqe, &Atomic { swap_or_add: add, compare: 0 });
            }
            (Operation::Register { fast, key, range, access }, None) => {
                let Some(region) = range.region else {
                    return invalid("a fast registration needs a slice of a memory region");
                };
                card.owns(region.card(), "memory region")?;
                card.owns(fast.card(), "fast region")?;
                let (address, length) = (range.address, range.length as u64);
                let iova = region.iova() + (address - region.address());
                let detail = FastRegistration { iova, address, length, key, access, reserved: 0 };
                set_detail(&mut wqe, &detail);
            }
        }
        Ok(wqe)
    }

    pub(super) fn hold(&self) -> Posted {
        let binding = match self.operation {
            Operation::Register { fast, range, .. } => range.region.map(|region| fast.bind(region)),
            _ => None,
        };
        Posted { id: self.id, binding, regions: self.local.regions() }
    }
}

fn set_detail<T: IntoBytes + Immutable>(wqe: &mut SendWqe, detail: &T) {
    wqe.detail.as_mut_bytes()[..size_of::<T>()].copy_from_slice(detail.as_bytes());
}

fn invalid<T>(problem: &str) -> Result<T> {
    Err(Error::Invalid(problem.into()))
}
