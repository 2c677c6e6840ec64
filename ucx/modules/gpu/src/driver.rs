//! What a vendor's driver has to do.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt;
use std::ops::Range;
use std::os::fd::OwnedFd;

use ucx_dylib::Library;
use ucx_module::accelerator::{Device, Kind};
use ucx_ucs::Error;

use crate::State;

/// The result of a call to the driver.
pub type Outcome<T = ()> = Result<T, Failure>;

/// A stream, an event or a context of the driver's.
pub type Native = *mut c_void;

/// The driver's name for an allocation in other processes.
pub type Handle = [u8; 64];

/// A call that the driver refused.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The function.
    pub call: &'static str,
    /// What it returned.
    pub code: u32,
    /// The driver's name for that.
    pub name: String,
}

impl Failure {
    /// Both vendors use these numbers.
    pub const INVALID_VALUE: u32 = 1;
    /// See [`INVALID_VALUE`](Self::INVALID_VALUE).
    pub const OUT_OF_MEMORY: u32 = 2;
    /// An older mapping of another process's memory is in the way.
    pub const ALREADY_MAPPED: u32 = 208;
    /// What an event says whose work goes on.
    pub const NOT_READY: u32 = 600;

    /// For a call that this driver or device does not have.
    pub fn unsupported(call: &'static str) -> Self {
        let (code, name) = (801, "NOT_SUPPORTED".to_owned());
        Self { call, code, name }
    }

    /// Logs the failure of something that the application asked for, and gives its status.
    pub(crate) fn report(self) -> Error {
        tracing::error!("{self}");
        match self.code {
            Self::OUT_OF_MEMORY => Error::NoMemory,
            _ => Error::Io,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} returned {} ({})", self.call, self.name, self.code)
    }
}

/// What the driver says of an address at the least cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Its kind of memory.
    pub kind: Kind,
    /// The device that it was allocated for.
    pub device: u32,
    /// A number that no other allocation of the process has had, or 0 if the driver has none.
    pub buffer: u64,
}

/// What does not change during an allocation's life.
#[derive(Clone, Debug)]
pub struct Extent {
    /// Its addresses.
    pub range: Range<usize>,
    /// False if the driver says that it is not an ordinary allocation. The pages behind such a
    /// range can change, and its parts can have different ids, so it is never shared.
    pub is_plain: bool,
}

/// A device that has been made current on this thread.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Changes when the application resets the device, which destroys all that we made there.
    pub epoch: u64,
    /// Whatever the driver needs to restore the thread.
    pub previous: u32,
    /// The thread's mode of stream capture before.
    pub capture_mode: u32,
}

impl Entry {
    /// In any other mode, our calls would spoil a graph that the application is capturing, even on
    /// another thread. Both vendors use this number.
    pub const RELAXED_CAPTURE: u32 = 2;
}

/// One vendor's driver. The calls from `allocate` on need a device to have been entered.
///
/// # Safety
/// Each `unsafe` function must be given only what this driver made, in the epoch that is entered.
#[allow(clippy::missing_safety_doc)]
pub trait Driver: Sized + Send + Sync + 'static {
    /// What the name of the driver's file starts with, in every version.
    const LIBRARY: &str;
    /// The files to try where the application has loaded none.
    const FILES: &[&str];

    /// The module's one state.
    fn state() -> &'static State<Self>;
    /// Finds the functions, and calls none that initialises the driver.
    fn bind(library: Library) -> Result<Self, String>;

    /// Initialises the driver, and counts the devices.
    fn initialise(&self) -> Outcome<u32>;
    /// What a device says about itself.
    fn describe(&self, device: u32) -> Outcome<Device>;
    /// `None` for memory that the driver does not know, also before it is initialised, which this
    /// must not bring about.
    fn identify(&self, address: usize) -> Option<Identity>;
    /// The allocation that holds `address`. This is called once for each, before its first use.
    fn adopt(&self, address: usize, device: u32) -> Outcome<Extent>;

    /// The calling thread's device.
    fn current_device(&self) -> Option<u32>;
    /// Whether entering the device would make no context.
    fn is_live(&self, device: u32) -> bool;
    /// Makes the device current, on top of whatever was.
    fn enter(&self, device: u32) -> Outcome<Entry>;
    /// Undoes the last `enter`.
    fn leave(&self, entry: Entry);
    /// Makes the device current for good.
    fn select(&self, device: u32) -> Outcome;

    /// Allocates device memory, or managed memory.
    fn allocate(&self, is_managed: bool, len: usize) -> Outcome<usize>;
    /// Frees it.
    unsafe fn free(&self, address: usize) -> Outcome;
    /// Pins pages for all devices. They must stay mapped until `unpin`.
    unsafe fn pin(&self, address: usize, len: usize) -> Outcome;
    /// Undoes `pin`.
    unsafe fn unpin(&self, address: usize) -> Outcome;

    /// Makes a stream that does not wait for the application's default one.
    fn new_stream(&self) -> Outcome<Native>;
    /// Waits for a stream's work.
    unsafe fn drain(&self, stream: Native) -> Outcome;
    /// Frees a stream.
    unsafe fn destroy_stream(&self, stream: Native) -> Outcome;
    /// Starts a copy between any kinds of memory, which must last until it has ended.
    unsafe fn copy(&self, stream: Native, to: usize, from: usize, len: usize) -> Outcome;
    /// Makes an event that keeps no time.
    fn new_event(&self) -> Outcome<Native>;
    /// Makes the event stand for the stream's work so far.
    unsafe fn record(&self, event: Native, stream: Native) -> Outcome;
    /// Fails with [`Failure::NOT_READY`] while that work goes on, or else waits for it.
    unsafe fn check(&self, event: Native, waits: bool) -> Outcome;
    /// Frees an event.
    unsafe fn destroy_event(&self, event: Native) -> Outcome;

    /// Names the allocation that starts at `base` for other processes.
    fn export(&self, base: usize) -> Outcome<Handle>;
    /// Maps another process's allocation, and gives its start.
    fn import(&self, handle: &Handle) -> Outcome<usize>;
    /// Undoes `import`.
    unsafe fn unimport(&self, base: usize) -> Outcome;

    /// A dma-buf with whole pages of a plain allocation, and where in it they start.
    fn export_pages(&self, device: u32, pages: Range<usize>) -> Outcome<(OwnedFd, u64)>;
    /// Makes what HCAs have written to the device visible to kernels.
    fn flush_rdma_writes(&self) -> Outcome;
}

/// The C string that `fill` writes into a buffer, given its address and length.
pub fn text_from(fill: impl FnOnce(*mut c_char, c_int) -> Outcome) -> Outcome<String> {
    let mut buffer = [0u8; 256];
    fill(buffer.as_mut_ptr().cast(), buffer.len() as c_int - 1)?;
    let text = CStr::from_bytes_until_nul(&buffer).unwrap_or_default();
    Ok(text.to_string_lossy().into_owned())
}
