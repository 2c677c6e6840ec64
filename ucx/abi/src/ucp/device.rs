//! Operations that a GPU starts by itself, which this library does not offer.

use core::ffi::c_void;

use super::{ucp_ep_h, ucp_mem_h, ucp_rkey_h, ucp_worker_h};
use crate::ucs_memory_type_t;

c_enum! {
    /// The fields of `ucp_device_mem_list_elem_t`.
    enum ucp_device_mem_list_elem_field: u64 {
        /// `memh`
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH = 1 << 0,
        /// `rkey`
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY = 1 << 1,
        /// `local_addr`
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR = 1 << 2,
        /// `remote_addr`
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR = 1 << 3,
        /// `length`
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH = 1 << 4,
        /// `ep`
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP = 1 << 5,
    };

    /// The fields of `ucp_device_mem_list_params_t`.
    enum ucp_device_mem_list_params_field: u64 {
        /// `elements`
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS = 1 << 0,
        /// `element_size`
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE = 1 << 1,
        /// `num_elements`
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS = 1 << 2,
        /// `worker`
        UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER = 1 << 3,
    };
}

/// One buffer that a GPU may use.
#[doc(alias = "ucp_device_mem_list_elem")]
#[repr(C)]
pub struct ucp_device_mem_list_elem_t {
    /// Which fields are set.
    pub field_mask: u64,
    /// The mapping of a local buffer.
    pub memh: ucp_mem_h,
    /// Its address.
    pub local_addr: *mut c_void,
    /// The size of the buffer.
    pub length: usize,
    /// The address of a remote buffer.
    pub remote_addr: u64,
    /// Its key.
    pub rkey: ucp_rkey_h,
    /// The endpoint to its owner.
    pub ep: ucp_ep_h,
}

/// A list of such buffers.
#[doc(alias = "ucp_device_mem_list_params")]
#[repr(C)]
pub struct ucp_device_mem_list_params_t {
    /// Which fields are set.
    pub field_mask: u64,
    /// The size of one element.
    pub element_size: usize,
    /// How many there are.
    pub num_elements: usize,
    /// The worker of a local list.
    pub worker: ucp_worker_h,
    /// The elements.
    pub elements: *const ucp_device_mem_list_elem_t,
}

c_enum! {
    /// The fields of `ucp_device_counter_params_t`.
    enum ucp_device_counter_params_field: u64 {
        /// `mem_type`
        UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE = 1 << 0,
        /// `memh`
        UCP_DEVICE_COUNTER_PARAMS_FIELD_MEMH = 1 << 1,
    };
}

/// Where a counter is that a GPU may add to.
#[doc(alias = "ucp_device_counter_params")]
#[repr(C)]
pub struct ucp_device_counter_params_t {
    /// Which fields are set.
    pub field_mask: u64,
    /// Its kind of memory.
    pub mem_type: ucs_memory_type_t,
    /// The mapping that holds it.
    pub memh: ucp_mem_h,
}
