//! The sockaddr connection manager (CM), under both UCP's listeners and `uct.h`'s.
//!
//! A client sends a request, the server accepts or rejects it, and the client notifies the server.
//! The CM does not look into the private data of these messages. It never calls its owner, but
//! queues [`CmEvent`]s.

mod backlog;
mod channel;
mod conn;
mod connect;
mod identify;
mod listener;
mod msg;
mod priority;
mod rdmacm;
mod request;
mod standalone;
mod timers;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use ucx_ucs::Result;
use ucx_ucs::time::Interval;

use self::backlog::Backlog;
use self::channel::Channel;
use self::conn::{CmConn, Stage};
use self::listener::CmListener;
pub(crate) use self::msg::Api;
use self::msg::Kind;
pub use self::msg::{DEVICE_ADDRESS_LEN, MAX_PRIVATE_DATA};
pub(crate) use self::priority::Priority;
pub use self::rdmacm::rdmacm_addresses;
pub use self::request::Request;
pub use self::standalone::{device_at, with_device_address};
use self::timers::Timers;
use crate::poller::{Poller, TICK};
use crate::sys::interfaces::Interface;
use crate::tl::tcp::Timeouts;

slotmap::new_key_type! {
    /// A socket address at which a CM listens.
    pub struct ListenerId;
    /// A client's or a server's end of a connection.
    pub struct ConnId;
}

/// What the owner of a CM has to act on.
#[derive(Debug)]
pub enum CmEvent {
    /// A client's request has arrived at a listener.
    Request(ListenerId, Request),
    /// A connection has changed. It may have been closed since.
    Conn(ConnId, ConnEvent),
}

/// What happens to a client or a server.
#[derive(Debug)]
pub enum ConnEvent {
    /// A client that has no request yet has reached its server from this local address.
    Resolved(SocketAddr),
    /// A client has its server's private data, or has failed.
    Accepted(Result<Vec<u8>>),
    /// A server has its client's notification, or has failed.
    Notified(Result<Vec<u8>>),
    /// The other side has disconnected, or is gone.
    Disconnected,
}

/// Listeners, and connections in every stage.
#[derive(Debug)]
pub struct ConnManager {
    api: Api,
    poller: Arc<Poller>,
    /// Paces [`poll`](Self::poll).
    interval: Interval,
    timeouts: Timeouts,
    priority: Priority,
    /// Those that the worker had at first. The loss of one explains a missing route.
    pub(crate) interfaces: Vec<Interface>,
    backlog: Backlog,
    conns: SlotMap<ConnId, CmConn>,
    by_fd: FxHashMap<RawFd, ConnId>,
    timers: Timers,
    events: VecDeque<CmEvent>,
}

impl ConnManager {
    pub(crate) fn new(
        api: Api,
        poller: &Arc<Poller>,
        timeouts: Timeouts,
        priority: Priority,
    ) -> Self {
        Self {
            api,
            poller: Arc::clone(poller),
            interval: Interval::new(TICK),
            timeouts,
            priority,
            interfaces: Vec::new(),
            backlog: Backlog::default(),
            conns: SlotMap::with_key(),
            by_fd: FxHashMap::default(),
            timers: Timers::new(),
            events: VecDeque::new(),
        }
    }

    /// Starts to take requests. Returns the address with its port filled in.
    pub fn listen(&mut self, at: SocketAddr, backlog: i32) -> Result<(ListenerId, SocketAddr)> {
        let listener = CmListener::open(at, backlog, self.priority.at(at.ip()), &self.poller)?;
        let address = listener.address;
        Ok((self.backlog.listeners.insert(listener), address))
    }

    /// Closes the port. Requests that the owner has taken are not affected.
    pub fn stop_listening(&mut self, id: ListenerId) {
        self.backlog.stop_listening(id);
        (self.events).retain(|event| !matches!(event, CmEvent::Request(at, _) if *at == id));
    }

    /// Accepts a request from any CM's listener, and sends `data` to its client.
    pub fn accept(&mut self, request: Request, data: &[u8]) -> Result<ConnId> {
        let (remote, mut channel) = (request.remote, request.into_channel()?);
        let sent = channel.send(Kind::Accept, data);
        let id = self.add(channel, remote, Stage::Accepted, None)?;
        if let Err(error) = sent {
            self.fail(id, &error);
        }
        Ok(id)
    }

    fn watch(&self, channel: Channel<OwnedFd>) -> io::Result<Channel> {
        if channel.rdmacm.is_none() {
            self.timeouts.apply(&channel.fd)?;
        }
        channel.watch(&self.poller)
    }

    /// The oldest event.
    pub fn next_event(&mut self) -> Option<CmEvent> {
        self.events.pop_front()
    }

    /// Handles a descriptor that the poller found ready.
    pub(crate) fn on_ready(&mut self, fd: RawFd) {
        match self.by_fd.get(&fd) {
            Some(&id) => self.advance(id),
            None => self.backlog.on_ready(fd, self.api, &mut self.events),
        }
    }

    pub(crate) fn tick(&mut self) {
        self.backlog.pending.expire(|(_, channel)| &channel.fd);
        self.run_timers();
    }

    /// Sets the poller's alarm for the next timer. False if there are events already.
    pub(crate) fn arm(&mut self) -> bool {
        self.backlog.pending.arm(&self.poller);
        if let Some(left) = self.run_timers() {
            self.poller.set_alarm(left + Duration::from_millis(1));
        }
        self.events.is_empty()
    }
}
