//! Programs and bindings that were written for UCX, unchanged and from their own packages.
//!
//! With `UCXRS_TEST_LIBRARY=upstream` the same tests run on upstream's UCX.

mod bindings;
mod host;
mod io_demo;
mod python;
mod ucc;
