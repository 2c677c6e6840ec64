//! The receiving end of one stream: bytes that wait for receives, or receives that wait for bytes.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result, memory};
use ucx_uct::LinkId;

use crate::fifo::Fifo;
use crate::proto::{Events, Receive};

/// Short sends share a chunk of this size.
const CHUNK: usize = 4096;

/// When a receive from a stream ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamGoal {
    /// When its buffer is full.
    Full,
    /// As soon as it has some whole elements of this many bytes.
    Elements(usize),
}

impl StreamGoal {
    /// The fewest bytes that end a receive with this much room.
    fn least(self, room: usize) -> usize {
        match self {
            Self::Full => room,
            Self::Elements(size) => size.max(1).min(room),
        }
    }
}

struct PostedRead {
    receive: Receive,
    goal: StreamGoal,
    /// The whole buffer, if it is a plain one.
    buffer: Option<SpanMut<'static>>,
    filled: usize,
}

impl PostedRead {
    #[inline(always)]
    fn new(receive: Receive, goal: StreamGoal) -> Self {
        Self {
            buffer: receive.sink.borrowed(),
            receive,
            goal,
            filled: 0,
        }
    }

    /// Whether it can do with what it has.
    #[inline(always)]
    fn is_satisfied(&self) -> bool {
        self.filled >= self.goal.least(self.filled + self.receive.sink.room())
    }

    /// Moves the start of an element, if it ends in one, to `spare`.
    fn take_back_part(&mut self, spare: &mut Vec<u8>) -> Result {
        let StreamGoal::Elements(size @ 2..) = self.goal else {
            return Ok(());
        };
        let part = Some(self.filled % size).filter(|&part| part > 0);
        let taken = part.and_then(|part| match self.buffer {
            Some(buffer) => {
                buffer
                    .take(self.filled)
                    .skip(self.filled - part)
                    .append_to(spare);
                Some(Ok(()))
            }
            None => self.receive.sink.read_back(part, spare),
        });
        taken.map_or(Ok(()), |result| {
            self.filled -= self.filled % size;
            result
        })
    }

    #[inline(always)]
    fn end(self, result: Result, events: &mut Events) {
        self.receive.completion.set_info(0, self.filled);
        self.receive.end(result, events);
    }
}

/// Bytes that have arrived.
pub(super) struct Chunk {
    bytes: Vec<u8>,
    taken: usize,
    /// A bit for each byte, set where a send other than the first starts. A list of those places
    /// would take eight times the memory of a stream of single bytes.
    send_starts: Vec<u64>,
}

impl Chunk {
    fn new(bytes: Vec<u8>) -> Self {
        let (taken, send_starts) = (0, Vec::new());
        Self {
            bytes,
            taken,
            send_starts,
        }
    }

    fn append(&mut self, send: Span<'_>) {
        if self.send_starts.is_empty() {
            self.send_starts = vec![0; self.bytes.capacity().div_ceil(64)];
        }
        let at = self.bytes.len();
        self.send_starts[at / 64] |= 1 << (at % 64);
        send.append_to(&mut self.bytes);
    }

    /// A copy of what is left of the oldest send, if others follow it here.
    fn split_first(&mut self) -> Option<Self> {
        let marked = self.bytes.len().min(self.send_starts.len() * 64);
        let end =
            (self.taken + 1..marked).find(|at| self.send_starts[at / 64] >> (at % 64) & 1 != 0)?;
        let start = std::mem::replace(&mut self.taken, end);
        Some(Self::new(self.bytes[start..end].to_vec()))
    }

    pub(super) fn rest(&mut self) -> &mut [u8] {
        &mut self.bytes[self.taken..]
    }
}

/// One of its two queues is always empty.
#[derive(Default)]
pub(super) struct Stream {
    reads: Fifo<PostedRead>,
    chunks: VecDeque<Chunk>,
    pub(super) buffered: usize,
    /// The link on which its writer has been told to hold back.
    pub(super) throttled_on: Option<LinkId>,
    /// There was no memory for some bytes, so those after them mean nothing.
    pub(super) has_gap: bool,
    /// Its place among the streams that a poll will report.
    pub(super) listing: Option<u64>,
}

impl Stream {
    pub(super) fn has_bytes(&self) -> bool {
        self.buffered > 0
    }

    /// Whether a receive would end at once.
    pub(super) fn satisfies(&self, room: usize, goal: StreamGoal) -> bool {
        self.reads.is_empty() && self.buffered >= goal.least(room)
    }

    pub(super) fn post(
        &mut self,
        receive: Receive,
        goal: StreamGoal,
        events: &mut Events,
    ) -> Result {
        if let Some(count) = self.reads.full_at() {
            memory::admit("receives from a stream", count, size_of::<PostedRead>())?;
        }
        self.reads.push(PostedRead::new(receive, goal));
        while !self.reads.is_empty() {
            let Some(mut chunk) = self.chunks.pop_front() else {
                break;
            };
            let taken = self.feed(Span::from(&*chunk.rest()), events);
            chunk.taken += taken;
            self.buffered -= taken;
            if !chunk.rest().is_empty() {
                self.chunks.push_front(chunk);
            }
        }
        self.pause(events);
        Ok(())
    }

    /// Queues the receive that `make` yields, if no bytes wait and that needs no allocation.
    #[inline(always)]
    pub(super) fn try_post(
        &mut self,
        goal: StreamGoal,
        make: impl FnOnce() -> Option<Receive>,
    ) -> Option<()> {
        if self.has_bytes() || self.has_gap || self.throttled_on.is_some() {
            return None;
        }
        self.reads.try_push(
            #[inline(always)]
            || Some(PostedRead::new(make()?, goal)),
        )
    }

    /// Ends the oldest receive with `data`, if that is all it waits for. False if it has done nothing.
    #[inline(always)]
    pub(super) fn try_deliver(&mut self, data: Span<'_>, events: &mut Events) -> bool {
        let is_ended = |read: &PostedRead| {
            read.filled == 0
                && read.buffer.is_some_and(|buffer| {
                    buffer.len() == data.len()
                        || read.goal == StreamGoal::Elements(1)
                            && (1..buffer.len()).contains(&data.len())
                })
        };
        if !self.reads.front().is_some_and(is_ended) {
            return false;
        }
        if let Some(mut read) = self.reads.pop() {
            read.filled = read.buffer.map_or(0, |buffer| buffer.copy_from(data));
            read.end(Ok(()), events);
        }
        if self.reads.front().is_some_and(PostedRead::is_satisfied) {
            self.pause(events);
        }
        true
    }

    /// Gives receives as much of `data` as they take, and returns how much that was.
    fn feed(&mut self, data: Span<'_>, events: &mut Events) -> usize {
        let mut taken = 0;
        while let Some(read) = self.reads.get_mut(0).filter(|_| taken < data.len()) {
            let part = data.skip(taken).take(read.receive.sink.room());
            let result = read.receive.sink.write(part);
            taken += part.len();
            self.count(part.len(), result, events);
        }
        taken
    }

    /// Counts bytes that went to the oldest receive, and ends it if it takes no more.
    fn count(&mut self, len: usize, result: Result, events: &mut Events) {
        let Some(read) = self.reads.get_mut(0) else {
            return;
        };
        read.filled += len;
        if result.is_err() || read.receive.sink.room() == 0 {
            self.reads
                .pop()
                .into_iter()
                .for_each(|read| read.end(result, events));
        }
    }

    pub(super) fn take_in(&mut self, data: Span<'_>, events: &mut Events) {
        let rest = data.skip(self.feed(data, events));
        if rest.is_empty() || self.has_gap {
            return;
        }
        self.buffered += rest.len();
        match self.chunks.back_mut() {
            Some(chunk) if chunk.bytes.capacity() - chunk.bytes.len() >= rest.len() => {
                chunk.append(rest)
            }
            _ => {
                let mut bytes = Vec::new();
                if bytes.try_reserve_exact(rest.len().max(CHUNK)).is_err() {
                    tracing::error!("no memory for the bytes of a stream; receive them sooner");
                    (self.has_gap, self.buffered) = (true, self.buffered - rest.len());
                    return;
                }
                rest.append_to(&mut bytes);
                self.chunks.push_back(Chunk::new(bytes));
            }
        }
    }

    /// Where the next bytes can be put directly.
    pub(super) fn target(&self) -> Option<SpanMut<'static>> {
        self.reads.front()?.receive.sink.borrowed()
    }

    /// The first `len` bytes of the [`target`](Self::target) have been filled.
    pub(super) fn placed(&mut self, len: usize, events: &mut Events) {
        if let Some(read) = self.reads.get_mut(0) {
            read.receive.sink.advance(len);
        }
        self.count(len, Ok(()), events);
    }

    /// No more bytes are to be had for now. Ends the receives that can do with what they have.
    pub(super) fn pause(&mut self, events: &mut Events) {
        while self.reads.front().is_some_and(PostedRead::is_satisfied) {
            let Some(mut read) = self.reads.pop() else {
                break;
            };
            // The start of an element goes back into the stream.
            let mut spare = Vec::new();
            let result = read.take_back_part(&mut spare);
            read.end(result, events);
            self.take_in(Span::from(&spare[..]), events);
        }
    }

    /// The bytes of one send at most, because programs count on that as upstream does it.
    pub(super) fn take_chunk(&mut self) -> Option<Chunk> {
        let first = self.chunks.front_mut()?.split_first();
        let mut chunk = first.or_else(|| self.chunks.pop_front())?;
        self.buffered -= chunk.rest().len();
        Some(chunk)
    }

    pub(super) fn fail_receives(&mut self, error: Error, events: &mut Events) {
        while let Some(read) = self.reads.pop() {
            read.end(Err(error), events);
        }
    }
}
