//! Accepted sockets whose caller has not yet said who it is.
//!
//! A real peer speaks only when its application progresses, which can take any time, so there is
//! no deadline. Instead the oldest are dropped when they hold too many of the process's descriptors.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::os::fd::RawFd;

use rustc_hash::FxHashMap;

use crate::sys::host;

#[derive(Debug)]
pub(crate) struct Silent<T> {
    callers: FxHashMap<RawFd, (u64, T)>,
    by_age: BTreeMap<u64, RawFd>,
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
        self.by_age.insert(self.last_serial, fd);
        if let Some((_, oldest)) = (self.callers.len() > most)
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
        self.by_age.retain(|_, fd| self.callers.contains_key(fd));
    }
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
