//! The async thread's loop.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::event::{PollFlags, Timespec, epoll};

use super::bias::Refusal;
use super::{Entry, INSPECT, Inspector, Next, STOP, State};
use crate::sys::socket;

/// The shortest and the longest time between retries. In between, each doubles the wait so far.
const RETRY: (Duration, Duration) = (Duration::from_micros(50), Duration::from_secs(1));

/// A turn that no event will ask for.
struct Due {
    at: Instant,
    /// When its retries began, if it is one.
    retrying_since: Option<Instant>,
}

pub(super) fn until_stopped(state: &State, set: &OwnedFd, mut inspector: Inspector) {
    let mut due = FxHashMap::<u64, Due>::default();
    let mut events = [MaybeUninit::uninit(); 16];
    loop {
        // `epoll_wait` counts only in milliseconds.
        let next = due.values().map(|due| due.at).chain(inspector.due()).min();
        let timeout = next.map(|at| {
            let left = at.saturating_duration_since(Instant::now());
            socket::becomes(set, PollFlags::IN, left.try_into().unwrap_or_default());
            Timespec::default()
        });
        let events = match epoll::wait(set, &mut events, timeout.as_ref()) {
            Ok((events, _)) => &*events,
            Err(rustix::io::Errno::INTR) => &[],
            Err(error) => {
                return tracing::error!("the async thread has lost its epoll set: {error}");
            }
        };
        let now = Instant::now();
        let mut tokens = Vec::from_iter(events.iter().map(|event| { event.data }.u64()));
        tokens.extend(due.iter().filter(|it| it.1.at <= now).map(|it| it.0 + 1));
        if tokens.contains(&STOP) {
            return;
        }
        let has_event = tokens.contains(&INSPECT);
        if has_event || inspector.due().is_some() {
            inspector.run(state, set, has_event);
        }
        for token in tokens.into_iter().filter(|&token| token != INSPECT) {
            let (id, is_timer) = (token & !1, token & 1 == 0);
            let since = due.remove(&id).and_then(|it| it.retrying_since);
            let next = state.serve(id, |entry| take_turn(entry, is_timer));
            let now = Instant::now();
            let (delay, retrying_since) = match next {
                None | Some(Next::After(None)) => continue,
                Some(Next::After(Some(delay))) => (delay, None),
                Some(Next::Retry) => {
                    let since = since.filter(|_| !is_timer).unwrap_or(now);
                    ((now - since).clamp(RETRY.0, RETRY.1), Some(since))
                }
            };
            due.extend(
                now.checked_add(delay)
                    .map(|at| (id, Due { at, retrying_since })),
            );
        }
    }
}

fn take_turn(entry: &Entry, is_timer: bool) -> Next {
    // Any other event may be older than the application's return.
    let has_expired = is_timer && rustix::io::read(&entry.sources.timer, &mut [0; 8]).is_ok();
    match entry.lock().try_turn(has_expired, |client, is_wanted| {
        client.async_progress(is_wanted)
    }) {
        Ok(next) => next,
        Err(Refusal::Busy) => Next::Retry,
        Err(Refusal::Biased) => Next::After(None),
    }
}
