//! Clients and servers that meet at a socket address.
//!
//! The lobby's links carry nothing. Each stands in for the real one until the two sides have
//! agreed on it, so that sends can queue meanwhile. Then it *moves*: to shared memory or RDMA if
//! either reaches the other side, and otherwise to the very socket on which they met.

mod line;
mod note;
mod reception;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::net::{self, sockopt};
use slotmap::SlotMap;
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};

pub use self::line::Caller;
use self::line::{Line, say};
use self::note::Note;
use self::reception::Reception;
use crate::address::{Address, WorkerId};
use crate::contract::{Profile, Receiver, Sent, Traffic, Transport, Urgency};
use crate::link::{Carrier, Slot};

use crate::poller::{Poller, Watched};
use crate::silent::{self, Punctuality};
use crate::sys::host;
use crate::tcp::{self, Keepalive};

/// A client that has waited this long says so. It cannot give up, since a server may take any time,
/// and yet that silence is all that it gets from upstream's UCX.
const LONG_WAIT: Duration = Duration::from_secs(10);

slotmap::new_key_type! {
    /// A socket address on which a worker listens.
    pub struct ListenerId;
}

#[derive(Debug)]
enum Stage {
    /// A client whose socket is still connecting.
    Dialling,
    /// A client that waits for the decision.
    Asking,
    /// A server that waits for this client to confirm.
    Accepting(Box<Address>),
}

#[derive(Debug)]
struct Meeting {
    line: Line,
    remote: SocketAddr,
    stage: Stage,
    /// What a client needs to call, or to call again.
    call: Option<Box<Call>>,
}

#[derive(Debug)]
struct Call {
    request: Note,
    local: SocketAddr,
    punctuality: Punctuality,
}

/// A socket on which the other side has said its part.
#[derive(Debug)]
pub(crate) struct Agreement {
    pub(crate) peer: Address,
    /// The client's choice of shared memory or RDMA. Nothing if that choice is ours to make.
    pub(crate) is_local: Option<bool>,
    socket: Watched,
}

impl Agreement {
    /// Tells the server the choice, if it was ours, and gives up the socket.
    pub(crate) fn conclude(self, is_local: bool) -> io::Result<OwnedFd> {
        if self.is_local.is_none() {
            say(&self.socket, &Note::Confirm { is_local })?;
        }
        self.socket.into_fd()
    }
}

/// What the network has to act on.
#[derive(Debug)]
pub(crate) enum Outcome {
    Called(ListenerId, Caller),
    Ended(Slot, Result<Agreement>),
}

#[derive(Debug)]
pub(crate) struct Lobby {
    poller: Arc<Poller>,
    keepalive: Option<Keepalive>,
    reception: Reception,
    /// Nothing for a link whose outcome waits to be taken.
    links: SlotMap<Slot, Option<Meeting>>,
    by_socket: FxHashMap<RawFd, Slot>,
    /// The clients' links with the start of each, oldest first. Some may have ended.
    calls: VecDeque<(Slot, Instant)>,
    outcomes: Vec<Outcome>,
    /// It stays at nothing.
    traffic: Traffic,
}

impl Lobby {
    pub(crate) fn new(poller: &Arc<Poller>, keepalive: Option<Keepalive>) -> Self {
        Self {
            poller: Arc::clone(poller),
            keepalive,
            reception: Reception::default(),
            links: SlotMap::with_key(),
            by_socket: FxHashMap::default(),
            calls: VecDeque::new(),
            outcomes: Vec::new(),
            traffic: Traffic::default(),
        }
    }

    pub(crate) fn listen(&mut self, at: SocketAddr) -> Result<(ListenerId, SocketAddr)> {
        self.reception.listen(at, &self.poller)
    }

    pub(crate) fn stop_listening(&mut self, id: ListenerId) {
        self.reception.stop_listening(id);
    }

    /// Starts a call, and returns its link and our end's address.
    pub(crate) fn call(
        &mut self,
        (from, to): (Option<SocketAddr>, SocketAddr),
        client: &Address,
        pairing: u64,
        client_id: Option<u64>,
    ) -> Result<(Slot, SocketAddr)> {
        let socket = calling_socket(from, to)?;
        let started = net::connect(&socket, &to);
        let local = tcp::local_address(&socket)?;
        let request = Note::Request {
            pairing,
            client_id,
            client: client.clone(),
        };
        let call = Call {
            request,
            local,
            punctuality: Punctuality::start(),
        };
        let slot = self.add(socket, to, Stage::Dialling, Some(Box::new(call)))?;
        self.calls.push_back((slot, Instant::now()));
        match started {
            Ok(()) | Err(Errno::INPROGRESS) => self.advance(slot),
            Err(error) => self.end(slot, Err(error.into())),
        }
        Ok((slot, local))
    }

    pub(crate) fn accept(&mut self, caller: Caller, server: &Address) -> Result<Slot> {
        let answered = say(&caller.socket, &Note::Accept(server.clone()));
        let stage = Stage::Accepting(Box::new(caller.client));
        let slot = self.add(caller.socket, caller.remote, stage, None)?;
        if let Err(error) = answered {
            self.end(slot, Err(error));
        }
        Ok(slot)
    }

    fn open_line(&self, socket: OwnedFd) -> io::Result<Line> {
        if let Some(keepalive) = &self.keepalive {
            keepalive.apply(&socket)?;
        }
        Ok(Line::new(Watched::new(
            socket,
            &self.poller,
            Carrier::Lobby,
        )?))
    }

    fn add(
        &mut self,
        socket: OwnedFd,
        remote: SocketAddr,
        stage: Stage,
        call: Option<Box<Call>>,
    ) -> io::Result<Slot> {
        let line = self.open_line(socket)?;
        let fd = line.socket.raw();
        let slot = self.links.insert(Some(Meeting {
            line,
            remote,
            stage,
            call,
        }));
        self.by_socket.insert(fd, slot);
        Ok(slot)
    }

    fn advance(&mut self, slot: Slot) {
        let Some(Some(Meeting {
            line, stage, call, ..
        })) = self.links.get_mut(slot)
        else {
            return;
        };
        let heard = match (&*stage, &mut *call) {
            (Stage::Dialling, Some(call)) => say(&line.socket, &call.request).map(|is_sent| {
                line.socket.want_write(!is_sent);
                if is_sent {
                    *stage = Stage::Asking;
                    call.punctuality.note_speech();
                }
                None
            }),
            _ => line.listen(),
        };
        let is_excused = |error| {
            call.as_ref()
                .is_some_and(|call| call.punctuality.excuses(error))
        };
        match heard.transpose() {
            Some(Err(error)) if is_excused(&error) => {
                if let Err(error) = self.call_again(slot) {
                    self.end(slot, Err(error));
                }
            }
            Some(last_word) => self.end(slot, last_word),
            None => {}
        }
    }

    /// Replaces the socket of a client whose server has tired of waiting for its request.
    fn call_again(&mut self, slot: Slot) -> io::Result<()> {
        let Some(Some(Meeting {
            remote,
            call: Some(call),
            ..
        })) = self.links.get(slot)
        else {
            return Ok(());
        };
        let (remote, local) = (*remote, call.local);
        let dial = |from| {
            let socket = bound_socket(from)?;
            match net::connect(&socket, &remote) {
                Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
                Err(error) => Err(io::Error::from(error)),
            }
        };
        // The same port if it can be had, since the application may have chosen it or asked for it.
        let socket = dial(local).or_else(|_| dial(SocketAddr::new(local.ip(), 0)))?;
        silent::await_connection(&socket);
        let line = self.open_line(socket)?;
        if let Some(Some(meeting)) = self.links.get_mut(slot) {
            self.by_socket.remove(&meeting.line.socket.raw());
            self.by_socket.insert(line.socket.raw(), slot);
            (meeting.line, meeting.stage) = (line, Stage::Dialling);
            meeting
                .call
                .iter_mut()
                .for_each(|call| call.punctuality = Punctuality::start());
        }
        self.advance(slot);
        Ok(())
    }

    fn end(&mut self, slot: Slot, last_word: io::Result<Note>) {
        let Some(Meeting {
            line,
            remote,
            stage,
            ..
        }) = self.links.get_mut(slot).and_then(Option::take)
        else {
            return;
        };
        self.by_socket.remove(&line.socket.raw());
        let agreement = |peer, is_local| Agreement {
            peer,
            is_local,
            socket: line.socket,
        };
        let outcome = match (stage, last_word) {
            (Stage::Asking, Ok(Note::Accept(server))) => Ok(agreement(server, None)),
            (Stage::Asking, Ok(Note::Reject)) => Err(Error::Rejected),
            (Stage::Accepting(client), Ok(Note::Confirm { is_local })) => {
                Ok(agreement(*client, Some(is_local)))
            }
            (Stage::Asking, Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::error!("cannot use the server at {remote}: {error}");
                Err(Error::Unreachable)
            }
            (Stage::Asking, Err(error)) if error.kind() == io::ErrorKind::ConnectionReset => {
                tracing::warn!(
                    "the server at {remote} hung up without an answer; it has ended, or it runs on upstream UCX, which has another protocol"
                );
                Err(Error::ConnectionReset)
            }
            (Stage::Dialling, Err(error)) => {
                tracing::info!("cannot connect to {remote}: {error}");
                Err(match error.kind() {
                    io::ErrorKind::ConnectionRefused => Error::NotConnected,
                    _ => Error::Unreachable,
                })
            }
            _ => Err(Error::ConnectionReset),
        };
        self.outcomes.push(Outcome::Ended(slot, outcome));
    }

    /// Warns of each long wait once, and returns the time until the next.
    fn report_long_waits(&mut self) -> Option<Duration> {
        loop {
            let &(slot, start) = self.calls.front()?;
            if let Some(Some(Meeting { remote, .. })) = self.links.get(slot) {
                if let Some(left) = LONG_WAIT.checked_sub(start.elapsed()) {
                    return Some(left);
                }
                tracing::warn!(
                    "still waiting for the server at {remote}; it is busy or out of reach, or it runs on upstream UCX, which has another protocol"
                );
            }
            self.calls.pop_front();
        }
    }

    /// Takes the outcomes, oldest first. Their links are gone from then on.
    pub(crate) fn take_outcomes(&mut self) -> Vec<Outcome> {
        for outcome in &self.outcomes {
            if let Outcome::Ended(slot, _) = outcome {
                self.links.remove(*slot);
            }
        }
        std::mem::take(&mut self.outcomes)
    }
}

/// A socket that is to call `to`.
pub(crate) fn calling_socket(from: Option<SocketAddr>, to: SocketAddr) -> Result<OwnedFd> {
    match from {
        Some(from) => bound_socket(from).map_err(|error| refusal("connect from", from, &error)),
        None => tcp::new_socket(to.ip()).map_err(|error| refusal("connect to", to, &error)),
    }
}

pub(crate) fn bound_socket(at: SocketAddr) -> io::Result<OwnedFd> {
    let socket = tcp::new_socket(at.ip())?;
    // It lets a server restart at once. Linux still refuses a port on which another listens.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &at)?;
    Ok(socket)
}

pub(crate) fn refusal(action: &str, address: SocketAddr, error: &io::Error) -> Error {
    match error.kind() {
        // Programs try ports in turn, so this is no news.
        io::ErrorKind::AddrInUse => {
            tracing::info!("cannot {action} {address}: the port is in use; choose another, or 0");
            Error::Busy
        }
        kind => {
            tracing::error!("cannot {action} {address}: {}", host::explain(error));
            match kind {
                io::ErrorKind::AddrNotAvailable => Error::InvalidAddr,
                _ => Error::Io,
            }
        }
    }
}

impl Transport for Lobby {
    fn profile(&self) -> Profile {
        tcp::PROFILE
    }

    fn reaches(&self, _peer: &Address) -> bool {
        false
    }

    fn connect(&mut self, _peer: &Address) -> Result<Slot> {
        Err(Error::Unreachable)
    }

    fn peer_of(&self, link: Slot) -> Option<WorkerId> {
        self.links.contains_key(link).then_some(WorkerId::UNKNOWN)
    }

    #[inline(always)]
    fn send(
        &mut self,
        _: Slot,
        _: u8,
        _: usize,
        _: Urgency,
        _: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Sent {
        Sent::NoRoom
    }

    fn abort(&mut self, link: Slot) {
        if let Some(Some(meeting)) = self.links.get_mut(link) {
            meeting.stage = Stage::Asking;
        }
        self.end(link, Err(io::ErrorKind::ConnectionAborted.into()));
    }

    fn poll(&mut self, _receiver: &mut impl Receiver) -> usize {
        0
    }

    fn on_ready(&mut self, fd: RawFd, _receiver: &mut impl Receiver) -> usize {
        if let Some(&slot) = self.by_socket.get(&fd) {
            self.advance(slot);
            return 0;
        }
        self.reception.on_ready(fd, &mut self.outcomes);
        0
    }

    fn tick(&mut self) {
        self.reception.strangers.expire(|(_, line)| &line.socket);
        self.report_long_waits();
    }

    fn arm(&mut self) -> bool {
        self.reception.strangers.arm(&self.poller);
        if let Some(left) = self.report_long_waits() {
            self.poller.set_alarm(left + Duration::from_millis(1));
        }
        self.outcomes.is_empty()
    }

    fn traffic(&mut self) -> &mut Traffic {
        &mut self.traffic
    }
}
