//! The UCP API. What is outside `def`, `compat`, `device` and `version` goes into `ucp.h`.

mod am;
mod compat;
mod context;
mod datatype;
mod def;
mod device;
mod endpoint;
mod listener;
mod memory;
mod request;
mod stream;
mod version;
mod worker;

pub use am::*;
pub use compat::*;
pub use context::*;
pub use datatype::*;
pub use def::*;
pub use device::*;
pub use endpoint::*;
pub use listener::*;
pub use memory::*;
pub use request::*;
pub use stream::*;
pub use version::*;
pub use worker::*;
