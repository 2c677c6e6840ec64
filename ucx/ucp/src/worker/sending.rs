//! The operations that an endpoint starts.

use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};
use ucx_uct::Urgency;

use super::Endpoint;
use crate::datatype::{Placeable, Source};
use crate::engine::{AmOptions, Attempt, Engine};
use crate::request::{Completion, Immediate, Notify, Outcome};
use crate::selection::Operation;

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
    pub(super) fn attempt(
        self,
        notify: &Notify,
        at_once: impl FnOnce(&mut Engine, Urgency) -> Result<Attempt>,
        in_general: impl FnOnce(&mut Engine, Completion) -> Result,
    ) -> Outcome {
        let worker = self.worker();
        let _guard = worker.lock.enter();
        let is_required = notify.immediate == Immediate::Required;
        let urgency = if is_required {
            Urgency::Now
        } else {
            Urgency::Burst
        };
        let attempt = match worker.engine() {
            Ok(mut engine) => {
                let attempt = at_once(&mut engine, urgency);
                engine.rouse_for_deferred_work();
                attempt
            }
            Err(error) => Err(error),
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
                    Attempt::NotSent => return in_general(engine, completion),
                    // The data is copied, which is all that this caller can be told.
                    _ if is_required => engine.follow(Attempt::Sent, self.key, completion),
                    attempt => engine.follow(attempt, self.key, completion),
                }
                Ok(())
            }),
        }
    }

    /// The same for data that goes at once only if it is one plain buffer.
    #[inline(always)]
    pub(super) fn send(
        self,
        source: Source,
        notify: &Notify,
        at_once: impl FnOnce(&mut Engine, Span<'_>, Urgency) -> Result<Attempt>,
        in_general: impl FnOnce(&mut Engine, Source, Completion) -> Result,
    ) -> Outcome {
        let source = source.placed(self.worker().gpus.as_ref());
        let buffer = source.borrowed();
        self.attempt(
            notify,
            #[inline(always)]
            |engine, urgency| match buffer {
                Some(data) => at_once(engine, data, urgency),
                None => Ok(Attempt::NotSent),
            },
            |engine, completion| in_general(engine, source, completion),
        )
    }

    /// Sends a tagged message.
    #[inline(always)]
    pub fn send_tag(self, tag: u64, source: Source, mode: TagSendMode, notify: &Notify) -> Outcome {
        let operation = match mode {
            TagSendMode::Overlapped => Operation::Tagged,
            TagSendMode::Blocking => Operation::Blocking,
        };
        self.send(
            source,
            notify,
            #[inline(always)]
            |engine, data, urgency| {
                engine.send_tag_at_once(self.key, tag, data, operation, urgency)
            },
            |engine, source, completion| {
                engine.send_tag(self.key, tag, source, operation, completion)
            },
        )
    }

    /// Sends a tagged message, and ends only when a receive has matched it.
    pub fn send_tag_sync(self, tag: u64, source: Source, notify: &Notify) -> Outcome {
        let source = source.placed(self.worker().gpus.as_ref());
        self.attempt(
            notify,
            |_, _| Ok(Attempt::NotSent),
            |engine, completion| engine.send_tag_sync(self.key, tag, source, completion),
        )
    }

    /// Sends an active message.
    #[inline(always)]
    pub fn send_active(self, options: &AmOptions<'_>, source: Source, notify: &Notify) -> Outcome {
        self.send(
            source,
            notify,
            #[inline(always)]
            |engine, data, urgency| engine.send_active_at_once(self.key, options, data, urgency),
            |engine, source, completion| engine.send_active(self.key, options, source, completion),
        )
    }

    /// Reports an operation that has no bytes to move, and so needs no peer.
    pub fn do_nothing(self, notify: &Notify) -> Outcome {
        self.worker().end_at_once(Ok(()), notify)
    }
}
