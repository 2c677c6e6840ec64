//! Data on a GPU. The driver fills one staging buffer while the link empties the other.

#![allow(unsafe_code)]

use std::collections::VecDeque;

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::module::Ticket;

use super::{Gather, Origin, Placeable, Source};
use crate::gpu::{Lease, Site, Way, readable};

pub(super) struct FromGpu {
    site: Site,
    /// What no copy has been started for. The driver takes any piece that is the host's too.
    pieces: VecDeque<Span<'static>>,
    remaining: usize,
    lease: Option<Lease>,
    /// What is left in each staging buffer, once the copy with that ticket has ended.
    staged: [(Span<'static>, Ticket); 2],
    front: usize,
    has_failed: bool,
}

impl FromGpu {
    fn refill(&mut self, index: usize) -> Result {
        let lease = self.lease.as_mut().ok_or(Error::Io)?;
        // SAFETY: only `staged` keeps the span, and the lease stays as long as that does.
        let (buffer, mut len) = (unsafe { lease.buffer(index) }?, 0);
        while let Some(piece) = self.pieces.front_mut().filter(|_| len < buffer.len()) {
            // SAFETY: the application lends the piece until the source, and its lease, is dropped.
            let moved = unsafe { lease.start(buffer.skip(len), *piece) }?;
            (len, *piece) = (len + moved, piece.skip(moved));
            if piece.is_empty() {
                self.pieces.pop_front();
            }
        }
        self.site.count(Way::CopyOut, len);
        self.staged[index] = (readable(buffer.take(len)), lease.latest());
        Ok(())
    }

    /// The next bytes, on the host.
    fn next(&mut self) -> Result<Span<'_>> {
        if self.lease.is_none() {
            self.lease = Some(self.site.lease()?);
            self.refill(0)?;
            self.refill(1)?;
        } else if self.staged[self.front].0.is_empty() {
            self.refill(self.front)?;
            self.front ^= 1;
        }
        let (bytes, ticket) = self.staged[self.front];
        let lease = self.lease.as_mut().ok_or(Error::Io)?;
        lease.wait_for(ticket).map(|()| bytes)
    }

    /// Nothing once the driver has failed.
    pub(super) fn offer(&mut self, take: impl FnOnce(Span<'_>) -> usize) -> Option<usize> {
        if std::mem::replace(&mut self.has_failed, true) {
            return None;
        }
        let taken = take(self.next().ok()?);
        let (bytes, _) = &mut self.staged[self.front];
        (*bytes, self.has_failed) = (bytes.skip(taken), false);
        self.remaining -= taken;
        Some(taken)
    }
}

impl Gather for FromGpu {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn pack(&mut self, room: SpanMut<'_>) -> usize {
        let packed = self.offer(|bytes| room.copy_from(bytes));
        packed.unwrap_or(0)
    }

    fn on_gpu(&mut self) -> Option<&mut FromGpu> {
        Some(self)
    }
}

impl Placeable for Source {
    type Piece = Span<'static>;

    fn bounds(piece: &Self::Piece) -> (*const u8, usize) {
        (piece.as_ptr(), piece.len())
    }

    fn only(&self) -> Option<Self::Piece> {
        self.borrowed()
    }

    fn several(&self) -> Option<&VecDeque<Self::Piece>> {
        match &self.0 {
            Origin::Gathered(gather) => gather.pieces(),
            _ => None,
        }
    }

    fn through(self, site: Site, pieces: VecDeque<Self::Piece>) -> Self {
        Self::gathered(FromGpu {
            site,
            pieces,
            remaining: self.remaining(),
            lease: None,
            staged: [(Span::EMPTY, Ticket::default()); 2],
            front: 0,
            has_failed: false,
        })
    }
}

impl Source {
    /// The caller's buffer and its GPU, if any. Nothing unless the rest is just that buffer.
    pub(crate) fn extent(&mut self) -> Option<(Span<'static>, Option<&Site>)> {
        match &mut self.0 {
            Origin::Borrowed(buffer) => Some((*buffer, None)),
            Origin::Gathered(gather) => {
                let data = gather.on_gpu()?;
                let whole = data.pieces.front().filter(|it| it.len() == data.remaining);
                Some((*whole?, Some(&data.site)))
            }
            Origin::Owned { .. } | Origin::Mapped(_) => None,
        }
    }
}
