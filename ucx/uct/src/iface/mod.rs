//! What `uct.h` adds to the transports and the memory domain: one transport at a time, with no
//! protocol to choose.
//!
//! An [`Interface`] never calls the application. It queues [`Event`]s, which its owner delivers between
//! borrows.

mod component;
mod domain;
mod ep;
mod flush;
mod gpu;
mod hca;
mod idle;
mod interface;
mod link;
mod memh;
mod rkey;
mod rma;
mod rx;

pub use component::{Component, DEVICE_ADDRESS_LEN, Reach};
pub use domain::{Md, TlResource};
pub use ep::{Callback, EpId, Event, Progress};
pub use interface::Interface;
pub use link::{AM_IDS, MAX_DATA};
pub use memh::Memh;
pub use rkey::{Remote, UctRkey};
pub use rma::Buffer;
pub use rx::AmLayout;
