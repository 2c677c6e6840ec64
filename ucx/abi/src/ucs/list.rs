//! Circular lists whose links are inside their elements.

/// A link, or the head of a list. The head of an empty list points to itself.
pub type ucs_list_link_t = ucs_list_link;

/// What a `ucs_list_link_t` holds.
#[doc(alias = "struct ucs_list_link")]
#[repr(C)]
pub struct ucs_list_link {
    /// The link before it.
    pub prev: *mut ucs_list_link_t,
    /// The link after it.
    pub next: *mut ucs_list_link_t,
}
