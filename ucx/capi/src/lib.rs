//! Every C export of the library.
//!
//! Each function only converts its arguments and its result. The directory that holds it names the
//! library that exports it, and its documentation is what the installed header says.
//!
//! # Safety
//!
//! Every export has the contract of the C API. A handle is live and of its declared type. A string
//! is terminated. Any other pointer is aligned, and valid for the reads and writes that the header
//! describes, until the call or the operation that it starts has ended. In a structure with a field
//! mask, that covers only the selected fields. A callback may be called with the argument that came
//! with it.
//!
//! An `unsafe` block without a comment relies on that contract alone, or in a private function on
//! that function's `# Safety` section. A block that relies on more says what.

#![allow(unsafe_code, reason = "the whole crate is the boundary with C")]
#![allow(
    clippy::missing_safety_doc,
    clippy::undocumented_unsafe_blocks,
    reason = "the contract is stated once, above"
)]

#[macro_use]
mod macros;

mod convert;
mod heap;
mod print;
mod result;
mod short;
mod socket_address;
mod ucm;
mod ucp;
mod ucs;
mod uct;

pub use ucm::*;
pub use ucp::*;
pub use ucs::*;
pub use uct::*;
