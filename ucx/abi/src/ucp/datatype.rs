//! The layouts of buffers.

use core::ffi::c_void;

use crate::{ucp_mem_h, ucp_rkey_h, ucs_status_t};

c_enum! {
    /// The class of a datatype, which its low bits hold.
    enum ucp_dt_type: u64 {
        /// Adjacent elements, whose size is in the high bits.
        UCP_DATATYPE_CONTIG = 0,
        /// Evenly spaced elements. Reserved.
        UCP_DATATYPE_STRIDED = 1,
        /// An array of `ucp_dt_iov_t`.
        UCP_DATATYPE_IOV = 2,
        /// A `ucp_dt_local_sgl_t` or a `ucp_dt_remote_sgl_t`.
        UCP_DATATYPE_SGL = 4,
        /// Packed and unpacked by the caller's functions.
        UCP_DATATYPE_GENERIC = 7,
        /// How many bits the class takes.
        UCP_DATATYPE_SHIFT = 3,
        /// Extracts the class.
        UCP_DATATYPE_CLASS_MASK = (1 << UCP_DATATYPE_SHIFT) - 1,
    };
}

/// One piece of a scattered buffer.
#[doc(alias = "ucp_dt_iov")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_dt_iov_t {
    /// Where it starts.
    pub buffer: *mut c_void,
    /// Its length in bytes, which may be zero.
    pub length: usize,
}

/// The functions behind a generic datatype.
#[doc(alias = "ucp_generic_dt_ops")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_generic_dt_ops_t {
    /// Begins to send `count` elements, and returns the state for the calls that follow.
    pub start_pack: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            buffer: *const c_void,
            count: usize,
        ) -> *mut c_void,
    >,
    /// Begins to receive `count` elements, and returns the state for the calls that follow.
    pub start_unpack: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            buffer: *mut c_void,
            count: usize,
        ) -> *mut c_void,
    >,
    /// Returns the length of all the elements when packed.
    pub packed_size: Option<unsafe extern "C" fn(state: *mut c_void) -> usize>,
    /// Writes up to `max_length` packed bytes, from `offset` on, and returns how many.
    pub pack: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            offset: usize,
            dest: *mut c_void,
            max_length: usize,
        ) -> usize,
    >,
    /// Takes in the `length` packed bytes that belong at `offset`.
    pub unpack: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            offset: usize,
            src: *const c_void,
            length: usize,
        ) -> ucs_status_t,
    >,
    /// Releases the state.
    pub finish: Option<unsafe extern "C" fn(state: *mut c_void)>,
}

c_enum! {
    /// The fields of `ucp_datatype_attr_t`.
    enum ucp_datatype_attr_field: u64 {
        /// Selects `packed_size`.
        UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE = 1 << 0,
        /// Says that `buffer` is set.
        UCP_DATATYPE_ATTR_FIELD_BUFFER = 1 << 1,
        /// Says that `count` is set.
        UCP_DATATYPE_ATTR_FIELD_COUNT = 1 << 2,
    };
}

/// The question and the answer of `ucp_dt_query`.
#[doc(alias = "ucp_datatype_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_datatype_attr_t {
    /// Which fields are set or wanted: bits of `ucp_datatype_attr_field`.
    pub field_mask: u64,
    /// The answer: the length of the buffer when packed.
    pub packed_size: usize,
    /// The buffer to measure.
    pub buffer: *const c_void,
    /// How many elements it has; one if not set.
    pub count: usize,
}

c_enum! {
    /// The fields of `ucp_dt_local_sgl_t`.
    enum ucp_dt_local_sgl_field: u64 {
        /// Selects `buffers`.
        UCP_DT_LOCAL_SGL_FIELD_BUFFERS = 1 << 0,
        /// Selects `lengths`.
        UCP_DT_LOCAL_SGL_FIELD_LENGTHS = 1 << 1,
        /// Selects `memhs`.
        UCP_DT_LOCAL_SGL_FIELD_MEMHS = 1 << 2,
        /// Selects `counts`.
        UCP_DT_LOCAL_SGL_FIELD_COUNTS = 1 << 3,
        /// Selects `strides`.
        UCP_DT_LOCAL_SGL_FIELD_STRIDES = 1 << 4,
    };
}

/// The local pieces of a scattered transfer, as parallel arrays.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_dt_local_sgl_t {
    /// Which fields are set: bits of `ucp_dt_local_sgl_field`.
    pub field_mask: u64,
    /// Where each piece starts.
    pub buffers: *const *mut c_void,
    /// The length of each in bytes.
    pub lengths: *const usize,
    /// The mapping that holds each.
    pub memhs: *const ucp_mem_h,
    /// How many times each repeats.
    pub counts: *const usize,
    /// The distance between its repeats.
    pub strides: *const usize,
}

c_enum! {
    /// The fields of `ucp_dt_remote_sgl_t`.
    enum ucp_dt_remote_sgl_field: u64 {
        /// Selects `remote_addrs`.
        UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS = 1 << 0,
        /// Selects `lengths`.
        UCP_DT_REMOTE_SGL_FIELD_LENGTHS = 1 << 1,
        /// Selects `rkeys`.
        UCP_DT_REMOTE_SGL_FIELD_RKEYS = 1 << 2,
    };
}

/// The remote pieces of a scattered transfer, as parallel arrays.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_dt_remote_sgl_t {
    /// Which fields are set: bits of `ucp_dt_remote_sgl_field`.
    pub field_mask: u64,
    /// Where each piece starts in the peer.
    pub remote_addrs: *const u64,
    /// The length of each in bytes.
    pub lengths: *const usize,
    /// The key to each.
    pub rkeys: *const ucp_rkey_h,
}
