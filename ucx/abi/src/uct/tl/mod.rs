//! What `tl.h` declares.

mod functions;
mod objects;

pub use functions::*;
pub use objects::*;
