//! The ages of things that wait, at the price of one copied word each.

use std::sync::LazyLock;
use std::time::Instant;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A time in milliseconds, which wraps around after 49 days.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stamp(u32);

impl Stamp {
    pub(crate) fn of(time: Instant) -> Self {
        Self(time.saturating_duration_since(*EPOCH).as_millis() as u32)
    }

    pub(crate) fn seconds_before(self, now: Self) -> f64 {
        f64::from(now.0.wrapping_sub(self.0)) / 1000.0
    }
}
