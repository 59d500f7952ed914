//! The settings of queue pairs and their connections.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use ferronic_bindings::host::command::{Access, Transport};
use ferronic_bindings::host::limits::{MAX_ETHERNET_FRAME, MAX_READS, NARROW_INLINE, NARROW_SGES};

use crate::congestion::Selection;
use crate::{Card, CongestionControl, Error, Result};

/// The lengths of the frames of [an Ethernet queue pair](QpOptions::ethernet), from a bare header on.
pub const FRAME_BYTES: RangeInclusive<usize> = 14..=MAX_ETHERNET_FRAME as usize;

/// A path MTU: the most payload in one packet. The default is 4096; a network of 1500-byte frames
/// needs 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mtu {
    log: u8,
}

impl Mtu {
    /// Takes 256, 512, 1024, 2048 or 4096.
    pub fn new(bytes: usize) -> Result<Self> {
        if bytes.is_power_of_two() && (256..=4096).contains(&bytes) {
            Ok(Self { log: bytes.ilog2() as u8 })
        } else {
            Err(Self::refuse(bytes))
        }
    }

    /// The most payload bytes in one packet.
    pub fn bytes(self) -> usize {
        1 << self.log
    }

    pub(crate) fn log(self) -> u8 {
        self.log
    }

    /// The MTU's number in CM messages, from 1 to 5.
    pub(crate) fn code(self) -> u8 {
        self.log - 7
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        (1..=5).contains(&code).then(|| Self { log: code + 7 })
    }

    fn refuse(given: impl fmt::Display) -> Error {
        Error::Invalid(format!(
            "the path MTU must be 256, 512, 1024, 2048 or 4096, not {given}; \
             a 1500-byte network needs 1024"
        ))
    }
}

impl Default for Mtu {
    fn default() -> Self {
        Self { log: 12 }
    }
}

impl FromStr for Mtu {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::new(text.parse().map_err(|_| Self::refuse(text))?)
    }
}

impl fmt::Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().fmt(f)
    }
}

/// The shape of a queue pair. The default is a reliable connection with queues of 128, which
/// serves every remote operation that a region allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct QpOptions {
    pub(super) send_depth: usize,
    pub(super) receive_depth: usize,
    pub(super) send_slices: usize,
    pub(super) receive_slices: usize,
    pub(super) inline_bytes: usize,
    pub(super) access: Access,
    pub(super) transport: Transport,
    pub(super) qkey: u32,
    pub(super) starts_in_reset: bool,
}

impl Default for QpOptions {
    fn default() -> Self {
        let access = Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC;
        Self {
            send_depth: 128,
            receive_depth: 128,
            send_slices: NARROW_SGES as usize,
            receive_slices: NARROW_SGES as usize,
            inline_bytes: NARROW_INLINE as usize,
            access,
            transport: Transport::Rc,
            qkey: 0,
            starts_in_reset: false,
        }
    }
}

impl QpOptions {
    /// How many requests the send queue holds.
    pub fn send_depth(self, send_depth: usize) -> Self {
        Self { send_depth, ..self }
    }

    /// How many requests the receive queue holds.
    pub fn receive_depth(self, receive_depth: usize) -> Self {
        Self { receive_depth, ..self }
    }

    /// How many slices a send request may have, up to 8. More than the default of 4 make the send queue
    /// *wide*: its WQEs have twice the size, so the card fetches and caches half as many at a time.
    pub fn send_slices(self, send_slices: usize) -> Self {
        Self { send_slices, ..self }
    }

    /// Likewise for the receive queue.
    pub fn receive_slices(self, receive_slices: usize) -> Self {
        Self { receive_slices, ..self }
    }

    /// How many bytes a request may carry inline, up to 240. More than the default of 64 make the send
    /// queue wide too.
    pub fn inline_bytes(self, inline_bytes: usize) -> Self {
        Self { inline_bytes, ..self }
    }

    /// The remote operations that it serves.
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// Makes it an unreliable connection (UC), which has SENDs and WRITEs and no acknowledgements. A message
    /// that loses a packet, or finds no receive, is dropped and its sender never knows.
    ///
    /// Connect it with [`ready_to_receive`](crate::QueuePair::ready_to_receive) and
    /// [`ready_to_send`](crate::QueuePair::ready_to_send), of whose options only the MTU and the type of
    /// service count.
    pub fn unreliable(self) -> Self {
        Self { transport: Transport::Uc, qkey: 0, ..self }
    }

    /// Makes it an unreliable datagram queue pair that accepts `qkey`.
    pub fn datagram(self, qkey: u32) -> Self {
        Self { transport: Transport::Ud, qkey, ..self }
    }

    /// Makes it the card's Ethernet queue pair, which carries the frames that are not RoCE. A card
    /// has one at most: a second is [`Error::Unusable`], which names the process that has the first.
    ///
    /// Each SEND and each receive is one whole frame of [`FRAME_BYTES`], without its FCS or the
    /// card's VLAN tag. While the card has an address, the queue pair gets all frames for the card's
    /// MAC address or for a group, pings included. The card keeps only RoCE and ARP requests for its
    /// own address.
    ///
    /// A frame that finds no receive is dropped, and one that is too long fails only its receive. A
    /// SEND that fails stops the send queue until [`resume`](crate::QueuePair::resume).
    ///
    /// ```
    /// use ferronic::{Access, Card, FRAME_BYTES, QpOptions, ReceiveRequest, Result};
    /// use std::time::Duration;
    ///
    /// fn next_frame(card: &Card) -> Result<Vec<u8>> {
    ///     let (pd, cq) = (card.alloc_pd()?, card.create_cq(16)?);
    ///     let buffer = pd.alloc_region(*FRAME_BYTES.end(), Access::LOCAL_WRITE)?;
    ///     let qp = pd.create_qp(&cq, &cq, &QpOptions::default().ethernet())?;
    ///     qp.post_receive(ReceiveRequest::new(0, &buffer))?;
    ///     qp.ready_for_frames()?;
    ///     let length = cq.sleep(Duration::from_secs(10))?.ok()?.length;
    ///     Ok(buffer.to_vec(..length))
    /// }
    /// ```
    pub fn ethernet(self) -> Self {
        Self { transport: Transport::Ethernet, qkey: 0, ..self }
    }

    /// Makes it QP1, with queues of these depths.
    pub(crate) fn management(send_depth: usize, receive_depth: usize) -> Self {
        Self { transport: Transport::Management, send_depth, receive_depth, ..Self::default() }
            .in_reset()
    }

    /// Leaves the new queue pair in the reset state, as `ibv_create_qp` does.
    pub fn in_reset(self) -> Self {
        Self { starts_in_reset: true, ..self }
    }
}

/// How a reliable connection behaves. The defaults are Linux's, but for a shorter RNR wait.
///
/// When accepting, the peer's request decides the MTU, the ACK timeout, the retry count and the
/// handshake's timers. A request for a larger MTU than this one is rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ConnectOptions {
    pub(crate) mtu: Mtu,
    pub(crate) ack_timeout: u8,
    pub(crate) retry_count: u8,
    pub(crate) rnr_retry: u8,
    pub(crate) rnr_timer: u8,
    pub(crate) initiator_depth: u8,
    pub(crate) responder_resources: u8,
    pub(crate) handshake_timeout: u8,
    pub(crate) handshake_retries: u8,
    pub(crate) type_of_service: Option<u8>,
    pub(crate) congestion_control: Option<CongestionControl>,
    pub(crate) source_port: u16,
    pub(crate) flow_control: bool,
    pub(crate) srq: bool,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            mtu: Mtu::default(),
            ack_timeout: 17,
            retry_count: 7,
            rnr_retry: 7,
            rnr_timer: 12,
            initiator_depth: MAX_READS as u8,
            responder_resources: MAX_READS as u8,
            handshake_timeout: 20,
            handshake_retries: 15,
            type_of_service: None,
            congestion_control: None,
            source_port: 0,
            flow_control: false,
            srq: false,
        }
    }
}

impl ConnectOptions {
    /// The path MTU.
    pub fn mtu(self, mtu: Mtu) -> Self {
        Self { mtu, ..self }
    }

    /// How long a packet may go unacknowledged before it is sent again: 537 ms by default. It is
    /// rounded up to 4.096 µs times a power of two. [`Duration::MAX`] turns the timer off.
    pub fn ack_timeout(self, timeout: Duration) -> Self {
        Self { ack_timeout: if timeout == Duration::MAX { 0 } else { code_of(timeout) }, ..self }
    }

    /// Retries after a timeout or a lost packet, from 0 to the default of 7.
    pub fn retry_count(self, retry_count: u8) -> Self {
        Self { retry_count, ..self }
    }

    /// Retries when no receive is posted, from 0 to 6. The default, 7, is no limit. Through the
    /// connection manager it binds the *peer's* sends, as in Linux.
    pub fn rnr_retry(self, rnr_retry: u8) -> Self {
        Self { rnr_retry, ..self }
    }

    /// How long the peer must wait when we have no receive posted, as InfiniBand's code: 1 is
    /// 10 µs, the default of 12 is 640 µs, 31 is 492 ms, and 0 is 655 ms.
    pub fn rnr_timer(self, code: u8) -> Self {
        Self { rnr_timer: code, ..self }
    }

    /// READs and atomics that we may have in flight, from 0 to the default of 16.
    pub fn initiator_depth(self, initiator_depth: u8) -> Self {
        Self { initiator_depth, ..self }
    }

    /// READs and atomics that the peer may have in flight, from 0 to the default of 16.
    pub fn responder_resources(self, responder_resources: u8) -> Self {
        Self { responder_resources, ..self }
    }

    /// How long each message of the handshake waits for its answer: 4.3 s by default. It is rounded
    /// like the ACK timeout.
    pub fn handshake_timeout(self, timeout: Duration) -> Self {
        Self { handshake_timeout: code_of(timeout), ..self }
    }

    /// How often each message of the handshake is repeated, from 0 to the default of 15.
    pub fn handshake_retries(self, handshake_retries: u8) -> Self {
        Self { handshake_retries, ..self }
    }

    /// The IP type of service of our packets, in place of
    /// [the card's](crate::Card::set_type_of_service), the route's or the connecting peer's.
    pub fn type_of_service(self, type_of_service: u8) -> Self {
        Self { type_of_service: Some(type_of_service), ..self }
    }

    /// The congestion control of what we send, in place of
    /// [the card's](crate::Card::set_congestion_control). Each side chooses its own.
    pub fn congestion_control(self, choice: CongestionControl) -> Self {
        Self { congestion_control: Some(choice), ..self }
    }

    /// Our port, as a request names it. With the default of 0, each request has a random one.
    pub fn source_port(self, source_port: u16) -> Self {
        Self { source_port, ..self }
    }

    /// Tells the peer's program that we have end-to-end flow control. The card ignores it.
    pub fn flow_control(self, flow_control: bool) -> Self {
        Self { flow_control, ..self }
    }

    /// Tells the peer's program that our queue pair has a shared receive queue. The card ignores it.
    pub fn srq(self, srq: bool) -> Self {
        Self { srq, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let limits = [
            ("retry count", self.retry_count, 7),
            ("RNR retry count", self.rnr_retry, 7),
            ("RNR timer code", self.rnr_timer, 31),
            ("initiator depth", self.initiator_depth, MAX_READS as u8),
            ("number of responder resources", self.responder_resources, MAX_READS as u8),
            ("number of handshake retries", self.handshake_retries, 15),
        ];
        match limits.into_iter().find(|(_, value, most)| value > most) {
            Some((name, value, most)) => {
                Err(Error::Invalid(format!("the {name} can be at most {most}, not {value}")))
            }
            None => Ok(()),
        }
    }
}

impl Card {
    /// What a connection with these options gets. `None` is the firmware's default.
    pub(crate) fn congestion_of(&self, options: &ConnectOptions) -> Result<Option<Selection>> {
        match &options.congestion_control {
            Some(choice) => Selection::new(&self.congestion_algorithms()?, choice),
            None => Ok(self.network().congestion),
        }
    }

    /// Refuses options with which this card could not connect.
    pub(crate) fn check_options(&self, options: &ConnectOptions) -> Result<()> {
        options.check()?;
        self.congestion_of(options).map(drop)
    }
}

/// The time that a 5-bit code stands for.
pub(crate) fn time_of_code(code: u8) -> Duration {
    Duration::from_nanos(4096 << (code & 31))
}

fn code_of(time: Duration) -> u8 {
    (1..31).find(|&code| time_of_code(code) >= time).unwrap_or(31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_round_up_to_a_code() {
        let code = |timeout| ConnectOptions::default().ack_timeout(timeout).ack_timeout;
        assert_eq!(code(Duration::ZERO), 1);
        assert_eq!(code(Duration::from_micros(65)), 4);
        assert_eq!(code(Duration::from_micros(66)), 5);
        assert_eq!(code(Duration::from_millis(536)), 17);
        assert_eq!(code(Duration::from_secs(1 << 20)), 31);
        assert_eq!(code(Duration::MAX), 0);
    }

    #[test]
    fn only_the_five_mtus_exist() {
        let valid: Vec<_> = (0..10_000).filter_map(|bytes| Mtu::new(bytes).ok()).collect();
        assert_eq!(valid.iter().map(|mtu| mtu.code()).collect::<Vec<_>>(), [1, 2, 3, 4, 5]);
        assert_eq!((0..=255).filter_map(Mtu::from_code).collect::<Vec<_>>(), valid);
        assert!("1500".parse::<Mtu>().unwrap_err().to_string().contains("needs 1024"));
    }
}
