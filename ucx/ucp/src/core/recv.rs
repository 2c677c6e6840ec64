//! Receiving tagged messages, active messages and streams.

use std::ffi::c_void;
use std::ptr::NonNull;

use ucx_abi::ucp_tag_recv_info_t;
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};

use super::async_progress::LONG_TRANSFER;
use super::engine::Engine;
use super::protocols::Protocols;
use super::worker::LONGEST_IMMEDIATE;
use super::{Endpoint, Worker};
use crate::dt::Sink;
use crate::proto::Receive;
use crate::request::{Completion, Immediate, Notify, Outcome, Request};
use crate::stream::StreamGoal;
use crate::tag::Message;
use crate::trace::{Subject, Trace};

/// Whether a mask leaves out more than the two bits that MPICH always does.
#[inline(always)]
fn is_wildcard(mask: u64) -> bool {
    let with_lowest_gap_filled = |mask: u64| mask | mask.wrapping_add(1);
    with_lowest_gap_filled(with_lowest_gap_filled(mask)) != u64::MAX
}

impl Engine {
    /// Receives a message that is waiting whole.
    #[inline(always)]
    fn try_take(&mut self, wanted: (u64, u64), buffer: SpanMut<'_>) -> Option<ucp_tag_recv_info_t> {
        if self.has_unreported_events() {
            return None;
        }
        let Protocols { io, tag, .. } = &mut self.protocols;
        let (sender_tag, length) = tag.try_take(wanted, buffer, io)?;
        self.end_call();
        Some(ucp_tag_recv_info_t { sender_tag, length })
    }
}

impl Worker {
    /// Posts a receive that has nothing to match yet with a few stores, or returns `None`. Looking past
    /// stray messages takes more registers, so it does that only if it `MAY_SCAN`.
    #[inline(always)]
    pub fn try_receive_tag<const MAY_SCAN: bool>(
        &self,
        tag: u64,
        mask: u64,
        buffer: SpanMut<'static>,
        notify: Notify,
    ) -> Option<Request> {
        self.inline::<false, _>(
            #[inline(always)]
            |engine| self.try_post::<MAY_SCAN>(engine, (tag, mask), buffer, notify),
        )
    }

    #[inline(always)]
    fn try_post<const MAY_SCAN: bool>(
        &self,
        engine: &mut Engine,
        wanted: (u64, u64),
        buffer: SpanMut<'static>,
        notify: Notify,
    ) -> Option<Request> {
        if notify.immediate == Immediate::Required || buffer.len() >= LONG_TRANSFER {
            return None;
        }
        engine.protocols.tag.try_post::<MAY_SCAN>(
            wanted,
            buffer,
            &engine.protocols.io,
            #[inline(always)]
            || Completion::pending(&self.pool, notify.callback, notify.storage),
        )
    }

    /// Receives the oldest message whose tag equals `tag` in the bits of `mask`.
    #[inline(always)]
    pub fn receive_tag(&self, tag: u64, mask: u64, sink: Sink, notify: &Notify) -> Outcome {
        let sink = self.place_sink(sink);
        let _guard = self.lock.enter();
        // The inline attempts keep only the buffer, and would lose its region.
        let bare = (sink.borrowed()).filter(|it| !sink.memh().saves_a_copy(it.len()));
        if let Some((buffer, mut engine)) = bare.zip(self.engine.try_lock::<false>()) {
            if let Some(request) = self.try_post::<true>(&mut engine, (tag, mask), buffer, *notify)
            {
                return Outcome::Pending(request);
            }
            if notify.immediate != Immediate::Hidden {
                if let Some(info) = engine.try_take((tag, mask), buffer) {
                    notify.storage.inspect(|storage| storage.end(info));
                    return Outcome::Ended(Ok(()), info);
                }
            }
        }
        let trace = Trace::begin("tag_recv", || Subject {
            peer: None,
            tag: Some(tag),
            mask: Some(mask),
            len: sink.borrowed().map(|it| it.len()),
        });
        let outcome = self.start_locked(
            notify,
            // MPICH 5 hangs if a receive from any source calls back before it has returned.
            |len| len <= LONGEST_IMMEDIATE && !is_wildcard(mask),
            #[inline(always)]
            |engine, completion| {
                engine.on_start(sink.room());
                completion.mark_as_receive();
                let Protocols { io, tag: tags, .. } = &mut engine.protocols;
                if notify.immediate == Immediate::Required
                    && (!tags.has_whole_match(tag, mask, io) || engine.has_unreported_events())
                {
                    return Err(Error::NoResource);
                }
                engine.in_order(
                    #[inline(always)]
                    |engine| {
                        let Protocols {
                            io,
                            tag: tags,
                            rndv,
                            ..
                        } = &mut engine.protocols;
                        tags.receive((tag, mask), Receive::new(sink, completion), rndv, io)
                    },
                )
            },
        );
        trace.end(outcome)
    }

    /// The tag and length of the message that such a receive would match now.
    #[inline(always)]
    pub fn probe(&self, tag: u64, mask: u64) -> Option<(u64, usize)> {
        let _guard = self.lock.enter();
        self.engine().ok()?.protocols.tag.probe(tag, mask)
    }

    /// Takes that message out of matching.
    pub fn take_message(&self, tag: u64, mask: u64) -> Option<Message> {
        self.with_engine(|engine| Ok(engine.protocols.tag.take_message(tag, mask)))
            .ok()?
    }

    /// Receives a message that was taken out of matching. `take` is not called if the receive cannot
    /// start, so that the message is not lost.
    pub fn receive_message(
        &self,
        take: impl FnOnce() -> Message,
        sink: Sink,
        notify: &Notify,
    ) -> Outcome {
        let trace = Trace::begin("tag_msg_recv", Subject::default);
        let outcome = self.receive_matched(sink, notify, |Protocols { io, rndv, .. }, receive| {
            receive.completion.mark_as_receive();
            take().deliver(receive, rndv, io);
            Ok(())
        });
        trace.end(outcome)
    }

    /// Starts a receive whose message is known.
    #[inline(always)]
    fn receive_matched(
        &self,
        sink: Sink,
        notify: &Notify,
        deliver: impl FnOnce(&mut Protocols, Receive) -> Result,
    ) -> Outcome {
        let sink = self.place_sink(sink);
        let _guard = self.lock.enter();
        self.start_locked(
            notify,
            |len| len <= LONGEST_IMMEDIATE,
            |engine, completion| {
                engine.on_start(sink.room());
                deliver(&mut engine.protocols, Receive::new(sink, completion))
            },
        )
    }

    /// Receives the data that a handler was given or announced, and lets go of it.
    pub fn receive_active(&self, data: *mut c_void, sink: Sink, notify: &Notify) -> Outcome {
        self.receive_matched(sink, notify, |Protocols { io, am, rndv, .. }, receive| {
            am.take(data, Some(receive), rndv, io)
        })
    }

    /// Lets go of the data that a handler has kept.
    pub fn release_active(&self, data: *mut c_void) -> Result {
        self.with_engine(|engine| {
            let Protocols { io, am, rndv, .. } = &mut engine.protocols;
            am.take(data, None, rndv, io)
        })
    }

    /// An endpoint on which bytes have arrived since it was last reported, with its user data.
    pub fn next_ready_stream(&self) -> Result<Option<(NonNull<Endpoint>, *mut c_void)>> {
        self.with_engine(|engine| {
            let handle = engine
                .protocols
                .stream
                .next_ready()
                .and_then(|key| engine.handles.get(key));
            Ok(handle.map(|it| (NonNull::from(&*it.endpoint), it.params.user_data)))
        })
    }
}

impl Endpoint {
    /// Posts a receive from a stream on which no bytes wait with a few stores, or returns `None`.
    #[inline(always)]
    pub fn try_receive_stream(
        self,
        buffer: SpanMut<'static>,
        goal: StreamGoal,
        notify: Notify,
    ) -> Option<Request> {
        if notify.immediate == Immediate::Required {
            return None;
        }
        let worker = self.worker();
        worker.inline::<false, _>(
            #[inline(always)]
            |engine| {
                let ep = engine.wireup.get(self.key).filter(|ep| ep.path.is_some())?;
                engine.protocols.stream.try_post(
                    ep.pair.id,
                    buffer,
                    goal,
                    #[inline(always)]
                    || Completion::pending(&worker.pool, notify.callback, notify.storage),
                )
            },
        )
    }

    /// Takes bytes from the partner's stream. What arrived before a failure can still be taken.
    pub fn receive_stream(self, sink: Sink, goal: StreamGoal, notify: &Notify) -> Outcome {
        let sink = self.worker().place_sink(sink);
        self.worker().start(notify, |engine, completion| {
            let id = engine.wireup.ep(self.key)?.pair.id;
            if !engine.protocols.stream.satisfies(id, sink.room(), goal)? {
                // It connects, since only a link notices a dead peer.
                engine.path(self.key)?;
                if notify.immediate == Immediate::Required {
                    return Err(Error::NoResource);
                }
            }
            if notify.immediate == Immediate::Required && engine.has_unreported_events() {
                return Err(Error::NoResource);
            }
            engine.in_order(|engine| {
                let Protocols { io, stream, .. } = &mut engine.protocols;
                stream.receive(id, Receive::new(sink, completion), goal, io)
            })
        })
    }

    /// Lends the next bytes of the stream, if any have arrived, until they are released.
    pub fn borrow_stream_bytes(self) -> Result<Option<NonNull<[u8]>>> {
        self.worker().with_engine(|engine| {
            let id = engine.wireup.ep(self.key)?.pair.id;
            // Earlier bytes may be in a receive that has yet to end.
            if engine.has_unreported_events() {
                return Ok(None);
            }
            let bytes = engine
                .protocols
                .stream
                .take_bytes(id, &mut engine.protocols.io);
            if bytes.is_none() {
                engine.protocols.stream.satisfies(id, 1, StreamGoal::Full)?;
                engine.path(self.key)?;
            }
            Ok(bytes)
        })
    }

    /// Gives back borrowed bytes, by the address of the first.
    pub fn release_stream_bytes(self, data: *mut c_void) -> Result {
        self.worker()
            .with_engine(|engine| engine.protocols.stream.release_bytes(data))
    }
}
