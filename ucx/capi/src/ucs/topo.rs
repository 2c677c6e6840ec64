//! The devices that this process uses, and the distances between them.

use std::ffi::{c_char, c_uint};

use ucx_abi::{ucs_status_t, ucs_sys_dev_distance_t, ucs_sys_device_t};
use ucx_ucs::topology::{Distance, Topology, allowed_cpus, registry};

use crate::convert::store;
use crate::result::status;

fn for_c(distance: Option<Distance>) -> ucs_sys_dev_distance_t {
    let Distance { latency, bandwidth } = distance.unwrap_or(Distance::NONE);
    ucs_sys_dev_distance_t { latency, bandwidth }
}

/// How many devices have been numbered so far, from 0.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_topo_num_devices() -> c_uint {
    registry::all().len() as c_uint
}

/// The name of a device, or `<unknown>`. The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_topo_sys_device_get_name(sys_dev: ucs_sys_device_t) -> *const c_char {
    registry::name(sys_dev).as_ptr()
}

/// Estimates the cost of the path between two devices. The cost is zero if either is unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_get_distance(
    device1: ucs_sys_device_t,
    device2: ucs_sys_device_t,
    distance: *mut ucs_sys_dev_distance_t,
) -> ucs_status_t {
    status(|| {
        let both = registry::get(device1).zip(registry::get(device2));
        let found = both.map(|(one, other)| one.device.distance(&other.device));
        unsafe { store(distance, for_c(found)) };
        Ok(())
    })
}

/// Estimates the cost of the path from a device to the memory of the calling thread's CPUs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_get_memory_distance(
    device: ucs_sys_device_t,
    distance: *mut ucs_sys_dev_distance_t,
) {
    let found = registry::get(device)
        .map(|entry| Topology::of_this_machine().memory_distance(&entry.device, &allowed_cpus()));
    unsafe { store(distance, for_c(found)) }
}
