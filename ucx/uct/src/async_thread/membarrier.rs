//! `membarrier`, by which the async thread pays for both sides of a fence.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};

use rustix::thread::{MembarrierCommand, MembarrierQuery, membarrier, membarrier_query};

use super::bias::Barrier;

static WORKS: LazyLock<AtomicBool> =
    LazyLock::new(|| (membarrier_query().contains(MembarrierQuery::PRIVATE_EXPEDITED)).into());

/// Comes before the first heavy barrier. It takes milliseconds once the process has a second thread.
pub(super) fn register() {
    // A failure shows at the first barrier.
    let _ = membarrier(MembarrierCommand::RegisterPrivateExpedited);
}

impl Barrier for AtomicU64 {
    #[inline(always)]
    fn light() {
        compiler_fence(SeqCst);
    }

    fn heavy() -> bool {
        let done = membarrier(MembarrierCommand::PrivateExpedited);
        done.inspect_err(|_| WORKS.store(false, Relaxed)).is_ok()
    }

    /// Doing without it also turns off the inline attempts, which would not be logged.
    fn has_heavy() -> bool {
        WORKS.load(Relaxed) && !ucx_ucs::diagnostics::follows_requests()
    }
}
