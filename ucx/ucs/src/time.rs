//! Pacing for work that is too slow to do on every progress call.

use std::time::{Duration, Instant};

use ucx_arch::clock;

/// Comes due about once a period, at the cost of one read of the CPU's counter for each question.
///
/// It learns the counter's rate from the intervals it has seen, so start-up calibrates nothing.
#[derive(Debug)]
pub struct Metronome {
    period: Duration,
    period_ticks: u64,
    last_ticks: u64,
    last_time: Instant,
}

impl Metronome {
    /// Starts a metronome that is due at once.
    pub fn new(period: Duration) -> Self {
        Self {
            period,
            period_ticks: 0,
            last_ticks: clock::ticks(),
            last_time: Instant::now(),
        }
    }

    /// Whether a period has passed since it last said so.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        // A counter that steps back, as after a migration, reads as a long interval: due.
        let ticks = clock::ticks().wrapping_sub(self.last_ticks);
        if ticks < self.period_ticks {
            return false;
        }
        self.restart(ticks);
        true
    }

    #[cold]
    fn restart(&mut self, ticks: u64) {
        let now = Instant::now();
        let nanos = (now - self.last_time).as_nanos().max(1);
        let estimate = u128::from(ticks) * self.period.as_nanos() / nanos;
        // One wild reading must not silence the metronome, so the period at most doubles.
        let ceiling = self.period_ticks.saturating_mul(2).max(1024);
        self.period_ticks = u64::try_from(estimate).map_or(ceiling, |ticks| ticks.min(ceiling));
        self.last_ticks = self.last_ticks.wrapping_add(ticks);
        self.last_time = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_due_after_each_pause_longer_than_the_period() {
        let mut metronome = Metronome::new(Duration::from_micros(100));
        for _ in 0..20 {
            assert!(metronome.is_due());
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    #[test]
    fn a_jump_of_the_counter_cannot_silence_it() {
        let mut metronome = Metronome::new(Duration::from_micros(100));
        metronome.restart(u64::MAX / 2);
        assert!(metronome.period_ticks <= 1024);
    }
}
