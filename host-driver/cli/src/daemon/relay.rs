//! Moves frames between a TAP interface and a card's Ethernet QP.
//!
//! Each direction has a ring of buffers, and one doorbell for all that a step finds. While the send
//! ring is full the TAP is left unread, so that the kernel's own queue takes the excess.

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use ferronic::{
    Access, Card, CompletionQueue, FRAME_BYTES, MemoryRegion, QpOptions, QueuePair, ReceiveRequest,
    SendRequest, WcStatus,
};

use super::arp;
use super::tap::Tap;

const SENDS: usize = 64;
/// Two milliseconds of frames, at the most that the card lets through.
const RECEIVES: usize = 512;
const BUFFER: usize = *FRAME_BYTES.end();
/// A frame less its header.
const MAX_MTU: usize = BUFFER - *FRAME_BYTES.start();

pub struct Relay {
    tap: Tap,
    /// The card's MAC and IP addresses.
    addresses: ([u8; 6], Ipv4Addr),
    qp: QueuePair,
    cq: CompletionQueue,
    outgoing: MemoryRegion,
    incoming: MemoryRegion,
    /// Sends complete in order, so while the queue has room this buffer is free.
    next_send: usize,
    has_warned: bool,
}

impl Relay {
    pub fn new(card: &Card, tap: Tap) -> Result<Self> {
        let (pd, cq) = (card.alloc_pd()?, card.create_cq(SENDS + RECEIVES)?);
        let options = QpOptions::default().ethernet().send_depth(SENDS).receive_depth(RECEIVES);
        let relay = Self {
            outgoing: pd.alloc_region(SENDS * BUFFER, Access::NONE)?,
            incoming: pd.alloc_region(RECEIVES * BUFFER, Access::LOCAL_WRITE)?,
            qp: pd.create_qp(&cq, &cq, &options)?,
            cq,
            tap,
            addresses: (card.info().mac, card.address()?),
            next_send: 0,
            has_warned: false,
        };
        relay.post_receives(0..RECEIVES)?;
        relay.qp.ready_for_frames()?;
        Ok(relay)
    }

    pub fn tap(&mut self) -> &mut Tap {
        &mut self.tap
    }

    /// What must end a sleep, besides the card's completions.
    pub fn awaited_file(&self) -> Option<BorrowedFd<'_>> {
        (self.qp.send_room() > 0).then(|| self.tap.as_fd())
    }

    /// Moves at most a ring of frames each way, without blocking.
    pub fn step(&mut self) -> Result<()> {
        self.pass_to_host()?;
        self.pass_to_card()
    }

    fn pass_to_host(&self) -> Result<()> {
        let (mut completions, mut emptied, mut frame) = (Vec::new(), Vec::new(), [0; BUFFER]);
        self.cq.poll_batch(&mut completions, SENDS + RECEIVES)?;
        for completion in completions {
            let place = completion.id as usize;
            // A frame that is too long costs only its own receive.
            if completion.is_receive() && completion.status == WcStatus::LocLenErr {
                emptied.push(place);
                continue;
            }
            completion
                .ok()
                .with_context(|| format!("the card has stopped serving {}", self.tap.name()))?;
            if completion.is_receive() {
                let frame = &mut frame[..completion.length.min(BUFFER)];
                self.incoming.read(place * BUFFER, frame);
                self.tap.deliver(frame)?;
                emptied.push(place);
            }
        }
        self.post_receives(emptied)
    }

    fn pass_to_card(&mut self) -> Result<()> {
        // The extra byte tells a frame that fits from one that was cut.
        let (mut sends, mut buffer) = (Vec::new(), [0; BUFFER + 1]);
        for _ in 0..self.qp.send_room() {
            let Some(frame) = self.tap.receive(&mut buffer)? else { break };
            if !arp::confine(frame, self.addresses, |ip| self.tap.has_address(ip))? {
                continue;
            }
            if FRAME_BYTES.contains(&frame.len()) {
                let start = self.next_send * BUFFER;
                self.next_send = (self.next_send + 1) % SENDS;
                self.outgoing.write(start, frame);
                let data = self.outgoing.slice(start..start + frame.len());
                sends.push(SendRequest::send(data).signaled(false));
            } else if frame.len() > BUFFER && !std::mem::replace(&mut self.has_warned, true) {
                let name = self.tap.name();
                log::warn!(
                    "dropping frames of {name} that are too long; its MTU can be {MAX_MTU} at most"
                );
            }
        }
        if let Some(last) = sends.last_mut() {
            *last = last.signaled(true);
        }
        Ok(self.qp.post_sends(&sends)?)
    }

    fn post_receives(&self, places: impl IntoIterator<Item = usize>) -> Result<()> {
        let request = |place: usize| {
            let start = place * BUFFER;
            ReceiveRequest::new(place as u64, self.incoming.slice(start..start + BUFFER))
        };
        Ok(self.qp.post_receives(&Vec::from_iter(places.into_iter().map(request)))?)
    }
}
