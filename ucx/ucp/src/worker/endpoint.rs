//! The handle of an endpoint, and the calls that concern the endpoint itself.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::time::Duration;

use ucx_ucs::{Error, Result};
use ucx_uct::Address;

use super::Worker;
use crate::engine::{EndpointInfo, EndpointKey, EndpointParams, Engine};
use crate::request::{Notify, Outcome};

/// An endpoint. Its worker owns the original, whose address is the C handle until it is closed.
/// Calls take a copy, since a callback may close the endpoint while they run.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    worker: NonNull<Worker>,
    pub(super) key: EndpointKey,
}

impl Endpoint {
    pub(crate) fn new(worker: &Worker, key: EndpointKey) -> Self {
        Self {
            worker: NonNull::from(worker),
            key,
        }
    }

    #[inline(always)]
    pub(super) fn worker(&self) -> &Worker {
        // SAFETY: the only way to an `Endpoint` is to read the handle, which is unsafe and needs
        // the worker to be alive. A worker is pinned.
        unsafe { self.worker.as_ref() }
    }

    /// Describes the endpoint.
    pub fn info(self) -> Result<EndpointInfo> {
        self.worker()
            .with_engine(|engine| engine.endpoint_info(self.key))
    }

    /// Why its peer is out of reach, if it is.
    pub fn failure(self) -> Option<Error> {
        let failure = |engine: &mut Engine| Ok(engine.endpoint_failure(self.key));
        self.worker().with_engine(failure).ok()?
    }

    /// How long a tagged message of `len` bytes should take, by the cost model.
    pub fn estimate(self, len: usize) -> Result<Duration> {
        self.worker()
            .with_engine(|engine| engine.estimate(self.key, len))
    }

    /// Changes what the application chose.
    pub fn modify(self, change: impl FnOnce(&mut EndpointParams)) -> Result {
        self.worker()
            .with_engine(|engine| engine.endpoint_params(self.key).map(change))
    }

    /// Waits for its sends to leave, and for its puts, gets and atomics to be done.
    pub fn flush(self, notify: &Notify) -> Outcome {
        self.worker().start(notify, |engine, completion| {
            engine.flush_endpoint(self.key, completion)
        })
    }

    /// Flushes and closes it. The handle is gone when this returns, and its stream receives have
    /// ended as cancelled.
    pub fn close(self, notify: &Notify) -> Outcome {
        let worker = self.worker();
        let _guard = worker.lock.enter();
        let cancelled = worker.call_back_after(|engine| {
            engine.set_aside_events(|engine| engine.close_stream(self.key))
        });
        worker.start(notify, |engine, completion| {
            cancelled.and_then(|()| engine.close(self.key, completion))
        })
    }

    /// Closes it at once. What it had outstanding ends as cancelled, before this returns.
    pub fn close_by_force(self, notify: &Notify) -> Outcome {
        let worker = self.worker();
        let _guard = worker.lock.enter();
        let closed = worker.call_back_after(|engine| {
            engine.set_aside_events(|engine| engine.close_by_force(self.key))
        });
        worker.end_at_once(closed, notify)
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
        self.with_engine(|engine| engine.create_endpoint(self, peer, params))
    }
}
