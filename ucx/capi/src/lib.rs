//! Every C export of the library.
//!
//! Each function only converts its arguments and its result. The folder that holds it names the
//! library that exports it, and its documentation is what the installed header says.

// This whole crate is the boundary with C.
#![allow(unsafe_code)]
// One contract covers every function: pointers and handles are valid as its text describes.
#![allow(clippy::missing_safety_doc)]

mod convert;
mod express;
mod print;
mod result;
mod socket_address;
mod ucm;
mod ucp;
mod ucs;
mod uct;

pub use ucm::*;
pub use ucp::*;
pub use ucs::*;
pub use uct::*;
