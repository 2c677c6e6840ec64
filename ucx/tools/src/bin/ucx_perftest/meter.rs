//! Timing the iterations.

use std::io;

use ucx_arch::clock::{ticks, ticks_per_second};

use crate::options::Plan;
use crate::report::{Report, Row};

/// The percentile is over this many of the latest iterations, few enough to stay in cache.
const SAMPLES: usize = 2048;

#[derive(Clone, Copy, Default)]
struct Mark {
    ticks: u64,
    iterations: u64,
}

pub struct Meter {
    report: Report,
    /// Two in a ping-pong, whose latency is half the round trip.
    messages_per_iteration: f64,
    message_size: f64,
    ticks_per_second: u64,
    samples: Box<[u64; SAMPLES]>,
    started: Mark,
    /// Where the current one-second interval began.
    interval: Mark,
    /// Where the one before it began.
    previous_interval: Mark,
    latest: Mark,
}

impl Meter {
    pub fn new(plan: &Plan, messages_per_iteration: u8, report: Report) -> Self {
        Self {
            report,
            messages_per_iteration: messages_per_iteration.into(),
            message_size: plan.message_size() as f64,
            ticks_per_second: ticks_per_second(),
            samples: Box::new([0; SAMPLES]),
            started: Mark::default(),
            interval: Mark::default(),
            previous_interval: Mark::default(),
            latest: Mark::default(),
        }
    }

    pub fn start(&mut self) {
        self.latest = Mark {
            ticks: ticks(),
            iterations: 0,
        };
        (self.started, self.interval, self.previous_interval) =
            (self.latest, self.latest, self.latest);
    }

    /// Ends an iteration, and prints a row each second.
    #[inline]
    pub fn lap(&mut self) -> io::Result<()> {
        self.lap_at(ticks())
    }

    #[inline]
    fn lap_at(&mut self, now: u64) -> io::Result<()> {
        let Mark {
            ticks: before,
            iterations,
        } = self.latest;
        self.samples[iterations as usize % SAMPLES] = now.saturating_sub(before);
        self.latest = Mark {
            ticks: now,
            iterations: iterations + 1,
        };
        if now.saturating_sub(self.interval.ticks) >= self.ticks_per_second {
            self.end_interval()?;
        }
        Ok(())
    }

    #[cold]
    fn end_interval(&mut self) -> io::Result<()> {
        self.previous_interval = std::mem::replace(&mut self.interval, self.latest);
        self.report.print_progress(|| self.row())
    }

    pub fn stop(&mut self) {
        self.latest.ticks = ticks();
    }

    pub fn print_result(&self) -> io::Result<()> {
        self.report.print_final(&self.row())
    }

    fn row(&self) -> Row {
        let seconds_per_message = |ticks: u64, iterations: u64| {
            let seconds = ticks.max(1) as f64 / self.ticks_per_second as f64;
            seconds / (iterations as f64 * self.messages_per_iteration)
        };
        let since = |mark: Mark| {
            let ticks = self.latest.ticks.saturating_sub(mark.ticks);
            seconds_per_message(ticks, self.latest.iterations - mark.iterations)
        };
        let interval_is_empty = self.interval.iterations == self.latest.iterations;
        let recent = if interval_is_empty {
            self.previous_interval
        } else {
            self.interval
        };
        let seconds = [since(recent), since(self.started)];

        let mut samples = self.samples[..SAMPLES.min(self.latest.iterations as usize)].to_vec();
        let rank = (self.report.percentile() / 100.0 * samples.len() as f64).ceil() as usize;
        let (_, &mut sample, _) = samples.select_nth_unstable(rank.saturating_sub(1));
        Row {
            iterations: self.latest.iterations,
            percentile_usec: seconds_per_message(sample, 1) * 1e6,
            usec: seconds.map(|s| s * 1e6),
            megabytes_per_second: seconds.map(|s| self.message_size / s / f64::from(1 << 20)),
            messages_per_second: seconds.map(f64::recip),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Format;

    #[test]
    fn figures_follow_from_the_clock() {
        let plan = Plan::decode("-t tag_lat -s 1M").unwrap();
        let format = Format {
            percentile: 50.0,
            grouped: false,
            final_only: true,
            csv: false,
        };
        let mut meter = Meter::new(&plan, 2, Report::new(format));
        meter.ticks_per_second = 1000;
        // Round trips of 100, 100, 800 and then, in a new interval, 250 ms.
        for now in [100, 200, 1000, 1250] {
            meter.lap_at(now).unwrap();
        }
        let row = meter.row();
        assert_eq!(row.iterations, 4);
        assert_eq!(row.percentile_usec, 50_000.0);
        assert_eq!(row.usec, [125_000.0, 156_250.0]);
        assert_eq!(row.megabytes_per_second, [8.0, 6.4]);
        assert_eq!(row.messages_per_second, [8.0, 6.4]);
    }
}
