//! Contexts, workers and endpoints, and what spans the protocols.
//!
//! A [`Worker`] is a shell around an `Engine`: it takes the lock, borrows the engine, and delivers
//! the engine's events once that borrow has ended. The engine has the transports, the endpoints
//! and the `Protocols`, which do no I/O of their own.

mod am;
mod async_progress;
mod cancel;
mod close;
mod context;
mod describe;
mod engine;
mod ep;
mod flush;
mod handlers;
mod idle;
mod listener;
mod protocols;
mod recv;
mod report;
mod requests;
mod rma;
mod rx;
mod send;
mod short;
#[cfg(test)]
mod sim;
mod worker;

pub use self::context::{Context, ContextParams, Features, Placement};
pub use self::describe::EndpointInfo;
pub use self::ep::{Endpoint, EndpointParams};
pub use self::handlers::{AmHandler, ErrorHandler};
pub use self::listener::{ClientHandler, Listener};
pub use self::send::TagSendMode;
pub use self::worker::{Worker, WorkerParams};
