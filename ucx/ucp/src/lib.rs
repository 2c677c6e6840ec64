//! Contexts, workers, endpoints and the protocols between them.
//!
//! A [`Worker`] is a thin shell around an engine that holds all protocol state. The engine never
//! calls the application back: it queues events, and the shell delivers them once its borrow of
//! the engine has ended. That is why any call may be made from inside a callback.

mod context;
mod datatype;
mod engine;
mod fifo;
mod gpu;
mod lock;
mod matching;
mod memory;
mod request;
mod selection;
mod table;
mod wire;
mod worker;

pub use context::{Context, ContextParams, Features};
pub use datatype::{GenericType, Sink, Source};
pub use engine::{
    AmOptions, Atomic, Call, EndpointInfo, EndpointParams, MAX_AM_HEADER, Message, Protocol,
    Remote, SocketEnds, StreamGoal,
};
pub use memory::{Access, Memory, Placement, RemoteKey, RemoteMemory};
pub use request::{Callback, Immediate, Notify, Outcome, Request, RequestLayout, Storage};
pub use selection::ProtocolTable;
pub use ucx_arch::atomic::Op as AtomicOp;
pub use ucx_uct::{Address, AddressError, Caller, Poller, Resource};
pub use worker::{
    AmHandler, ClientHandler, Endpoint, ErrorHandler, Listener, TagSendMode, Worker, WorkerParams,
};
