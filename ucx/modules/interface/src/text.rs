//! Text that crosses the table, in either direction. Neither side frees the other's memory.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::c_void;
use std::marker::PhantomData;

/// A borrowed string.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Text<'a> {
    start: *const u8,
    len: usize,
    lifetime: PhantomData<&'a str>,
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self {
            start: text.as_ptr(),
            len: text.len(),
            lifetime: PhantomData,
        }
    }
}

impl<'a> Text<'a> {
    /// The string.
    pub fn read(self) -> Cow<'a, str> {
        // SAFETY: a `Text` is made only from a string that lives for `'a`.
        String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(self.start, self.len) })
    }
}

/// The end of a string that the other side owns.
#[repr(C)]
pub struct Writer<'a> {
    string: *mut c_void,
    append: unsafe extern "C" fn(string: *mut c_void, text: Text<'_>),
    lifetime: PhantomData<&'a mut String>,
}

impl<'a> Writer<'a> {
    /// Appends whatever is written to `string`.
    pub fn to(string: &'a mut String) -> Self {
        unsafe extern "C" fn append(string: *mut c_void, text: Text<'_>) {
            // SAFETY: this is the string that the writer borrows.
            unsafe { &mut *string.cast::<String>() }.push_str(&text.read());
        }
        Self {
            string: std::ptr::from_mut(string).cast(),
            append,
            lifetime: PhantomData,
        }
    }

    /// Appends `text`.
    pub fn write(&mut self, text: &str) {
        // SAFETY: the function and the string were paired by `to`.
        unsafe { (self.append)(self.string, text.into()) };
    }
}
