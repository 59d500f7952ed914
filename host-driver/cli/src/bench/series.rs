//! Each sender's goodput and the receiver's queue, interval by interval.

use std::io::{self, Write};
use std::time::Duration;

/// Unless the user chooses, intervals start this short, and double so that there are few enough
/// for each to hold many packets.
const SHORTEST: Duration = Duration::from_micros(10);
const MOST_AUTOMATIC: usize = 256;
/// Chosen intervals double too in the end, so that memory does not grow with a long run.
const MOST_CHOSEN: usize = 1 << 18;

#[derive(Clone)]
pub struct Series {
    /// Each sender's bytes so far.
    totals: Vec<u64>,
    width: Duration,
    most: usize,
    intervals: Vec<Interval>,
    /// The queue as last seen, which stands for an interval in which nothing leaves it.
    queue: usize,
    end: Duration,
}

#[derive(Clone)]
struct Interval {
    bytes: Vec<u64>,
    longest_queue: usize,
}

/// What happened in one interval.
pub struct Sample {
    /// The interval's end.
    pub time: Duration,
    pub longest_queue: usize,
    pub gbit_per_s: Vec<f64>,
}

impl Series {
    pub fn new(senders: usize, width: Option<Duration>) -> Self {
        let (width, most) = width.map_or((SHORTEST, MOST_AUTOMATIC), |width| (width, MOST_CHOSEN));
        let (totals, intervals) = (vec![0; senders], Vec::new());
        Self { totals, width, most, intervals, queue: 0, end: Duration::ZERO }
    }

    pub fn note_payload(&mut self, time: Duration, sender: usize, bytes: usize) {
        self.totals[sender] += bytes as u64;
        self.interval(time).bytes[sender] += bytes as u64;
    }

    pub fn note_queue(&mut self, time: Duration, bytes: usize) {
        let longest = &mut self.interval(time).longest_queue;
        *longest = bytes.max(*longest);
        self.queue = bytes;
    }

    /// Extends the series to `time`.
    pub fn reach(&mut self, time: Duration) {
        self.interval(time);
    }

    pub fn senders(&self) -> usize {
        self.totals.len()
    }

    /// Each sender's mean rate from the start until `time`, which is now.
    pub fn mean_rates(&self, time: Duration) -> Vec<f64> {
        rates(&self.totals, time)
    }

    /// The whole intervals. The last part of a run is left out, since few packets make a wild rate.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let samples = self.intervals.iter().zip(1..).map(|(interval, number)| Sample {
            time: self.width * number,
            longest_queue: interval.longest_queue,
            gbit_per_s: rates(&interval.bytes, self.width),
        });
        samples.take_while(|sample| sample.time <= self.end)
    }

    pub fn write_csv(&self, mut file: impl Write) -> io::Result<()> {
        write!(file, "time_us,queue_bytes")?;
        (1..=self.senders()).try_for_each(|sender| write!(file, ",sender{sender}_gbit_per_s"))?;
        for Sample { time, longest_queue, gbit_per_s } in self.samples() {
            write!(file, "\n{},{longest_queue}", time.as_nanos() as f64 / 1e3)?;
            gbit_per_s.iter().try_for_each(|rate| write!(file, ",{rate:.3}"))?;
        }
        writeln!(file)?;
        file.flush()
    }

    /// The interval that holds `time`, which never goes back.
    fn interval(&mut self, time: Duration) -> &mut Interval {
        self.end = time;
        while time >= self.width * self.most as u32 {
            self.width *= 2;
            self.intervals = self.intervals.chunks(2).map(Interval::joined).collect();
        }
        let index = (time.as_nanos() / self.width.as_nanos()) as usize;
        while self.intervals.len() <= index {
            let bytes = vec![0; self.senders()];
            self.intervals.push(Interval { bytes, longest_queue: self.queue });
        }
        &mut self.intervals[index]
    }
}

impl Interval {
    fn joined(parts: &[Self]) -> Self {
        let sum = |sender| parts.iter().map(|part: &Self| -> u64 { part.bytes[sender] }).sum();
        Self {
            bytes: (0..parts[0].bytes.len()).map(sum).collect(),
            longest_queue: parts.iter().map(|part| part.longest_queue).fold(0, usize::max),
        }
    }
}

fn rates(bytes: &[u64], time: Duration) -> Vec<f64> {
    bytes.iter().map(|&bytes| 8.0 * bytes as f64 / time.as_nanos().max(1) as f64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_double_in_a_long_run_and_keep_rates_and_peaks() {
        let mut series = Series::new(2, None);
        for micros in 0..10_000 {
            let time = Duration::from_micros(micros);
            series.note_payload(time, usize::from(micros >= 4000), 1000);
            series.note_queue(time, if micros == 50 { 7 } else { 1 });
        }
        series.reach(Duration::from_micros(10_010));
        let samples: Vec<_> = series.samples().collect();
        assert_eq!((samples.len(), samples[0].time), (250, Duration::from_micros(40)));
        for (index, sample) in samples.iter().enumerate() {
            assert_eq!(sample.gbit_per_s, if index < 100 { [8.0, 0.0] } else { [0.0, 8.0] });
            assert_eq!(sample.longest_queue, if index == 1 { 7 } else { 1 });
        }
    }
}
