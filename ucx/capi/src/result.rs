//! Turns results into what C functions return.
//!
//! The functions that take a closure do so only to let an export's body use `?`.

use ucx_abi::ucs_status_ptr_t;
use ucx_ucp::Outcome;
use ucx_ucs::Result;
pub(crate) use ucx_ucs::status::{status, status_of as code};

/// For a function that returns nothing, and so cannot report a bad argument.
#[inline(always)]
pub(crate) fn quietly(work: impl FnOnce() -> Result) {
    status(work);
}

/// For a function that returns a length or an error.
#[inline(always)]
pub(crate) fn length(work: impl FnOnce() -> Result<usize>) -> isize {
    work().map_or_else(|error| error.code().into(), |len| len as isize)
}

/// For a function that returns a pointer or an error.
#[inline(always)]
pub(crate) fn pointer(work: impl FnOnce() -> Result<ucs_status_ptr_t>) -> ucs_status_ptr_t {
    work().unwrap_or_else(|error| status_as_pointer(Err(error)))
}

#[inline(always)]
pub(crate) fn status_as_pointer(result: Result) -> ucs_status_ptr_t {
    std::ptr::without_provenance_mut(isize::from(code(result)) as usize)
}

/// For a function that returns null, an error or a request.
#[inline(always)]
pub(crate) fn operation(work: impl FnOnce() -> Result<Outcome>) -> ucs_status_ptr_t {
    match work() {
        Ok(Outcome::Pending(request)) => request.as_ptr(),
        Ok(Outcome::Ended(result, _)) => status_as_pointer(result),
        Err(error) => status_as_pointer(Err(error)),
    }
}
