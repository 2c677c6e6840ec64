//! What one link has yet to send, and the answers that it waits for.
//!
//! The link keeps the order, so answers need no names. An operation on a list of buffers is cut
//! into messages that stand alone, and ends with a question about the outcome.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};

use super::interface::Event;
use super::wire::{ANSWER, Atomic, CONFIRM, FETCH, GET, MAX_DATA, PUT, Target, WINDOW};
use crate::{LinkId, Sent, Transports, Urgency};

/// Ends an operation, with the word that it has fetched or else 0.
pub type Callback = Box<dyn FnOnce(Result<u64>)>;

/// What to do with an answer.
pub(super) enum Awaited {
    Nothing,
    Data(SpanMut<'static>),
    End(Callback),
    /// It also reports what was refused before.
    Flush(Callback),
}

pub(super) enum Job {
    Put(Target, Span<'static>),
    Get(Target, SpanMut<'static>),
    Fetch(Target, Atomic, Callback),
    Confirm(Awaited),
}

impl Awaited {
    fn into_callback(self) -> Option<Callback> {
        match self {
            Self::End(callback) | Self::Flush(callback) => Some(callback),
            Self::Nothing | Self::Data(_) => None,
        }
    }
}

impl Job {
    /// What waits for the job's last message.
    fn into_awaited(self) -> Option<Awaited> {
        match self {
            Self::Put(..) => None,
            Self::Get(_, into) => Some(Awaited::Data(into)),
            Self::Fetch(.., callback) => Some(Awaited::End(callback)),
            Self::Confirm(awaited) => Some(awaited),
        }
    }
}

/// Jobs and answers carry the `owner` of their route.
#[derive(Default)]
pub(super) struct Conversation {
    pub(super) jobs: VecDeque<(usize, Job)>,
    pub(super) awaited: VecDeque<(usize, Awaited)>,
    /// Whole messages that the peer waits for.
    pub(super) answers: VecDeque<Vec<u8>>,
    /// Something has changed the peer's memory since the last question about the outcome.
    pub(super) is_unconfirmed: bool,
    /// The last attempt to start an operation found no room.
    pub(super) is_full: bool,
    /// The application has asked to hear of the peer's failure.
    pub(super) is_watched: bool,
    /// What the peer has refused since the last flush.
    pub(super) refused_there: Option<Error>,
    /// What we have refused since the peer last asked.
    pub(super) refused_here: Option<Error>,
}

impl Conversation {
    pub(super) fn has_unsent(&self) -> bool {
        !self.jobs.is_empty() || !self.answers.is_empty()
    }

    /// Sends as much as there is room for, and returns the number of messages.
    pub(super) fn pump(&mut self, network: &mut Transports, link: LinkId) -> usize {
        let mut count = 0;
        while let Some(answer) = self.answers.front() {
            let fill = |room: SpanMut<'_>| room.copy_from(answer[..].into());
            if !offer(network, link, ANSWER, answer.len(), fill) {
                break;
            }
            self.answers.pop_front();
            count += 1;
        }
        // Bounded, so that one long put does not hold up the rest of a progress call.
        while count < 2 * WINDOW && self.advance(network, link) {
            count += 1;
        }
        if count > 0 {
            let _ = network.flush(link);
        }
        count
    }

    /// Sends the next message of the oldest job.
    fn advance(&mut self, network: &mut Transports, link: LinkId) -> bool {
        let Some((owner, job)) = self.jobs.front_mut() else {
            return false;
        };
        if self.awaited.len() >= WINDOW || !job.send_next(network, link) {
            return false;
        }
        match job {
            Job::Put(target, rest) if rest.len() > MAX_DATA => {
                *target = target.after(MAX_DATA);
                *rest = rest.skip(MAX_DATA);
            }
            Job::Get(target, rest) if rest.len() > MAX_DATA => {
                (self.awaited).push_back((*owner, Awaited::Data(rest.take(MAX_DATA))));
                *target = target.after(MAX_DATA);
                *rest = rest.skip(MAX_DATA);
            }
            _ => {
                let ended = self.jobs.pop_front();
                (self.awaited).extend(ended.and_then(|(by, job)| Some((by, job.into_awaited()?))));
            }
        }
        true
    }

    /// Takes an answer. Nothing if it fits no question.
    pub(super) fn hear(
        &mut self,
        mut answer: Span<'_>,
        events: &mut VecDeque<Event>,
    ) -> Option<()> {
        let outcome = result_of(i8::from_le_bytes(answer.pop()?));
        let (owner, awaited) = self.awaited.pop_front()?;
        self.refused_there = self.refused_there.or(outcome.err());
        match awaited {
            Awaited::Data(into) if outcome.is_ok() => {
                return (into.copy_from(answer) == into.len()).then_some(());
            }
            Awaited::Nothing | Awaited::Data(_) => {}
            Awaited::End(callback) => {
                let word = outcome.map(|()| answer.pop().map_or(0, u64::from_le_bytes));
                events.push_back(Event::Ended(owner, callback, word));
            }
            Awaited::Flush(callback) => {
                let outcome = self.refused_there.take().map_or(Ok(0), Err);
                events.push_back(Event::Ended(owner, callback, outcome));
            }
        }
        Some(())
    }

    /// Gives up the operations of the owners that are `chosen`, and returns their callbacks, oldest
    /// first. Their buffers are not touched again.
    pub(super) fn abandon(&mut self, chosen: impl Fn(usize) -> bool) -> Vec<(usize, Callback)> {
        let mut dropped = Vec::new();
        for (owner, awaited) in self.awaited.iter_mut().filter(|(by, _)| chosen(*by)) {
            dropped.push((*owner, std::mem::replace(awaited, Awaited::Nothing)));
        }
        for (owner, job) in std::mem::take(&mut self.jobs) {
            if !chosen(owner) {
                self.jobs.push_back((owner, job));
                continue;
            }
            // The question may have stood for other owners' writes too.
            self.is_unconfirmed = true;
            dropped.extend(job.into_awaited().map(|awaited| (owner, awaited)));
        }
        (dropped.into_iter())
            .filter_map(|(owner, awaited)| Some((owner, awaited.into_callback()?)))
            .collect()
    }
}

impl Job {
    fn send_next(&self, network: &mut Transports, link: LinkId) -> bool {
        match *self {
            Self::Put(target, rest) => {
                let len = Target::LEN + rest.len().min(MAX_DATA);
                offer(network, link, PUT, len, |mut room| {
                    target.write(&mut room);
                    Target::LEN + room.copy_from(rest.take(MAX_DATA))
                })
            }
            Self::Get(target, rest) => offer(network, link, GET, Target::LEN + 4, |mut room| {
                target.write(&mut room);
                room.push((rest.len().min(MAX_DATA) as u32).to_le_bytes());
                Target::LEN + 4
            }),
            Self::Fetch(target, change, _) => {
                let fill = |room: SpanMut<'_>| change.write(target, room);
                offer(network, link, FETCH, Atomic::MESSAGE_LEN, fill)
            }
            Self::Confirm(_) => offer(network, link, CONFIRM, 0, |_| 0),
        }
    }
}

fn offer(
    network: &mut Transports,
    link: LinkId,
    kind: u8,
    len: usize,
    fill: impl FnOnce(SpanMut<'_>) -> usize,
) -> bool {
    network.send(link, kind, len, Urgency::MoreFollows, fill) != Sent::NoRoom
}
