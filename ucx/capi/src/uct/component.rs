//! Components, their memory domains and their devices.

use std::ffi::{c_char, c_int, c_uint};

use ucx_abi::*;
use ucx_ucs::config::Config;
use ucx_ucs::topology::{Topology, registry};
use ucx_ucs::{Error, Result};
use ucx_uct::iface::{Component, Md, Reach, TlResource};

use super::attributes;
use super::config::Settings;
use crate::convert::{
    Opaque, answer, borrow, fixed_name, into_handle, reclaim, required, room_for_handle, string,
};
use crate::result::{quietly, status};

impl Opaque for uct_component {
    type Target = Component;
}

impl Opaque for uct_md {
    type Target = Md;
}

/// The name of each `uct_device_type_t`.
#[unsafe(no_mangle)]
pub static mut uct_device_type_names: [*const c_char; 4] = [
    c"network".as_ptr(),
    c"intra-node".as_ptr(),
    c"accelerator".as_ptr(),
    c"loopback".as_ptr(),
];

/// Gives C a list that `free` releases.
///
/// # Safety
/// Both pointers must be null or writable.
unsafe fn hand_over<T: Copy>(items: &[T], list_p: *mut *mut T, count_p: *mut c_uint) -> Result {
    required(list_p).and(required(count_p))?;
    // SAFETY: the copy fills what `calloc` returns.
    unsafe {
        let list = libc::calloc(items.len().max(1), size_of::<T>()).cast::<T>();
        required(list).or(Err(Error::NoMemory))?;
        list.copy_from_nonoverlapping(items.as_ptr(), items.len());
        list_p.write(list);
        count_p.write(items.len() as c_uint);
    }
    Ok(())
}

/// The settings that say where modules are. Whoever opens a domain is told of bad ones.
fn module_settings() -> Config {
    Config::read_with_warnings().map_or_else(|_| Config::default(), |(config, _)| config)
}

/// Lists the components that work on this host, whatever `UCX_TLS` leaves out. One that needs a
/// module is listed if the host shows a sign of its hardware, or `UCX_TLS` names it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_query_components(
    components_p: *mut *mut uct_component_h,
    num_components_p: *mut c_uint,
) -> ucs_status_t {
    status(|| unsafe {
        ucx_ucs::log::init();
        let handle = |component| std::ptr::from_ref::<Component>(component).cast_mut().cast();
        let handles: Vec<_> = Component::present(&module_settings()).map(handle).collect();
        hand_over(&handles, components_p, num_components_p)
    })
}

/// Frees that list. The components last for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_release_component_list(components: *mut uct_component_h) {
    unsafe { libc::free(components.cast()) }
}

/// Fills the fields that `component_attr->field_mask` selects. `ib` has a memory domain for
/// each HCA, and any other component has one of its own name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_component_query(
    component: uct_component_h,
    component_attr: *mut uct_component_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(component_attr)?;
        let (component, attr) = (borrow(component)?, component_attr);
        let flags = attributes::bits([
            (UCT_COMPONENT_FLAG_CM, component.has_cm()),
            (UCT_COMPONENT_FLAG_RKEY_PTR, component.has_pointers()),
        ]);
        let domains = || component.domains(module_settings);
        answer!(attr.name if UCT_COMPONENT_ATTR_FIELD_NAME => fixed_name(component.name));
        answer!(attr.md_resource_count if UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT => domains().len() as c_uint);
        answer!(attr.flags if UCT_COMPONENT_ATTR_FIELD_FLAGS => flags);
        if (*attr).field_mask & UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES != 0 {
            for (index, name) in domains().into_iter().enumerate() {
                required((*attr).md_resources)?;
                (*(*attr).md_resources.add(index)).md_name = fixed_name(name);
            }
        }
        Ok(())
    })
}

/// Opens a memory domain of a component.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_open(
    component: uct_component_h,
    md_name: *const c_char,
    config: *const uct_md_config_t,
    md_p: *mut uct_md_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(md_p)?;
        room_for_handle()?;
        let name = string(md_name).unwrap_or_default();
        let md = Md::open(borrow(component)?, &name, Settings::at(config.cast())?)?;
        md_p.write(into_handle(Box::new(md)));
        Ok(())
    })
}

/// Closes a memory domain, after its interfaces.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_close(md: uct_md_h) {
    quietly(|| unsafe { reclaim(md).map(drop) });
}

/// Says what a memory domain can do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_query(md: uct_md_h, md_attr: *mut uct_md_attr_t) -> ucs_status_t {
    status(|| unsafe {
        required(md_attr)?;
        md_attr.write(attributes::of_domain(borrow(md)?));
        Ok(())
    })
}

/// Lists the domain's transports on each of their devices, whatever `UCX_NET_DEVICES` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_query_tl_resources(
    md: uct_md_h,
    resources_p: *mut *mut uct_tl_resource_desc_t,
    num_resources_p: *mut c_uint,
) -> ucs_status_t {
    status(|| unsafe {
        let md = borrow(md)?;
        let describe = |TlResource { transport, device }: &TlResource| {
            let (dev_type, in_sysfs) = match md.component.reach {
                Reach::Own => (UCT_DEVICE_TYPE_SELF, None),
                Reach::Messages => (UCT_DEVICE_TYPE_NET, Some(("net", device.as_str()))),
                Reach::Hca => (UCT_DEVICE_TYPE_NET, Some(("infiniband", md.name))),
                Reach::Mapping | Reach::Kernel => (UCT_DEVICE_TYPE_SHM, None),
                Reach::GpuIpc if *transport == "cuda_ipc" => (UCT_DEVICE_TYPE_SHM, None),
                Reach::GpuCopy | Reach::GpuIpc => (UCT_DEVICE_TYPE_ACC, None),
            };
            let number = in_sysfs.and_then(|(class, name)| {
                let pci = Topology::of_this_machine().class_device(class, name)?;
                Some(registry::register(name, pci))
            });
            uct_tl_resource_desc_t {
                tl_name: fixed_name(transport),
                dev_name: fixed_name(device),
                dev_type,
                sys_device: number.unwrap_or(UCS_SYS_DEVICE_ID_UNKNOWN),
            }
        };
        let resources: Vec<_> = md.resources()?.iter().map(describe).collect();
        hand_over(&resources, resources_p, num_resources_p)
    })
}

/// Frees that list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_release_tl_resource_list(resources: *mut uct_tl_resource_desc_t) {
    unsafe { libc::free(resources.cast()) }
}

/// Returns 0, since no domain has `UCT_MD_FLAG_SOCKADDR`. Use a connection manager.
#[unsafe(no_mangle)]
pub extern "C" fn uct_md_is_sockaddr_accessible(
    _md: uct_md_h,
    _sockaddr: *const ucs_sock_addr_t,
    _mode: uct_sockaddr_accessibility_t,
) -> c_int {
    0
}
