//! UCP for Rust programs, with no `unsafe` on their side.
//!
//! An operation takes its buffer by value, and its [`Request`] gives the buffer back when the
//! operation has ended. Nothing can free or reuse a buffer in between; [`guarantees`] shows how.
//!
//! ```
//! # fn main() -> ucx_api::Result {
//! let context = ucx_api::Context::builder().set("TLS", "self").build()?;
//! let worker = context.worker()?;
//! let endpoint = worker.connect(&worker.address())?;
//!
//! let receive = worker.receive_tag(7, vec![0.0; 3]);
//! endpoint.send_tag(7, vec![1.5, 2.5, 3.5]).wait()?;
//! assert_eq!(receive.wait()?.buffer, [1.5, 2.5, 3.5]);
//! # Ok(())
//! # }
//! ```

mod active;
mod buffer;
mod context;
mod endpoint;
mod error;
pub mod guarantees;
mod held;
mod listener;
mod memory;
mod mode;
mod pending;
mod request;
mod state;
mod stream;
mod tag;
mod worker;

pub use active::{Active, ActiveMessage, Inbox};
pub use buffer::{Buffer, BufferMut, Iov};
pub use bytemuck::Pod;
pub use context::{Context, ContextBuilder};
pub use endpoint::Endpoint;
pub use error::{Error, Failed, Result};
pub use listener::{ConnectionRequest, Listener};
pub use memory::{Access, Atomic, Memory, RemoteMemory, View, Word};
pub use mode::{Multi, Single, ThreadMode};
pub use request::{Completion, Receive, Received, Request, Transfer};
pub use tag::{Envelope, Message, TagFilter};
pub use ucx_ucp::{AddressError, MAX_AM_HEADER, Protocol, Resource, SocketEnds};
pub use ucx_ucs::Error as Status;
pub use ucx_ucs::config::ConfigError;
pub use worker::{Wakeup, Worker};
