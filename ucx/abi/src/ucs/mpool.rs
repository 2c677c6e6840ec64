//! Pools of objects of one size.

use core::ffi::{c_char, c_int, c_uint, c_void};

use super::{ucs_status_t, ucs_string_buffer_t};

/// A pool. It must not move while it is in use, and only one thread may use it at a time.
pub type ucs_mpool_t = ucs_mpool;

/// What a `ucs_mpool_t` holds.
#[doc(alias = "struct ucs_mpool")]
#[repr(C)]
pub struct ucs_mpool {
    /// The first free object's header.
    pub freelist: *mut ucs_mpool_elem_t,
    /// Everything else.
    pub data: *mut ucs_mpool_data_t,
}

/// The word before each object.
pub type ucs_mpool_elem_t = ucs_mpool_elem;

/// What a `ucs_mpool_elem_t` holds.
#[doc(alias = "union ucs_mpool_elem")]
#[repr(C)]
#[derive(Clone, Copy)]
pub union ucs_mpool_elem {
    /// While it is free, the next that is.
    pub next: *mut ucs_mpool_elem_t,
    /// While it is in use, its pool.
    pub mpool: *mut ucs_mpool_t,
}

/// The start of each allocation that a pool makes.
pub type ucs_mpool_chunk_t = ucs_mpool_chunk;

/// What a `ucs_mpool_chunk_t` holds.
#[doc(alias = "struct ucs_mpool_chunk")]
#[repr(C)]
pub struct ucs_mpool_chunk {
    /// The one that was made before it.
    pub next: *mut ucs_mpool_chunk_t,
    /// The header of its first object.
    pub elems: *mut c_void,
    /// How many objects it holds.
    pub num_elems: c_uint,
}

/// What a pool needs in order to grow.
#[doc(alias = "ucs_mpool_data")]
#[repr(C)]
pub struct ucs_mpool_data_t {
    /// The size of an object with its header.
    pub elem_size: usize,
    /// As in the parameters.
    pub alignment: usize,
    /// As in the parameters, but counted from the header.
    pub align_offset: usize,
    /// As in the parameters.
    pub grow_factor: f64,
    /// As in the parameters.
    pub max_chunk_size: usize,
    /// How many objects the next chunk is for.
    pub elems_per_chunk: c_uint,
    /// How many more objects may be made.
    pub quota: c_uint,
    /// As in the parameters.
    pub malloc_safe: c_int,
    /// Null.
    pub tail: *mut ucs_mpool_elem_t,
    /// The newest chunk.
    pub chunks: *mut ucs_mpool_chunk_t,
    /// As in the parameters.
    pub ops: *const ucs_mpool_ops_t,
    /// A copy of the name.
    pub name: *mut c_char,
}

callbacks! {
    /// Allocates at least `*size_p` bytes, and says how many it got.
    fn ucs_mpool_chunk_alloc_func_t(
        mp: *mut ucs_mpool_t,
        size_p: *mut usize,
        chunk_p: *mut *mut c_void,
    ) -> ucs_status_t;

    /// Frees a chunk.
    fn ucs_mpool_chunk_release_func_t(mp: *mut ucs_mpool_t, chunk: *mut c_void);

    /// Prepares an object, once, when its chunk is made.
    fn ucs_mpool_obj_init_func_t(mp: *mut ucs_mpool_t, obj: *mut c_void, chunk: *mut c_void);

    /// Undoes that, when the pool is cleaned up.
    fn ucs_mpool_obj_cleanup_func_t(mp: *mut ucs_mpool_t, obj: *mut c_void);

    /// Describes an object.
    fn ucs_mpool_obj_str_func_t(
        mp: *mut ucs_mpool_t,
        obj: *mut c_void,
        strb: *mut ucs_string_buffer_t,
    );
}

/// What a pool calls.
#[doc(alias = "ucs_mpool_ops")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_mpool_ops_t {
    /// Required.
    pub chunk_alloc: ucs_mpool_chunk_alloc_func_t,
    /// Required.
    pub chunk_release: ucs_mpool_chunk_release_func_t,
    /// Optional.
    pub obj_init: ucs_mpool_obj_init_func_t,
    /// Optional.
    pub obj_cleanup: ucs_mpool_obj_cleanup_func_t,
    /// Not called.
    pub obj_str: ucs_mpool_obj_str_func_t,
}

/// The parameters of a pool.
#[doc(alias = "ucs_mpool_params")]
#[repr(C)]
pub struct ucs_mpool_params_t {
    /// The size of the area that `ucs_mpool_priv` returns.
    pub priv_size: usize,
    /// The size of an object.
    pub elem_size: usize,
    /// Which byte of an object is aligned.
    pub align_offset: usize,
    /// To what: a power of two.
    pub alignment: usize,
    /// Non-zero keeps a failure to grow out of the log, since logging allocates.
    pub malloc_safe: c_int,
    /// How many objects the first chunk is for.
    pub elems_per_chunk: c_uint,
    /// The most bytes to ask for at once.
    pub max_chunk_size: usize,
    /// The most objects, or `UINT_MAX`.
    pub max_elems: c_uint,
    /// How much larger each chunk is than the last; at least 1.
    pub grow_factor: f64,
    /// They must last as long as the pool.
    pub ops: *const ucs_mpool_ops_t,
    /// For the log.
    pub name: *const c_char,
}

zeroed_default!(ucs_mpool_params_t);
