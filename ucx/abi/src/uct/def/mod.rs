//! What `uct_def.h` declares.

mod callbacks;
mod connection;
mod handles;
mod limits;

pub use callbacks::*;
pub use connection::*;
pub use handles::*;
pub use limits::*;
