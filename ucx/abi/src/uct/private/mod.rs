//! What clients use of `uct_v2.h`, a header that upstream does not install.

mod interface;
mod memory;

pub use interface::*;
pub use memory::*;
