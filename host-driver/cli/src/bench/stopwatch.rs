//! Times the measured part of a benchmark, and gathers what the simulator saw of it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ferronic::QueuePair;
use ferronic_sim::{Recording, SwitchCounters};

use super::meter::Meter;
use super::rig::Rig;
use super::series::Series;

pub struct Stopwatch<'a> {
    rig: &'a Rig,
    started: Duration,
    wall: Instant,
    cycles: Option<u64>,
    latencies: Vec<Duration>,
    samples: usize,
    /// What the driver has spent on posting, and on polls that found something.
    pub host_time: Option<Duration>,
    second_began: Duration,
    random: fastrand::Rng,
    meter: Option<Arc<Mutex<Meter>>>,
    sender_rates: Option<Vec<f64>>,
}

pub struct Measurement {
    /// By the cards' clock.
    pub elapsed: Duration,
    pub wall: Duration,
    pub host_time: Option<Duration>,
    /// The datapath cycles that were simulated, in process.
    pub cycles: Option<u64>,
    /// At least one, shortest first.
    pub latencies: Vec<Duration>,
    /// When the second message began, or the only one. The first finds the caches cold.
    pub second_began: Duration,
    /// The client's and the server's, if they were recorded.
    pub recordings: Vec<Recording>,
    /// The messages or connections that ended.
    pub laps: u64,
    /// In process, as are the next two, which also need a stream.
    pub switch: Option<SwitchCounters>,
    /// Each sender's Gb/s, for as long as all of them had work.
    pub sender_rates: Option<Vec<f64>>,
    pub series: Option<Series>,
}

impl Rig {
    /// Starts the stopwatch, once set-up has left the cards and the links.
    pub fn start(&self) -> Stopwatch<'_> {
        if let Some(testbed) = &self.testbed {
            let limit = testbed.now() + Duration::from_millis(10);
            testbed.simulation().run_while_busy(limit);
            if self.records {
                (0..2).for_each(|card| testbed.simulation().start_recording(card));
            }
        }
        Stopwatch {
            rig: self,
            started: self.now(),
            wall: Instant::now(),
            cycles: self.cycles(),
            latencies: Vec::new(),
            samples: 0,
            host_time: None,
            second_began: self.now(),
            random: fastrand::Rng::with_seed(0),
            meter: None,
            sender_rates: None,
        }
    }

    fn cycles(&self) -> Option<u64> {
        self.testbed.as_ref().map(|testbed| testbed.simulation().cycles(0))
    }
}

impl Stopwatch<'_> {
    /// Latencies kept. Beyond that they are sampled evenly, so that memory does not grow.
    const KEPT: usize = 1 << 20;

    /// Notes that something which began at `began` has just ended.
    pub fn lap(&mut self, began: Duration) {
        let latency = self.rig.now() - began;
        self.samples += 1;
        if self.samples == 2 {
            self.second_began = began;
        }
        if self.samples <= Self::KEPT {
            self.latencies.push(latency);
        } else if let Some(kept) = self.latencies.get_mut(self.random.usize(..self.samples)) {
            *kept = latency;
        }
    }

    /// Has the simulated switch measure what these cards send from now on.
    pub fn meter(&mut self, senders: impl Iterator<Item = usize>) {
        let Some(testbed) = &self.rig.testbed else { return };
        let mut simulation = testbed.simulation();
        let senders: Vec<_> = senders.map(|card| simulation.card_port(card)).collect();
        let series = Series::new(senders.len(), self.rig.interval);
        let receiver = simulation.card_port(self.rig.receiver);
        let meter = Arc::new(Mutex::new(Meter::new(senders, receiver, self.started, series)));
        self.meter = Some(meter.clone());
        simulation.set_observer(move |departure| lock(&meter).observe(departure));
    }

    /// Fixes each sender's rate, the first time. Once one has finished, the others take its share.
    pub fn end_contest(&mut self) {
        if let (Some(meter), None) = (&self.meter, &self.sender_rates) {
            let elapsed = self.rig.now() - self.started;
            self.sender_rates = Some(lock(meter).series.mean_rates(elapsed));
        }
    }

    /// When a benchmark that may take this long must end.
    pub fn deadline(&self, time: Option<Duration>) -> Duration {
        time.map_or(Duration::MAX, |time| self.started + time)
    }

    /// Keeps what goes to these QPs out of the senders' goodput.
    pub fn ignore(&self, qps: &[QueuePair]) {
        if let Some(meter) = &self.meter {
            lock(meter).ignored = qps.iter().map(QueuePair::qpn).collect();
        }
    }

    /// Stops a benchmark that had a time limit, within which nothing need have ended.
    pub fn stop_in_time(self) -> Result<Measurement> {
        ensure!(self.samples > 0, "no message completed in that time; raise --time");
        Ok(self.stop())
    }

    pub fn stop(mut self) -> Measurement {
        self.end_contest();
        let Self { rig, host_time, mut latencies, second_began, sender_rates, .. } = self;
        let (elapsed, wall) = (rig.now() - self.started, self.wall.elapsed());
        latencies.sort_unstable();
        let mut series = self.meter.map(|meter| lock(&meter).series.clone());
        series.iter_mut().for_each(|series| series.reach(elapsed));
        let finish = |card| rig.testbed.as_ref()?.simulation().finish_recording(card);
        Measurement {
            elapsed,
            wall,
            host_time,
            cycles: rig.cycles().zip(self.cycles).map(|(after, before)| after - before),
            latencies,
            second_began,
            recordings: (0..2).filter_map(finish).collect(),
            laps: self.samples as u64,
            switch: rig.testbed.as_ref().map(|testbed| testbed.simulation().switch_counters()),
            sender_rates,
            series,
        }
    }
}

fn lock(meter: &Mutex<Meter>) -> MutexGuard<'_, Meter> {
    meter.lock().unwrap_or_else(PoisonError::into_inner)
}
