//! Services: status, configuration, logging, time and foreign memory.

pub mod codec;
pub mod config;
pub mod crash;
pub mod destination;
pub mod diagnostics;
pub mod fork;
pub mod glob;
pub mod identity;
pub mod log;
pub mod memory;
pub mod memtrack;
pub mod memtype_cache;
pub mod packed;
pub mod panic;
pub mod process;
pub mod profile;
pub mod range_map;
pub mod rcache;
pub mod route;
pub mod signals;
pub mod sockaddr;
pub mod span;
pub mod status;
pub mod time;
pub mod topology;
pub mod vfs;

pub use status::{Error, Result};
