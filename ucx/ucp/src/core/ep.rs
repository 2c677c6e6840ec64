//! The handle of an endpoint, and the calls that concern the endpoint itself.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::NonNull;
use std::time::Duration;

use ucx_ucs::{Error, Result};
use ucx_uct::{Address, WorkerId};

use super::engine::Engine;
use super::{EndpointInfo, ErrorHandler, Worker};
use crate::proto::EpKey;
use crate::request::{Notify, Outcome};
use crate::trace::{Subject, Trace};

/// What an application chooses for an endpoint.
#[derive(Clone, Debug)]
pub struct EndpointParams {
    /// What to call when the peer fails.
    pub error_handler: Option<ErrorHandler>,
    /// Whether a flush should report a failed peer even if nothing was lost.
    pub reports_peer_failure: bool,
    /// Whether an endpoint to its own worker pairs with the next such one, and not with itself.
    pub avoids_loopback: bool,
    /// The application's own value.
    pub user_data: *mut c_void,
    /// A name for queries.
    pub name: Option<String>,
}

impl Default for EndpointParams {
    fn default() -> Self {
        Self {
            error_handler: None,
            reports_peer_failure: false,
            avoids_loopback: false,
            user_data: std::ptr::null_mut(),
            name: None,
        }
    }
}

/// An endpoint. Its worker owns the original, whose address is the C handle until it is closed.
/// Calls take a copy, since a callback may close the endpoint while they run.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    worker: NonNull<Worker>,
    pub(super) key: EpKey,
    expects_hca: bool,
}

impl Endpoint {
    pub(crate) fn new(worker: &Worker, key: EpKey, expects_hca: bool) -> Self {
        Self {
            worker: NonNull::from(worker),
            key,
            expects_hca,
        }
    }

    /// Whether its route was an HCA's when it was made, so that those inline attempts should come first.
    #[inline(always)]
    pub fn expects_hca(&self) -> bool {
        self.expects_hca
    }

    #[inline(always)]
    pub(super) fn worker(&self) -> &Worker {
        // SAFETY: the only way to an `Endpoint` is to read the handle, which is unsafe and needs
        // the worker to be alive. A worker is pinned.
        unsafe { self.worker.as_ref() }
    }

    /// Begins to follow a call, if that is asked for.
    #[inline(always)]
    pub(super) fn trace(
        self,
        call: &'static str,
        tag: Option<u64>,
        len: impl FnOnce() -> Option<usize>,
    ) -> Trace {
        Trace::begin(call, || Subject {
            peer: self.peer(),
            tag,
            mask: None,
            len: len(),
        })
    }

    #[cold]
    fn peer(self) -> Option<WorkerId> {
        let peer = |engine: &mut Engine| Ok(engine.wireup.ep(self.key)?.peer);
        self.worker().with_engine(peer).ok()
    }

    /// Describes the endpoint.
    pub fn info(self) -> Result<EndpointInfo> {
        self.worker()
            .with_engine(|engine| engine.endpoint_info(self.key))
    }

    /// Why its peer is out of reach, if it is.
    pub fn failure(self) -> Option<Error> {
        let failure = |engine: &mut Engine| {
            Ok(engine
                .wireup
                .ep(self.key)
                .map_or_else(Some, |ep| ep.failure))
        };
        self.worker().with_engine(failure).ok()?
    }

    /// How long a tagged message of `len` bytes should take, by the cost model.
    pub fn estimate(self, len: usize) -> Result<Duration> {
        self.worker()
            .with_engine(|engine| engine.estimate(self.key, len))
    }

    /// Changes what the application chose.
    pub fn modify(self, change: impl FnOnce(&mut EndpointParams)) -> Result {
        self.worker().with_engine(|engine| {
            // An endpoint for replies is the application's from now on.
            engine.wireup.ep(self.key)?.is_for_replies = false;
            change(&mut engine.handles[self.key].params);
            Ok(())
        })
    }

    /// Waits until what it has sent would survive this process, and its puts, gets and atomics are done.
    pub fn flush(self, notify: &Notify) -> Outcome {
        if !notify.needs_request()
            && self
                .worker()
                .inline::<true, _>(|engine| Some(engine.try_flush(self.key)))
                == Some(true)
        {
            return Outcome::ended(Ok(()));
        }
        let trace = self.trace("ep_flush", None, || None);
        let outcome = self.worker().start(notify, |engine, completion| {
            engine.in_order(|engine| engine.flush_ep(self.key, completion))
        });
        trace.end(outcome)
    }

    /// Flushes and closes it. The handle is gone when this returns, and its stream receives have
    /// ended as cancelled.
    pub fn close(self, notify: &Notify) -> Outcome {
        let worker = self.worker();
        let _guard = worker.lock.enter();
        let cancelled = worker.call_back_after(|engine| {
            engine.set_aside_events(|engine| engine.close_stream(self.key))
        });
        let trace = self.trace("ep_close", None, || None);
        let outcome = worker.start(notify, |engine, completion| {
            cancelled.and_then(|()| engine.in_order(|engine| engine.close(self.key, completion)))
        });
        trace.end(outcome)
    }

    /// Closes it at once. What it had outstanding ends as cancelled, before this returns.
    pub fn close_by_force(self, notify: &Notify) -> Outcome {
        let worker = self.worker();
        let _guard = worker.lock.enter();
        let closed = worker.call_back_after(|engine| {
            engine.set_aside_events(|engine| engine.close_by_force(self.key))
        });
        worker.start(notify, |engine, completion| {
            closed?;
            engine.in_order(|engine| {
                // The application may free what those callbacks use, once the close has ended.
                let events = &mut engine.protocols.io.events;
                events.has_late_callbacks &= !events.queue.is_empty();
                events.is_deferring |= events.has_late_callbacks;
                events.complete(completion, Ok(()));
            });
            Ok(())
        })
    }
}

impl Worker {
    /// Makes an endpoint to `peer`. It connects when it first sends, or at once if it handles errors.
    pub fn create_endpoint(
        &self,
        peer: Address,
        params: EndpointParams,
    ) -> Result<NonNull<Endpoint>> {
        peer.check_wire_version().map_err(|error| {
            tracing::error!("cannot use this worker address: {error}");
            Error::Unreachable
        })?;
        self.with_engine(|engine| {
            let directory = &mut engine.protocols.directory;
            let key = engine.wireup.create(
                &engine.transports,
                peer,
                params.avoids_loopback,
                directory,
            )?;
            // Only a link notices a dead peer.
            let connects = params.reports_peer_failure && params.error_handler.is_some();
            let handle = engine.add_handle(self, key, params);
            engine.announce_protocols(key);
            if connects {
                // The handler hears of a failure.
                let _ = engine.path(key);
            }
            Ok(handle)
        })
    }
}
