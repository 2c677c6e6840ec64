//! Memory that peers may put to, get from and change atomically.

mod local;
mod remote;
mod view;

use bytemuck::Pod;

pub use self::local::{Access, Memory};
pub use self::remote::{Atomic, RemoteMemory};
pub use self::view::View;
use crate::{Error, Result};

/// An integer that atomic operations work on: `u32`, `i32`, `u64` or `i64`.
pub trait Word: Bits {}

pub trait Bits: Pod + Send {
    fn bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! words {
    ($($word:ty as $unsigned:ty),*) => {$(
        impl Word for $word {}

        impl Bits for $word {
            fn bits(self) -> u64 {
                (self as $unsigned).into()
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

words!(u32 as u32, i32 as u32, u64 as u64, i64 as u64);

/// Where some memory lies in its process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    start: u64,
    size: usize,
}

impl Extent {
    fn address(self, offset: usize, len: usize) -> Result<u64> {
        let size = self.size;
        match size.checked_sub(offset) {
            Some(left) if len <= left => Ok(self.start.wrapping_add(offset as u64)),
            _ => Err(Error::OutOfBounds { offset, len, size }),
        }
    }

    fn word_address<W: Word>(self, offset: usize) -> Result<u64> {
        let width = size_of::<W>();
        let address = self.address(offset, width)?;
        let is_aligned = address % width as u64 == 0;
        is_aligned
            .then_some(address)
            .ok_or(Error::Misaligned { offset, width })
    }
}
