//! What upstream's own tools import from headers that it does not install.

mod async_context;
mod cpu;
pub(super) mod system;
mod table;

pub use self::async_context::*;
pub use self::cpu::*;
pub use self::system::*;
pub use self::table::*;
