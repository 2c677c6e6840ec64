//! Contexts, workers, endpoints and the protocols between them.
//!
//! A [`Worker`] is a thin shell around an engine that holds all protocol state. The engine never
//! calls the application back: it queues events, and the shell delivers them once its borrow of
//! the engine has ended. That is why any call may be made from inside a callback.

mod context;
mod datatype;
mod engine;
mod fifo;
mod lock;
mod matching;
mod memory;
mod request;
mod wire;
mod worker;

pub use context::{Context, ContextParams, Features};
pub use datatype::{GenericType, Sink, Source};
pub use engine::{
    AmOptions, Atomic, EndpointInfo, EndpointParams, MAX_AM_HEADER, Message, Protocol, Remote,
};
pub use memory::{Access, Memory, Placement, RemoteKey};
pub use request::{Callback, Immediate, Notify, Outcome, Request, RequestLayout};
pub use ucx_arch::atomic::Op as AtomicOp;
pub use ucx_uct::{Address, AddressError, Poller, Resource};
pub use worker::{AmHandler, Endpoint, ErrorHandler, TagSendMode, Worker, WorkerParams};
