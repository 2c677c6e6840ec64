//! Making and taking the calls that open shared-memory links.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::control_socket::{self, Notice};
use super::doorbell::Doorbell;
use super::layout::LinkMemory;
use super::link::{Link, Unsent};
use crate::accept::{Listener, Shortage};
use crate::address::Identity;
use crate::poller::{Poller, Watched};
use crate::sys::host;
use crate::tl::hello::Greeting;
use crate::transport::TransportId;

#[derive(Debug)]
pub(crate) struct Switchboard {
    pub(crate) identity: Identity,
    pub(crate) poller: Arc<Poller>,
    pub(crate) doorbell: Doorbell,
    pub(crate) doorbell_fd: OwnedFd,
    listener: Listener,
    /// Accepted sockets whose caller has not been heard yet.
    silent: Vec<Watched>,
    shortage: Shortage,
}

impl Switchboard {
    pub(crate) fn open(identity: Identity, poller: &Arc<Poller>) -> io::Result<Self> {
        let (doorbell, doorbell_fd) = Doorbell::create()?;
        let listener = Listener::new(
            control_socket::listen(identity.id)?,
            poller,
            TransportId::Shm,
        )?;
        Ok(Self {
            identity,
            poller: Arc::clone(poller),
            doorbell,
            doorbell_fd,
            listener,
            silent: Vec::new(),
            shortage: Shortage::default(),
        })
    }

    /// Opens a link. The kernel holds it for the callee, so it can be used without an answer.
    pub(crate) fn call(&self, socket: OwnedFd, callee: &Identity) -> io::Result<Link> {
        let socket = Watched::new(socket, &self.poller, TransportId::Shm)?;
        let (memory, segment) = LinkMemory::create()?;
        let unsent = Unsent {
            greeting: Greeting::call(&self.identity, callee),
            segment: Some(segment),
            connected: false,
        };
        let mut link = Link::new(memory, socket, callee.id, callee.can_sleep, unsent);
        link.greet(self.doorbell_fd.as_fd())?;
        Ok(link)
    }

    /// The links that callers have opened since the last time.
    pub(crate) fn accept(&mut self) -> Vec<Link> {
        let mut sockets = std::mem::take(&mut self.silent);
        sockets.extend(
            std::iter::from_fn(|| self.listener.accept())
                .filter(|socket| control_socket::check_peer(socket).is_ok()),
        );
        let mut links = Vec::new();
        for socket in sockets {
            match self.hear(socket) {
                Ok(link) => links.extend(link),
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::InvalidData | io::ErrorKind::ConnectionReset
                    ) =>
                {
                    tracing::debug!("dropped a stranger's call: {error}");
                }
                Err(error) => tracing::error!(
                    "cannot take a call over shared memory: {}",
                    host::explain(&error)
                ),
            }
        }
        if self.silent.is_empty() {
            self.shortage.end();
        }
        links
    }

    fn hear(&mut self, socket: Watched) -> io::Result<Option<Link>> {
        let notice = control_socket::receive_whole(&socket).or_else(|error| {
            let is_short = control_socket::is_short_of_descriptors(&error);
            match is_short && self.shortage.may_pass(&error) {
                true => Ok(None),
                false => Err(error),
            }
        });
        let (call, segments) = match notice? {
            None => {
                self.silent.push(socket);
                return Ok(None);
            }
            Some(Notice::Greeting(call, segments)) if call.is_call_to(&self.identity) => {
                (call, segments)
            }
            Some(_) => return Err(io::ErrorKind::InvalidData.into()),
        };
        let [bell, segment]: [OwnedFd; 2] = segments
            .try_into()
            .map_err(|_| io::ErrorKind::InvalidData)?;
        let unsent = Unsent {
            greeting: Greeting::answer(&self.identity, call.from),
            segment: None,
            connected: true,
        };
        let mut link = Link::new(
            LinkMemory::map(segment)?,
            socket,
            call.from,
            call.can_sleep,
            unsent,
        );
        link.set_peer_bell(bell)?;
        if let Err(error) = link.greet(self.doorbell_fd.as_fd()) {
            // The caller has gone, but what it left in the ring is still delivered.
            link.fail(error.into());
        }
        Ok(Some(link))
    }
}
