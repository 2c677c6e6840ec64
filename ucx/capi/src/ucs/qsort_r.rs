//! Sorting.

use std::ffi::{c_int, c_void};

/// Like glibc's `qsort_r`. Elements that compare as equal may end up in any order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_qsort_r(
    base: *mut c_void,
    nmemb: usize,
    size: usize,
    compare: Option<
        unsafe extern "C" fn(one: *const c_void, other: *const c_void, arg: *mut c_void) -> c_int,
    >,
    arg: *mut c_void,
) {
    // A heapsort: it needs no memory, and unlike Rust's sorts it survives an inconsistent order.
    let Some(compare) = compare else { return };
    let at = |index: usize| base.wrapping_byte_add(index * size);
    let is_less = |one, other| unsafe { compare(at(one), at(other), arg) } < 0;
    // SAFETY: the two indexes differ, and are below `nmemb`.
    let swap = |one, other| unsafe {
        std::ptr::swap_nonoverlapping::<std::mem::MaybeUninit<u8>>(
            at(one).cast(),
            at(other).cast(),
            size,
        );
    };
    let sink = |mut parent: usize, end: usize| {
        while parent < end / 2 {
            let left = 2 * parent + 1;
            let child = left + usize::from(left + 1 < end && is_less(left, left + 1));
            if !is_less(parent, child) {
                break;
            }
            swap(parent, child);
            parent = child;
        }
    };
    (0..nmemb / 2).rev().for_each(|root| sink(root, nmemb));
    for end in (1..nmemb).rev() {
        swap(0, end);
        sink(0, end);
    }
}
