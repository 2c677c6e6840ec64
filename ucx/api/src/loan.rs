//! A buffer that is out of the application's reach. The API's safety rests on this file.
//!
//! A loan keeps its buffer on the heap and lends it to nobody but the library. Dropping a loan
//! leaks the buffer, so a panic or a mistake on the way cannot free it. Only [`Loan::end`] gives it
//! back, and that is called once the operation has ended or its worker is gone.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use ucx_ucp::{Sink, Source};
use ucx_ucs::span::{Span, SpanMut};

use crate::{Buffer, BufferMut, Status};

pub(crate) struct Loan<B: ?Sized>(NonNull<B>);

// SAFETY: a loan owns its buffer as a box would.
unsafe impl<B: Send + ?Sized> Send for Loan<B> {}
// SAFETY: a shared loan gives no access to the buffer.
unsafe impl<B: Send + ?Sized> Sync for Loan<B> {}

impl<B: Send + 'static> Loan<B> {
    pub(crate) fn new(buffer: B) -> Self {
        Self(NonNull::from(Box::leak(Box::new(buffer))))
    }

    pub(crate) fn erase(self) -> Loan<dyn Send> {
        Loan(self.0)
    }
}

impl<B: ?Sized> Loan<B> {
    /// # Safety
    /// Nothing that was made from the loan may be used again.
    pub(crate) unsafe fn end(self) -> Box<B> {
        // SAFETY: `new` leaked this box, and the caller vouches that its borrowers are done.
        unsafe { Box::from_raw(self.0.as_ptr()) }
    }
}

/// The only item, or else all of them. The usual single piece needs no allocation.
fn one_or_all<T>(mut items: impl Iterator<Item = T>) -> Result<T, Vec<T>> {
    match (items.next(), items.next()) {
        (Some(only), None) => Ok(only),
        (first, second) => Err(first.into_iter().chain(second).chain(items).collect()),
    }
}

impl<B: Buffer> Loan<B> {
    pub(crate) fn to_send(buffer: B) -> (Self, Result<Source, Status>) {
        let loan = Self::new(buffer);
        // SAFETY: this is the buffer's only borrow, and it holds until `end`.
        let buffer: &'static B = unsafe { loan.0.as_ref() };
        let source = one_or_all(buffer.pieces().map(Span::from))
            .map_or_else(Source::iov, |only| Ok(Source::contiguous(only)));
        (loan, source)
    }
}

impl<B: BufferMut> Loan<B> {
    pub(crate) fn to_fill(buffer: B) -> (Self, Room) {
        let mut loan = Self::new(buffer);
        // SAFETY: this is the buffer's only borrow, and it holds until `end`.
        let buffer: &'static mut B = unsafe { loan.0.as_mut() };
        (
            loan,
            Room(one_or_all(buffer.pieces_mut().map(SpanMut::from))),
        )
    }
}

/// The room of a lent buffer.
pub(crate) struct Room(Result<SpanMut<'static>, Vec<SpanMut<'static>>>);

impl Room {
    pub(crate) fn sink(self) -> Result<Sink, Status> {
        self.0
            .map_or_else(Sink::iov, |only| Ok(Sink::contiguous(only)))
    }

    pub(crate) fn in_one_piece(self) -> Result<SpanMut<'static>, Status> {
        self.0.map_err(|_| Status::InvalidParam)
    }
}
