//! Clients and servers that connect at a socket address.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::c_void;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use ucx_abi::{ucp_conn_request_h, ucp_listener_conn_handler_t};
use ucx_ucp::{self as ucp, ClientHandler, ConnRequest, ConnectParams, EndpointParams};

use crate::state::Confined;
use crate::{Endpoint, Result, Single, Status, ThreadMode, Worker};

/// The clients that wait for the application.
#[derive(Default)]
struct Queue(Mutex<VecDeque<ConnectionRequest>>);

impl Queue {
    fn lock(&self) -> MutexGuard<'_, VecDeque<ConnectionRequest>> {
        self.0.lock().unwrap()
    }
}

unsafe extern "C" fn on_client(inner: ucp_conn_request_h, queue: *mut c_void) {
    // SAFETY: `listen` registered this queue, and the library hands over a boxed caller.
    let (queue, inner) = unsafe {
        (
            &*queue.cast::<Queue>(),
            Box::from_raw(inner.cast::<ConnRequest>()),
        )
    };
    queue.lock().push_back(ConnectionRequest {
        address: inner.remote(),
        client_id: inner.client_id,
        inner: Some(inner),
    });
}

impl<M: ThreadMode> Worker<M> {
    /// Listens for clients. With port 0 the kernel chooses. Anyone who reaches the port can ask
    /// to connect.
    pub fn listen(&self, address: SocketAddr) -> Result<Listener<M>> {
        let queue = Arc::<Queue>::default();
        let arg = Arc::as_ptr(&queue).cast_mut().cast();
        // SAFETY: the queue lasts until `drop` has closed the listener.
        let handler = unsafe {
            ClientHandler::deciding(ucp_listener_conn_handler_t {
                cb: Some(on_client),
                arg,
            })
        };
        let handle = M::with(&self.0, |state| {
            let handle = state
                .worker
                .listen(address, handler.ok_or(Status::InvalidParam)?);
            // SAFETY: the listener has just been made, and the copy stays with a worker's handle.
            handle.map(|handle| unsafe { handle.read() })
        })?;
        Ok(Listener {
            worker: self.0.clone(),
            address: handle.address(),
            handle: Confined::new(handle),
            queue,
        })
    }

    /// Makes an endpoint to a [`Listener`]. Operations can start at once. They fail as
    /// [`Status::NotConnected`] if nobody listens, and as [`Status::Rejected`] if the server refuses.
    pub fn dial(&self, server: SocketAddr) -> Result<Endpoint<M>> {
        self.dial_from(None, server)
    }

    /// Like [`dial`](Self::dial), from this address of the host's.
    pub fn dial_from(
        &self,
        local: impl Into<Option<SocketAddr>>,
        server: SocketAddr,
    ) -> Result<Endpoint<M>> {
        let local = local.into();
        self.open_endpoint(|state| {
            let connect = ConnectParams {
                server,
                local,
                sends_client_id: state.has_client_id,
            };
            state
                .worker
                .connect_sockaddr(connect, EndpointParams::default())
        })
    }

    /// Makes an endpoint to a client of any worker's listener. When either side closes its
    /// endpoint, the other's fails as [`Status::ConnectionReset`].
    pub fn accept(&self, mut request: ConnectionRequest) -> Result<Endpoint<M>> {
        let inner = request.inner.take().ok_or(Status::InvalidParam)?;
        self.open_endpoint(|state| state.worker.accept(*inner, EndpointParams::default()))
    }
}

/// An open port. Dropping it rejects the clients that have not been taken.
pub struct Listener<M: ThreadMode = Single> {
    worker: M::Shared,
    address: SocketAddr,
    handle: Confined<ucp::Listener>,
    queue: Arc<Queue>,
}

impl<M: ThreadMode> Listener<M> {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The next client, if one has come. This does not progress the worker.
    pub fn try_take(&self) -> Option<ConnectionRequest> {
        self.queue.lock().pop_front()
    }

    /// Progresses until there is a client.
    pub fn take(&self) -> ConnectionRequest {
        M::wait_for(&self.worker, |_| self.try_take())
    }
}

impl<M: ThreadMode> Drop for Listener<M> {
    fn drop(&mut self) {
        if M::with(&self.worker, |state| self.handle.get(state).close()).is_err() {
            // The handler may still be called.
            std::mem::forget(Arc::clone(&self.queue));
        }
    }
}

impl<M: ThreadMode> fmt::Debug for Listener<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.address).finish()
    }
}

/// A client that waits to be [accepted](Worker::accept), by any worker on any thread. Dropping it
/// rejects the client.
pub struct ConnectionRequest {
    address: SocketAddr,
    client_id: Option<u64>,
    inner: Option<Box<ConnRequest>>,
}

impl ConnectionRequest {
    /// The client's address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// What the client says that its [id](Worker::with_client_id) is.
    pub fn client_id(&self) -> Option<u64> {
        self.client_id
    }

    /// Rejects the client.
    pub fn reject(self) {}
}

impl Drop for ConnectionRequest {
    fn drop(&mut self) {
        if let Some(inner) = self.inner.take() {
            inner.reject();
        }
    }
}

impl fmt::Debug for ConnectionRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectionRequest")
            .field("address", &self.address)
            .field("client_id", &self.client_id)
            .finish()
    }
}
