//! Following each operation, in the log at the trace level and in the profile.

use std::fmt::Write;

use ucx_ucs::Result;
use ucx_ucs::diagnostics::follows_requests;
use ucx_ucs::profile::{self, Kind, Place, TAG_RECEIVED, TAG_SENT};
use ucx_uct::WorkerId;

use crate::request::{Completion, Outcome};

/// The name of a call that is being followed.
#[must_use]
pub(crate) struct Trace(Option<&'static str>);

/// What a call is about.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject {
    pub(crate) peer: Option<WorkerId>,
    pub(crate) tag: Option<u64>,
    pub(crate) mask: Option<u64>,
    pub(crate) len: Option<usize>,
}

#[track_caller]
fn record(kind: Kind, name: &'static str, small: u32, large: u64) {
    let caller = std::panic::Location::caller();
    let place = Place {
        kind,
        name: name.as_bytes(),
        file: caller.file().as_bytes(),
        function: b"ucp",
        line: caller.line(),
    };
    profile::OWN.record(place, small, large);
}

impl Trace {
    /// The call begins.
    #[inline(always)]
    pub(crate) fn begin(call: &'static str, subject: impl FnOnce() -> Subject) -> Self {
        Self(follows_requests().then(|| on_begin(call, subject())))
    }

    /// It returns.
    #[inline(always)]
    pub(crate) fn end(self, outcome: Outcome) -> Outcome {
        if let Some(call) = self.0 {
            on_return(call, outcome);
        }
        outcome
    }
}

#[cold]
fn on_begin(call: &'static str, subject: Subject) -> &'static str {
    let describe = || {
        let mut text = call.to_owned();
        let _ = subject.peer.map(|peer| write!(text, " to worker {peer}"));
        let _ = subject.tag.map(|tag| write!(text, ", tag {tag:#x}"));
        let _ = subject.mask.map(|mask| write!(text, ", mask {mask:#x}"));
        let _ = subject.len.map(|len| write!(text, ", {len} bytes"));
        text
    };
    tracing::trace!("{}", describe());
    record(Kind::ScopeBegin, "", 0, 0);
    if let Some((peer, tag)) = subject.peer.zip(subject.tag) {
        record(Kind::Sample, TAG_SENT, peer.0 as u32, tag);
    }
    call
}

#[cold]
fn on_return(call: &'static str, outcome: Outcome) {
    match outcome {
        Outcome::Pending(request) => {
            tracing::trace!("{call} returns request {:p}", request.as_ptr());
            record(Kind::RequestNew, call, 0, request.as_ptr().addr() as u64);
        }
        Outcome::Ended(result, _) => tracing::trace!("{call} has ended: {}", text_of(result)),
    }
    record(Kind::ScopeEnd, call, 0, 0);
}

fn text_of(result: Result) -> String {
    result.map_or_else(|error| error.to_string(), |()| "Success".to_owned())
}

/// A request of `worker` ends.
#[cold]
#[inline(never)]
pub(crate) fn on_completion(worker: WorkerId, completion: &Completion, result: Result) {
    let (request, text) = (completion.request().as_ptr(), text_of(result));
    match completion
        .received()
        .filter(|_| result != Err(ucx_ucs::Error::Canceled))
    {
        Some((tag, len)) => {
            tracing::trace!("request {request:p} has received tag {tag:#x}, {len} bytes: {text}");
            record(Kind::Sample, TAG_RECEIVED, worker.0 as u32, tag);
        }
        None => tracing::trace!("request {request:p} has ended: {text}"),
    }
    record(Kind::RequestFree, "", 0, request.addr() as u64);
}
