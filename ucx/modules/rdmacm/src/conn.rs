//! A connection, from the call to the hang-up.

#![forbid(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use crate::id::{Event, Id};
use crate::queues::Queues;

/// How long a closing connection waits for the peer's device, which normally answers within microseconds.
const LINGER: Duration = Duration::from_secs(2);

/// How often a caller repeats the search for its peer, which makes 10 s.
const SEARCHES: u32 = 40;

pub struct CmConn {
    pub id: Rc<Id>,
    /// `None` until the route is known.
    queues: Option<Queues>,
    /// An epoll set of the ID's events and the completions.
    epoll: OwnedFd,
    /// Whom it calls, and how many searches are left.
    search: Option<(SocketAddr, u32)>,
    is_connected: bool,
    received: Vec<u8>,
    failure: Option<Errno>,
}

impl CmConn {
    fn new(id: Id) -> io::Result<Self> {
        let conn = Self {
            id: Rc::new(id),
            queues: None,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            search: None,
            is_connected: false,
            received: Vec::new(),
            failure: None,
        };
        conn.watch(&*conn.id)?;
        Ok(conn)
    }

    fn watch(&self, source: impl AsFd) -> io::Result<()> {
        let nothing = EventData::new_u64(0);
        Ok(epoll::add(&self.epoll, source, nothing, EventFlags::IN)?)
    }

    fn make_queues(&mut self) -> io::Result<()> {
        let queues = Queues::new(&self.id)?;
        self.watch(&queues)?;
        self.queues = Some(queues);
        Ok(())
    }

    pub fn connect(from: SocketAddr, to: SocketAddr) -> io::Result<Self> {
        let mut conn = Self::new(Id::bound(from)?)?;
        conn.search = Some((to, SEARCHES));
        conn.id.find_device(to)?;
        Ok(conn)
    }

    /// Takes a listener's next call.
    pub fn accept(listener: &Id, has_room: bool) -> io::Result<Self> {
        let mut conn = loop {
            match listener.next_event()? {
                // Dropping it refuses the call, and the caller goes on to TCP.
                Event::ConnectRequest(_) if !has_room => {
                    tracing::debug!("too many callers at once")
                }
                Event::ConnectRequest(id) => break Self::new(id?)?,
                Event::Failed(error) => tracing::warn!("a listener has lost rdmacm: {error}"),
                _ => {}
            }
        };
        conn.make_queues()?;
        // This fails if the caller has given up meanwhile.
        conn.id.accept().map_err(|_| Errno::CONNRESET)?;
        // The caller's first message may overtake the event that says so.
        conn.is_connected = true;
        Ok(conn)
    }

    fn follow_events(&mut self) -> io::Result<()> {
        loop {
            let event = match self.id.next_event() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                event => event?,
            };
            match event {
                Event::FoundDevice => self.id.find_route()?,
                Event::NoNeighbour => match &mut self.search {
                    Some((peer, left @ 1..)) => {
                        *left -= 1;
                        self.id.find_device(*peer)?;
                    }
                    _ => return Err(Errno::HOSTUNREACH.into()),
                },
                Event::FoundRoute => self.make_queues().and_then(|()| self.id.connect())?,
                Event::Connected { .. } if self.is_connected => {}
                Event::Connected { has_hello: true } => self.is_connected = true,
                Event::Connected { .. } => return Err(Errno::PROTO.into()),
                Event::Failed(_) if self.is_connected => return Err(Errno::CONNRESET.into()),
                Event::Failed(error) => return Err(error.into()),
                Event::ConnectRequest(_) | Event::Other => {}
            }
        }
    }

    fn record(&mut self, outcome: io::Result<()>) {
        let errno = |error| match Errno::from_io_error(&error) {
            None | Some(Errno::AGAIN) => Errno::IO,
            Some(errno) => errno,
        };
        self.failure = self.failure.or(outcome.err().map(errno));
    }

    /// Takes in the news. The queues are there once it is connected, and until it fails.
    fn advance(&mut self) -> io::Result<&mut Queues> {
        if self.failure.is_none() {
            // The events come first, so that a message that was sent before a hang-up is not missed.
            let followed = self.follow_events();
            self.record(followed);
            if let Some(queues) = &mut self.queues {
                let collected = queues.collect(&mut self.received);
                self.record(collected);
            }
        }
        match (self.failure, &mut self.queues) {
            (None, Some(queues)) if self.is_connected => Ok(queues),
            (failure, _) => Err(failure.unwrap_or(Errno::AGAIN).into()),
        }
    }

    pub fn send(&mut self, msg: &[u8]) -> io::Result<()> {
        self.advance()?.send(msg)
    }

    pub fn receive(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let state = match self.received.is_empty() {
            true => self.advance().map(drop),
            false => Ok(()),
        };
        if self.received.is_empty() {
            return state.and(Err(Errno::AGAIN.into()));
        }
        let len = into.len().min(self.received.len());
        into[..len].copy_from_slice(self.received.drain(..len).as_slice());
        Ok(len)
    }

    pub fn probe(&mut self) {
        let probed = self.advance().map_or(Ok(()), Queues::probe);
        self.record(probed);
    }

    /// Waits until the peer has the messages, which the end of the QP would discard.
    pub fn linger(&mut self) {
        let start = Instant::now();
        while self.is_connected && self.advance().is_ok_and(|queues| !queues.is_delivered()) {
            let left = LINGER.checked_sub(start.elapsed());
            let Some(Ok(left)) = left.map(TryInto::try_into) else {
                return;
            };
            let _ =
                rustix::event::poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], Some(&left));
        }
    }
}

impl AsFd for CmConn {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
