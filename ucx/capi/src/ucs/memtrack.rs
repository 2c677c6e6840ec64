//! Counting a client's allocations. The sums are logged at the `trace` level.

use std::ffi::{c_char, c_void};
use std::sync::Mutex;

use ucx_ucs::memtrack::Tracker;

use super::log::report;
use super::text::lossy;

static TRACKER: Mutex<Tracker> = Mutex::new(Tracker::EMPTY);

/// Counts an allocation under a name, unless it is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_memtrack_allocated(
    ptr: *mut c_void,
    size: usize,
    name: *const c_char,
) {
    if !ptr.is_null() {
        let name = unsafe { lossy(name) };
        let usage = TRACKER.lock().unwrap().allocated(ptr.addr(), size, &name);
        report!(trace, "{name}: allocated {ptr:p}, so {usage:?}");
    }
}

/// Stops counting an allocation.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_memtrack_releasing(ptr: *mut c_void) {
    let known = TRACKER.lock().unwrap().released(ptr.addr());
    if let Some((name, usage)) = known {
        report!(trace, "{name}: releasing {ptr:p}, so {usage:?}");
    }
}
