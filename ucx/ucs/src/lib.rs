//! Services: status, configuration, logging, time and foreign memory.

pub mod config;
pub mod log;
pub mod process;
pub mod status;

pub use status::{Error, Result};
