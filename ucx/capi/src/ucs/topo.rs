//! The devices that this process uses, and the distances between them.

use std::ffi::{c_char, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;

use libc::FILE;
use ucx_abi::*;
use ucx_ucs::topology::{BusId, Distance, PciDevice, Topology, allowed_cpus, registry};
use ucx_ucs::{Error, Result};

use super::numa::node_for_c;
use super::text::{fill, lossy, path};
use crate::convert::store;
use crate::print::print_to;
use crate::result::{quietly, status};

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
    unsafe { store(distance, memory_distance(device, &allowed_cpus())) }
}

/// The same for the memory of any set of CPUs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_get_memory_distance_for_cpuset(
    device: ucs_sys_device_t,
    cpuset: Option<&ucs_cpu_set_t>,
    distance: *mut ucs_sys_dev_distance_t,
) {
    let is_in = |&cpu: &usize| {
        cpuset.is_some_and(|set| set.ucs_bits[cpu / UCS_NCPUBITS] >> (cpu % UCS_NCPUBITS) & 1 != 0)
    };
    unsafe {
        store(
            distance,
            memory_distance(device, &Vec::from_iter((0..UCS_CPU_SETSIZE).filter(is_in))),
        )
    }
}

fn memory_distance(device: ucs_sys_device_t, cpus: &[usize]) -> ucs_sys_dev_distance_t {
    for_c(
        registry::get(device)
            .map(|it| Topology::of_this_machine().memory_distance(&it.device, cpus)),
    )
}

/// No cost.
#[unsafe(no_mangle)]
pub static ucs_topo_default_distance: ucs_sys_dev_distance_t = ucs_sys_dev_distance_t {
    latency: 0.0,
    bandwidth: f64::INFINITY,
};

/// A cost above every other.
#[unsafe(no_mangle)]
pub static ucs_topo_max_distance: ucs_sys_dev_distance_t = ucs_sys_dev_distance_t {
    latency: f64::INFINITY,
    bandwidth: 0.0,
};

/// Orders costs by latency and then by bandwidth, with a result like that of `strcmp`. The better is less.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_distance_cmp(
    distance1: *const ucs_sys_dev_distance_t,
    distance2: *const ucs_sys_dev_distance_t,
) -> c_int {
    let [one, other] = unsafe { [*distance1, *distance2] }.map(|it| (it.latency, -it.bandwidth));
    one.partial_cmp(&other).map_or(0, |order| order as c_int)
}

/// Writes a cost as in `300ns 4768.37MB/s`, and returns `buffer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_distance_str(
    distance: *const ucs_sys_dev_distance_t,
    buffer: *mut c_char,
    max: usize,
) -> *const c_char {
    let ucs_sys_dev_distance_t { latency, bandwidth } = unsafe { *distance };
    let (nanoseconds, megabytes) = (latency * 1e9, bandwidth / f64::from(1 << 20));
    let text = match megabytes <= f64::from(1 << 30) {
        true => format!("{nanoseconds:.0}ns {megabytes:.2}MB/s"),
        false => format!("{nanoseconds:.0}ns >1PB/s"),
    };
    unsafe { fill(buffer, max, text) }
}

/// Numbers a device under its address as its name. One that sysfs lacks is far from all others.
fn number_of(bus_id: BusId) -> Result<ucs_sys_device_t> {
    let name = bus_id.to_string();
    let unplaced = || PciDevice {
        bus_id,
        host_bridge: name.clone(),
        bridges: Vec::new(),
        numa_node: None,
        local_cpus: Vec::new(),
        bandwidth: None,
    };
    let device = Topology::of_this_machine()
        .pci_device(bus_id)
        .unwrap_or_else(unplaced);
    match registry::register_as(&name, 0, device) {
        UCS_SYS_DEVICE_ID_UNKNOWN => Err(Error::ExceedsLimit),
        number => Ok(number),
    }
}

/// Gets the number of the device at a PCI address, which is given one if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_find_device_by_bus_id(
    bus_id: Option<&ucs_sys_bus_id_t>,
    sys_dev: *mut ucs_sys_device_t,
) -> ucs_status_t {
    status(|| {
        let &ucs_sys_bus_id_t {
            domain,
            bus,
            slot,
            function,
        } = bus_id.ok_or(Error::InvalidParam)?;
        let number = number_of(BusId {
            domain: domain.into(),
            bus,
            slot,
            function,
        })?;
        unsafe { store(sys_dev, number) };
        Ok(())
    })
}

/// The same for an address such as `0000:3b:00.1`, whose domain may be left out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_find_device_by_bdf_name(
    name: *const c_char,
    sys_dev: *mut ucs_sys_device_t,
) -> ucs_status_t {
    status(|| unsafe { number_of(lossy(name).parse()?).map(|number| store(sys_dev, number)) })
}

/// The number of the PCI device at a directory of sysfs, or `UCS_SYS_DEVICE_ID_UNKNOWN`. It is named
/// as by `ucs_topo_sys_device_set_name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_get_sysfs_dev(
    dev_name: *const c_char,
    sysfs_path: *const c_char,
    name_priority: c_uint,
) -> ucs_sys_device_t {
    let (name, device) = unsafe {
        (
            lossy(dev_name),
            Topology::of_this_machine().device_at(path(sysfs_path)),
        )
    };
    device.map_or(UCS_SYS_DEVICE_ID_UNKNOWN, |device| {
        registry::register_as(&name, name_priority, device)
    })
}

/// The bytes a second that the links above such a device carry, or `DBL_MAX` if that is not known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_get_pci_bw(
    _dev_name: *const c_char,
    sysfs_path: *const c_char,
) -> f64 {
    let device = Topology::of_this_machine().device_at(unsafe { path(sysfs_path) });
    device
        .and_then(|device| device.bandwidth)
        .unwrap_or(f64::MAX)
}

/// Writes the directory of the device behind an entry such as `/sys/class/net/eth0` into `PATH_MAX`
/// bytes, and returns those. Returns null if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_resolve_sysfs_path(
    dev_path: *const c_char,
    path_buffer: *mut c_char,
) -> *const c_char {
    let found = unsafe { path(dev_path) }.join("device").canonicalize();
    found.map_or(std::ptr::null(), |found| unsafe {
        fill(
            path_buffer,
            libc::PATH_MAX as usize,
            found.as_os_str().as_bytes(),
        )
    })
}

/// Gets the PCI address of a device. Returns `UCS_ERR_NO_ELEM` if there is no such device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_get_device_bus_id(
    sys_dev: ucs_sys_device_t,
    bus_id: *mut ucs_sys_bus_id_t,
) -> ucs_status_t {
    status(|| {
        let BusId {
            domain,
            bus,
            slot,
            function,
        } = registry::get(sys_dev).ok_or(Error::NoElem)?.device.bus_id;
        let domain = domain.try_into().or(Err(Error::OutOfRange))?;
        unsafe {
            store(
                bus_id,
                ucs_sys_bus_id_t {
                    domain,
                    bus,
                    slot,
                    function,
                },
            )
        };
        Ok(())
    })
}

/// A PCI address as one number, with a byte for each part after the domain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_get_bus_id_bit_repr(
    bus_id: *const ucs_sys_bus_id_t,
) -> ucs_bus_id_bit_rep_t {
    let ucs_sys_bus_id_t {
        domain,
        bus,
        slot,
        function,
    } = unsafe { *bus_id };
    let [high, low] = domain.to_be_bytes();
    i64::from_be_bytes([0, 0, 0, high, low, bus, slot, function])
}

/// Writes the PCI address of a device, `<unknown>` or `<invalid>`, and returns `buffer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_sys_device_bdf_name(
    sys_dev: ucs_sys_device_t,
    buffer: *mut c_char,
    max: usize,
) -> *const c_char {
    let text = match registry::get(sys_dev) {
        Some(entry) => entry.device.bus_id.to_string(),
        None if sys_dev == UCS_SYS_DEVICE_ID_UNKNOWN => "<unknown>".to_owned(),
        None => "<invalid>".to_owned(),
    };
    unsafe { fill(buffer, max, text) }
}

/// Names a device, if `priority` is above that of its name. The library's own names have 10.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_sys_device_set_name(
    sys_dev: ucs_sys_device_t,
    name: *const c_char,
    priority: c_uint,
) -> ucs_status_t {
    status(|| {
        let device = registry::get(sys_dev)
            .ok_or(Error::InvalidParam)?
            .device
            .clone();
        registry::register_as(&unsafe { lossy(name) }, priority, device);
        Ok(())
    })
}

/// The NUMA node of a device, or `UCS_NUMA_NODE_UNDEFINED`.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_topo_sys_device_get_numa_node(sys_dev: ucs_sys_device_t) -> ucs_numa_node_t {
    node_for_c(registry::get(sys_dev).and_then(|entry| entry.device.numa_node))
}

/// Corrects that, for the distances that are asked for later.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_topo_sys_device_set_numa_node(
    sys_dev: ucs_sys_device_t,
    numa_node: ucs_numa_node_t,
) -> ucs_status_t {
    status(|| {
        registry::set_numa_node(sys_dev, numa_node.try_into().ok()).ok_or(Error::InvalidParam)
    })
}

/// Prints the number, the name and the PCI address of each device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_topo_print_info(stream: *mut FILE) {
    let line = |(number, entry): (usize, &registry::Entry)| {
        format!(
            "{number:2}  {:>16}  {}\n",
            entry.name.to_string_lossy(),
            entry.device.bus_id
        )
    };
    let text: String = registry::all().into_iter().enumerate().map(line).collect();
    quietly(|| unsafe { print_to(stream, |out| out.write_all(text.as_bytes())) });
}
