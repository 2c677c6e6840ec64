//! Components, their memory domains and their devices.

use std::ffi::{c_char, c_int, c_uint};

use ucx_abi::*;
use ucx_ucs::config::Config;
use ucx_ucs::topology::{Topology, registry};
use ucx_ucs::{Error, Result};
use ucx_uct::ResourceKind;
use ucx_uct::iface::Component;

use super::attributes;
use super::config::Settings;
use crate::convert::{
    Opaque, answer, borrow, fixed_name, into_handle, reclaim, required, room_for_handle, string,
};
use crate::result::{quietly, status};

pub(crate) struct Domain {
    pub(super) component: &'static Component,
    config: Config,
}

impl Opaque for uct_component {
    type Target = Component;
}

impl Opaque for uct_md {
    type Target = Domain;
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

/// Lists the components that work on this host, whatever `UCX_TLS` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_query_components(
    components_p: *mut *mut uct_component_h,
    num_components_p: *mut c_uint,
) -> ucs_status_t {
    status(|| unsafe {
        ucx_ucs::log::init();
        let handle = |component| std::ptr::from_ref::<Component>(component).cast_mut().cast();
        let handles: Vec<_> = Component::present().map(handle).collect();
        hand_over(&handles, components_p, num_components_p)
    })
}

/// Frees that list. The components last for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_release_component_list(components: *mut uct_component_h) {
    unsafe { libc::free(components.cast()) }
}

/// Fills the fields that `component_attr->field_mask` selects. Each component has one memory
/// domain, of the same name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_component_query(
    component: uct_component_h,
    component_attr: *mut uct_component_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(component_attr)?;
        let (component, attr) = (borrow(component)?, component_attr);
        let flags = attributes::bits([
            (UCT_COMPONENT_FLAG_CM, component.is_network()),
            (UCT_COMPONENT_FLAG_RKEY_PTR, component.has_pointers()),
        ]);
        answer!(attr.name if UCT_COMPONENT_ATTR_FIELD_NAME => fixed_name(component.name));
        answer!(attr.md_resource_count if UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT => 1);
        answer!(attr.flags if UCT_COMPONENT_ATTR_FIELD_FLAGS => flags);
        if (*attr).field_mask & UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES != 0 {
            required((*attr).md_resources)?;
            (*(*attr).md_resources).md_name = fixed_name(component.name);
        }
        Ok(())
    })
}

/// Opens the memory domain of a component.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_open(
    component: uct_component_h,
    md_name: *const c_char,
    config: *const uct_md_config_t,
    md_p: *mut uct_md_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(md_p)?;
        let component = borrow(component)?;
        component.check_name("memory domain", &string(md_name).unwrap_or_default())?;
        room_for_handle()?;
        let config = Settings::at(config.cast())?.clone();
        md_p.write(into_handle(Box::new(Domain { component, config })));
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
        md_attr.write(attributes::of_domain(borrow(md)?.component));
        Ok(())
    })
}

/// Lists the domain's transport on each of its devices, whatever `UCX_NET_DEVICES` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_query_tl_resources(
    md: uct_md_h,
    resources_p: *mut *mut uct_tl_resource_desc_t,
    num_resources_p: *mut c_uint,
) -> ucs_status_t {
    status(|| unsafe {
        let Domain { component, config } = borrow(md)?;
        let describe = |device: &String| uct_tl_resource_desc_t {
            tl_name: fixed_name(component.name),
            dev_name: fixed_name(device),
            dev_type: match component.kind {
                ResourceKind::Loopback => UCT_DEVICE_TYPE_SELF,
                ResourceKind::IntraNode => UCT_DEVICE_TYPE_SHM,
                ResourceKind::Network => UCT_DEVICE_TYPE_NET,
            },
            sys_device: (component.is_network())
                .then(|| Topology::of_this_machine().class_device("net", device))
                .flatten()
                .map_or(UCS_SYS_DEVICE_ID_UNKNOWN, |pci| {
                    registry::register(device, pci)
                }),
        };
        let resources: Vec<_> = component.devices(config)?.iter().map(describe).collect();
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
