//! One listener: the same address and port, on each backend.

use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;

use rustix::net;
use ucx_ucs::Result;

use super::channel::Channel;
use super::priority::Backend;
use super::{Api, rdmacm};
use crate::accept::Listener;
use crate::poller::{Poller, Watched};
use crate::sys::socket;
use crate::transport::TransportId;

/// How many of the kernel's choices of a TCP port are tried, to find one that rdmacm has free too.
const PORT_TRIES: u32 = 32;

#[derive(Debug)]
pub(super) struct CmListener {
    pub(super) address: SocketAddr,
    tcp: Option<Listener>,
    rdmacm: Option<(Watched, rdmacm::Listener)>,
    poller: Arc<Poller>,
}

impl CmListener {
    pub(super) fn open(
        at: SocketAddr,
        backlog: i32,
        backends: (Backend, Option<Backend>),
        poller: &Arc<Poller>,
    ) -> Result<Self> {
        let backends = match backends {
            (first @ Backend::Rdmacm(_), Some(tcp)) => (tcp, Some(first)),
            backends => backends,
        };
        let mut tries_left = if at.port() == 0 { PORT_TRIES } else { 1 };
        loop {
            let mut listener = Self {
                address: at,
                tcp: None,
                rdmacm: None,
                poller: Arc::clone(poller),
            };
            let refused = |backend: Backend, error| backend.report("listen at", at, &error);
            listener
                .add(backends.0, backlog)
                .map_err(|error| refused(backends.0, error))?;
            let Some(second) = backends.1 else {
                return Ok(listener);
            };
            tries_left -= 1;
            match listener.add(second, backlog) {
                // Whoever has that port would get our clients.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => match tries_left {
                    0 => return Err(refused(second, error)),
                    _ => continue,
                },
                Err(error) => tracing::debug!("{second:?} does not listen at {at}: {error}"),
                Ok(()) => {}
            }
            return Ok(listener);
        }
    }

    fn add(&mut self, backend: Backend, backlog: i32) -> io::Result<()> {
        match backend {
            Backend::Tcp => {
                let socket = socket::bound_tcp(self.address)?;
                net::listen(&socket, backlog)?;
                self.address = socket::local_address(&socket)?;
                self.tcp = Some(Listener::new(socket, &self.poller, TransportId::Cm)?);
            }
            Backend::Rdmacm(table) => {
                let (listener, descriptor) = rdmacm::Listener::open(table, self.address)?;
                let watched = Watched::new(descriptor, &self.poller, TransportId::Cm)?;
                self.address.set_port(listener.address().port());
                self.rdmacm = Some((watched, listener));
            }
        }
        Ok(())
    }

    /// The next client, if `fd` is this listener's. An error concerns only that client.
    pub(super) fn accept(&mut self, fd: RawFd, api: Api) -> Option<io::Result<Channel>> {
        if let Some(listener) = self.tcp.as_mut().filter(|it| it.socket.raw() == fd) {
            return Some(Ok(Channel::new(api, listener.accept()?, None)));
        }
        let (_, listener) = self.rdmacm.as_mut().filter(|it| it.0.raw() == fd)?;
        match listener.accept(self.tcp.is_none() || !rdmacm::is_crowded()) {
            Ok((connection, fd)) => {
                Some(Channel::new(api, fd, Some(connection)).watch(&self.poller))
            }
            Err(error) => (error.kind() != io::ErrorKind::WouldBlock).then_some(Err(error)),
        }
    }
}
