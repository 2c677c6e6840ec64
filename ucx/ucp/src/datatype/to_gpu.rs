//! Room on a GPU. The link fills one staging buffer while the driver empties the other.

#![allow(unsafe_code)]

use std::collections::VecDeque;

use ucx_ucs::span::{Span, SpanMut, append_with};
use ucx_ucs::{Error, Result};
use ucx_uct::module::Ticket;

use super::{Destination, Placeable, Scatter, Sink};
use crate::gpu::{Borrowed, Lease, Shared, Site, Way, readable};

pub(crate) struct ToGpu {
    site: Site,
    /// The buffer, if there is only one.
    whole: Option<SpanMut<'static>>,
    /// What no copy has been started for. The driver takes any piece that is the host's too.
    pieces: VecDeque<SpanMut<'static>>,
    room: usize,
    lease: Option<Lease>,
    /// What a direct copy reads. It is after the lease, whose drop waits for that copy.
    borrowed: Option<Borrowed>,
    /// The staging buffer that is being filled, and how far it is.
    front: usize,
    filled: usize,
    /// The last copy out of each staging buffer.
    tickets: [Ticket; 2],
}

impl ToGpu {
    /// Starts to empty the staging buffer, and turns to the other.
    fn push(&mut self) -> Result {
        let Some(lease) = self.lease.as_mut().filter(|_| self.filled > 0) else {
            return Ok(());
        };
        // SAFETY: the span is not kept.
        let buffer = unsafe { lease.buffer(self.front) }?;
        let mut rest = readable(buffer.take(std::mem::take(&mut self.filled)));
        self.site.count(Way::CopyIn, rest.len());
        while let Some(piece) = self.pieces.front_mut().filter(|_| !rest.is_empty()) {
            // SAFETY: the application lends the piece until the sink, and its lease, is dropped.
            let moved = unsafe { lease.start(*piece, rest) }?;
            (rest, *piece) = (rest.skip(moved), piece.skip(moved));
            if piece.is_empty() {
                self.pieces.pop_front();
            }
        }
        self.tickets[self.front] = lease.latest();
        self.front ^= 1;
        Ok(())
    }

    /// Waits until all that was written is on the GPU.
    pub(crate) fn settle(&mut self) -> Result {
        let pushed = self.push();
        let waited = match self.lease.take() {
            Some(mut lease) => lease.wait_for(lease.latest()),
            None => Ok(()),
        };
        (self.borrowed, self.tickets) = (None, Default::default());
        pushed.and(waited)
    }

    /// Starts to copy as many of another process's `len` bytes as fit, straight from its GPU.
    /// Nothing if they are out of reach. The room stays as it is.
    pub(crate) fn start_direct_copy(&mut self, shared: &Shared, len: usize) -> Option<Result> {
        let buffer = self.whole.filter(|_| self.lease.is_none())?.take(len);
        let borrowed = self.site.borrow(shared, buffer.len())?;
        let from = readable(self.borrowed.insert(borrowed).bytes());
        self.site.count(Way::IpcIn, buffer.len());
        Some(self.site.lease().and_then(|lease| {
            // SAFETY: both last until the lease has been dropped.
            unsafe { self.lease.insert(lease).start(buffer, from) }.map(drop)
        }))
    }

    /// Whether no copy is under way.
    pub(crate) fn is_idle(&mut self) -> Result<bool> {
        self.lease.as_mut().map_or(Ok(true), Lease::is_idle)
    }

    /// Appends a copy of the last `len` bytes that were written to `vec`.
    pub(crate) fn read_back(&mut self, len: usize, vec: &mut Vec<u8>) -> Result {
        let whole = self.whole.ok_or(Error::Unsupported)?;
        let last = whole.skip((whole.len() - self.room).saturating_sub(len));
        let mut result = self.settle();
        append_with(vec, len, |room| {
            result = result.and_then(|()| self.site.copy(Way::CopyOut, room, readable(last)));
            len
        });
        result
    }
}

impl Scatter for ToGpu {
    fn room(&self) -> usize {
        self.room
    }

    fn unpack(&mut self, mut data: Span<'_>) -> Result {
        self.room -= data.len();
        while !data.is_empty() {
            let lease = match &mut self.lease {
                Some(lease) => lease,
                absent => absent.insert(self.site.lease()?),
            };
            lease.wait_for(self.tickets[self.front])?;
            // SAFETY: the span is not kept.
            let buffer = unsafe { lease.buffer(self.front) }?;
            let moved = buffer.skip(self.filled).copy_from(data);
            (self.filled, data) = (self.filled + moved, data.skip(moved));
            if self.filled == buffer.len() {
                self.push()?;
            }
        }
        Ok(())
    }

    fn on_gpu(&mut self) -> Option<&mut ToGpu> {
        Some(self)
    }
}

impl Placeable for Sink {
    type Piece = SpanMut<'static>;

    fn bounds(piece: &Self::Piece) -> (*const u8, usize) {
        (piece.as_ptr(), piece.len())
    }

    fn only(&self) -> Option<Self::Piece> {
        self.borrowed()
    }

    fn several(&self) -> Option<&VecDeque<Self::Piece>> {
        match &self.0 {
            Destination::Scattered(scatter) => scatter.pieces(),
            Destination::Borrowed(_) => None,
        }
    }

    fn through(self, site: Site, pieces: VecDeque<Self::Piece>) -> Self {
        Self::scattered(ToGpu {
            site,
            whole: self.borrowed(),
            pieces,
            room: self.room(),
            lease: None,
            borrowed: None,
            front: 0,
            filled: 0,
            tickets: Default::default(),
        })
    }
}

impl Sink {
    #[inline(always)]
    pub(crate) fn on_gpu(&mut self) -> Option<&mut ToGpu> {
        match &mut self.0 {
            Destination::Borrowed(_) => None,
            Destination::Scattered(scatter) => scatter.on_gpu(),
        }
    }

    /// Gives the buffer back with all that was written in it, or says why it is not.
    #[inline(always)]
    pub(crate) fn close(self) -> Result {
        match self.0 {
            Destination::Borrowed(_) => Ok(()),
            Destination::Scattered(scatter) => close_scattered(scatter),
        }
    }

    /// The caller's buffer and its GPU, if any. Nothing unless the rest is just that buffer.
    pub(crate) fn extent(&mut self) -> Option<(SpanMut<'static>, Option<&Site>)> {
        if let Some(buffer) = self.borrowed() {
            return Some((buffer, None));
        }
        let room = self.on_gpu()?;
        let whole = room.whole.filter(|whole| whole.len() == room.room)?;
        Some((whole, Some(&room.site)))
    }
}

#[inline(never)]
fn close_scattered(mut scatter: Box<dyn Scatter>) -> Result {
    scatter.on_gpu().map_or(Ok(()), ToGpu::settle)
}
