//! The contents of `ucp_def.h`.

mod callbacks;
mod endpoint;
mod handles;
mod memory;
mod receive;
mod wakeup;

pub use callbacks::*;
pub use endpoint::*;
pub use handles::*;
pub use memory::*;
pub use receive::*;
pub use wakeup::*;
