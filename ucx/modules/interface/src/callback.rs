//! A closure that the other side may call.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;

/// A borrowed closure. It is called through C, so its panic aborts.
#[repr(C)]
pub struct Callback<'a, A, R> {
    closure: *mut c_void,
    call: unsafe extern "C" fn(closure: *mut c_void, argument: A) -> R,
    lifetime: PhantomData<&'a mut ()>,
}

impl<'a, A, R> Callback<'a, A, R> {
    /// Lends `closure`.
    #[inline(always)]
    pub fn new<F: FnMut(A) -> R>(closure: &'a mut F) -> Self {
        unsafe extern "C" fn call<A, R, F: FnMut(A) -> R>(closure: *mut c_void, argument: A) -> R {
            // SAFETY: this is the closure that the callback borrows.
            (unsafe { &mut *closure.cast::<F>() })(argument)
        }
        Self {
            closure: std::ptr::from_mut(closure).cast(),
            call: call::<A, R, F>,
            lifetime: PhantomData,
        }
    }

    /// Calls it.
    #[inline(always)]
    pub fn call(&mut self, argument: A) -> R {
        // SAFETY: the function and the closure were paired by `new`.
        unsafe { (self.call)(self.closure, argument) }
    }
}
