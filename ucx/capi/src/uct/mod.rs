//! The exports of `libuct`, and the operations that its inline functions reach through tables.

mod allocation;
mod attributes;
mod component;
mod config;
mod connection;
mod endpoint;
mod interface;
mod listener;
mod memory;
mod memory_types;
mod objects;
mod operations;
mod private;
mod worker;

pub use allocation::*;
pub use component::*;
pub use config::*;
pub use endpoint::*;
pub use interface::*;
pub use listener::*;
pub use memory::*;
pub use memory_types::*;
pub use private::*;
pub use worker::*;
