//! Bindings to the system's libibverbs, which is opened at run time.
#![cfg(feature = "rdma-core")]
#![allow(unsafe_code)]

use std::ffi::CStr;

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

/// Opens the library, or says why that failed.
///
/// # Safety
/// No other thread may use the library's table meanwhile.
pub unsafe fn open() -> Result<(), String> {
    // SAFETY: the caller has the table to itself.
    let complaint = unsafe { ucx_open_verbs() };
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
