//! Sending tagged messages, active messages and streams.

use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};
use ucx_uct::Urgency;

use super::Endpoint;
use super::engine::Engine;
use super::protocols::Op;
use super::short::Attempt;
use super::worker::LONGEST_IMMEDIATE;
use crate::am::{AmOptions, AmSend};
use crate::dt::Source;
use crate::proto::Done;
use crate::proto::select::Operation;
use crate::request::{Completion, Immediate, Notify, Outcome};
use crate::tag::TagSend;

/// What the sender of a tagged message waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagSendMode {
    /// Nothing in particular: the fastest transfer is best.
    Overlapped,
    /// Its buffer, so a copy is better than waiting for the receiver.
    Blocking,
}

impl Endpoint {
    /// Whether an inline attempt has done the whole operation. If not, it has done nothing.
    #[inline(always)]
    pub(super) fn try_inline(self, attempt: impl FnOnce(&mut Engine) -> Option<Attempt>) -> bool {
        self.worker().inline::<false, _>(attempt) == Some(Attempt::Done)
    }

    /// Makes the short attempt, and otherwise takes the queued path. Only if it `may_call_back`
    /// does this call run the callback.
    #[inline(always)]
    pub(super) fn start(
        self,
        notify: &Notify,
        may_call_back: bool,
        try_short: impl Fn(&mut Engine, Urgency) -> Option<Attempt>,
        queue: impl FnOnce(&mut Engine, Completion) -> Result,
    ) -> Outcome {
        let worker = self.worker();
        let _guard = worker.lock.enter();
        let is_required = notify.immediate == Immediate::Required;
        let urgency = if is_required {
            Urgency::Now
        } else {
            Urgency::Burst
        };
        // A request that has to be returned is taken first, so that no error follows a send.
        let mut attempt = None;
        if let Some(mut engine) = (!notify.needs_request() && !is_required)
            .then(|| worker.engine().ok())
            .flatten()
        {
            engine.poll_if_due();
            attempt = Some(try_short(&mut engine, urgency).unwrap_or(Attempt::NotStarted));
            if attempt == Some(Attempt::Done) {
                engine.end_call();
                return Outcome::ended(Ok(()));
            }
        }
        let outcome = worker.start_locked(
            notify,
            |_| may_call_back,
            #[inline(always)]
            |engine, completion| {
                if attempt.is_none() {
                    engine.poll_if_due();
                    engine.path_to_send(self.key)?;
                }
                let attempt = attempt.or_else(|| try_short(engine, urgency));
                let io = &mut engine.protocols.io;
                match attempt.unwrap_or(Attempt::NotStarted) {
                    Attempt::NotStarted if is_required => return Err(Error::NoResource),
                    Attempt::NotStarted => {
                        engine.path_to_send(self.key)?;
                        return queue(engine, completion);
                    }
                    Attempt::Buffered(link, mark) if !is_required => {
                        let done = Done::Request(completion);
                        io.pending
                            .await_mark((link, mark), self.key, done, &mut io.events);
                        engine.is_waiting = true;
                    }
                    // The data is copied, which is all that a caller who cannot wait can be told.
                    _ => io.events.complete(completion, Ok(())),
                }
                Ok(())
            },
        );
        match (attempt, outcome) {
            // There is no memory for a request, but the message has been taken.
            (Some(Attempt::Buffered(link, _)), Outcome::Ended(Err(Error::NoMemory), _)) => {
                let flushed = worker.with_engine(|engine| Ok(engine.transports.flush(link)));
                Outcome::ended(flushed.map(drop))
            }
            _ => outcome,
        }
    }

    /// The same for data, which is short only if it is one plain buffer.
    #[inline(always)]
    pub(super) fn send(
        self,
        source: Source,
        notify: &Notify,
        may_call_back: bool,
        try_short: impl Fn(&mut Engine, Span<'_>, Urgency) -> Option<Attempt>,
        make_op: impl FnOnce(&mut Engine, Source, Completion) -> Result,
    ) -> Outcome {
        let source = self.worker().place_source(source);
        let buffer = source.borrowed().filter(|_| !source.is_long_and_mapped());
        self.start(
            notify,
            may_call_back && source.remaining() <= LONGEST_IMMEDIATE,
            #[inline(always)]
            |engine, urgency| try_short(engine, buffer?, urgency),
            |engine, completion| {
                completion.set_memory_type(source.memory_type());
                make_op(engine, source, completion)
            },
        )
    }

    /// Sends a tagged message with a few stores, or returns false. Only if it `MAY_LOCK` does it work on
    /// a worker that threads share, or that has a GPU module.
    #[inline(always)]
    pub fn try_send_tag<const MAY_LOCK: bool>(self, tag: u64, data: Span<'_>) -> bool {
        if MAY_LOCK && !self.worker().is_on_host(data) {
            return false;
        }
        let attempt = self.worker().inline::<MAY_LOCK, _>(
            #[inline(always)]
            |engine| engine.try_tag::<true>(self.key, (tag, Operation::Tagged), data, Urgency::Now),
        );
        attempt == Some(Attempt::Done)
    }

    /// Has the HCA take a tagged message inline, or returns false.
    #[inline(always)]
    pub fn try_send_tag_by_hca(self, tag: u64, data: Span<'_>) -> bool {
        self.try_inline(
            #[inline(always)]
            |engine| engine.try_tag_by_hca(self.key, tag, data),
        )
    }

    /// Sends a tagged message.
    #[inline(always)]
    pub fn send_tag(self, tag: u64, source: Source, mode: TagSendMode, notify: &Notify) -> Outcome {
        let operation = match mode {
            TagSendMode::Overlapped => Operation::Tagged,
            TagSendMode::Blocking => Operation::Blocking,
        };
        let trace = self.trace("tag_send", Some(tag), || Some(source.remaining()));
        let outcome = self.send(
            source,
            notify,
            true,
            #[inline(always)]
            |engine, data, urgency| {
                engine.try_tag::<false>(self.key, (tag, operation), data, urgency)
            },
            |engine, source, completion| {
                self.queue_tag(engine, (tag, Some(operation)), source, completion)
            },
        );
        trace.end(outcome)
    }

    /// Sends a tagged message, and ends only when a receive has matched it.
    pub fn send_tag_sync(self, tag: u64, source: Source, notify: &Notify) -> Outcome {
        let queue = |engine: &mut _, source, completion| {
            self.queue_tag(engine, (tag, None), source, completion)
        };
        let trace = self.trace("tag_send_sync", Some(tag), || Some(source.remaining()));
        let outcome = self.send(source, notify, false, |_, _, _| None, queue);
        trace.end(outcome)
    }

    #[inline(never)]
    fn queue_tag(
        self,
        engine: &mut Engine,
        (tag, operation): (u64, Option<Operation>),
        source: Source,
        completion: Completion,
    ) -> Result {
        completion.set_info(tag, 0);
        engine.start(
            self.key,
            Op::Tag(TagSend {
                tag,
                source,
                operation,
                completion,
            }),
        )
    }

    /// Sends an active message with a few stores, or returns false.
    #[inline(always)]
    pub fn try_send_active(self, options: &AmOptions<'_>, data: Span<'_>) -> bool {
        self.try_inline(
            #[inline(always)]
            |engine| engine.try_am::<true>(self.key, options, data, Urgency::Now),
        )
    }

    /// Sends an active message.
    #[inline(always)]
    pub fn send_active(self, options: &AmOptions<'_>, source: Source, notify: &Notify) -> Outcome {
        if let Err(error) = options.check(source.remaining()) {
            return self.worker().end_at_once(Err(error), notify);
        }
        let trace = self.trace("am_send", None, || Some(source.remaining()));
        let outcome = self.send(
            source,
            notify,
            true,
            #[inline(always)]
            |engine, data, urgency| engine.try_am::<false>(self.key, options, data, urgency),
            |engine, source, completion| {
                let ep = engine.wireup.ep(self.key)?;
                let reply_to = options.wants_reply.then_some(ep.pair.partner);
                if options.wants_reply && !ep.wants_replies {
                    engine.release_partners(self.key)?;
                }
                engine.start(
                    self.key,
                    Op::Am(AmSend::new(options, reply_to, source, completion)),
                )
            },
        );
        trace.end(outcome)
    }

    /// Appends to the stream with a few stores, or returns false.
    #[inline(always)]
    pub fn try_send_stream(self, data: Span<'_>) -> bool {
        self.try_inline(
            #[inline(always)]
            |engine| engine.try_stream::<true>(self.key, data, Urgency::Now),
        )
    }

    /// Appends to the stream towards the endpoint's partner.
    #[inline(always)]
    pub fn send_stream(self, source: Source, notify: &Notify) -> Outcome {
        if source.remaining() == 0 {
            return self.do_nothing(notify);
        }
        let trace = self.trace("stream_send", None, || Some(source.remaining()));
        let outcome = self.send(
            source,
            notify,
            true,
            #[inline(always)]
            |engine, data, urgency| engine.try_stream::<false>(self.key, data, urgency),
            |engine, source, completion| {
                let to = engine.wireup.ep(self.key)?.pair.partner;
                engine.start(self.key, Op::Stream(to, source, completion))
            },
        );
        trace.end(outcome)
    }

    /// Reports an operation that has no bytes to move, and so needs no peer.
    pub fn do_nothing(self, notify: &Notify) -> Outcome {
        self.worker().end_at_once(Ok(()), notify)
    }
}
