//! Endpoints.
#![allow(unsafe_code)]

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ucx_ucp::{self as ucp, Address, EndpointParams, Notify, SocketEnds};

use crate::state::{Confined, State};
use crate::{Completion, Error, Request, Result, Single, Status, ThreadMode, Worker};

/// A connection to one peer. A clone is the same endpoint, and the last one closes it without
/// waiting.
pub struct Endpoint<M: ThreadMode = Single>(Arc<Inner<M>>);

struct Inner<M: ThreadMode> {
    worker: M::Shared,
    handle: Confined<ucp::Endpoint>,
    is_closed: AtomicBool,
    /// False for the endpoint of a reply, which others may be using.
    closes_on_drop: bool,
}

/// Copies a handle. The copy is safe to use for as long as its worker exists, even after a close.
///
/// # Safety
/// The endpoint must be open.
pub(crate) unsafe fn copy_handle(handle: NonNull<ucp::Endpoint>) -> Confined<ucp::Endpoint> {
    // SAFETY: the worker keeps the handle of an open endpoint at this address.
    Confined::new(unsafe { handle.read() })
}

impl<M: ThreadMode> Worker<M> {
    /// Makes an endpoint to the worker with this [address](Self::address). It connects when it
    /// first sends.
    pub fn connect(&self, address: &[u8]) -> Result<Endpoint<M>> {
        let address = Address::unpack(address)?;
        address.check_wire_version()?;
        self.open_endpoint(|state| {
            state
                .worker
                .create_endpoint(address, EndpointParams::default())
        })
    }

    /// `create` returns a new endpoint of this worker.
    pub(crate) fn open_endpoint(
        &self,
        create: impl FnOnce(&mut State) -> Result<NonNull<ucp::Endpoint>, Status>,
    ) -> Result<Endpoint<M>> {
        let handle = M::with(&self.0, |state| {
            // SAFETY: the endpoint has just been made.
            create(state).map(|new| unsafe { copy_handle(new) })
        })?;
        Ok(Endpoint::new(&self.0, handle, true))
    }
}

impl<M: ThreadMode> Endpoint<M> {
    pub(crate) fn new(
        worker: &M::Shared,
        handle: Confined<ucp::Endpoint>,
        closes_on_drop: bool,
    ) -> Self {
        Self(Arc::new(Inner {
            worker: worker.clone(),
            handle,
            is_closed: AtomicBool::new(false),
            closes_on_drop,
        }))
    }

    pub(crate) fn shared(&self) -> &M::Shared {
        &self.0.worker
    }

    #[inline]
    pub(crate) fn handle(&self, state: &State) -> Result<ucp::Endpoint, Status> {
        match self.0.is_closed.load(Relaxed) {
            true => Err(Status::NotConnected),
            false => Ok(self.0.handle.get(state)),
        }
    }

    /// The worker that it belongs to.
    pub fn worker(&self) -> Worker<M> {
        Worker(self.shared().clone())
    }

    /// Each transport in use, or about to be, with its device.
    pub fn transports(&self) -> Result<Vec<(&'static str, String)>> {
        Ok(M::with(self.shared(), |state| self.handle(state)?.info())?.lanes)
    }

    /// A client's or a server's two addresses. `None` for any other endpoint.
    pub fn socket_addresses(&self) -> Option<SocketEnds> {
        M::with(self.shared(), |state| self.handle(state)?.info())
            .ok()?
            .sockets
    }

    /// Why the peer is out of reach, once progress has found that it is.
    pub fn failure(&self) -> Option<Error> {
        let failure = |state: &mut State| self.handle(state).map_or_else(Some, |it| it.failure());
        M::with(self.shared(), failure).map(Error::from)
    }

    /// Ends when its sends have left, and its puts, gets and atomics are done at the peer.
    pub fn flush(&self) -> Completion<M> {
        Request::bare(self.shared(), |state| {
            Ok(self.handle(state)?.flush(&Notify::default()))
        })
    }

    /// Flushes and closes it. Calls on its clones then fail as [`Status::NotConnected`].
    pub fn close(self) -> Completion<M> {
        self.close_with(ucp::Endpoint::close)
    }

    /// Closes it at once. What it had outstanding ends as [`Status::Canceled`].
    pub fn abort(self) {
        drop(self.close_with(ucp::Endpoint::close_by_force));
    }

    fn close_with(&self, close: fn(ucp::Endpoint, &Notify) -> ucp::Outcome) -> Completion<M> {
        Request::bare(self.shared(), |state| {
            let handle = self.handle(state)?;
            self.0.is_closed.store(true, Relaxed);
            Ok(close(handle, &Notify::default()))
        })
    }
}

impl<M: ThreadMode> Drop for Inner<M> {
    fn drop(&mut self) {
        if self.closes_on_drop && !*self.is_closed.get_mut() {
            M::with(&self.worker, |state| {
                state.detach(self.handle.get(state).close(&Notify::default()));
            });
        }
    }
}

impl<M: ThreadMode> Clone for Endpoint<M> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<M: ThreadMode> fmt::Debug for Endpoint<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.transports()).finish()
    }
}
