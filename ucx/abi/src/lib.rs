//! The C types and constants of the UCX API, under their C names.
//!
//! The installed headers are generated from this crate, documentation included, so the way an
//! item is written decides how it looks in C:
//!
//! | Here | In C |
//! |---|---|
//! | the file | picks the header: `ucp/def/` is `ucp_def.h`, `ucs/status.rs` is `status.h`, … |
//! | a field with a `doc(alias)` | that text, for the bit-fields that share its word |
//! | `c_enum!` | an enumeration |
//! | `callbacks!` | a typedef of a pointer to a function |
//! | `opaque!` | an incomplete `struct` |
//! | a struct or union named `…_t` | a typedef, whose tag is the `doc(alias)`, if there is one |
//! | a struct whose `doc(alias)` is `struct` and its name | just that, for one that is mentioned before it is defined. Its typedef is a `type` |
//! | any other struct or union | written in place, in the field that holds it |
//! | `const` | `#define` |
//! | a field or parameter such as `type_` | `type` |
//! | a module named `private` | nothing: it serves exports that no header declares |
//!
//! A structure with a `field_mask` grows at its end from one API level to the next. A caller
//! built for an older level passes a shorter one, so touch only the fields that the mask names,
//! and never copy or borrow the whole.

#![no_std]
#![allow(non_camel_case_types)]

#[macro_use]
mod macros;

mod ucm;
mod ucp;
mod ucs;
mod uct;

pub use ucm::*;
pub use ucp::*;
pub use ucs::*;
pub use uct::*;

/// The third part of the API level. The headers have no macro of this name.
pub const UCP_API_RELEASE: core::ffi::c_uint = 0;

/// Stands for C's `va_list` in signatures. Its real type depends on the architecture, so only C
/// may define or call such a function.
pub type va_list = *mut core::ffi::c_void;
