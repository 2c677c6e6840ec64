//! Calling a peer over several routes, and hearing greetings.
//!
//! No data moves until the callee has answered. So a route that leads to the wrong machine
//! loses nothing, and two workers that call each other at once can agree on one connection.

use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ucx_ucs::span::SpanMut;

use super::config::Settings;
use super::keepalive::LONGEST_OUTAGE;
use super::routes::Route;
use crate::accept::pending::{HandshakeTimer, await_connection};
use crate::address::WorkerId;
use crate::poller::{Poller, Watched};
use crate::sys::{host, interfaces, socket};
use crate::tl::hello::Greeting;
use crate::transport::TransportId;

/// A route that has not connected after this long gets the next one as a rival.
pub(crate) const HEAD_START: Duration = Duration::from_millis(250);
/// The pause between two rounds over the routes during an outage.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A socket on which the other side's greeting is expected.
#[derive(Debug)]
pub(crate) struct Hearing {
    pub(crate) socket: Watched,
    bytes: [u8; Greeting::LEN],
    len: usize,
}

impl Hearing {
    pub(crate) fn new(socket: Watched) -> Self {
        Self {
            socket,
            bytes: [0; Greeting::LEN],
            len: 0,
        }
    }

    /// The greeting, once it is whole. Reads nothing past it.
    pub(crate) fn listen(&mut self) -> io::Result<Option<Greeting>> {
        self.len += socket::receive(
            &self.socket,
            SpanMut::from(&mut self.bytes[self.len..]),
            SpanMut::EMPTY,
        )?;
        if self.len < Greeting::LEN && Greeting::may_start_with(&self.bytes[..self.len]) {
            return Ok(None);
        }
        let stranger = || {
            io::Error::new(
                io::ErrorKind::InvalidData,
                "not a ucx-rs worker of this wire version",
            )
        };
        Greeting::unpack(&self.bytes).map(Some).ok_or_else(stranger)
    }
}

/// Sends a greeting on a fresh socket. False while the socket is still connecting.
pub(crate) fn greet(socket: &Watched, greeting: &Greeting) -> io::Result<bool> {
    socket::send_whole(socket, &greeting.pack())
}

#[derive(Debug)]
struct Attempt {
    route: Route,
    hearing: Hearing,
    greeted: bool,
    timer: HandshakeTimer,
}

impl Attempt {
    fn start(route: Route, settings: &Settings, poller: &Arc<Poller>) -> io::Result<Self> {
        let fd = settings.socket(route.to.ip())?;
        if let Some(from) = (settings.exclusions).confine(&fd, route.from, route.to.ip())? {
            socket::defer_port_choice(&fd);
            rustix::net::bind(&fd, &SocketAddr::new(from, 0))?;
        }
        socket::start_connect(&fd, route.to)?;
        Ok(Self {
            route,
            hearing: Hearing::new(Watched::new(fd, poller, TransportId::Tcp)?),
            greeted: false,
            timer: HandshakeTimer::start(),
        })
    }

    /// True once `callee` has answered.
    fn advance(&mut self, call: &Greeting, callee: WorkerId) -> io::Result<bool> {
        if !self.greeted {
            self.greeted = greet(&self.hearing.socket, call)?;
            self.hearing.socket.want_write(!self.greeted);
            if self.greeted {
                self.timer.stop();
            }
            return Ok(false);
        }
        match self.hearing.listen()? {
            Some(answer) if answer.from != callee => {
                Err(io::Error::other("another worker answered"))
            }
            answer => Ok(answer.is_some()),
        }
    }
}

/// A call in progress.
#[derive(Debug)]
pub(crate) struct Call {
    greeting: Greeting,
    pub(super) callee: WorkerId,
    routes: Vec<Route>,
    /// How many of the routes this round has started.
    tried: usize,
    attempts: Vec<Attempt>,
    next_start: Instant,
    failures: Vec<(Route, io::Error)>,
    /// Until when another round follows one that an outage may have failed.
    retries_until: Option<Instant>,
    /// A round has ended in what looks like an outage.
    is_in_outage: bool,
    has_warned: bool,
    /// Its sockets give up in seconds.
    is_short: bool,
}

impl Call {
    pub(crate) fn new(greeting: Greeting, routes: Vec<Route>, settings: &Settings) -> Self {
        let now = Instant::now();
        let is_patient = !greeting.is_rail && !settings.timeouts.is_always_short;
        Self {
            greeting,
            callee: greeting.to,
            routes,
            tried: 0,
            attempts: Vec::new(),
            next_start: now,
            failures: Vec::new(),
            retries_until: is_patient.then_some(now + LONGEST_OUTAGE),
            is_in_outage: false,
            has_warned: false,
            is_short: false,
        }
    }

    pub(super) fn is_rail(&self) -> bool {
        self.greeting.is_rail
    }

    /// Whether it waits for its next round.
    pub(super) fn is_paused(&self) -> bool {
        self.attempts.is_empty()
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = RawFd> {
        (self.attempts.iter()).map(|attempt| attempt.hearing.socket.raw())
    }

    /// Stops waiting out an outage.
    pub(super) fn enable_keepalive(&mut self, settings: &Settings) {
        (self.retries_until, self.is_short) = (None, true);
        for attempt in &self.attempts {
            settings.timeouts.shorten(&attempt.hearing.socket);
        }
    }

    /// When to try another route, unless an event comes first.
    pub(super) fn next_start(&self) -> Option<Instant> {
        let is_wanted = match self.tried < self.routes.len() {
            true => !self.attempts.iter().any(|attempt| attempt.greeted),
            false => self.attempts.is_empty(),
        };
        is_wanted.then_some(self.next_start)
    }

    /// Returns the socket once the callee has answered, or what went wrong on every route.
    pub(crate) fn advance(
        &mut self,
        settings: &Settings,
        poller: &Arc<Poller>,
    ) -> Result<Option<Watched>, String> {
        let (mut next, mut was_paused) = (0, self.attempts.is_empty());
        loop {
            while let Some(attempt) = self.attempts.get_mut(next) {
                match attempt.advance(&self.greeting, self.callee) {
                    Ok(true) => return Ok(Some(self.attempts.swap_remove(next).hearing.socket)),
                    Ok(false) => next += 1,
                    Err(error) => {
                        let attempt = self.attempts.remove(next);
                        if !attempt.timer.may_have_expired(&error) {
                            self.failures.push((attempt.route, error));
                        } else if let Some(again) = self.start(attempt.route, settings, poller) {
                            await_connection(&again.hearing.socket);
                        }
                    }
                }
            }
            let now = Instant::now();
            if self.attempts.is_empty() && self.tried == self.routes.len() {
                if self.retries_until.is_none_or(|end| end < now) || !self.may_be_outage(settings) {
                    return Err(self.describe_failures());
                }
                self.is_in_outage = true;
                if !was_paused || self.next_start > now {
                    self.next_start = now + RETRY_PAUSE;
                    return Ok(None);
                }
                self.start_over();
            }
            let is_due = |time| self.attempts.is_empty() || time <= now;
            if !self.next_start().is_some_and(is_due) {
                return Ok(None);
            }
            (self.next_start, was_paused) = (now + HEAD_START, false);
            self.tried += 1;
            self.start(self.routes[self.tried - 1], settings, poller);
        }
    }

    fn start(
        &mut self,
        route: Route,
        settings: &Settings,
        poller: &Arc<Poller>,
    ) -> Option<&Attempt> {
        let started = Attempt::start(route, settings, poller);
        let attempt = started
            .map_err(|error| self.failures.push((route, error)))
            .ok()?;
        if self.is_short {
            settings.timeouts.shorten(&attempt.hearing.socket);
        }
        self.attempts.push(attempt);
        self.attempts.last()
    }

    fn start_over(&mut self) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "worker {} does not answer over TCP ({}); trying for {} minutes, in case the network is down. If it is not, check the firewall and UCX_NET_DEVICES",
                self.callee,
                self.describe_failures(),
                LONGEST_OUTAGE.as_secs() / 60,
            );
        }
        self.failures.clear();
        self.tried = 0;
    }

    /// Whether no host has answered, and some route could work later.
    fn may_be_outage(&self, settings: &Settings) -> bool {
        use io::ErrorKind::*;
        let kinds = || self.failures.iter().map(|(_, error)| error.kind());
        // No route at all is an outage only if one of our devices has gone down. Its routes may
        // come back later than it does.
        let has_lost_device = || {
            let present = interfaces::list().unwrap_or_default();
            (settings.interfaces.iter()).any(|interface| !present.contains(interface))
        };
        !kinds().any(|kind| matches!(kind, ConnectionRefused | ConnectionReset | BrokenPipe))
            && kinds().any(|kind| match kind {
                TimedOut | HostUnreachable => true,
                NetworkUnreachable | NetworkDown | AddrNotAvailable => {
                    self.is_in_outage || has_lost_device()
                }
                _ => false,
            })
    }

    fn describe_failures(&self) -> String {
        let describe =
            |(route, error): &(Route, _)| format!("{}: {}", route.to, host::explain(error));
        Vec::from_iter(self.failures.iter().map(describe)).join("; ")
    }
}
