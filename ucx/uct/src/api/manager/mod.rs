//! The connection manager: clients and servers exchange their applications' data over TCP, and
//! later learn when the other leaves.

#![forbid(unsafe_code)]

mod line;

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::net::{self, Shutdown, sockopt};
use slotmap::SlotMap;
use ucx_ucs::config::Config;
use ucx_ucs::span::Span;
use ucx_ucs::time::Interval;
use ucx_ucs::{Error, Result};

use self::line::{ACCEPT, CONFIRM, Line, REJECT, REQUEST, say};
pub use self::line::{Greeting, MAX_PRIVATE_DATA};
use crate::accept::Listener;
use crate::accept::pending::Silent;
use crate::cm::{bound_socket, calling_socket, refusal};
use crate::poller::{Poller, Watched};
use crate::sys::{interfaces, socket};
use crate::tl::tcp;
use crate::transport::TransportId;

/// How often the kernel is asked for news.
const TICK: Duration = Duration::from_micros(100);

slotmap::new_key_type! {
    /// A socket address at which a manager listens.
    pub struct PortId;
    /// A client's or a server's end of a connection.
    pub struct CallId;
}

/// A client that waits for a decision. It belongs to no manager, so any can accept it.
#[derive(Debug)]
pub struct Request {
    socket: OwnedFd,
    /// Where it connects from.
    pub remote: SocketAddr,
    /// The device through which it has come.
    pub device: String,
}

impl Request {
    /// Turns the client away.
    pub fn reject(self) {
        // A client that has gone needs no answer.
        let _ = say(&self.socket, REJECT, Span::EMPTY);
    }
}

/// What the owner of a manager has to tell the application.
#[derive(Debug)]
pub enum News {
    /// A client has called.
    Requested(PortId, Request, Greeting),
    /// Something has happened to a client or a server.
    Call(CallId, Change),
}

/// What happens to a client or a server.
#[derive(Debug)]
pub enum Change {
    /// A client has reached its server's host through this device, and may [`Manager::ask`].
    Routed(String),
    /// A client has its answer, or will have none.
    Answered(Result<Greeting>),
    /// A server's client has confirmed, or never will.
    Confirmed(Result),
    /// The other side has disconnected, or is gone.
    Left,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Dialling,
    Routed,
    Asking,
    /// A server that waits for its client to confirm.
    Accepting,
    Connected,
    /// This side has disconnected, and the other has not.
    Leaving,
    /// The other way round.
    Deserted,
    Over,
}

#[derive(Debug)]
struct Call {
    stage: Stage,
    /// Nothing once the other side has closed it.
    line: Option<Line>,
    /// The socket of a deserted call. Closing it completes the other side's disconnection.
    parting: Option<OwnedFd>,
    /// For the log. The kernel forgets it when the connection fails.
    remote: SocketAddr,
}

/// Listeners, and connections in every stage.
#[derive(Debug)]
pub struct Manager {
    poller: Arc<Poller>,
    interval: Interval,
    timeouts: tcp::Timeouts,
    ports: SlotMap<PortId, Listener>,
    /// Accepted sockets whose request is not whole yet.
    strangers: Silent<(PortId, Line)>,
    calls: SlotMap<CallId, Call>,
    by_socket: FxHashMap<RawFd, CallId>,
    news: VecDeque<News>,
}

impl Manager {
    /// A manager with no listener and no connection.
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            timeouts: tcp::Timeouts::new(config),
            poller: Arc::new(Poller::new(false)?),
            interval: Interval::new(TICK),
            ports: SlotMap::with_key(),
            strangers: Silent::default(),
            calls: SlotMap::with_key(),
            by_socket: FxHashMap::default(),
            news: VecDeque::new(),
        })
    }

    /// Starts to take clients. Returns the address with its port filled in.
    pub fn listen(&mut self, at: SocketAddr, backlog: i32) -> Result<(PortId, SocketAddr)> {
        let refuse = |error: io::Error| refusal("listen at", at, &error);
        let socket = bound_socket(at).map_err(refuse)?;
        net::listen(&socket, backlog).map_err(|error| refuse(error.into()))?;
        let address = tcp::local_address(&socket)?;
        let listener = Listener::new(socket, &self.poller, TransportId::Cm)?;
        Ok((self.ports.insert(listener), address))
    }

    /// Closes the port. Clients that the application has been given are not affected.
    pub fn stop_listening(&mut self, port: PortId) {
        self.ports.remove(port);
        self.strangers.retain(|(at, _)| *at != port);
        (self.news).retain(|news| !matches!(news, News::Requested(at, ..) if *at == port));
    }

    /// Starts a client.
    pub fn call(&mut self, from: Option<SocketAddr>, to: SocketAddr) -> Result<CallId> {
        let socket = calling_socket(from, to)?;
        let started = net::connect(&socket, &to);
        let id = self.add(socket, to, Stage::Dialling)?;
        if let Err(error) = started.or_else(still_connecting) {
            self.end(id, error.into());
        }
        Ok(id)
    }

    /// Starts a server, which sends `data` to its client.
    pub fn accept(&mut self, request: Request, data: Span<'_>) -> Result<CallId> {
        check_len(data)?;
        let answered = say(&request.socket, ACCEPT, data);
        let id = self.add(request.socket, request.remote, Stage::Accepting)?;
        if let Err(error) = answered {
            self.end(id, error);
        }
        Ok(id)
    }

    fn add(&mut self, socket: OwnedFd, remote: SocketAddr, stage: Stage) -> io::Result<CallId> {
        self.timeouts.apply(&socket)?;
        let mut socket = Watched::new(socket, &self.poller, TransportId::Cm)?;
        socket.want_write(stage == Stage::Dialling);
        let (fd, line) = (socket.raw(), Some(socket.into()));
        let id = self.calls.insert(Call {
            stage,
            line,
            parting: None,
            remote,
        });
        self.by_socket.insert(fd, id);
        Ok(id)
    }

    /// Sends a client's `data` to its server.
    pub fn ask(&mut self, id: CallId, data: Span<'_>) -> Result {
        check_len(data)?;
        self.speak(id, Stage::Routed, (REQUEST, data), Stage::Asking)
    }

    /// Tells a server that its client has taken the answer.
    pub fn confirm(&mut self, id: CallId) -> Result {
        let note = (CONFIRM, Span::EMPTY);
        self.speak(id, Stage::Connected, note, Stage::Connected)
    }

    fn speak(&mut self, id: CallId, from: Stage, note: (u8, Span<'_>), to: Stage) -> Result {
        let call = self.calls.get_mut(id).ok_or(Error::InvalidParam)?;
        let line = call.line.as_ref().ok_or(Error::NotConnected)?;
        if call.stage != from {
            return Err(Error::Busy);
        }
        say(&line.socket, note.0, note.1)?;
        call.stage = to;
        Ok(())
    }

    /// Tells the other side that this one leaves. False if that was done before, and the other has
    /// yet to follow.
    pub fn disconnect(&mut self, id: CallId) -> Result<bool> {
        let call = self.calls.get_mut(id).ok_or(Error::InvalidParam)?;
        call.stage = match call.stage {
            Stage::Connected => Stage::Leaving,
            Stage::Deserted => Stage::Over,
            Stage::Leaving => return Ok(false),
            Stage::Over => return Err(Error::NotConnected),
            _ => return Err(Error::Busy),
        };
        if let Some(line) = &call.line {
            // If this fails, the poller reports the socket.
            let _ = net::shutdown(&line.socket, Shutdown::Write);
        }
        call.parting = None;
        Ok(true)
    }

    /// Ends a call in any stage.
    pub fn hang_up(&mut self, id: CallId) {
        if let Some(line) = self.calls.remove(id).and_then(|call| call.line) {
            self.by_socket.remove(&line.socket.raw());
        }
    }

    /// Asks the kernel for news, now and then.
    pub fn poll(&mut self) {
        if self.ports.is_empty() && self.by_socket.is_empty() || !self.interval.is_due() {
            return;
        }
        Arc::clone(&self.poller).for_each_ready(|_, fd| match self.by_socket.get(&fd) {
            Some(&id) => (self.advance(id)).unwrap_or_else(|error| self.end(id, error)),
            None => self.meet_strangers(fd),
        });
    }

    /// The oldest news. Its call may have been hung up since.
    pub fn next_news(&mut self) -> Option<News> {
        self.news.pop_front()
    }

    fn advance(&mut self, id: CallId) -> io::Result<()> {
        let call = &mut self.calls[id];
        let line = call.line.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        if call.stage == Stage::Dialling {
            sockopt::socket_error(&line.socket)??;
            let device = device_at(tcp::local_address(&line.socket)?.ip());
            line.socket.want_write(false);
            call.stage = Stage::Routed;
            self.news.push_back(News::Call(id, Change::Routed(device)));
            return Ok(());
        }
        let (stage, change) = match (call.stage, line.listen()?) {
            (_, None) | (Stage::Connected | Stage::Leaving, Some((CONFIRM, _))) => return Ok(()),
            (Stage::Asking, Some((ACCEPT, greeting))) => {
                (Stage::Connected, Change::Answered(Ok(greeting)))
            }
            (Stage::Asking, Some((REJECT, _))) => {
                (Stage::Over, Change::Answered(Err(Error::Rejected)))
            }
            (Stage::Accepting, Some((CONFIRM, _))) => (Stage::Connected, Change::Confirmed(Ok(()))),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        call.stage = stage;
        self.news.push_back(News::Call(id, change));
        Ok(())
    }

    /// Nothing more will come from the other side.
    fn end(&mut self, id: CallId, error: io::Error) {
        let call = &mut self.calls[id];
        let line = call.line.take();
        if let Some(line) = &line {
            self.by_socket.remove(&line.socket.raw());
        }
        let stage = std::mem::replace(&mut call.stage, Stage::Over);
        if stage != Stage::Dialling && socket::is_outage(&error) {
            tracing::warn!("lost the connection to {}: {error}", call.remote);
        }
        let failure = match (stage, error.kind()) {
            (Stage::Dialling, io::ErrorKind::ConnectionRefused) => Error::NotConnected,
            (Stage::Dialling, _) => Error::Unreachable,
            (Stage::Routed | Stage::Asking, io::ErrorKind::InvalidData) => {
                tracing::error!(
                    "the server is no UCT listener of this release of ucx-rs; use one release on both sides"
                );
                Error::Unreachable
            }
            _ => Error::ConnectionReset,
        };
        let change = match stage {
            Stage::Dialling | Stage::Routed | Stage::Asking => Change::Answered(Err(failure)),
            Stage::Accepting => Change::Confirmed(Err(failure)),
            Stage::Connected => {
                call.stage = Stage::Deserted;
                call.parting = line.and_then(|line| line.socket.into_fd().ok());
                Change::Left
            }
            Stage::Leaving => Change::Left,
            Stage::Deserted | Stage::Over => return,
        };
        self.news.push_back(News::Call(id, change));
    }

    fn meet_strangers(&mut self, fd: RawFd) {
        let mut next = self.strangers.remove(fd);
        while let Some((port, line)) = next.take().or_else(|| self.accept_stranger(fd)) {
            if let Err(error) = self.hear_stranger(port, line) {
                tracing::debug!("dropped a stranger's call: {error}");
            }
        }
    }

    fn accept_stranger(&mut self, fd: RawFd) -> Option<(PortId, Line)> {
        let mut ports = self.ports.iter_mut();
        let (port, listener) = ports.find(|(_, listener)| listener.socket.raw() == fd)?;
        Some((port, listener.accept()?.into()))
    }

    fn hear_stranger(&mut self, port: PortId, mut line: Line) -> io::Result<()> {
        match line.listen() {
            Ok(None) => self.strangers.insert(line.socket.raw(), (port, line)),
            Ok(Some((REQUEST, greeting))) => {
                let request = Request {
                    remote: socket::remote_address(&line.socket)?,
                    device: device_at(tcp::local_address(&line.socket)?.ip()),
                    socket: line.socket.into_fd()?,
                };
                (self.news).push_back(News::Requested(port, request, greeting));
            }
            // The answer tells a client of another kind or release that it is one.
            _ => return say(&line.socket, REJECT, Span::EMPTY),
        }
        Ok(())
    }
}

fn still_connecting(error: Errno) -> Result<(), Errno> {
    (error == Errno::INPROGRESS).then_some(()).ok_or(error)
}

fn check_len(data: Span<'_>) -> Result {
    if data.len() > MAX_PRIVATE_DATA {
        let len = data.len();
        tracing::error!(
            "{len} bytes of private data are more than max_conn_priv, {MAX_PRIVATE_DATA}"
        );
        return Err(Error::BufferTooSmall);
    }
    Ok(())
}

/// The device that has the address `ip`, or else its subnet.
fn device_at(ip: IpAddr) -> String {
    let (ip, present) = (ip.to_canonical(), interfaces::list().unwrap_or_default());
    let candidates = present.into_iter().filter(|device| device.is_neighbour(ip));
    (candidates.max_by_key(|device| device.ip == ip)).map_or_else(String::new, |device| device.name)
}
