//! Types shared by all the layers.

mod config;
mod cpu_set;
mod memory_type;
mod status;
mod thread_mode;
mod topo;

pub use config::*;
pub use cpu_set::*;
pub use memory_type::*;
pub use status::*;
pub use thread_mode::*;
pub use topo::*;
