//! All that a worker's handles share. One thread at a time reaches it, and no code of the
//! application's runs meanwhile.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::pin::Pin;

use ucx_ucp as ucp;

use crate::active::Mailboxes;
use crate::loan::Loan;
use crate::pending::Pending;

/// One of the library's handles. It may travel between threads, because only the holder of the
/// worker's [`State`] can use it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Confined<T>(T);

// SAFETY: the library's handles belong to no thread, and are used under the worker's lock alone.
unsafe impl<T> Send for Confined<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Confined<T> {}

impl<T> Confined<T> {
    pub(crate) fn new(handle: T) -> Self {
        Self(handle)
    }

    /// The state must be that of the handle's own worker.
    pub(crate) fn get(self, _: &State) -> T {
        self.0
    }
}

/// An operation whose request was dropped. It keeps its buffer until it ends.
struct Orphan {
    request: Pending,
    loan: Loan<dyn Send>,
}

/// Buffers to drop once the state is no longer borrowed, since a destructor may call back in.
pub(crate) type Spent = Vec<Box<dyn Send>>;

pub struct State {
    /// First, so that it has stopped all transfers when the rest is dropped.
    pub(crate) worker: Pin<Box<ucp::Worker>>,
    pub(crate) mailboxes: Mailboxes,
    pub(crate) has_client_id: bool,
    orphans: Orphans,
    pub(crate) spent: Spent,
}

// SAFETY: a worker belongs to no thread as long as its calls do not overlap, and every pointer in
// it leads to its own memory or to a buffer that is `Send`.
unsafe impl Send for State {}

struct Orphans(VecDeque<Orphan>);

impl Drop for Orphans {
    fn drop(&mut self) {
        for orphan in self.0.drain(..) {
            // SAFETY: the worker has been dropped, and with it every operation.
            drop(unsafe { orphan.loan.end() });
        }
    }
}

impl State {
    pub(crate) fn new(worker: Pin<Box<ucp::Worker>>, has_client_id: bool) -> Self {
        Self {
            worker,
            has_client_id,
            mailboxes: Mailboxes::default(),
            orphans: Orphans(VecDeque::new()),
            spent: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn progress(&mut self) -> usize {
        let work = self.worker.progress();
        if !self.orphans.0.is_empty() {
            self.reap();
        }
        work
    }

    /// Keeps `loan` until its operation, `request`, has ended.
    pub(crate) fn adopt(&mut self, request: Pending, loan: Loan<dyn Send>) {
        self.orphans.0.push_back(Orphan { request, loan });
        self.reap();
    }

    /// Lets an operation that has no buffer, and has just been started, run to its end unwatched.
    pub(crate) fn abandon(&self, outcome: ucp::Outcome) {
        if let ucp::Outcome::Pending(request) = outcome {
            // SAFETY: the request is new, so it is live and this is its only handle.
            unsafe { request.release(false) };
        }
    }

    /// Stops at the first orphan that is still running, and sends it to the back. So a call's cost
    /// does not grow with their number, and a slow one holds up no other.
    fn reap(&mut self) {
        while let Some(orphan) = self.orphans.0.pop_front() {
            if !orphan.request.has_ended(self) {
                return self.orphans.0.push_back(orphan);
            }
            let _ = orphan.request.release(self);
            // SAFETY: its operation has ended.
            self.spent.push(unsafe { orphan.loan.end() });
        }
    }
}
