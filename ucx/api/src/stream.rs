//! Streams: bytes from an endpoint to its partner, with no boundaries between sends.

use std::ptr;

use ucx_ucp::{Notify, StreamGoal};

use crate::{
    Buffer, BufferMut, Endpoint, Receive, Received, Request, Result, ThreadMode, Transfer, Worker,
};

/// The partner of the nth endpoint from one worker to another is the nth in the other direction,
/// and that of a client's endpoint is the one that the server made for it.
///
/// A receive cannot be cancelled: one that is dropped still takes its bytes. What arrived before
/// the peer failed can still be received.
impl<M: ThreadMode> Endpoint<M> {
    /// Appends to the stream. It ends when the buffer is free, unless the partner has more than
    /// `UCX_UNEXPECTED_LIMIT` unread.
    pub fn send_stream<B: Buffer>(&self, buffer: B) -> Transfer<B, M> {
        Request::sending(self.shared(), buffer, |state, source| {
            Ok(self.handle(state)?.send_stream(source, &Notify::default()))
        })
    }

    /// Receives at least one byte, and as many more as have arrived and fit.
    pub fn receive_stream<B: BufferMut>(&self, buffer: B) -> Receive<B, M> {
        Request::filling(self.shared(), buffer, Received::new, |state, spans| {
            let goal = StreamGoal::Elements(1);
            Ok(self
                .handle(state)?
                .receive_stream(spans.sink()?, goal, &Notify::default()))
        })
    }

    /// Fills the whole buffer from the stream.
    pub fn receive_stream_exact<B: BufferMut>(&self, buffer: B) -> Transfer<B, M> {
        Request::filling(
            self.shared(),
            buffer,
            |buffer, _| buffer,
            |state, spans| {
                let goal = StreamGoal::Full;
                Ok(self
                    .handle(state)?
                    .receive_stream(spans.sink()?, goal, &Notify::default()))
            },
        )
    }

    /// Sets the number by which [`Worker::next_readable`] names it. That is 0 at first.
    pub fn set_token(&self, token: usize) -> Result {
        let token = ptr::without_provenance_mut(token);
        Ok(M::with(self.shared(), |state| {
            self.handle(state)?.modify(|it| it.user_data = token)
        })?)
    }
}

impl<M: ThreadMode> Worker<M> {
    /// The [token](Endpoint::set_token) of an endpoint on which bytes have arrived since it was
    /// last named, and still wait. This does not progress the worker.
    pub fn next_readable(&self) -> Option<usize> {
        let ready = M::with(&self.0, |state| state.worker.next_ready_stream());
        ready.ok()?.map(|(_, token)| token.addr())
    }
}
