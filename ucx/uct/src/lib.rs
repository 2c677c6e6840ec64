//! The transports, and the connection manager and memory domain above them.
//!
//! A [`Transports`] belongs to one worker. It opens *links*, which are reliable, ordered and
//! two-way, over whichever transport reaches a peer best, and hands what arrives to a
//! [`Receiver`]. Nothing here calls the application.

mod accept;
mod address;
mod am_desc;
pub mod async_thread;
pub mod cm;
pub mod iface;
pub mod md;
pub mod module;
mod poller;
mod resource;
mod sys;
mod tl;
mod transport;
mod transports;

pub use address::{Address, AddressError, WIRE_VERSION, WorkerId};
pub use am_desc::{AmDesc, AmDescPool};
pub use cm::{ListenerId, rdmacm_addresses};
pub use poller::Poller;
pub use resource::{Devices, resources};
pub use sys::interfaces::{addresses_of_interface, interface_addresses};
pub use sys::shared_pages::{Attachment, Sharing};
pub use tl::rdma;
pub use transport::{
    CmaCopy, Cost, Lane, LinkId, LinkMap, Loss, LossLog, MAX_KIND, MAX_MESSAGE, Mark,
    POLLED_PREFIX, Profile, Receiver, RemoteBuffer, Resource, ResourceKind, Sealed, Sent, Traffic,
    Urgency,
};
pub use transports::{
    CloseMsg, CloseStage, CmReceiver, ConnRequest, IdleLinks, LinkUser, Need, Transports,
};
