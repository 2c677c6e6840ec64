//! Accepted sockets on which the peer's first message has not arrived.
//!
//! They are dropped after a while, and sooner if they hold too many of the process's descriptors. A
//! real peer sends only when its application progresses, which can take any time. So one that was
//! late, and finds its socket closed, connects again.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::event::{PollFlags, Timespec};

use crate::poller::Poller;
use crate::sys::{host, socket};

/// How long the passive side waits for the first message.
const TIMEOUT: Duration = Duration::from_secs(10);

/// An active side that has taken this long to send it may have been dropped.
const LATE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct PendingAccepts<T> {
    sockets: FxHashMap<RawFd, (u64, T)>,
    by_age: BTreeMap<u64, (RawFd, Instant)>,
    last_serial: u64,
}

impl<T> Default for PendingAccepts<T> {
    fn default() -> Self {
        Self {
            sockets: FxHashMap::default(),
            by_age: BTreeMap::new(),
            last_serial: 0,
        }
    }
}

impl<T> PendingAccepts<T> {
    pub(crate) fn insert(&mut self, fd: RawFd, socket: T) {
        self.insert_within(host::descriptor_share(), fd, socket);
    }

    fn insert_within(&mut self, most: usize, fd: RawFd, socket: T) {
        self.last_serial += 1;
        self.sockets.insert(fd, (self.last_serial, socket));
        self.by_age.insert(self.last_serial, (fd, Instant::now()));
        if let Some((_, (oldest, _))) = (self.sockets.len() > most)
            .then(|| self.by_age.pop_first())
            .flatten()
        {
            tracing::debug!("dropped the oldest of {most} pending accepts");
            self.sockets.remove(&oldest);
        }
    }

    pub(crate) fn remove(&mut self, fd: RawFd) -> Option<T> {
        let (serial, socket) = self.sockets.remove(&fd)?;
        self.by_age.remove(&serial);
        Some(socket)
    }

    pub(crate) fn retain(&mut self, is_wanted: impl Fn(&T) -> bool) {
        self.sockets.retain(|_, (_, socket)| is_wanted(socket));
        self.by_age
            .retain(|_, (fd, _)| self.sockets.contains_key(fd));
    }

    /// The oldest socket, and what is left of its time.
    fn oldest(&self) -> Option<(RawFd, Duration)> {
        let (_, (fd, since)) = self.by_age.first_key_value()?;
        Some((*fd, TIMEOUT.saturating_sub(since.elapsed())))
    }

    /// Drops those whose time is up. One that has become readable while this worker was busy is left to the
    /// poller, which has yet to report it.
    pub(crate) fn expire(&mut self, socket_of: impl Fn(&T) -> &dyn AsFd) {
        while let Some((fd, Duration::ZERO)) = self.oldest() {
            let (_, socket) = &self.sockets[&fd];
            if socket::becomes(socket_of(socket), PollFlags::IN, Timespec::default()) {
                return;
            }
            tracing::debug!("dropped an accepted socket that has sent nothing for {TIMEOUT:?}");
            self.remove(fd);
        }
    }

    /// Ends the next sleep when a socket's time is up.
    pub(crate) fn arm(&self, poller: &Poller) {
        if let Some((_, left)) = self.oldest() {
            poller.set_alarm(left + Duration::from_millis(1));
        }
    }
}

/// How long the active side has taken to send its first message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HandshakeTimer {
    started: Instant,
    delay: Option<Duration>,
}

impl HandshakeTimer {
    pub(crate) fn start() -> Self {
        Self {
            started: Instant::now(),
            delay: None,
        }
    }

    pub(crate) fn stop(&mut self) {
        self.delay = Some(self.started.elapsed());
    }

    /// Whether `error` may mean only that the passive side has timed out.
    pub(crate) fn may_have_expired(self, error: &io::Error) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        matches!(error.kind(), BrokenPipe | ConnectionReset)
            && self.delay.unwrap_or_else(|| self.started.elapsed()) >= LATE
    }
}

/// Gives a repeated connect a moment to complete, or a worker that seldom progresses would always be late.
pub(crate) fn await_connection(socket: impl AsFd) {
    let moment = Timespec {
        tv_sec: 0,
        tv_nsec: 20_000_000,
    };
    socket::becomes(socket, PollFlags::OUT, moment);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_makes_room() {
        let mut pending = PendingAccepts::default();
        for fd in [5, 3, 4] {
            pending.insert_within(2, fd, ());
        }
        assert_eq!(
            [5, 3, 4].map(|fd| pending.remove(fd).is_some()),
            [false, true, true]
        );
        assert!(pending.by_age.is_empty());
    }
}
