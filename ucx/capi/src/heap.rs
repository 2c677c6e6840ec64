//! The library's allocator: the C library's, and counted when memory is tracked.

use std::alloc::{GlobalAlloc, Layout, System};

use ucx_ucs::memtrack::{self, Use};

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

#[inline(always)]
fn counted(block: *mut u8, growth: isize) -> *mut u8 {
    if !block.is_null() {
        memtrack::count(Use::Heap, growth);
    }
    block
}

// SAFETY: each call is the system allocator's, with the same arguments.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        counted(unsafe { System.alloc(layout) }, layout.size() as isize)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        counted(
            unsafe { System.alloc_zeroed(layout) },
            layout.size() as isize,
        )
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let growth = size as isize - layout.size() as isize;
        counted(unsafe { System.realloc(block, layout, size) }, growth)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        memtrack::count(Use::Heap, -(layout.size() as isize));
        unsafe { System.dealloc(block, layout) }
    }
}
