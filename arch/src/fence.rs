//! Memory fences. Each one also stops the compiler from moving accesses across it.
//!
//! The first three order ordinary memory as other CPUs see it, in this process or another. The
//! others reach devices and write-combining mappings as well.

use core::sync::atomic::{Ordering, fence};

use crate::backend;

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

/// Orders earlier loads before later ones when a device is the writer, as between reading a
/// completion and reading its data.
#[inline(always)]
pub fn bus_load() {
    backend::bus_load_fence();
}

/// Orders earlier stores before later ones as a device sees them, as between filling a descriptor
/// and ringing the doorbell.
#[inline(always)]
pub fn bus_store() {
    backend::bus_store_fence();
}

/// Sends stores that wait in the CPU's write-combining buffers on their way to the device.
#[inline(always)]
pub fn flush_write_combining() {
    backend::flush_write_combining();
}
