//! How operations end, and what the application has to be told once the engine is free.

use std::time::Instant;

use slotmap::SlotMap;
use ucx_inspect::Kind;
use ucx_ucs::Result;
use ucx_uct::{ConnRequest, LinkId, ListenerId, WorkerId};

use super::{AmDesc, EpId, EpKey, Receive, Stamp, Waiting};
use crate::fifo::Fifo;
use crate::request::{Completion, Finished, Request};
use crate::trace;

slotmap::new_key_type! {
    pub(crate) struct GroupKey;
}

/// Who learns that something is over.
#[derive(Default)]
pub(crate) enum Done {
    #[default]
    Nobody,
    Request(Completion),
    /// One of several things that an operation waits for.
    Share(GroupKey),
    /// The flush of an endpoint that is then removed.
    Close(EpKey, Completion),
}

impl Done {
    /// A stand-in, for ending a share whose operation has refused to start and dropped it.
    pub(crate) fn clone_share(&self) -> Self {
        match *self {
            Self::Share(key) => Self::Share(key),
            _ => Self::Nobody,
        }
    }

    pub(crate) fn is(&self, request: Request) -> bool {
        matches!(self, Self::Request(completion) if completion.request() == request)
    }
}

/// It is two words, so that it is queued and taken in registers.
pub(crate) enum Event {
    Finished(Finished),
    Am(Box<AmDesc>),
    Conn(Box<ConnEvent>),
}

pub(crate) enum ConnEvent {
    EpFailed(EpKey),
    /// A receive that has ended on the async thread, and whose datatype has yet to unpack it.
    Unpack(Receive, Result),
    /// It waits its turn here, since the messages before it still need their reply endpoint.
    ReleaseEp(EpId),
    Request(ListenerId, Box<ConnRequest>),
}

struct Group {
    shares_left: usize,
    /// The first failure among the shares.
    result: Result,
    done: Done,
    flush: Option<(Flush, Stamp)>,
}

/// The link and the endpoint of a flush, or `None` for a worker's.
type Flush = Option<(LinkId, EpKey)>;

#[derive(Default)]
pub(crate) struct Events {
    pub(crate) queue: Fifo<Event>,
    groups: SlotMap<GroupKey, Group>,
    /// The flushes of [`Done::Close`] that have ended.
    pub(crate) closed: Vec<(EpKey, Completion, Result)>,
    /// How many requests have failed.
    pub(crate) failures: usize,
    /// Every request ends by way of the queue, and so inside the application's next progress call.
    pub(crate) is_deferring: bool,
    /// The queue may hold the callback of an operation that ended within its call.
    pub(crate) has_late_callbacks: bool,
    /// How many of the groups are flushes.
    pub(crate) flush_count: usize,
    /// About the time. An application that stays away for more than a millisecond finds it set anew.
    pub(crate) now: Stamp,
    is_traced: bool,
    pub(crate) worker: u64,
}

impl Events {
    pub(crate) fn set_time(&mut self, now: Instant) {
        (self.now, self.is_traced) = (Stamp::of(now), ucx_ucs::diagnostics::follows_requests());
    }

    /// The flushes that wait for something.
    pub(crate) fn flushes(&self) -> impl Iterator<Item = Waiting> {
        let flushes = self.groups.values().filter_map(|group| group.flush);
        flushes.take(self.flush_count).map(|(of, since)| Waiting {
            link: of.map(|it| it.0),
            ep: of.map(|it| it.1),
            ..Waiting::new(Kind::Flush, since)
        })
    }

    #[inline(always)]
    pub(crate) fn complete(&mut self, completion: Completion, result: Result) {
        if self.is_traced {
            trace::on_completion(WorkerId(self.worker), &completion, result);
        }
        if result.is_err() {
            self.failures += 1;
        }
        let finished = match self.is_deferring {
            true => Some(completion.defer(result)),
            false => completion.complete(result),
        };
        if let Some(finished) = finished {
            self.queue.push_with(|| Event::Finished(finished));
        }
    }

    pub(crate) fn finish(&mut self, done: Done, result: Result) {
        match done {
            Done::Nobody => {}
            Done::Request(completion) => self.complete(completion, result),
            Done::Close(ep, completion) => self.closed.push((ep, completion, result)),
            Done::Share(key) => {
                let group = &mut self.groups[key];
                group.result = group.result.and(result);
                group.shares_left -= 1;
                if group.shares_left == 0 {
                    let group = self.groups.remove(key).expect("it was just used");
                    self.flush_count -= usize::from(group.flush.is_some());
                    self.finish(group.done, group.result);
                }
            }
        }
    }

    pub(crate) fn push(&mut self, event: ConnEvent) {
        self.queue.push(Event::Conn(Box::new(event)));
    }

    /// Turns away the clients of a listener that is gone.
    pub(crate) fn reject_clients(&mut self, listener: ListenerId) {
        for _ in 0..self.queue.len() {
            match self.queue.pop() {
                Some(Event::Conn(event)) => match *event {
                    ConnEvent::Request(to, request) if to == listener => request.reject(),
                    other => self.push(other),
                },
                other => other.into_iter().for_each(|event| self.queue.push(event)),
            }
        }
    }
}

/// An operation that ends with the last of its shares. Its maker holds one, until [`end`](Self::end).
pub(crate) struct Shares {
    done: Done,
    group: Option<GroupKey>,
    flush: Option<Flush>,
}

impl Shares {
    pub(crate) fn of(done: Done) -> Self {
        Self {
            done,
            group: None,
            flush: None,
        }
    }

    /// The same for a flush, which is listed while it waits, unless it is part of another.
    pub(crate) fn of_flush(done: Done, flush: Flush) -> Self {
        Self {
            flush: Some(flush).filter(|_| !matches!(done, Done::Share(_))),
            ..Self::of(done)
        }
    }

    pub(crate) fn add(&mut self, events: &mut Events) -> Done {
        let key = *self.group.get_or_insert_with(|| {
            let done = std::mem::take(&mut self.done);
            events.flush_count += usize::from(self.flush.is_some());
            events.groups.insert(Group {
                flush: self.flush.map(|flush| (flush, events.now)),
                shares_left: 1,
                result: Ok(()),
                done,
            })
        });
        events.groups[key].shares_left += 1;
        Done::Share(key)
    }

    /// The maker's own share.
    pub(crate) fn into_done(self) -> Done {
        self.group.map_or(self.done, Done::Share)
    }

    pub(crate) fn end(self, result: Result, events: &mut Events) {
        events.finish(self.into_done(), result);
    }
}
