//! Lists of buffers.

use std::collections::VecDeque;

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::{Gather, Scatter};

/// The buffers that are not used up, and their total length.
pub(super) struct Iov<T> {
    buffers: VecDeque<T>,
    remaining: usize,
}

impl<T: Copy> Iov<T> {
    pub(super) fn new(buffers: Vec<T>, len: fn(T) -> usize) -> Result<Self> {
        let remaining = buffers
            .iter()
            .try_fold(0usize, |sum, &buffer| sum.checked_add(len(buffer)));
        Ok(Self {
            buffers: buffers.into(),
            remaining: remaining.ok_or(Error::InvalidParam)?,
        })
    }

    /// Moves up to `most` bytes. `step` gets a buffer and the bytes moved so far, and returns
    /// how many more it moved and what is left of the buffer.
    fn walk(&mut self, most: usize, step: impl Fn(T, usize) -> (usize, T)) -> usize {
        let mut done = 0;
        while let Some(buffer) = self.buffers.front_mut() {
            let moved;
            (moved, *buffer) = step(*buffer, done);
            done += moved;
            if done == most {
                break;
            }
            self.buffers.pop_front();
        }
        self.remaining -= done;
        done
    }
}

impl Gather for Iov<Span<'static>> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn buffers(&self) -> Option<&VecDeque<Span<'static>>> {
        Some(&self.buffers)
    }

    fn pack(&mut self, room: SpanMut<'_>) -> usize {
        self.walk(room.len(), |buffer, done| {
            let moved = room.skip(done).copy_from(buffer);
            (moved, buffer.skip(moved))
        })
    }
}

impl Scatter for Iov<SpanMut<'static>> {
    fn room(&self) -> usize {
        self.remaining
    }

    fn buffers(&self) -> Option<&VecDeque<SpanMut<'static>>> {
        Some(&self.buffers)
    }

    fn unpack(&mut self, data: Span<'_>) -> Result {
        self.walk(data.len(), |buffer, done| {
            let moved = buffer.copy_from(data.skip(done));
            (moved, buffer.skip(moved))
        });
        Ok(())
    }
}
