//! Calling a peer over several routes, and hearing greetings.
//!
//! No data moves until the callee has answered. So a route that leads to the wrong machine
//! loses nothing, and two workers that call each other at once can agree on one connection.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use ucx_ucs::span::{Span, SpanMut};

use super::routes::Route;
use super::settings::Settings;
use crate::address::WorkerId;
use crate::greeting::Greeting;
use crate::link::Carrier;
use crate::poller::{Poller, Watched};
use crate::silent::{self, Punctuality};
use crate::sys::{host, socket};

/// A route that has not connected after this long gets the next one as a rival.
pub(crate) const HEAD_START: Duration = Duration::from_millis(250);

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
    match socket::send(socket, Span::from(&greeting.pack()[..]), Span::EMPTY)? {
        0 => Ok(false),
        Greeting::LEN => Ok(true),
        _ => Err(io::ErrorKind::WriteZero.into()),
    }
}

#[derive(Debug)]
struct Attempt {
    route: Route,
    hearing: Hearing,
    greeted: bool,
    punctuality: Punctuality,
}

impl Attempt {
    fn start(route: Route, settings: &Settings, poller: &Arc<Poller>) -> io::Result<Self> {
        let fd = settings.socket(route.to.ip())?;
        if let Some(from) = route.from {
            socket::defer_port_choice(&fd);
            rustix::net::bind(&fd, &SocketAddr::new(from, 0))?;
        }
        match rustix::net::connect(&fd, &route.to) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Self {
            route,
            hearing: Hearing::new(Watched::new(fd, poller, Carrier::Tcp)?),
            greeted: false,
            punctuality: Punctuality::start(),
        })
    }

    /// True once `callee` has answered.
    fn advance(&mut self, call: &Greeting, callee: WorkerId) -> io::Result<bool> {
        if !self.greeted {
            self.greeted = greet(&self.hearing.socket, call)?;
            self.hearing.socket.want_write(!self.greeted);
            if self.greeted {
                self.punctuality.note_speech();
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
    callee: WorkerId,
    untried: VecDeque<Route>,
    attempts: Vec<Attempt>,
    last_start: Instant,
    failures: Vec<String>,
}

impl Call {
    pub(crate) fn new(greeting: Greeting, callee: WorkerId, routes: Vec<Route>) -> Self {
        Self {
            greeting,
            callee,
            untried: routes.into(),
            attempts: Vec::new(),
            last_start: Instant::now(),
            failures: Vec::new(),
        }
    }

    pub(crate) fn owns(&self, fd: RawFd) -> bool {
        self.attempts
            .iter()
            .any(|attempt| attempt.hearing.socket.raw() == fd)
    }

    /// Whether the clock alone may give the call something to do.
    pub(crate) fn awaits_rival(&self) -> bool {
        !self.untried.is_empty() && !self.attempts.iter().any(|attempt| attempt.greeted)
    }

    /// Whether it is time to try another route.
    pub(crate) fn is_overdue(&self) -> bool {
        self.awaits_rival() && (self.attempts.is_empty() || self.last_start.elapsed() >= HEAD_START)
    }

    /// Returns the socket once the callee has answered, or what went wrong on every route.
    pub(crate) fn advance(
        &mut self,
        settings: &Settings,
        poller: &Arc<Poller>,
    ) -> Result<Option<Watched>, String> {
        let mut next = 0;
        loop {
            while let Some(attempt) = self.attempts.get_mut(next) {
                match attempt.advance(&self.greeting, self.callee) {
                    Ok(true) => return Ok(Some(self.attempts.swap_remove(next).hearing.socket)),
                    Ok(false) => next += 1,
                    Err(error) => {
                        let Attempt {
                            route, punctuality, ..
                        } = self.attempts.remove(next);
                        let again = match punctuality.excuses(&error) {
                            true => Attempt::start(route, settings, poller),
                            false => Err(error),
                        };
                        match again {
                            Ok(attempt) => {
                                silent::await_connection(&attempt.hearing.socket);
                                self.attempts.push(attempt);
                            }
                            Err(error) => self.note_failure(route.to, &error),
                        }
                    }
                }
            }
            let Some(route) = self
                .is_overdue()
                .then(|| self.untried.pop_front())
                .flatten()
            else {
                return if self.attempts.is_empty() {
                    Err(self.failures.join("; "))
                } else {
                    Ok(None)
                };
            };
            self.last_start = Instant::now();
            match Attempt::start(route, settings, poller) {
                Ok(attempt) => self.attempts.push(attempt),
                Err(error) => self.note_failure(route.to, &error),
            }
        }
    }

    fn note_failure(&mut self, to: SocketAddr, error: &io::Error) {
        self.failures
            .push(format!("{to}: {}", host::explain(error)));
    }
}
