//! Sizes, and the values that mean "none".

use core::ffi::c_int;
use core::ptr::null_mut;

use crate::*;

/// The room for a component's name, with its final NUL.
pub const UCT_COMPONENT_NAME_MAX: usize = 16;

/// The same for a memory domain.
pub const UCT_MD_NAME_MAX: usize = 16;

/// The same for a transport.
pub const UCT_TL_NAME_MAX: usize = 10;

/// The same for a device.
pub const UCT_DEVICE_NAME_MAX: usize = 32;

/// The length of a memory domain's global identifier.
pub const UCT_MD_GLOBAL_ID_MAX: usize = 256;

/// The library's bytes in a `uct_pending_req_t`.
pub const UCT_PENDING_REQ_PRIV_LEN: usize = 40;

/// The library's bytes in a `uct_tag_context_t`.
pub const UCT_TAG_PRIV_LEN: usize = 32;

/// The width of an active message's id.
pub const UCT_AM_ID_BITS: usize = 5;

/// The number of ids.
pub const UCT_AM_ID_MAX: usize = 1 << UCT_AM_ID_BITS;

/// No memory handle.
pub const UCT_MEM_HANDLE_NULL: uct_mem_h = null_mut();

/// No remote key.
pub const UCT_INVALID_RKEY: uct_rkey_t = usize::MAX;

/// No dma-buf descriptor.
pub const UCT_DMABUF_FD_INVALID: c_int = -1;
