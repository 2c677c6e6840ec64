//! Clients and servers that meet at a socket address.
//!
//! The lobby's links carry nothing. Each stands in for the real one until the two sides have
//! agreed on it, so that sends can queue meanwhile. Then it *moves*: to shared memory or RDMA if
//! either reaches the other side, and otherwise to TCP, on the very socket if they met on one
//! and both allow its device.

mod dialling;
mod doors;
mod line;
mod note;
mod rdmacm;
mod reception;
mod reviews;
mod ways;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::net::{self, sockopt};
use slotmap::SlotMap;
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};

use self::dialling::Call;
use self::doors::Doors;
pub use self::line::ConnRequest;
use self::line::Line;
pub(crate) use self::note::Choice;
use self::note::Note;
pub use self::rdmacm::rdmacm_addresses;
use self::reception::Reception;
use self::ways::Way;
pub(crate) use self::ways::Ways;
use crate::address::{Address, WorkerId};
use crate::poller::Poller;
use crate::sys::socket;
use crate::tl::tcp::{self, Timeouts};
use crate::transport::Slot;
use crate::transport::{Profile, Receiver, Sent, Traffic, Transport, Urgency};

/// A client that has waited this long says so. It cannot give up, since a server may take any time,
/// and yet that silence is all that it gets from upstream's UCX.
const LONG_WAIT: Duration = Duration::from_secs(10);

slotmap::new_key_type! {
    /// A socket address on which a worker listens.
    pub struct ListenerId;
}

#[derive(Debug)]
enum Stage {
    /// A client whose line is still connecting.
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
    call: Option<Box<Call>>,
    /// When to look at a line of rdmacm, which has no time-outs of its own.
    review: Option<Instant>,
    /// Its socket gives up in seconds.
    is_short: bool,
}

/// A line on which the other side has said its part.
#[derive(Debug)]
pub(crate) struct Agreement {
    pub(crate) peer: Address,
    /// `None` if it is ours to make.
    pub(crate) choice: Option<Choice>,
    /// Whether the peer's settings let the socket carry data.
    pub(crate) peer_may_stay: bool,
    line: Line,
}

impl Agreement {
    /// Whether the line is a socket, which could become the link.
    pub(crate) fn has_socket(&self) -> bool {
        self.line.rdmacm.is_none()
    }

    /// Our end of the line, and the other.
    pub(crate) fn ends(&self) -> io::Result<(SocketAddr, SocketAddr)> {
        Ok((self.line.local()?, self.line.remote()?))
    }

    /// Tells the server the choice, if it was ours.
    pub(crate) fn conclude(&mut self, choice: Choice) -> io::Result<()> {
        if self.choice.is_none() {
            self.line.say(&Note::Confirm(choice))?;
        }
        Ok(())
    }

    /// Gives up the socket, which it must have.
    pub(crate) fn into_socket(self) -> io::Result<OwnedFd> {
        self.line.descriptor.into_fd()
    }
}

/// What the network has to act on.
#[derive(Debug)]
pub(crate) enum Outcome {
    Called(ListenerId, ConnRequest),
    Ended(Slot, Result<Agreement>),
}

#[derive(Debug)]
pub(crate) struct Lobby {
    poller: Arc<Poller>,
    timeouts: Timeouts,
    ways: Ways,
    reception: Reception,
    /// Nothing for a link whose outcome waits to be taken.
    links: SlotMap<Slot, Option<Meeting>>,
    by_descriptor: FxHashMap<RawFd, Slot>,
    /// An entry counts only if its meeting is to be reviewed at that time.
    reviews: BinaryHeap<Reverse<(Instant, Slot)>>,
    /// The clients' links with the start of each, oldest first. Some may have ended.
    calls: VecDeque<(Slot, Instant)>,
    outcomes: Vec<Outcome>,
    /// It stays at nothing.
    traffic: Traffic,
}

impl Lobby {
    pub(crate) fn new(poller: &Arc<Poller>, timeouts: Timeouts, ways: Ways) -> Self {
        Self {
            poller: Arc::clone(poller),
            timeouts,
            ways,
            reception: Reception::default(),
            links: SlotMap::with_key(),
            by_descriptor: FxHashMap::default(),
            reviews: BinaryHeap::new(),
            calls: VecDeque::new(),
            outcomes: Vec::new(),
            traffic: Traffic::default(),
        }
    }

    pub(crate) fn listen(&mut self, at: SocketAddr) -> Result<(ListenerId, SocketAddr)> {
        let doors = Doors::open(at, self.ways.at(at.ip()), &self.poller)?;
        let address = doors.address;
        Ok((self.reception.listeners.insert(doors), address))
    }

    pub(crate) fn stop_listening(&mut self, id: ListenerId) {
        self.reception.stop_listening(id);
    }

    pub(crate) fn accept(
        &mut self,
        mut caller: ConnRequest,
        server: &Address,
        may_stay: bool,
    ) -> Result<Slot> {
        let answered = caller.line.say(&Note::Accept(server.clone(), may_stay));
        let stage = Stage::Accepting(Box::new(caller.client));
        let slot = self.add(caller.line, caller.remote, stage, None)?;
        if let Err(error) = answered {
            self.end(slot, Err(error));
        }
        Ok(slot)
    }

    fn watch(&self, line: Line<OwnedFd>) -> io::Result<Line> {
        if line.rdmacm.is_none() {
            self.timeouts.apply(&line.descriptor)?;
        }
        line.watch(&self.poller)
    }

    fn add(
        &mut self,
        line: Line<OwnedFd>,
        remote: SocketAddr,
        stage: Stage,
        call: Option<Box<Call>>,
    ) -> io::Result<Slot> {
        let line = self.watch(line)?;
        let fd = line.descriptor.raw();
        let slot = self.links.insert(Some(Meeting {
            line,
            remote,
            stage,
            call,
            review: None,
            is_short: false,
        }));
        self.by_descriptor.insert(fd, slot);
        self.schedule(slot);
        Ok(slot)
    }

    fn advance(&mut self, slot: Slot) {
        let Some(Some(Meeting {
            line, stage, call, ..
        })) = self.links.get_mut(slot)
        else {
            return;
        };
        let heard = match (&*stage, call) {
            (Stage::Dialling, Some(call)) => line.say(&call.request).map(|is_sent| {
                line.descriptor
                    .want_write(!is_sent && line.rdmacm.is_none());
                if is_sent {
                    *stage = Stage::Asking;
                    call.punctuality.note_speech();
                }
                None
            }),
            _ => line.listen(),
        };
        match heard {
            Ok(None) => {}
            Ok(Some(last_word)) => self.end(slot, Ok(last_word)),
            Err(error) => self.on_failure(slot, error),
        }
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
        self.by_descriptor.remove(&line.descriptor.raw());
        let agreement = |peer, choice, peer_may_stay| {
            if line.rdmacm.is_some() {
                tracing::info!("met {remote} over rdmacm");
            }
            Agreement {
                peer,
                choice,
                peer_may_stay,
                line,
            }
        };
        let outcome = match (stage, last_word) {
            (Stage::Asking, Ok(Note::Accept(server, may_stay))) => {
                Ok(agreement(server, None, may_stay))
            }
            (Stage::Asking, Ok(Note::Reject)) => Err(Error::Rejected),
            (Stage::Accepting(client), Ok(Note::Confirm(choice))) => {
                Ok(agreement(*client, Some(choice), choice == Choice::Socket))
            }
            (Stage::Dialling | Stage::Asking, Err(error))
                if error.kind() == io::ErrorKind::InvalidData =>
            {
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
            (_, Err(error)) if socket::is_outage(&error) => {
                tracing::warn!(
                    "lost the connection to {remote} before it was established: {error}"
                );
                Err(Error::ConnectionReset)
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
    refusal_by(Way::Tcp, action, address, error)
}

fn refusal_by(way: Way, action: &str, address: SocketAddr, error: &io::Error) -> Error {
    match error.kind() {
        // Programs try ports in turn, so this is no news.
        io::ErrorKind::AddrInUse => {
            tracing::info!("cannot {action} {address}: the port is in use; choose another, or 0");
            Error::Busy
        }
        kind => {
            tracing::error!("cannot {action} {address}: {}", way.explain(error));
            match kind {
                io::ErrorKind::AddrNotAvailable => Error::InvalidAddr,
                _ if error.raw_os_error() == Some(libc::ENODEV) => Error::NoDevice,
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

    fn enable_keepalive(&mut self, link: Slot) {
        if let Some(Some(meeting)) = self.links.get_mut(link) {
            meeting.is_short = true;
            if meeting.line.rdmacm.is_none() {
                self.timeouts.shorten(&meeting.line.descriptor);
            }
        }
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
        if let Some(&slot) = self.by_descriptor.get(&fd) {
            self.advance(slot);
            return 0;
        }
        self.reception.on_ready(fd, &mut self.outcomes);
        0
    }

    fn tick(&mut self) {
        self.reception
            .strangers
            .expire(|(_, line)| &line.descriptor);
        self.review_lines();
        self.report_long_waits();
    }

    fn arm(&mut self) -> bool {
        self.reception.strangers.arm(&self.poller);
        let next_review = self.review_lines();
        for left in next_review.into_iter().chain(self.report_long_waits()) {
            self.poller.set_alarm(left + Duration::from_millis(1));
        }
        self.outcomes.is_empty()
    }

    fn traffic(&mut self) -> &mut Traffic {
        &mut self.traffic
    }
}
