//! Logging refused accesses.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ucx_ucs::Error;

use super::RkeyDesc;

/// Logs ever more rarely, since one wrong rkey can be used millions of times.
#[derive(Debug)]
pub(crate) struct RefusalLog(AtomicU64);

impl RefusalLog {
    pub(crate) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// `region` describes the memory, if it is still mapped.
    #[cold]
    pub(crate) fn report(
        &self,
        what: &str,
        address: u64,
        len: usize,
        error: Error,
        region: impl FnOnce() -> Option<RkeyDesc>,
    ) {
        let count = self.0.fetch_add(1, Relaxed) + 1;
        if count > 8 && !count.is_power_of_two() {
            return;
        }
        let why = match (region(), error) {
            (None, _) => {
                "its rkey is of memory that was unmapped, or of another process".to_owned()
            }
            (Some(RkeyDesc { start, len, .. }), Error::InvalidAddr) => {
                format!("its rkey covers only {len} bytes at {start:#x}")
            }
            (_, Error::Rejected) => "the memory was mapped without that right".to_owned(),
            _ => error.to_string(),
        };
        tracing::warn!("refusing {what} of {len} bytes at {address:#x}: {why} (refusal {count})");
    }
}
