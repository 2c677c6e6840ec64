//! Memory that the CPU must not touch, such as a GPU's.

use std::any::Any;
use std::fmt::Debug;

use ucx_abi::ucs_memory_type_t;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Result, records};

records! {
    /// What another process of the host needs to map some device memory.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub struct IpcHandle {
        /// The `UCS_MEMORY_TYPE_*`, and the hash of the host's boot id. Both processes need the same.
        pub scope: (u8, u64),
        /// The module's description of the allocation.
        pub share: crate::module::Share,
    }
}

/// The driver of the device on which a region lies. Each call waits for its copy.
pub trait DeviceMemory: Debug + Send + Sync {
    /// Its `UCS_MEMORY_TYPE_*`.
    fn memory_type(&self) -> ucs_memory_type_t;

    /// Copies from the host to the device.
    fn write(&self, to: SpanMut<'_>, from: Span<'_>) -> Result;

    /// Copies from the device to the host.
    fn read(&self, to: SpanMut<'_>, from: Span<'_>) -> Result;

    /// Applies `change` to a copy of a word and writes that back, while no other such call runs.
    fn change_word(
        &self,
        word: SpanMut<'_>,
        change: &dyn Fn(SpanMut<'_>) -> Result<u64>,
    ) -> Result<u64>;

    /// `None` if the driver cannot share these bytes.
    fn ipc_handle(&self, bytes: Span<'_>) -> Option<IpcHandle>;

    /// For the code that made it.
    fn as_any(&self) -> &dyn Any;
}
