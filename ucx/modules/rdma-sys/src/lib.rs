//! Bindings to the system's libibverbs and librdmacm, which are opened at run time.
#![cfg(feature = "rdma-core")]
#![allow(unsafe_code)]

use std::ffi::{c_char, CStr};

pub use self::generated::*;

#[allow(
    warnings,
    missing_docs,
    unsafe_op_in_unsafe_fn,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/calls.rs"));
}

/// Opens libibverbs, or says why that failed.
///
/// # Safety
/// No other thread may use the library's table meanwhile.
pub unsafe fn open() -> Result<(), String> {
    // SAFETY: the caller has the table to itself.
    unsafe { outcome(ucx_open_verbs()) }
}

/// The same for librdmacm.
///
/// # Safety
/// As for [`open`].
#[cfg(feature = "rdmacm")]
pub unsafe fn open_manager() -> Result<(), String> {
    // SAFETY: the caller has the table to itself.
    unsafe { outcome(ucx_open_manager()) }
}

/// # Safety
/// `complaint` must be null, or this thread's last result of `dlerror`.
unsafe fn outcome(complaint: *const c_char) -> Result<(), String> {
    if complaint.is_null() {
        return Ok(());
    }
    // SAFETY: it is a string of the loader's, which lasts until this thread calls that again.
    let complaint = unsafe { CStr::from_ptr(complaint) };
    Err(complaint.to_string_lossy().into_owned())
}

/// Calls a function of the opened library: `call!(ucx_verbs.ibv_alloc_pd(context))`.
#[macro_export]
macro_rules! call {
    ($table:ident . $function:ident ($($argument:expr),* $(,)?)) => {
        ({ $crate::$table.$function }.expect("the library is open"))($($argument),*)
    };
}
