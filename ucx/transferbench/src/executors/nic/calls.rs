//! The functions of libibverbs that the NIC executor calls.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_uint};

use ucx_dylib::functions;

use super::abi::*;

functions! {
    pub struct Verbs {
        get_device_list = c"ibv_get_device_list": fn(*mut c_int) -> *mut Handle;
        free_device_list = c"ibv_free_device_list": fn(*mut Handle);
        get_device_name = c"ibv_get_device_name": fn(Handle) -> *const c_char;
        open_device = c"ibv_open_device": fn(Handle) -> *mut Context;
        close_device = c"ibv_close_device": fn(*mut Context) -> c_int;
        query_device = c"ibv_query_device": fn(*mut Context, *mut DeviceAttributes) -> c_int;
        query_port = c"ibv_query_port": fn(*mut Context, u8, *mut PortAttributes) -> c_int;
        query_gid = c"_ibv_query_gid_ex": fn(*mut Context, u32, u32, *mut GidEntry, u32, usize) -> c_int;
        alloc_pd = c"ibv_alloc_pd": fn(*mut Context) -> Handle;
        dealloc_pd = c"ibv_dealloc_pd": fn(Handle) -> c_int;
        reg_mr = c"ibv_reg_mr_iova2": fn(Handle, usize, usize, u64, c_uint) -> *mut Region;
        dereg_mr = c"ibv_dereg_mr": fn(*mut Region) -> c_int;
        create_cq = c"ibv_create_cq": fn(*mut Context, c_int, usize, usize, c_int) -> Handle;
        destroy_cq = c"ibv_destroy_cq": fn(Handle) -> c_int;
        create_qp = c"ibv_create_qp": fn(Handle, *mut QueuePairWishes) -> *mut QueuePair;
        modify_qp = c"ibv_modify_qp": fn(*mut QueuePair, *mut QueuePairAttributes, c_int) -> c_int;
        destroy_qp = c"ibv_destroy_qp": fn(*mut QueuePair) -> c_int;
        wc_status_str = c"ibv_wc_status_str": fn(u32) -> *const c_char;
    }
}
