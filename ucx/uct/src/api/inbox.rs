//! Takes what a poll finds. The network is borrowed meanwhile, so answers are only queued.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::status::status_of;
use ucx_ucs::{Error, Result};

use super::conversation::Conversation;
use super::interface::Event;
use super::memory::{self, Region, Rights};
use super::parcel::{Framing, Parcel};
use super::wire::*;
use crate::{LinkId, LinkMap, Loss, LossLog, Receiver, WorkerId};

pub(super) struct Inbox {
    framing: Framing,
    pub(super) events: VecDeque<Event>,
    pub(super) conversations: LinkMap<Conversation>,
    /// The links that have something to send.
    pub(super) busy: Vec<LinkId>,
    /// The links that cannot go on, because a message of theirs is lost.
    pub(super) broken: Vec<LinkId>,
    losses: LossLog,
}

impl Inbox {
    pub(super) fn new(framing: Framing) -> Self {
        Self {
            framing,
            events: VecDeque::new(),
            conversations: LinkMap::default(),
            busy: Vec::new(),
            broken: Vec::new(),
            losses: LossLog::default(),
        }
    }

    pub(super) fn meet(&mut self, link: LinkId) {
        if self.conversations.get(link).is_none() {
            self.conversations.insert(link, Conversation::default());
        }
    }

    pub(super) fn mark_busy(&mut self, link: LinkId) {
        if !self.busy.contains(&link) {
            self.busy.push(link);
        }
    }

    #[cold]
    fn give_up(&mut self, link: LinkId, why: &str) {
        if !self.broken.contains(&link) {
            tracing::error!("dropping the connection to a peer, because {why}");
            self.broken.push(link);
        }
    }

    /// Handles anything but an active message. Nothing if it breaks the protocol.
    #[inline(never)]
    fn serve(&mut self, link: LinkId, kind: u8, data: Span<'_>) -> Option<()> {
        self.meet(link);
        let conversation = self.conversations.get_mut(link)?;
        let is_question = matches!(kind, GET | FETCH | CONFIRM);
        let mut answer = if is_question { vec![0] } else { Vec::new() };
        let outcome = match kind {
            PROBE => return Some(()),
            ANSWER => return conversation.hear(data, &mut self.events),
            CONFIRM => conversation.refused_here.take().map_or(Ok(()), Err),
            _ => carry_out(kind, data, &mut answer)?.inspect_err(|&error| {
                if kind != FETCH {
                    conversation.refused_here.get_or_insert(error);
                }
            }),
        };
        if is_question {
            (conversation.answers.len() < WINDOW).then_some(())?;
            answer[0] = status_of(outcome) as u8;
            conversation.answers.push_back(answer);
            self.mark_busy(link);
        }
        Some(())
    }
}

/// Does what a peer asks, and appends any data for it to `answer`.
fn carry_out(kind: u8, mut data: Span<'_>, answer: &mut Vec<u8>) -> Option<Result> {
    let target = Target::read(&mut data)?;
    Some(match kind {
        PUT => Region::serve(target, data.len(), Rights::PUT, |window| {
            window.copy_from(data);
            Ok(())
        }),
        GET => {
            let len = Some(u32::from_le_bytes(data.pop()?) as usize).filter(|&len| len <= MAX_DATA);
            Region::serve(target, len?, Rights::GET, |window| {
                window.append_to(answer);
                Ok(())
            })
        }
        POST | FETCH => {
            let change = Atomic::read(&mut data)?;
            Region::serve(target, change.width, Rights::ATOMIC, |word| {
                let old = memory::apply(word, change)?;
                if kind == FETCH {
                    answer.extend(old.to_le_bytes());
                }
                Ok(())
            })
        }
        _ => return None,
    })
}

impl crate::CmReceiver for Inbox {}

impl Receiver for Inbox {
    #[inline]
    fn on_message(&mut self, link: LinkId, kind: u8, data: Span<'_>) {
        if self.broken.contains(&link) {
            return;
        }
        if kind < MESSAGE_IDS {
            match Parcel::copy_of(data, self.framing) {
                Ok(parcel) => self.events.push_back(Event::Message(kind, parcel)),
                Err(_) => self.give_up(link, "there is no memory for its message"),
            }
        } else if self.serve(link, kind, data).is_none() {
            self.give_up(link, "it has sent a malformed message");
        }
    }

    fn on_bulk(&mut self, link: LinkId, _data: Span<'_>) {
        self.give_up(link, "it has sent bulk data");
    }

    fn bulk_target(&mut self, _link: LinkId) -> Option<SpanMut<'_>> {
        None
    }

    fn on_bulk_placed(&mut self, _link: LinkId, _len: usize) {}

    fn on_read(&mut self, _link: LinkId, _token: u64, _succeeded: bool) {}

    fn on_loss(&mut self, link: LinkId, loss: Loss) {
        let is_needed = self.conversations.get(link).is_some_and(|conversation| {
            conversation.is_watched
                || conversation.is_full
                || conversation.is_unconfirmed
                || !conversation.jobs.is_empty()
                || !conversation.awaited.is_empty()
        });
        self.losses.record(loss, is_needed);
    }

    fn on_link_down(&mut self, link: LinkId, _lost: Option<WorkerId>, error: Error) {
        self.broken.retain(|&other| other != link);
        let Some(mut conversation) = self.conversations.remove(link) else {
            return;
        };
        // The endpoints fail first, so that a callback which sends again learns why.
        self.events.push_back(Event::Lost(link, error));
        for (owner, callback) in conversation.abandon(|_| true) {
            (self.events).push_back(Event::Ended(owner, callback, Err(error)));
        }
    }
}
