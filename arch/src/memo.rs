//! A number that is worked out when first needed, without a lock.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// Racing threads may each compute the value. The first to finish wins, so it never changes, and
/// a `fork` or a signal at any moment leaves nothing locked.
pub struct Memo(AtomicU64);

const UNSET: u64 = u64::MAX;

impl Memo {
    pub const fn new() -> Self {
        Self(AtomicU64::new(UNSET))
    }

    #[inline(always)]
    pub fn get_or(&self, compute: fn() -> u64) -> u64 {
        match self.0.load(Relaxed) {
            UNSET => self.fill(compute),
            value => value,
        }
    }

    /// Whether the value is known already and equals `value`.
    #[inline(always)]
    pub fn holds(&self, value: u64) -> bool {
        self.0.load(Relaxed) == value
    }

    #[cold]
    fn fill(&self, compute: fn() -> u64) -> u64 {
        let value = compute();
        let lost_to = self
            .0
            .compare_exchange(UNSET, value, Relaxed, Relaxed)
            .err();
        lost_to.unwrap_or(value)
    }
}
