//! The exports of `libucp`.

mod am;
mod compat;
mod config;
mod context;
mod datatype;
mod device;
mod endpoint;
mod listener;
mod memory;
mod request;
mod rma;
mod sgl;
mod stream;
mod tag;
mod wakeup;
mod worker;

pub use self::am::*;
pub use self::compat::*;
pub use self::config::*;
pub use self::context::*;
pub use self::datatype::*;
pub use self::device::*;
pub use self::endpoint::*;
pub use self::listener::*;
pub use self::memory::*;
pub use self::request::*;
pub use self::rma::*;
pub use self::stream::*;
pub use self::tag::*;
pub use self::wakeup::*;
pub use self::worker::*;
