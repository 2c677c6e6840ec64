//! Tables of address ranges that do not overlap.

use core::ffi::{c_uint, c_ulong, c_void};

/// An address.
pub type ucs_pgt_addr_t = c_ulong;

/// The base-two logarithm of `UCS_PGT_ADDR_ALIGN`.
pub const UCS_PGT_ADDR_SHIFT: u32 = 4;
/// A region starts and ends at a multiple of this.
pub const UCS_PGT_ADDR_ALIGN: ucs_pgt_addr_t = 1 << UCS_PGT_ADDR_SHIFT;

/// A range of addresses. It is the caller's, and must not change while it is in a table.
#[doc(alias = "ucs_pgt_region")]
#[repr(C)]
pub struct ucs_pgt_region_t {
    /// The first address.
    pub start: ucs_pgt_addr_t,
    /// The one after the last.
    pub end: ucs_pgt_addr_t,
}

/// A word of the library's.
#[doc(alias = "ucs_pgt_entry")]
#[repr(C)]
pub struct ucs_pgt_entry_t {
    /// Private.
    pub value: ucs_pgt_addr_t,
}

/// What a table's allocator would provide.
#[doc(alias = "ucs_pgt_dir")]
#[repr(C)]
pub struct ucs_pgt_dir_t {
    /// Private.
    pub entries: [ucs_pgt_entry_t; 16],
    /// Private.
    pub count: c_uint,
}

callbacks! {
    /// A table's allocator. It is never called: tables use `malloc`.
    fn ucs_pgt_dir_alloc_callback_t(pgtable: *const ucs_pgtable_t) -> *mut ucs_pgt_dir_t;

    /// Its counterpart.
    fn ucs_pgt_dir_release_callback_t(pgtable: *const ucs_pgtable_t, pgdir: *mut ucs_pgt_dir_t);

    /// Is given each region that was found.
    fn ucs_pgt_search_callback_t(
        pgtable: *const ucs_pgtable_t,
        region: *mut ucs_pgt_region_t,
        arg: *mut c_void,
    );
}

/// A table.
pub type ucs_pgtable_t = ucs_pgtable;

/// What a `ucs_pgtable_t` holds.
#[doc(alias = "struct ucs_pgtable")]
#[repr(C)]
pub struct ucs_pgtable {
    /// Private.
    pub root: ucs_pgt_entry_t,
    /// Zero.
    pub base: ucs_pgt_addr_t,
    /// Zero.
    pub mask: ucs_pgt_addr_t,
    /// Zero.
    pub shift: c_uint,
    /// How many regions it holds.
    pub num_regions: c_uint,
    /// As given.
    pub pgd_alloc_cb: ucs_pgt_dir_alloc_callback_t,
    /// As given.
    pub pgd_release_cb: ucs_pgt_dir_release_callback_t,
}

zeroed_default!(ucs_pgtable_t);
