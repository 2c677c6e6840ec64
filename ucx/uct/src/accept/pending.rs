//! Accepted sockets whose caller has not yet said who it is.
//!
//! They are dropped after a while, and sooner if they hold too many of the process's descriptors. A
//! real peer speaks only when its application progresses, which can take any time. So one that was
//! late, and finds that the callee has hung up, calls again.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::event::{PollFlags, Timespec};

use crate::poller::Poller;
use crate::sys::{host, socket};

/// How long a caller may be silent.
const PATIENCE: Duration = Duration::from_secs(10);

/// A caller that has taken this long to speak may have been taken for a stranger.
const LATE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Silent<T> {
    callers: FxHashMap<RawFd, (u64, T)>,
    by_age: BTreeMap<u64, (RawFd, Instant)>,
    last_serial: u64,
}

impl<T> Default for Silent<T> {
    fn default() -> Self {
        Self {
            callers: FxHashMap::default(),
            by_age: BTreeMap::new(),
            last_serial: 0,
        }
    }
}

impl<T> Silent<T> {
    pub(crate) fn insert(&mut self, fd: RawFd, caller: T) {
        self.insert_within(host::descriptor_share(), fd, caller);
    }

    fn insert_within(&mut self, most: usize, fd: RawFd, caller: T) {
        self.last_serial += 1;
        self.callers.insert(fd, (self.last_serial, caller));
        self.by_age.insert(self.last_serial, (fd, Instant::now()));
        if let Some((_, (oldest, _))) = (self.callers.len() > most)
            .then(|| self.by_age.pop_first())
            .flatten()
        {
            tracing::debug!("dropped the oldest of {most} silent callers");
            self.callers.remove(&oldest);
        }
    }

    pub(crate) fn remove(&mut self, fd: RawFd) -> Option<T> {
        let (serial, caller) = self.callers.remove(&fd)?;
        self.by_age.remove(&serial);
        Some(caller)
    }

    pub(crate) fn retain(&mut self, is_wanted: impl Fn(&T) -> bool) {
        self.callers.retain(|_, (_, caller)| is_wanted(caller));
        self.by_age
            .retain(|_, (fd, _)| self.callers.contains_key(fd));
    }

    /// The oldest caller, and what is left of its time.
    fn oldest(&self) -> Option<(RawFd, Duration)> {
        let (_, (fd, since)) = self.by_age.first_key_value()?;
        Some((*fd, PATIENCE.saturating_sub(since.elapsed())))
    }

    /// Drops those whose time is up. One that has spoken while this worker was busy is left to the
    /// poller, which has yet to report it.
    pub(crate) fn expire(&mut self, socket_of: impl Fn(&T) -> &dyn AsFd) {
        while let Some((fd, Duration::ZERO)) = self.oldest() {
            let (_, caller) = &self.callers[&fd];
            if socket::becomes(socket_of(caller), PollFlags::IN, Timespec::default()) {
                return;
            }
            tracing::debug!("dropped a caller that has been silent for {PATIENCE:?}");
            self.remove(fd);
        }
    }

    /// Ends the next sleep when a caller's time is up.
    pub(crate) fn arm(&self, poller: &Poller) {
        if let Some((_, left)) = self.oldest() {
            poller.set_alarm(left + Duration::from_millis(1));
        }
    }
}

/// How long a caller has taken to speak.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Punctuality {
    dialled: Instant,
    delay: Option<Duration>,
}

impl Punctuality {
    pub(crate) fn start() -> Self {
        Self {
            dialled: Instant::now(),
            delay: None,
        }
    }

    pub(crate) fn note_speech(&mut self) {
        self.delay = Some(self.dialled.elapsed());
    }

    /// Whether `error` may mean only that the callee has tired of waiting.
    pub(crate) fn excuses(self, error: &io::Error) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        matches!(error.kind(), BrokenPipe | ConnectionReset)
            && self.delay.unwrap_or_else(|| self.dialled.elapsed()) >= LATE
    }
}

/// Gives a repeated call a moment to connect, or a worker that seldom progresses would always be late.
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
    fn the_longest_silence_makes_room() {
        let mut silent = Silent::default();
        for fd in [5, 3, 4] {
            silent.insert_within(2, fd, ());
        }
        assert_eq!(
            [5, 3, 4].map(|fd| silent.remove(fd).is_some()),
            [false, true, true]
        );
        assert!(silent.by_age.is_empty());
    }
}
