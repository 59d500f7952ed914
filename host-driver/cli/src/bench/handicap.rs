//! Worse ways to run QP1, which `bench connect` measures beside the real one.
//!
//! Firmware has no mode without reservation. To do without it, the host posts each try of a request
//! as an unsolicited MAD and keeps the timers itself, as Linux does. A reply then takes any free
//! slot, and the connection manager matches it and cancels the request.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferronic::cm_transport::{Awaits, Event, Mad, Outcome, Qp1, Request, Transport};
use ferronic::{Card, ConnectionManager, MadAgent, Result, Route};

use crate::flags;

#[derive(clap::Args, Clone, Copy, Default, PartialEq)]
pub struct Handicap {
    /// How long each host takes to post a receive slot again, such as 1ms
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    repost_delay: Option<Duration>,
    /// What protects replies. All but the default are there only to be compared with it
    #[arg(long, value_name = "KIND", ignore_case = true, default_value = "reserve")]
    pub flow_control: FlowControl,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FlowControl {
    /// Firmware holds a slot for each reply
    #[default]
    Reserve,
    /// Requests in flight are counted, as in Linux 6.17, and no slot is held
    Count,
    /// Everything is sent at once
    None,
}

impl Handicap {
    /// A card's connection manager, and the count of the messages that the host repeats for it.
    pub fn manager(self, card: &Card, slots: usize) -> Result<(ConnectionManager, Arc<AtomicU64>)> {
        let mut agent = MadAgent::new(card, slots)?;
        agent.set_repost_delay(self.repost_delay.unwrap_or_default());
        let (qp1, repeats) = (Qp1::new(agent), Arc::default());
        let limit = match self.flow_control {
            FlowControl::Reserve => {
                return Ok((ConnectionManager::with_transport(card, qp1)?, repeats));
            }
            FlowControl::Count => slots / 4,
            FlowControl::None => usize::MAX,
        };
        let unreserved = Unreserved {
            qp1,
            limit,
            counted: 0,
            waiting: VecDeque::new(),
            in_flight: BTreeMap::new(),
            timers: BTreeSet::new(),
            repeats: Arc::clone(&repeats),
        };
        Ok((ConnectionManager::with_transport(card, unreserved)?, repeats))
    }
}

/// A transport whose requests hold no slot.
struct Unreserved {
    qp1: Qp1,
    /// The most requests in flight, besides REPs.
    limit: usize,
    counted: usize,
    /// The requests that the limit holds back.
    waiting: VecDeque<Request>,
    /// Each request that has been sent, with the end of its try.
    in_flight: BTreeMap<u32, (Request, Duration)>,
    timers: BTreeSet<(Duration, u32)>,
    repeats: Arc<AtomicU64>,
}

impl Transport for Unreserved {
    fn send(&mut self, route: &Route, mad: &Mad) -> Result<()> {
        self.qp1.send(route, mad)
    }

    fn request(&mut self, request: &Request) -> Result<()> {
        if !is_counted(request) {
            return self.transmit(*request);
        }
        self.waiting.push_back(*request);
        self.transmit_waiting()
    }

    fn cancel(&mut self, id: u32) -> Result<()> {
        if self.take_in_flight(id).is_none() {
            self.waiting.retain(|request| request.id != id);
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<Event>> {
        let now = self.agent().card().now();
        while let Some(&(_, id)) = self.timers.first().filter(|(end, _)| *end <= now) {
            let mut request = self.take_in_flight(id).expect("each timer has a request");
            if request.retries == 0 {
                return Ok(Some(Event::Ended(id, Outcome::TimedOut)));
            }
            request.retries -= 1;
            self.repeats.fetch_add(1, Ordering::Relaxed);
            self.transmit(request)?;
        }
        self.transmit_waiting()?;
        self.qp1.poll()
    }

    fn deadline(&self) -> Duration {
        self.qp1.deadline().min(self.timers.first().map_or(Duration::MAX, |(end, _)| *end))
    }

    fn agent(&self) -> &MadAgent {
        self.qp1.agent()
    }
}

impl Unreserved {
    fn transmit_waiting(&mut self) -> Result<()> {
        while self.counted < self.limit
            && let Some(request) = self.waiting.pop_front()
        {
            self.transmit(request)?;
        }
        Ok(())
    }

    fn transmit(&mut self, request: Request) -> Result<()> {
        let end = self.agent().card().now().saturating_add(request.timeout);
        self.counted += usize::from(is_counted(&request));
        self.in_flight.insert(request.id, (request, end));
        self.timers.insert((end, request.id));
        self.qp1.send(&request.route, &request.mad)
    }

    fn take_in_flight(&mut self, id: u32) -> Option<Request> {
        let (request, end) = self.in_flight.remove(&id)?;
        self.timers.remove(&(end, id));
        self.counted -= usize::from(is_counted(&request));
        Some(request)
    }
}

/// Linux sends any number of REPs, or two hosts that connect to each other would deadlock.
fn is_counted(request: &Request) -> bool {
    request.awaits != Awaits::ReadyToUse
}
