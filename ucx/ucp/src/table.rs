//! The memory of tables that a flood of messages or requests can make large.
//!
//! A large one is mapped by itself, so that its memory is certain to go back to the system. glibc
//! would keep up to 64 MiB of it, once it has seen a block of that size freed.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use ucx_ucs::memtrack::{self, Use};

const MAPPED_FROM: usize = 512 * 1024;

/// A boxed slice of values that need no dropping.
pub(crate) struct Table<T>(NonNull<[T]>);

// SAFETY: it owns its values, as a box does.
unsafe impl<T: Send> Send for Table<T> {}

fn map(len: usize) -> rustix::io::Result<*mut c_void> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the address.
    unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }
}

impl<T> Table<T> {
    pub(crate) fn filled(len: usize, make: impl Fn() -> T) -> Self {
        const { assert!(!std::mem::needs_drop::<T>()) };
        let layout = Layout::array::<T>(len).expect("a table fits the address space");
        if layout.size() < MAPPED_FROM {
            let values: Box<[T]> = (0..len).map(|_| make()).collect();
            return Self(Box::leak(values).into());
        }
        let mapped = map(layout.size()).ok();
        let Some(start) = mapped.and_then(|start| NonNull::new(start.cast::<T>())) else {
            alloc::handle_alloc_error(layout);
        };
        memtrack::count(Use::Heap, layout.size() as isize);
        // SAFETY: the pages are ours, and hold `len` values.
        unsafe {
            // Matching reads at random, and would miss the TLB each time.
            let _ = mm::madvise(start.as_ptr().cast(), layout.size(), Advice::LinuxHugepage);
            (0..len).for_each(|index| start.add(index).write(make()));
        }
        Self(NonNull::slice_from_raw_parts(start, len))
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Box::leak(Box::<[T]>::default()).into())
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the values are ours, and initialised.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Table<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        let size = size_of_val::<[T]>(self);
        // SAFETY: the size tells how the memory was got, and this is its last use.
        unsafe {
            if size < MAPPED_FROM {
                drop(Box::from_raw(self.0.as_ptr()));
            } else {
                memtrack::count(Use::Heap, -(size as isize));
                let _ = mm::munmap(self.0.as_ptr().cast(), size);
            }
        }
    }
}
