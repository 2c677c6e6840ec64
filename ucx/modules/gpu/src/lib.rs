//! What the GPU modules share: everything but the calls to the driver.
//!
//! A module implements [`Driver`], and exports the [`table`] of it.

mod dmabuf;
mod driver;
mod ipc;
mod memory;
mod queue;
mod state;
mod table;

pub use self::driver::{
    Driver, Entry, Extent, Failure, Handle, Identity, Native, Outcome, text_from,
};
pub use self::state::{State, lock};
pub use self::table::table;
