//! Memory fences. Each one also stops the compiler from moving accesses across it.
//!
//! They order ordinary memory as other CPUs see it, in this process or another.

use core::sync::atomic::{Ordering, fence};

/// Orders earlier loads before later loads and stores: an acquire fence.
#[inline(always)]
pub fn load() {
    fence(Ordering::Acquire);
}

/// Orders earlier loads and stores before later stores: a release fence.
#[inline(always)]
pub fn store() {
    fence(Ordering::Release);
}

/// Orders all earlier loads and stores before all later ones.
#[inline(always)]
pub fn full() {
    fence(Ordering::SeqCst);
}
