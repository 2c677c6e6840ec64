//! Contexts, workers, endpoints and the protocols between them.
//!
//! Each module imports only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `core` | contexts, workers and endpoints; progress, flush and close across the protocols |
//! | `tag`, `am` | tagged and active messages |
//! | `stream`, `rndv`, `rma` | streams, the rendezvous, and puts, gets and atomics |
//! | `wireup` | which link an endpoint uses, and which of the peer's endpoints is its partner |
//! | `proto` | what the protocols share: headers, the pending queue, flow control and selection |
//! | `gpu` | all that knows of GPUs, behind `dt::Gpu` |
//! | `trace` | following each operation in the log and the profile |
//! | `dt`, `request` | datatypes and requests |
//!
//! A protocol does no I/O and never calls the application. It queues messages and events, which
//! `core` sends and delivers. That is why any call may be made from inside a callback.

mod am;
mod core;
mod dt;
mod fifo;
mod gpu;
mod proto;
mod request;
mod rma;
mod rndv;
mod stream;
mod table;
mod tag;
mod trace;
mod wireup;

pub use ucx_arch::atomic::Op as AtomicOp;
pub use ucx_uct::md::{Atomic, Memory, Rights, Rkey, RkeyDesc};
pub use ucx_uct::{Address, AddressError, ConnRequest, Poller, Resource};

pub use self::am::{AmOptions, MAX_AM_HEADER, Protocol};
pub use self::core::{
    AmHandler, ClientHandler, Context, ContextParams, Endpoint, EndpointInfo, EndpointParams,
    ErrorHandler, Features, Listener, Placement, TagSendMode, Worker, WorkerParams,
};
pub use self::dt::{GenericType, Sink, Source};
pub use self::proto::select::ProtocolTable;
pub use self::request::{
    Callback, Held, Immediate, Lock, Notify, Outcome, Request, RequestLayout, Storage,
};
pub use self::rma::Remote;
pub use self::stream::StreamGoal;
pub use self::tag::Message;
pub use self::wireup::{ConnectParams, SocketEnds};
