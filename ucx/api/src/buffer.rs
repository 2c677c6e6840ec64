//! What can be sent, and what can be received into.

use std::iter::once;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

/// Data that an operation can own while it sends it.
///
/// It is implemented for text, and for vectors, boxes, arrays and `Arc`s of any [`Pod`] type,
/// whose bytes travel as they are. Any safe implementation is sound: the value does not move, and
/// is not reached in any other way, until its operation has ended.
pub trait Buffer: Send + 'static {
    /// The bytes, in the order in which they travel.
    fn pieces(&self) -> impl Iterator<Item = &[u8]>;
}

/// Room that an operation can own while it fills it. A vector's room is its length, and not its
/// capacity.
pub trait BufferMut: Send + 'static {
    /// The room, in the order in which it is filled.
    fn pieces_mut(&mut self) -> impl Iterator<Item = &mut [u8]>;
}

/// Any number of buffers that make one message. A pair of buffers is a buffer too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Iov<B>(pub Vec<B>);

macro_rules! readable {
    ($($type:ty $([$length:ident])?),*) => {$(
        impl<T: Pod + Send + Sync $(, const $length: usize)?> Buffer for $type {
            fn pieces(&self) -> impl Iterator<Item = &[u8]> {
                once(cast_slice(&self[..]))
            }
        }
    )*};
}

macro_rules! writable {
    ($($type:ty $([$length:ident])?),*) => {$(
        impl<T: Pod + Send $(, const $length: usize)?> BufferMut for $type {
            fn pieces_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
                once(cast_slice_mut(&mut self[..]))
            }
        }
    )*};
}

readable!(Vec<T>, Box<[T]>, Arc<[T]>, &'static [T], [T; N][N], &'static [T; N][N]);
writable!(Vec<T>, Box<[T]>, [T; N][N]);

impl Buffer for String {
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        once(self.as_bytes())
    }
}

impl Buffer for &'static str {
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        once(self.as_bytes())
    }
}

impl<B: Buffer> Buffer for Iov<B> {
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().flat_map(B::pieces)
    }
}

impl<B: BufferMut> BufferMut for Iov<B> {
    fn pieces_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.0.iter_mut().flat_map(B::pieces_mut)
    }
}

impl<A: Buffer, B: Buffer> Buffer for (A, B) {
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.0.pieces().chain(self.1.pieces())
    }
}

impl<A: BufferMut, B: BufferMut> BufferMut for (A, B) {
    fn pieces_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.0.pieces_mut().chain(self.1.pieces_mut())
    }
}
