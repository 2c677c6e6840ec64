//! The exports of `libucs`.
//!
//! This is a layer for clients that use upstream's utilities. The core does not call it.

mod arch_opts;
mod async_fwd;
mod class;
mod config;
mod debug;
mod global_opts;
pub(crate) mod log;
mod memory_type;
mod memtrack;
mod memtype_cache;
mod mpool;
mod parser;
mod pgtable;
mod private;
mod profile;
mod sock;
mod spinlock;
mod stats_fwd;
mod status;
mod string;
mod string_buffer;
mod string_set;
mod stubs;
pub(crate) mod text;
mod thread_mode;
mod topo;
mod uid;

pub use self::arch_opts::*;
pub use self::async_fwd::*;
pub use self::class::*;
pub use self::config::*;
pub use self::debug::*;
pub use self::global_opts::*;
pub use self::log::*;
pub use self::memory_type::*;
pub use self::memtrack::*;
pub use self::memtype_cache::*;
pub use self::mpool::*;
pub use self::parser::*;
pub use self::pgtable::*;
pub use self::private::*;
pub use self::profile::*;
pub use self::sock::*;
pub use self::spinlock::*;
pub use self::stats_fwd::*;
pub use self::status::*;
pub use self::string::*;
pub use self::string_buffer::*;
pub use self::string_set::*;
pub use self::stubs::*;
pub use self::thread_mode::*;
pub use self::topo::*;
pub use self::uid::*;
