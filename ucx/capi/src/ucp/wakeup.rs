//! Sleeping until a worker has work.

use std::ffi::{c_int, c_void};

use ucx_abi::*;

use crate::convert::{borrow, store};
use crate::result::status;
use std::os::fd::AsRawFd;

/// Gives the descriptor that becomes readable when an armed worker has work. It belongs to the
/// worker. This and the other wake-up calls need `UCP_FEATURE_WAKEUP`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_get_efd(worker: ucp_worker_h, fd: *mut c_int) -> ucs_status_t {
    status(|| unsafe {
        store(fd, borrow(worker)?.event_fd()?.as_raw_fd());
        Ok(())
    })
}

exports! {
    fn(worker: ucp_worker_h) -> ucs_status_t;

    /// Prepares to sleep on the worker's descriptor. `UCS_ERR_BUSY` means that you must progress
    /// first, and then arm again.
    ucp_worker_arm => status(|| borrow(worker)?.arm());
    /// Arms the worker and sleeps until it may have work. Progress it until it is idle first.
    ucp_worker_wait => status(|| borrow(worker)?.wait());
    /// Ends the current or the next sleep on the worker. Any thread may call it.
    ucp_worker_signal => status(|| borrow(worker)?.signal());
}

/// Pauses briefly in a loop that waits for `address` to change. The loop must also progress the
/// worker.
#[unsafe(no_mangle)]
pub extern "C" fn ucp_worker_wait_mem(_worker: ucp_worker_h, _address: *mut c_void) {
    ucx_arch::spin_hint();
}
