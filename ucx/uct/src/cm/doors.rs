//! One listener: the same address and port, in each way.

use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;

use rustix::net;
use ucx_ucs::Result;

use super::line::Line;
use super::ways::Way;
use super::{bound_socket, rdmacm, refusal_by};
use crate::accept::Listener;
use crate::poller::{Poller, Watched};
use crate::tl::tcp;
use crate::transport::TransportId;

/// How many of the kernel's choices of a TCP port are tried, to find one that rdmacm has free too.
const PORT_TRIES: u32 = 32;

#[derive(Debug)]
pub(super) struct Doors {
    pub(super) address: SocketAddr,
    tcp: Option<Listener>,
    rdmacm: Option<(Watched, rdmacm::Listener)>,
    poller: Arc<Poller>,
}

impl Doors {
    pub(super) fn open(
        at: SocketAddr,
        ways: (Way, Option<Way>),
        poller: &Arc<Poller>,
    ) -> Result<Self> {
        let ways = match ways {
            (first @ Way::Rdmacm(_), Some(tcp)) => (tcp, Some(first)),
            ways => ways,
        };
        let mut tries_left = if at.port() == 0 { PORT_TRIES } else { 1 };
        loop {
            let mut doors = Self {
                address: at,
                tcp: None,
                rdmacm: None,
                poller: Arc::clone(poller),
            };
            let refused = |way, error| refusal_by(way, "listen at", at, &error);
            doors.add(ways.0).map_err(|error| refused(ways.0, error))?;
            let Some(second) = ways.1 else {
                return Ok(doors);
            };
            tries_left -= 1;
            match doors.add(second) {
                // Whoever has that port would get our clients.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => match tries_left {
                    0 => return Err(refused(second, error)),
                    _ => continue,
                },
                Err(error) => tracing::debug!("{second:?} does not listen at {at}: {error}"),
                Ok(()) => {}
            }
            return Ok(doors);
        }
    }

    fn add(&mut self, way: Way) -> io::Result<()> {
        match way {
            Way::Tcp => {
                let socket = bound_socket(self.address)?;
                net::listen(&socket, i32::MAX)?;
                self.address = tcp::local_address(&socket)?;
                self.tcp = Some(Listener::new(socket, &self.poller, TransportId::Cm)?);
            }
            Way::Rdmacm(table) => {
                let (listener, descriptor) = rdmacm::Listener::open(table, self.address)?;
                let watched = Watched::new(descriptor, &self.poller, TransportId::Cm)?;
                self.address.set_port(listener.address().port());
                self.rdmacm = Some((watched, listener));
            }
        }
        Ok(())
    }

    /// The next caller, if `fd` is one of these doors. An error concerns only that caller.
    pub(super) fn admit(&mut self, fd: RawFd) -> Option<io::Result<Line>> {
        if let Some(listener) = self.tcp.as_mut().filter(|it| it.socket.raw() == fd) {
            return Some(Ok(Line::new(listener.accept()?, None)));
        }
        let (_, listener) = self.rdmacm.as_mut().filter(|it| it.0.raw() == fd)?;
        let has_room = self.tcp.is_none() || !rdmacm::is_crowded();
        match listener.accept(has_room).map(Line::of_rdmacm) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            line => Some(line.and_then(|line| line.watch(&self.poller))),
        }
    }
}
