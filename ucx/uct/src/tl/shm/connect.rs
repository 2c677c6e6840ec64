//! Opening and accepting shared-memory links, so that each pair of workers ends up with one.
//!
//! The active side sends its hello with the link's segment, and can use the link with no reply. To
//! detect a simultaneous connect it accepts once more after sending, so at least one side sees the
//! other's link. Either side may then mark an undecided link as kept or dropped, by one
//! compare-and-swap in its segment. Nothing is sent on a link before it is kept.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ucx_module::transport::wins_simultaneous_connect;

use super::SharedMemory;
use super::control_socket::{self, ControlMsg};
use super::doorbell::Doorbell;
use super::layout::{Control, Controls, Direction, LinkMemory};
use super::link::{Link, Unsent};
use crate::accept::{Listener, Shortage};
use crate::address::{Identity, WorkerId};
use crate::poller::{Poller, Watched};
use crate::sys::host;
use crate::tl::hello::Hello;
use crate::transport::{Slot, TransportId};

const UNDECIDED: u64 = 0;
const KEPT: u64 = 1;
const DROPPED: u64 = 2;

/// Keeps or drops a link, unless the peer has decided first. Returns whether it is kept.
fn decide(active_side: &Direction, keep: bool) -> bool {
    let (word, wanted) = (
        active_side.control(Control::Decision),
        if keep { KEPT } else { DROPPED },
    );
    match word.compare_exchange(UNDECIDED, wanted, SeqCst, SeqCst) {
        Ok(_) => keep,
        Err(decided) => decided == KEPT,
    }
}

impl SharedMemory {
    /// The link to `peer`, opened if neither side has opened one.
    pub(super) fn open_link(&mut self, peer: &Identity) -> io::Result<Slot> {
        self.accept(None);
        if let Some(slot) = self.link_to(peer.id) {
            return Ok(slot);
        }
        let link = self.connector.connect(peer)?;
        // A worker that connects to itself needs both ends, as two links.
        if peer.id != self.connector.identity.id {
            self.accept(link.unsent.is_none().then_some(peer.id));
        }
        if decide(&link.memory.outward, self.link_to(peer.id).is_none()) {
            self.add(link);
        } else {
            // The peer drops our link only after it has sent the hello of its own.
            drop(link);
            self.accept(None);
        }
        Ok(self
            .link_to(peer.id)
            .ok_or(io::ErrorKind::ConnectionReset)?)
    }

    /// Adds the links that peers have opened, and returns how many. We have an undecided link to
    /// `connecting_to`.
    pub(super) fn accept(&mut self, connecting_to: Option<WorkerId>) -> usize {
        let (own, mut count) = (self.connector.identity.id, 0);
        for link in self.connector.accept() {
            let keeps_own = match self.link_to(link.peer).map(|slot| &self.links[slot]) {
                Some(ours) => ours.unsent.is_none() && ours.is_peer_alive(),
                None if connecting_to == Some(link.peer) => {
                    wins_simultaneous_connect(own.0, link.peer.0)
                }
                None => false,
            };
            if decide(&link.memory.inward, !keeps_own) {
                self.add(link);
                count += 1;
            }
        }
        count
    }

    pub(super) fn resend_hellos(&mut self) {
        for slot in std::mem::take(&mut self.unsent_hellos) {
            let link = &mut self.links[slot];
            match link.send_hello(self.connector.doorbell_fd.as_fd()) {
                Ok(()) => self
                    .unsent_hellos
                    .extend(link.unsent.is_some().then_some(slot)),
                Err(error) => self.fail(slot, error.into()),
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Connector {
    pub(crate) identity: Identity,
    pub(crate) poller: Arc<Poller>,
    pub(crate) doorbell: Doorbell,
    pub(crate) doorbell_fd: OwnedFd,
    listener: Listener,
    /// Accepted sockets whose hello has not arrived.
    pending: Vec<Watched>,
    shortage: Shortage,
}

impl Connector {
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
            pending: Vec::new(),
            shortage: Shortage::default(),
        })
    }

    /// Opens a link. The kernel holds it for the passive side until that accepts.
    fn connect(&self, peer: &Identity) -> io::Result<Link> {
        let socket = Watched::new(control_socket::create()?, &self.poller, TransportId::Shm)?;
        let (memory, segment) = LinkMemory::create()?;
        let unsent = Unsent {
            hello: Hello::request(&self.identity, peer),
            segment: Some(segment),
            connected: false,
        };
        let mut link = Link::new(memory, socket, peer.id, peer.can_sleep, unsent);
        link.send_hello(self.doorbell_fd.as_fd())?;
        Ok(link)
    }

    /// The links that peers have opened since the last time.
    fn accept(&mut self) -> Vec<Link> {
        let mut sockets = std::mem::take(&mut self.pending);
        sockets.extend(
            std::iter::from_fn(|| self.listener.accept())
                .filter(|socket| control_socket::check_peer(socket).is_ok()),
        );
        let mut links = Vec::new();
        for socket in sockets {
            match self.read_hello(socket) {
                Ok(link) => links.extend(link),
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::InvalidData | io::ErrorKind::ConnectionReset
                    ) =>
                {
                    tracing::debug!("dropped a connection with no valid hello: {error}");
                }
                Err(error) => tracing::error!(
                    "cannot accept a peer over shared memory: {}",
                    host::explain(&error)
                ),
            }
        }
        if self.pending.is_empty() {
            self.shortage.end();
        }
        links
    }

    fn read_hello(&mut self, socket: Watched) -> io::Result<Option<Link>> {
        let msg = control_socket::receive_whole(&socket).or_else(|error| {
            let is_short = control_socket::is_short_of_descriptors(&error);
            match is_short && self.shortage.may_pass(&error) {
                true => Ok(None),
                false => Err(error),
            }
        });
        let (hello, segments) = match msg? {
            None => {
                self.pending.push(socket);
                return Ok(None);
            }
            Some(ControlMsg::Hello(hello, segments)) if hello.is_request_to(&self.identity) => {
                (hello, segments)
            }
            Some(_) => return Err(io::ErrorKind::InvalidData.into()),
        };
        let [bell, segment]: [OwnedFd; 2] = segments
            .try_into()
            .map_err(|_| io::ErrorKind::InvalidData)?;
        let unsent = Unsent {
            hello: Hello::reply(&self.identity, hello.from),
            segment: None,
            connected: true,
        };
        let mut link = Link::new(
            LinkMemory::map(segment)?,
            socket,
            hello.from,
            hello.can_sleep(),
            unsent,
        );
        link.set_peer_bell(bell)?;
        if let Err(error) = link.send_hello(self.doorbell_fd.as_fd()) {
            // The peer has gone, but what it left in the ring is still delivered.
            link.fail(error.into());
        }
        Ok(Some(link))
    }
}
