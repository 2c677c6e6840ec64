//! The transport contract and the built-in transports.
//!
//! A [`Network`] belongs to one worker. It opens *links*, which are reliable, ordered and
//! two-way, over whichever transport reaches a peer best, and hands what arrives to a
//! [`Receiver`]. Nothing here blocks, starts a thread or calls the application.

mod address;
pub mod api;
mod contract;
mod greeting;
mod link;
mod listener;
mod lobby;
mod loopback;
mod loss;
pub mod md;
pub mod module;
mod network;
pub mod packed;
mod poller;
pub mod rdma;
mod resource;
mod shm;
mod silent;
mod sys;
mod tcp;

pub use address::{Address, AddressError, WorkerId};
pub use contract::{
    Cost, Lane, MAX_KIND, MAX_MESSAGE, Mark, POLLED_PREFIX, Profile, Receiver, RemoteBuffer, Sent,
    Traffic, Urgency,
};
pub use link::{LinkId, LinkMap};
pub use lobby::{Caller, ListenerId, rdmacm_addresses};
pub use loss::{Loss, LossLog};
pub use network::Network;
pub use poller::Poller;
pub use resource::{Devices, Resource, ResourceKind, resources};
pub use sys::interfaces::interface_addresses;
pub use sys::shared_file::{Attachment, SharedFile, Ticket};

/// The version of everything that passes between processes. Peers must agree on it exactly.
pub const WIRE_VERSION: u8 = 3;
