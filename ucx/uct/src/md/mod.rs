//! The memory domain: memory that peers may put to, get from and change atomically.
//!
//! Every access is checked: by the owner against its table of regions, or by a peer against its own
//! mapping of the region. So one that is out of range, or whose region is gone, touches nothing.

mod device;
mod get_reply;
mod locked;
mod pages;
mod refusals;
mod region;
mod remote;
mod rights;
mod rkey;
pub mod rma;
mod table;
mod window;

pub use self::device::{DeviceMemory, IpcHandle};
pub use self::get_reply::GetReply;
pub use self::pages::{At, PageSize, Pages};
pub(crate) use self::refusals::RefusalLog;
pub use self::region::Backing;
pub(crate) use self::region::seal_of;
pub use self::remote::Rkey;
pub use self::rights::Rights;
pub use self::rkey::RkeyDesc;
pub(crate) use self::rkey::UctSection;
pub use self::table::{Memory, Regions, Target};
pub use self::window::{Atomic, Window};
