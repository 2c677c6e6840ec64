//! The types of UCT.

mod attributes;
mod component;
mod def;
mod endpoint;
mod interface;
mod listener;
mod memory;
mod private;
mod tl;

pub use attributes::*;
pub use component::*;
pub use def::*;
pub use endpoint::*;
pub use interface::*;
pub use listener::*;
pub use memory::*;
pub use private::*;
pub use tl::*;
