//! Puts, gets and atomics that the adapters carry out, with no part for the owner's process.
//!
//! They are ordered neither with each other nor with messages. So a fence or a flush waits here
//! until those before it have ended, and the link's later operations wait behind it.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use ucx_arch::atomic::Op;
use ucx_ucs::span::{HeapBytes, Span};
use ucx_ucs::{Error, Result};
use ucx_uct::rdma::Access;
use ucx_uct::{LinkId, MAX_MESSAGE};

use super::{Atomic, Remote};
use crate::datatype::{Placeable, Sink, Source};
use crate::engine::inbox::Receive;
use crate::engine::outbox::{Attempt, Done};
use crate::engine::{EndpointKey, Engine, id_of, key_of};
use crate::memory::{RemoteKey, RemoteMemory};
use crate::request::Completion;

slotmap::new_key_type! {
    struct AccessKey;
}

enum Operation {
    Put(Source, Done),
    /// A put whose caller has its buffer back.
    Copied(Arc<Vec<u8>>),
    Get(Sink, Completion),
    Atomic(Atomic, Completion),
}

impl Operation {
    /// With the length at the peer. Nothing if no adapter can do it.
    fn access(&self) -> Option<(Access, usize)> {
        Some(match self {
            Self::Put(source, _) => (Access::Put(source.borrowed()?), source.remaining()),
            Self::Copied(bytes) => (Access::PutCopy(Arc::clone(bytes)), bytes.len()),
            Self::Get(sink, _) => (Access::Get(sink.borrowed()?), sink.room()),
            &Self::Atomic(
                Atomic {
                    op,
                    width,
                    operand,
                    compare,
                    ..
                },
                _,
            ) => match (op, width) {
                (Op::Add, 8) => (Access::Add(operand), 8),
                (Op::CompareSwap, 8) => (
                    Access::CompareSwap {
                        expected: compare,
                        new: operand,
                    },
                    8,
                ),
                _ => return None,
            },
        })
    }
}

struct Aimed {
    endpoint: EndpointKey,
    operation: Operation,
    address: u64,
    key: RemoteKey,
}

enum Waiting {
    Operation(Box<Aimed>),
    Fence,
    Flush(Option<EndpointKey>, Done),
}

#[derive(Default)]
struct Busy {
    underway: usize,
    /// If there are any, the first is a fence or a flush.
    waiting: VecDeque<Waiting>,
}

#[derive(Default)]
pub(in crate::engine) struct Accesses {
    /// The links that have some under way.
    links: FxHashMap<LinkId, Busy>,
    underway: SlotMap<AccessKey, (LinkId, Aimed)>,
}

impl Accesses {
    /// Whether an operation may be the adapters', or may have to wait for one that is.
    #[inline(always)]
    pub(super) fn concern(&self, at: Remote<'_>) -> bool {
        at.memory.has_adapter_key() || !self.links.is_empty()
    }

    pub(in crate::engine) fn is_busy(&self, link: LinkId) -> bool {
        self.links.contains_key(&link)
    }

    fn is_barred(&self, link: LinkId) -> bool {
        self.links
            .get(&link)
            .is_some_and(|busy| !busy.waiting.is_empty())
    }

    pub(in crate::engine) fn fence(&mut self) {
        for busy in self.links.values_mut() {
            if !matches!(busy.waiting.back(), Some(Waiting::Fence)) {
                busy.waiting.push_back(Waiting::Fence);
            }
        }
    }

    /// Has a flush of a busy link start when its turn has come.
    pub(in crate::engine) fn postpone_flush(
        &mut self,
        link: LinkId,
        endpoint: Option<EndpointKey>,
        done: Done,
    ) {
        let busy = self.links.entry(link).or_default();
        busy.waiting.push_back(Waiting::Flush(endpoint, done));
    }
}

impl Engine {
    pub(crate) fn put(
        &mut self,
        endpoint: EndpointKey,
        source: Source,
        to: Remote<'_>,
        done: Done,
    ) -> Result {
        match self.accesses.concern(to) {
            true => self.start_access(endpoint, Operation::Put(source, done), to),
            false => self.put_by_processor(endpoint, source, to, done),
        }
    }

    pub(crate) fn get(
        &mut self,
        endpoint: EndpointKey,
        sink: Sink,
        from: Remote<'_>,
        completion: Completion,
    ) -> Result {
        match self.accesses.concern(from) {
            true => self.start_access(endpoint, Operation::Get(sink, completion), from),
            false => self.get_by_processor(endpoint, sink, from, completion),
        }
    }

    /// For an operation that [`atomic_at_once`](Self::atomic_at_once) has checked.
    pub(crate) fn atomic(
        &mut self,
        endpoint: EndpointKey,
        atomic: Atomic,
        at: Remote<'_>,
        completion: Completion,
    ) -> Result {
        match self.accesses.concern(at) {
            true => self.start_access(endpoint, Operation::Atomic(atomic, completion), at),
            false => self.atomic_by_processor(endpoint, atomic, at, completion),
        }
    }

    /// Gives a short put to the adapter. Nothing if it may go as a message.
    #[inline(never)]
    pub(super) fn put_copy(
        &mut self,
        (endpoint, link): (EndpointKey, LinkId),
        data: Span<'_>,
        to: Remote<'_>,
    ) -> Option<Attempt> {
        if self.accesses.is_barred(link) || data.len() > MAX_MESSAGE {
            return Some(Attempt::NotSent);
        }
        let mut bytes = Vec::new();
        data.take(if to.memory.has_adapter_key() {
            data.len()
        } else {
            0
        })
        .append_to(&mut bytes);
        let operation = Operation::Copied(Arc::new(bytes));
        let refused = self.try_adapter(
            link,
            Aimed {
                endpoint,
                operation,
                address: to.address,
                key: to.memory.key(),
            },
        );
        refused.is_none().then_some(Attempt::Sent)
    }

    #[inline(never)]
    fn start_access(
        &mut self,
        endpoint: EndpointKey,
        operation: Operation,
        at: Remote<'_>,
    ) -> Result {
        let link = self.path(endpoint)?.link;
        let aimed = Aimed {
            endpoint,
            operation,
            address: at.address,
            key: at.memory.key(),
        };
        if let Some(busy) = self
            .accesses
            .links
            .get_mut(&link)
            .filter(|busy| !busy.waiting.is_empty())
        {
            busy.waiting.push_back(Waiting::Operation(Box::new(aimed)));
            return Ok(());
        }
        let Some(Aimed { operation, .. }) = self.try_adapter(link, aimed) else {
            return Ok(());
        };
        match operation {
            Operation::Put(source, done) => self.put_by_processor(endpoint, source, at, done),
            Operation::Copied(bytes) => {
                let source = Source::owned(HeapBytes::copy_of(bytes[..].into())?);
                self.put_by_processor(endpoint, source, at, Done::Nobody)
            }
            Operation::Get(sink, completion) => {
                self.get_by_processor(endpoint, sink, at, completion)
            }
            Operation::Atomic(atomic, completion) => {
                self.atomic_by_processor(endpoint, atomic, at, completion)
            }
        }
    }

    /// Gives back what has to go as a message, which is also how a bad range gets refused.
    fn try_adapter(&mut self, link: LinkId, aimed: Aimed) -> Option<Aimed> {
        let (endpoint, address, key) = (aimed.endpoint, aimed.address, aimed.key);
        let room = address
            .checked_sub(key.start)
            .and_then(|offset| key.len.checked_sub(offset));
        let access = aimed
            .operation
            .access()
            .filter(|&(_, len)| room >= Some(len as u64));
        let Some(((access, _), adapter)) = access
            .zip(key.adapter)
            .filter(|_| !self.is_held(endpoint, link))
        else {
            return Some(aimed);
        };
        let id = self.accesses.underway.insert((link, aimed));
        if !self
            .network
            .access(link, access, (address, adapter), id_of(id))
        {
            return self.accesses.underway.remove(id).map(|(_, aimed)| aimed);
        }
        self.accesses.links.entry(link).or_default().underway += 1;
        // A flush looks only at links that have a channel.
        self.outbox.channel(&self.network, link);
        None
    }

    pub(in crate::engine) fn on_accessed(
        &mut self,
        link: LinkId,
        token: u64,
        outcome: Result<u64>,
    ) {
        let Some((_, aimed)) = self.accesses.underway.remove(key_of(token)) else {
            return;
        };
        let Some(mut busy) = self.accesses.links.remove(&link) else {
            return;
        };
        busy.underway -= 1;
        match outcome {
            Err(Error::NoResource) => self.resume(Aimed {
                key: aimed.key.without_adapter(),
                ..aimed
            }),
            Err(error) => {
                self.inbox.unreported.entry(aimed.endpoint).or_insert(error);
                self.end_access(aimed, outcome);
            }
            Ok(_) => self.end_access(aimed, outcome),
        }
        if busy.underway > 0 {
            self.accesses.links.insert(link, busy);
            return;
        }
        while let Some(next) = busy.waiting.pop_front() {
            match (next, self.accesses.links.get_mut(&link)) {
                (Waiting::Operation(aimed), _) => self.resume(*aimed),
                (barrier, Some(anew)) => {
                    busy.waiting.push_front(barrier);
                    anew.waiting = busy.waiting;
                    return;
                }
                (Waiting::Fence, None) => self.fence_messages(),
                (Waiting::Flush(endpoint, done), None) => self.flush_link(link, endpoint, done),
            }
        }
    }

    fn resume(&mut self, aimed: Aimed) {
        // Its endpoint may have been closed by force.
        if self.path(aimed.endpoint).is_err() {
            return self.end_access(aimed, Err(Error::Canceled));
        }
        let (address, memory) = (aimed.address, &RemoteMemory::from(aimed.key));
        if let Err(error) =
            self.start_access(aimed.endpoint, aimed.operation, Remote { address, memory })
        {
            self.inbox.unreported.entry(aimed.endpoint).or_insert(error);
        }
    }

    fn end_access(&mut self, aimed: Aimed, outcome: Result<u64>) {
        let (result, events) = (outcome.map(drop), &mut self.inbox.events);
        match aimed.operation {
            Operation::Put(source, done) => {
                drop(source);
                self.finish(done, result);
            }
            Operation::Copied(_) => {}
            Operation::Get(sink, completion) => Receive { sink, completion }.end(result, events),
            Operation::Atomic(atomic, completion) => match atomic.result.zip(outcome.ok()) {
                Some((word, old)) => {
                    let sink = Sink::contiguous(word).placed(self.inbox.regions.gpus());
                    Receive { sink, completion }.fill(old.to_ne_bytes()[..].into(), events);
                }
                None => events.complete(completion, result),
            },
        }
    }

    /// Fails what a link that is gone had under way or waiting.
    pub(in crate::engine) fn fail_accesses(&mut self, link: LinkId, error: Error) {
        let Some(busy) = self.accesses.links.remove(&link) else {
            return;
        };
        let underway = &mut self.accesses.underway;
        let keys: Vec<_> = underway
            .iter()
            .filter_map(|(key, it)| (it.0 == link).then_some(key))
            .collect();
        let started = keys.into_iter().filter_map(|key| underway.remove(key));
        let started: Vec<_> = started
            .map(|(_, aimed)| Waiting::Operation(Box::new(aimed)))
            .collect();
        for lost in started.into_iter().chain(busy.waiting) {
            match lost {
                Waiting::Operation(aimed) => {
                    let state = self.endpoints.states.get_mut(aimed.endpoint);
                    if let Some(state) =
                        state.filter(|_| !matches!(aimed.operation, Operation::Get(..)))
                    {
                        (state.has_lost_writes, self.lost_writes) = (true, Some(error));
                    }
                    self.end_access(*aimed, Err(error));
                }
                Waiting::Fence => {}
                Waiting::Flush(_, done) => self.finish(done, Err(error)),
            }
        }
    }
}
