//! A listening socket of either family.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::SocketFlags;

use crate::link::Carrier;
use crate::poller::{Poller, Watched};
use crate::sys::host;

#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) socket: Watched,
    poller: Arc<Poller>,
    carrier: Carrier,
    /// A failure is reported once, though each tick meets it again.
    is_failing: bool,
}

impl Listener {
    pub(crate) fn new(socket: OwnedFd, poller: &Arc<Poller>, carrier: Carrier) -> io::Result<Self> {
        let socket = Watched::new(socket, poller, carrier)?;
        Ok(Self {
            socket,
            poller: Arc::clone(poller),
            carrier,
            is_failing: false,
        })
    }

    /// The next waiting connection. Without a free descriptor, it stays waiting.
    pub(crate) fn accept(&mut self) -> Option<Watched> {
        let accepted = match rustix::net::accept_with(
            &self.socket,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        ) {
            Ok(socket) => Watched::new(socket, &self.poller, self.carrier),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => return None,
            Err(error) => Err(error.into()),
        };
        if let (Err(error), false) = (&accepted, self.is_failing) {
            tracing::error!("cannot accept a peer: {}", host::explain(error));
        }
        self.is_failing = accepted.is_err();
        accepted.ok()
    }
}
