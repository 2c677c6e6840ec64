//! How shared memory is set up.

use ucx_ucs::config::Config;

use super::{DIRECT_NAME, RING_CAPACITY};
use crate::sys::cross_memory;

/// The part of the configuration that concerns shared memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) direct_reads: bool,
    /// The length from which both sides share a direct read.
    pub(crate) split_from: usize,
    /// How much of their rings all of a worker's links may use together.
    pub(super) ring_budget: usize,
    pub(super) allow_ptrace: bool,
}

impl Settings {
    pub(crate) fn new(config: &Config) -> Self {
        let automatic = if cross_memory::under_valgrind() {
            usize::MAX
        } else {
            32 * 1024
        };
        Self {
            direct_reads: config.tls.allows(DIRECT_NAME) && config.modules.allows(DIRECT_NAME),
            split_from: config.cma_split_thresh.or(automatic),
            ring_budget: config.shm_ring_budget.or(6 * RING_CAPACITY),
            allow_ptrace: config.cma_allow_ptrace,
        }
    }
}
