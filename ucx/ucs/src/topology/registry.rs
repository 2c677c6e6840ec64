//! The devices that this process uses, numbered as the C interface's `ucs_sys_device_t` is.

use std::ffi::{CStr, CString};
use std::sync::{Mutex, MutexGuard};

use ucx_abi::{UCS_SYS_DEVICE_ID_UNKNOWN, ucs_sys_device_t};

use super::PciDevice;

/// A device and what its user calls it. Both last as long as the process.
#[derive(Debug)]
pub struct Entry {
    /// Such as `mlx5_0`, `eth0` or `GPU0`.
    pub name: CString,
    /// Its place.
    pub device: PciDevice,
}

fn entries() -> MutexGuard<'static, Vec<&'static Entry>> {
    static ENTRIES: Mutex<Vec<&'static Entry>> = Mutex::new(Vec::new());
    ENTRIES.lock().unwrap()
}

/// Numbers a device. One that is already known keeps its number and its name, and after 255
/// devices the number is `UCS_SYS_DEVICE_ID_UNKNOWN`.
pub fn register(name: &str, device: PciDevice) -> ucs_sys_device_t {
    let mut entries = entries();
    let known = (entries.iter()).position(|entry| entry.device.bus_id == device.bus_id);
    let index = known.unwrap_or(entries.len());
    if index == entries.len() && index < usize::from(UCS_SYS_DEVICE_ID_UNKNOWN) {
        let name = CString::new(name).unwrap_or_default();
        entries.push(Box::leak(Box::new(Entry { name, device })));
    }
    index as ucs_sys_device_t
}

/// The device with a number.
pub fn get(number: ucs_sys_device_t) -> Option<&'static Entry> {
    entries().get(usize::from(number)).copied()
}

/// The name of the device with a number, or `<unknown>`.
pub fn name(number: ucs_sys_device_t) -> &'static CStr {
    get(number).map_or(c"<unknown>", |entry| &entry.name)
}

/// Every device so far, by number.
pub fn all() -> Vec<&'static Entry> {
    entries().clone()
}
