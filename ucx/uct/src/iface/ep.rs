//! Endpoints, the completions of their operations, and the events that report both.
//!
//! An endpoint's operations complete in order, so a link's queues hold only the endpoint's id. They
//! skip an endpoint that is gone, and so cancelling searches nothing.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

use slotmap::SlotMap;
use ucx_ucs::memory::admit;
use ucx_ucs::{Error, Result};

use crate::{AmDesc, LinkId};

/// With fewer operations in progress, an endpoint does not check for memory.
const FEW_OPERATIONS: usize = 64;

slotmap::new_key_type! {
    /// An endpoint of an interface. It is never reused.
    pub struct EpId;
}

/// Completes an operation, with the word that it has fetched or else 0.
pub type Callback = Box<dyn FnOnce(Result<u64>)>;

/// How far an operation has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It is complete, with the word that it has fetched or else 0. Its callback is dropped.
    Done(u64),
    /// An event will carry its callback.
    Started,
}

/// What the owner of an interface has to tell the application.
pub enum Event {
    /// An active message. The descriptor's `info` is its id.
    Am(Box<AmDesc<u8>>),
    /// An operation is complete.
    Done(Callback, Result<u64>),
    /// An endpoint has lost its peer.
    Failed(EpId, Error),
}

enum Queued {
    Am(Box<AmDesc<u8>>),
    Done(EpId),
    Failed(EpId, Error),
}

struct Ep {
    /// `NotConnected` until it is connected. Any other error is final.
    link: Result<LinkId>,
    /// Of its operations, oldest first.
    callbacks: VecDeque<Callback>,
    /// Of the first of those, which wait only for their events.
    outcomes: VecDeque<Result<u64>>,
}

#[derive(Default)]
pub(super) struct Eps {
    table: SlotMap<EpId, Ep>,
    events: VecDeque<Queued>,
    /// The outcomes of all endpoints.
    outcomes: usize,
}

impl Eps {
    pub(super) fn create(&mut self) -> Result<EpId> {
        admit("endpoints", self.table.len(), 2 * size_of::<Ep>())?;
        Ok(self.table.insert(Ep {
            link: Err(Error::NotConnected),
            callbacks: VecDeque::new(),
            outcomes: VecDeque::new(),
        }))
    }

    #[inline]
    pub(super) fn link(&self, id: EpId) -> Result<LinkId> {
        self.table.get(id).ok_or(Error::Canceled)?.link
    }

    pub(super) fn connect(&mut self, id: EpId, link: LinkId) {
        self.table[id].link = Ok(link);
    }

    /// Adds an operation, which [`complete`](Self::complete) ends after those before it.
    pub(super) fn start(&mut self, id: EpId, done: impl FnOnce(Result<u64>) + 'static) -> Result {
        let callbacks = &mut self.table[id].callbacks;
        if callbacks.len() >= FEW_OPERATIONS {
            admit("operations in progress", callbacks.len(), 128)?;
        }
        callbacks.push_back(Box::new(done));
        Ok(())
    }

    /// Completes the endpoint's oldest operation, unless the endpoint is gone.
    pub(super) fn complete(&mut self, id: EpId, outcome: Result<u64>) {
        if let Some(ep) = self.table.get_mut(id) {
            ep.outcomes.push_back(outcome);
            self.outcomes += 1;
            self.events.push_back(Queued::Done(id));
        }
    }

    /// Whether a complete operation, of this endpoint or else of any, waits for its event.
    pub(super) fn has_outcomes(&self, id: Option<EpId>) -> bool {
        id.map_or(self.outcomes, |id| self.table[id].outcomes.len()) > 0
    }

    pub(super) fn fail(&mut self, id: EpId, error: Error) {
        self.events.push_back(Queued::Failed(id, error));
        for _ in self.table[id].outcomes.len()..self.table[id].callbacks.len() {
            self.complete(id, Err(error));
        }
        self.table[id].link = Err(error);
    }

    /// Returns the endpoint's operations with their outcomes, oldest first.
    pub(super) fn remove(
        &mut self,
        id: EpId,
    ) -> impl Iterator<Item = (Callback, Result<u64>)> + use<> {
        let removed = self.table.remove(id);
        self.outcomes -= removed.as_ref().map_or(0, |ep| ep.outcomes.len());
        removed.into_iter().flat_map(|ep| {
            let cancelled = std::iter::repeat(Err(Error::Canceled));
            (ep.callbacks.into_iter()).zip(ep.outcomes.into_iter().chain(cancelled))
        })
    }

    #[inline]
    pub(super) fn push_am(&mut self, desc: Box<AmDesc<u8>>) -> Result {
        self.events.try_reserve(1).or(Err(Error::NoMemory))?;
        self.events.push_back(Queued::Am(desc));
        Ok(())
    }

    pub(super) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// The oldest event. Those of an endpoint that was cancelled meanwhile are dropped.
    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        loop {
            let event = match self.events.pop_front()? {
                Queued::Am(desc) => Some(Event::Am(desc)),
                Queued::Done(id) => self.table.get_mut(id).and_then(|ep| {
                    let outcome = ep.outcomes.pop_front()?;
                    self.outcomes -= 1;
                    Some(Event::Done(ep.callbacks.pop_front()?, outcome))
                }),
                Queued::Failed(id, error) => self.table.get(id).map(|_| Event::Failed(id, error)),
            };
            if event.is_some() {
                return event;
            }
        }
    }
}
