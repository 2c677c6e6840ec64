//! Components, and the transports and devices that they offer.

use core::ffi::{c_char, c_uint};

use crate::*;

/// A memory domain that can be opened.
#[doc(alias = "uct_md_resource_desc")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_md_resource_desc_t {
    /// Its name.
    pub md_name: [c_char; UCT_MD_NAME_MAX],
}

c_enum! {
    /// The fields of `uct_component_attr_t`.
    enum uct_component_attr_field: u64 {
        /// Selects `name`.
        UCT_COMPONENT_ATTR_FIELD_NAME = 1 << 0,
        /// Selects `md_resource_count`.
        UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT = 1 << 1,
        /// Selects `md_resources`.
        UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES = 1 << 2,
        /// Selects `flags`.
        UCT_COMPONENT_ATTR_FIELD_FLAGS = 1 << 3,
    };
}

/// The answer of `uct_component_query`.
#[doc(alias = "uct_component_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_component_attr_t {
    /// Which fields to fill: bits of `uct_component_attr_field`.
    pub field_mask: u64,
    /// The component's name.
    pub name: [c_char; UCT_COMPONENT_NAME_MAX],
    /// The number of its memory domains.
    pub md_resource_count: c_uint,
    /// The caller's array for that many.
    pub md_resources: *mut uct_md_resource_desc_t,
    /// Bits named `UCT_COMPONENT_FLAG_*`.
    pub flags: u64,
}

c_enum! {
    /// What a component has.
    enum: u64 {
        /// A connection manager.
        UCT_COMPONENT_FLAG_CM = 1 << 0,
        /// `uct_rkey_ptr`.
        UCT_COMPONENT_FLAG_RKEY_PTR = 1 << 1,
    };
}

c_enum! {
    /// How far a device reaches.
    typedef enum: c_uint {
        /// Other hosts.
        UCT_DEVICE_TYPE_NET = 0,
        /// Other processes of this host.
        UCT_DEVICE_TYPE_SHM = 1,
        /// An accelerator.
        UCT_DEVICE_TYPE_ACC = 2,
        /// Only the interface itself.
        UCT_DEVICE_TYPE_SELF = 3,
        /// The number of kinds.
        UCT_DEVICE_TYPE_LAST = 4,
    } uct_device_type_t;
}

/// A transport on a device.
#[doc(alias = "uct_tl_resource_desc")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_tl_resource_desc_t {
    /// The transport.
    pub tl_name: [c_char; UCT_TL_NAME_MAX],
    /// The device.
    pub dev_name: [c_char; UCT_DEVICE_NAME_MAX],
    /// How far it reaches.
    pub dev_type: uct_device_type_t,
    /// Where it is in the machine.
    pub sys_device: ucs_sys_device_t,
}

zeroed_default!(uct_component_attr_t);
