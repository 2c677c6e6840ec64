//! Listeners, and the life of a connection.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, Result};
use ucx_ucs::identity::ProcessId;
use ucx_verbs::cm::CmId;
use ucx_verbs::{Qp, sys};

use crate::messages::Messages;

/// The private data of a connect and of its accept, which keeps other programs out.
const HELLO: &[u8] = b"UXRM\x01";
/// The kernel can miss a neighbour's quick answer, and then looks again only when this is over.
const ADDR_MILLISECONDS: i32 = 250;
/// How often that is repeated, which makes 10 s.
const ADDR_RETRIES: u32 = 40;
const ROUTE_MILLISECONDS: i32 = 10_000;
/// A lost packet is retransmitted after 4.096 µs times 2 to this power, which is 0.27 s.
const ACK_TIMEOUT: u8 = 16;
/// To Soft-RoCE, 7 means for ever.
const RETRY_COUNT: u8 = 6;
/// How long a closing connection waits for the peer's HCA, which normally takes microseconds.
const LINGER: Duration = Duration::from_secs(2);

fn bind(address: SocketAddr) -> Result<CmId> {
    // The library keeps its devices open, and a forked child must not use its parent's.
    static FIRST_USER: OnceLock<ProcessId> = OnceLock::new();
    if !FIRST_USER.get_or_init(ProcessId::current).is_current() {
        return Err(Errno::OPNOTSUPP);
    }
    let id = CmId::bind(address)?;
    match id.device() {
        // iWARP's connections are TCP's, and would arrive at the listener's socket.
        Ok(device) if !device.is_infiniband => Err(Errno::NODEV),
        _ => Ok(id),
    }
}

pub fn listen(address: SocketAddr) -> Result<CmId> {
    let mut id = bind(address)?;
    match id.listen().map_err(Errno::from) {
        // The port is ours already. It is an iWARP device that wants TCP's too.
        Err(Errno::ADDRINUSE) => Err(Errno::NODEV),
        outcome => outcome.map(|()| id),
    }
}

pub struct CmConn {
    pub id: CmId,
    /// `None` until the route is known.
    messages: Option<Messages>,
    /// The set of the ID's events and the completions.
    pub epoll: OwnedFd,
    /// The peer of the active side, and how often its address may still be resolved.
    resolving: Option<(SocketAddr, u32)>,
    is_connected: bool,
    received: Vec<u8>,
    failure: Option<Errno>,
}

impl CmConn {
    fn new(id: CmId, resolving: Option<(SocketAddr, u32)>) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, id.as_fd(), EventData::new_u64(0), EventFlags::IN)?;
        Ok(Self {
            id,
            messages: None,
            epoll,
            resolving,
            is_connected: false,
            received: Vec::new(),
            failure: None,
        })
    }

    fn create_qp(&mut self) -> Result<()> {
        let cq = &self.messages.insert(Messages::new(&mut self.id)?).cq;
        epoll::add(
            &self.epoll,
            cq.fd().ok_or(Errno::IO)?,
            EventData::new_u64(0),
            EventFlags::IN,
        )
    }

    pub fn connect(from: SocketAddr, to: SocketAddr) -> Result<Self> {
        let mut conn = Self::new(bind(from)?, Some((to, ADDR_RETRIES)))?;
        conn.id.resolve_addr(to, ADDR_MILLISECONDS)?;
        Ok(conn)
    }

    /// Takes a listener's next connect request. Dropping an ID rejects it.
    pub fn accept(listener: &mut CmId, has_room: bool) -> Result<Self> {
        let mut conn = loop {
            let event = listener.next_event()?;
            match event.request {
                // The client goes on to TCP.
                Some(_) if !has_room => tracing::debug!("too many clients at once"),
                Some(_) if !event.private_data.starts_with(HELLO) => return Err(Errno::PROTO),
                Some(id) => break Self::new(id?, None)?,
                None if event.kind == sys::RDMA_CM_EVENT_DEVICE_REMOVAL => {
                    tracing::warn!("a listener has lost its RDMA device")
                }
                None => {}
            }
        };
        conn.create_qp()?;
        conn.id.set_ack_timeout(ACK_TIMEOUT);
        // This fails if the client has given up meanwhile.
        (conn.id.establish(true, HELLO, RETRY_COUNT)).map_err(|_| Errno::CONNRESET)?;
        // The client's first message may overtake the event that says so.
        conn.is_connected = true;
        Ok(conn)
    }

    fn follow_events(&mut self) -> Result<()> {
        loop {
            let event = match self.id.next_event().map_err(Errno::from) {
                Err(Errno::AGAIN) => return Ok(()),
                event => event?,
            };
            tracing::trace!("rdmacm event {}, status {}", event.kind, event.status);
            match event.kind {
                sys::RDMA_CM_EVENT_ADDR_RESOLVED => {
                    self.id.set_ack_timeout(ACK_TIMEOUT);
                    self.id.resolve_route(ROUTE_MILLISECONDS)?;
                }
                sys::RDMA_CM_EVENT_ADDR_ERROR => match &mut self.resolving {
                    Some((peer, left @ 1..)) if event.status == -Errno::TIMEDOUT.raw_os_error() => {
                        *left -= 1;
                        self.id.resolve_addr(*peer, ADDR_MILLISECONDS)?;
                    }
                    _ => return Err(Errno::HOSTUNREACH),
                },
                sys::RDMA_CM_EVENT_ROUTE_RESOLVED => {
                    self.create_qp()?;
                    self.id.establish(false, HELLO, RETRY_COUNT)?;
                }
                sys::RDMA_CM_EVENT_ESTABLISHED => {
                    self.is_connected |= event.private_data.starts_with(HELLO);
                    self.is_connected.then_some(()).ok_or(Errno::PROTO)?;
                }
                kind => match failure_of(kind) {
                    Some(_) if self.is_connected => return Err(Errno::CONNRESET),
                    failure => failure.map_or(Ok(()), Err)?,
                },
            }
        }
    }

    /// Keeps the first failure. `EAGAIN` would be taken for a connection that is not up yet.
    fn record(&mut self, outcome: Result<()>) {
        let errno = |it| if it == Errno::AGAIN { Errno::IO } else { it };
        self.failure = self.failure.or(outcome.err().map(errno));
    }

    /// Handles events and completions. The result is there once it is connected, and until it fails.
    fn progress(&mut self) -> Result<(&mut Messages, &Qp)> {
        if self.failure.is_none() {
            // The events come first, so that a message that precedes a disconnect is not missed.
            let followed = self.follow_events();
            let polled = (self.messages.as_mut()).map_or(Ok(()), |it| it.poll(&mut self.received));
            self.record(followed.and(polled));
        }
        let is_up = self.is_connected && self.failure.is_none();
        let parts = self.messages.as_mut().zip(self.id.qp()).filter(|_| is_up);
        parts.ok_or(self.failure.unwrap_or(Errno::AGAIN))
    }

    pub fn send(&mut self, msg: &[u8]) -> Result<()> {
        let (messages, qp) = self.progress()?;
        messages.send(qp, msg)
    }

    pub fn receive(&mut self, into: &mut [u8]) -> Result<usize> {
        let state = match self.received.is_empty() {
            true => self.progress().map(drop),
            false => Ok(()),
        };
        if self.received.is_empty() {
            return state.and(Err(Errno::AGAIN));
        }
        let len = into.len().min(self.received.len());
        into[..len].copy_from_slice(self.received.drain(..len).as_slice());
        Ok(len)
    }

    pub fn probe(&mut self) {
        let probed = (self.progress()).map_or(Ok(()), |(messages, qp)| messages.probe(qp));
        self.record(probed);
    }
}

fn failure_of(event: u32) -> Option<Errno> {
    match event {
        sys::RDMA_CM_EVENT_ROUTE_ERROR | sys::RDMA_CM_EVENT_UNREACHABLE => Some(Errno::HOSTUNREACH),
        sys::RDMA_CM_EVENT_REJECTED => Some(Errno::CONNREFUSED),
        sys::RDMA_CM_EVENT_CONNECT_ERROR | sys::RDMA_CM_EVENT_DISCONNECTED => {
            Some(Errno::CONNRESET)
        }
        sys::RDMA_CM_EVENT_DEVICE_REMOVAL => Some(Errno::NODEV),
        _ => None,
    }
}

impl Drop for CmConn {
    /// Waits until the peer has the messages, which destroying the QP would discard.
    fn drop(&mut self) {
        let start = Instant::now();
        while self.is_connected && self.progress().is_ok_and(|it| !it.0.is_delivered()) {
            let left = LINGER.checked_sub(start.elapsed());
            let Some(Ok(left)) = left.map(TryInto::try_into) else {
                return;
            };
            let mut readable = [PollFd::new(&self.epoll, PollFlags::IN)];
            let _ = rustix::event::poll(&mut readable, Some(&left));
        }
    }
}
