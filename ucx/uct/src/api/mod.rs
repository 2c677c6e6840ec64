//! What UCT's public API is made of: one transport at a time, with no protocol to choose.
//!
//! An [`Interface`] owns a [`Transports`](crate::Transports) with a single transport. Like that, it never
//! calls the application: it queues [`Event`]s, which its owner delivers between borrows.

mod access;
mod component;
mod conversation;
mod inbox;
mod interface;
mod key;
mod memory;
mod parcel;
mod wire;

pub use access::{Place, Progress};
pub use component::{Component, DEVICE_ADDRESS_LEN, Reach};
pub use conversation::Callback;
pub use interface::{Event, Interface, Route};
pub use key::{KEY_LEN, RemoteMemory};
pub use memory::{Memory, Rights};
pub use parcel::{Framing, Parcel};
pub use wire::{Atomic, MAX_DATA, MESSAGE_IDS};
