//! The operations that an endpoint starts.

use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};
use ucx_uct::Urgency;

use super::Endpoint;
use crate::datatype::{Sink, Source};
use crate::engine::{AmOptions, Atomic, Attempt, Engine, Remote};
use crate::request::{Completion, Immediate, Notify, Outcome};

/// What the sender of a tagged message waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagSendMode {
    /// Nothing in particular: the fastest transfer is best.
    Overlapped,
    /// Its buffer, so a copy is better than waiting for the receiver.
    Blocking,
}

impl Endpoint {
    /// Tries `at_once`, which needs no request, and falls back on `in_general`.
    #[inline(always)]
    fn send(
        self,
        source: Source,
        notify: &Notify,
        at_once: impl FnOnce(&mut Engine, Span<'_>, Urgency) -> Result<Attempt>,
        in_general: impl FnOnce(&mut Engine, Source, Completion) -> Result,
    ) -> Outcome {
        let worker = self.worker();
        let _guard = worker.lock.enter();
        let is_required = notify.immediate == Immediate::Required;
        let attempt = match (source.borrowed(), worker.engine()) {
            (_, Err(error)) => Err(error),
            (Some(data), Ok(mut engine)) => {
                let urgency = if is_required {
                    Urgency::Now
                } else {
                    Urgency::Burst
                };
                at_once(&mut engine, data, urgency).inspect(|_| engine.rouse_for_deferred_work())
            }
            (None, Ok(_)) => Ok(Attempt::NotSent),
        };
        match attempt {
            Ok(Attempt::Sent)
                if notify.immediate != Immediate::Hidden && notify.storage.is_none() =>
            {
                Outcome::ended(Ok(()))
            }
            _ => worker.start_locked(notify, |engine, completion| {
                match attempt? {
                    Attempt::NotSent if is_required => return Err(Error::NoResource),
                    Attempt::NotSent => return in_general(engine, source, completion),
                    // The data is copied, which is all that this caller can be told.
                    _ if is_required => engine.follow(Attempt::Sent, self.key, completion),
                    attempt => engine.follow(attempt, self.key, completion),
                }
                Ok(())
            }),
        }
    }

    /// Starts an operation that cannot end within the call.
    fn start_round_trip(
        self,
        notify: &Notify,
        begin: impl FnOnce(&mut Engine, Completion) -> Result,
    ) -> Outcome {
        self.worker()
            .start(notify, |engine, completion| match notify.immediate {
                Immediate::Required => Err(Error::NoResource),
                _ => begin(engine, completion),
            })
    }

    /// Sends a tagged message.
    #[inline(always)]
    pub fn send_tag(self, tag: u64, source: Source, mode: TagSendMode, notify: &Notify) -> Outcome {
        let is_blocking = mode == TagSendMode::Blocking;
        self.send(
            source,
            notify,
            #[inline(always)]
            |engine, data, urgency| {
                engine.send_tag_at_once(self.key, tag, data, is_blocking, urgency)
            },
            |engine, source, completion| {
                engine.send_tag(self.key, tag, source, is_blocking, completion)
            },
        )
    }

    /// Sends a tagged message, and ends only when a receive has matched it.
    pub fn send_tag_sync(self, tag: u64, source: Source, notify: &Notify) -> Outcome {
        self.start_round_trip(notify, |engine, completion| {
            engine.send_tag_sync(self.key, tag, source, completion)
        })
    }

    /// Sends an active message.
    pub fn send_active(self, options: &AmOptions<'_>, source: Source, notify: &Notify) -> Outcome {
        self.send(
            source,
            notify,
            |engine, data, urgency| engine.send_active_at_once(self.key, options, data, urgency),
            |engine, source, completion| engine.send_active(self.key, options, source, completion),
        )
    }

    /// Writes the peer's memory. It ends when the source is free; a flush tells when it is done.
    pub fn put(self, source: Source, to: Remote, notify: &Notify) -> Outcome {
        self.send(
            source,
            notify,
            |engine, data, urgency| engine.put_at_once(self.key, data, to, urgency),
            |engine, source, completion| engine.put(self.key, source, to, completion),
        )
    }

    /// Reads the peer's memory.
    pub fn get(self, sink: Sink, from: Remote, notify: &Notify) -> Outcome {
        self.start_round_trip(notify, |engine, completion| {
            engine.get(self.key, sink, from, completion)
        })
    }

    /// Changes one word of the peer's memory.
    pub fn atomic(self, atomic: Atomic, at: Remote, notify: &Notify) -> Outcome {
        self.start_round_trip(notify, |engine, completion| {
            engine.atomic(self.key, atomic, at, completion)
        })
    }

    /// Reports an operation that has no bytes to move, and so needs no peer.
    pub fn do_nothing(self, notify: &Notify) -> Outcome {
        self.worker().end_at_once(Ok(()), notify)
    }
}
