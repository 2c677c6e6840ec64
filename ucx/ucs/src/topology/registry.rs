//! The devices that this process uses, numbered as the C interface's `ucs_sys_device_t` is.

use std::ffi::{CStr, CString};
use std::sync::{Mutex, MutexGuard};

use ucx_abi::{UCS_SYS_DEVICE_ID_UNKNOWN, ucs_sys_device_t};

use super::PciDevice;

/// A device and what its user calls it. Both last as long as the process.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Such as `mlx5_0`, `eth0` or `GPU0`.
    pub name: CString,
    /// A name replaces only one of a lower priority.
    pub name_priority: u32,
    /// Its place.
    pub device: PciDevice,
}

/// The priority of the names that the library gives.
const OWN_PRIORITY: u32 = 10;

fn entries() -> MutexGuard<'static, Vec<&'static Entry>> {
    static ENTRIES: Mutex<Vec<&'static Entry>> = Mutex::new(Vec::new());
    ENTRIES.lock().unwrap()
}

/// Numbers a device. One that is already known keeps its number and its name, and after 255
/// devices the number is `UCS_SYS_DEVICE_ID_UNKNOWN`.
pub fn register(name: &str, device: PciDevice) -> ucs_sys_device_t {
    register_as(name, OWN_PRIORITY, device)
}

/// The same, but a known device takes the name if its own has a lower priority.
pub fn register_as(name: &str, name_priority: u32, device: PciDevice) -> ucs_sys_device_t {
    let mut entries = entries();
    let known = (entries.iter()).position(|entry| entry.device.bus_id == device.bus_id);
    let (index, name) = (
        known.unwrap_or(entries.len()),
        CString::new(name).unwrap_or_default(),
    );
    let entry = |device| {
        &*Box::leak(Box::new(Entry {
            name,
            name_priority,
            device,
        }))
    };
    match entries.get_mut(index) {
        Some(old) if old.name_priority < name_priority => *old = entry(old.device.clone()),
        None if index < usize::from(UCS_SYS_DEVICE_ID_UNKNOWN) => entries.push(entry(device)),
        _ => {}
    }
    index as ucs_sys_device_t
}

/// Corrects the NUMA node of a device. `None` if there is no such device.
pub fn set_numa_node(number: ucs_sys_device_t, numa_node: Option<u32>) -> Option<()> {
    let mut entries = entries();
    let old = entries.get_mut(usize::from(number))?;
    if old.device.numa_node != numa_node {
        let mut new = Box::new((*old).clone());
        new.device.numa_node = numa_node;
        *old = Box::leak(new);
    }
    Some(())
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
