//! Keeps panics out of C, and turns results into C's statuses.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ucx_abi::{ucs_status_ptr_t, ucs_status_t};
use ucx_ucp::Outcome;
pub(crate) use ucx_ucs::status::status_of as code;
use ucx_ucs::{Error, Result};

/// Runs `work`. A panic is a bug of ours: it is reported on stderr, and C gets `fallback`.
#[inline(always)]
pub(crate) fn catch<T>(fallback: T, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(fallback)
}

/// For a function that returns a status.
#[inline(always)]
pub(crate) fn status(work: impl FnOnce() -> Result) -> ucs_status_t {
    code(catch(Err(Error::Io), work))
}

/// For a function that returns nothing, and so cannot report a bad argument.
#[inline(always)]
pub(crate) fn quietly(work: impl FnOnce() -> Result) {
    status(work);
}

#[inline(always)]
pub(crate) fn status_as_pointer(result: Result) -> ucs_status_ptr_t {
    std::ptr::without_provenance_mut(isize::from(code(result)) as usize)
}

/// For a function that returns null, an error or a request.
#[inline(always)]
pub(crate) fn operation(work: impl FnOnce() -> Result<Outcome>) -> ucs_status_ptr_t {
    catch(
        status_as_pointer(Err(Error::Io)),
        #[inline(always)]
        || match work() {
            Ok(Outcome::Pending(request)) => request.as_ptr(),
            Ok(Outcome::Ended(result, _)) => status_as_pointer(result),
            Err(error) => status_as_pointer(Err(error)),
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        assert_eq!(status(|| panic!("a bug")), Error::Io.code());
        assert_eq!(
            operation(|| panic!("a bug")).addr() as isize,
            Error::Io.code().into()
        );
    }
}
