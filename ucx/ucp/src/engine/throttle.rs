//! Slowing a sender whose receiver progresses, but does not take the data.
//!
//! Past a limit, the receiver asks the peers that go on sending to hold back, until half of it is
//! taken. Their tagged messages then go by rendezvous, so those that are awaited still get through.
//! The writes to a stream still leave, but do not complete.

use ucx_uct::LinkId;

use super::inbox::Inbox;
use super::outbox::Done;
use super::rendezvous::{Awaited, Awaiting};
use super::{EndpointKey, Engine};
use crate::table::has_headroom;
use crate::wire::{Header, Party};

/// About what it takes to keep a message, besides its bytes.
const OVERHEAD: usize = 64;

/// The tagged data that waits for receives.
pub(super) struct Backlog {
    bytes: usize,
    /// The same limit applies to each stream.
    pub(super) limit: usize,
    throttled: Vec<LinkId>,
}

impl Backlog {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            bytes: 0,
            limit,
            throttled: Vec::new(),
        }
    }
}

fn throttle(stream: Option<Party>, is_on: bool) -> Header {
    Header::Throttle {
        stream,
        is_on: is_on.into(),
    }
}

impl Inbox {
    #[inline(always)]
    pub(super) fn add_to_backlog(&mut self, link: LinkId, len: usize) {
        self.backlog.bytes = self
            .backlog
            .bytes
            .saturating_add(len)
            .saturating_add(OVERHEAD);
        if self.backlog.bytes > self.backlog.limit {
            self.throttle_link(link);
        }
    }

    /// Whether there is room for another early message. If not, its link is being closed.
    #[inline(always)]
    pub(super) fn may_keep(&mut self, link: LinkId) -> bool {
        (self.unexpected.full_at()).is_none_or(|count| self.may_keep_more(link, count))
    }

    /// Decides whether the room for `count` early messages may double. Where memory is short, the
    /// senders are held back first. Only one that still outruns it loses its link.
    #[cold]
    fn may_keep_more(&mut self, link: LinkId, count: usize) -> bool {
        // With the index, and what the less common kinds keep on the heap.
        let needed = count * 4 * OVERHEAD;
        if count < 1024 || has_headroom(16 * needed) {
            return true;
        }
        if self.backlog.limit > self.backlog.bytes {
            self.backlog.limit = self.backlog.bytes;
            tracing::warn!(
                "memory is short, so from {count} unexpected messages on, sends wait for their receives; check `ulimit -v`"
            );
        }
        let fits = has_headroom(needed);
        if !fits {
            let why = "there is no memory for a peer's unexpected messages; check `ulimit -v`";
            self.reject(link, why);
        }
        fits
    }

    #[cold]
    fn throttle_link(&mut self, link: LinkId) {
        if !self.backlog.throttled.contains(&link) {
            tracing::info!(
                "{} bytes wait for receives, so a peer's sends will too; see UCX_UNEXPECTED_LIMIT",
                self.backlog.bytes
            );
            self.backlog.throttled.push(link);
            self.reply(link, throttle(None, true));
        }
    }

    #[inline(always)]
    pub(super) fn take_from_backlog(&mut self, len: usize) {
        self.backlog.bytes = self
            .backlog
            .bytes
            .saturating_sub(len)
            .saturating_sub(OVERHEAD);
        if !self.backlog.throttled.is_empty() && self.backlog.bytes <= self.backlog.limit / 2 {
            self.release_links();
        }
    }

    #[cold]
    fn release_links(&mut self) {
        for link in std::mem::take(&mut self.backlog.throttled) {
            self.reply(link, throttle(None, false));
        }
    }

    #[cold]
    pub(super) fn throttle_stream(&mut self, link: LinkId, name: Party, is_on: bool) {
        self.reply(link, throttle(Some(name), is_on));
    }
}

impl Engine {
    #[cold]
    pub(super) fn on_throttle(&mut self, link: LinkId, stream: Option<Party>, is_on: bool) {
        let Some(channel) = self.outbox.channel(&self.network, link) else {
            return;
        };
        if stream.is_none() {
            channel.is_throttled = is_on;
        }
        let mut affected = Vec::new();
        for (key, state) in &mut self.endpoints.states {
            if state.path.is_some_and(|path| path.link == link)
                && stream.is_none_or(|name| name == state.pair.partner)
            {
                state.is_stream_throttled = if stream.is_some() {
                    is_on
                } else {
                    state.is_stream_throttled
                };
                affected.push(key);
            }
        }
        for key in affected {
            // The link was there a moment ago.
            let _ = self.bind(key, link);
        }
        if !is_on {
            self.end_awaiting(Ok(()), |awaiting| {
                awaiting.link == link
                    && matches!(awaiting.what, Awaited::Reader(name) if Some(name) == stream)
            });
        }
    }

    /// Makes `done` wait for the reader of the endpoint's stream too, and returns the write's share.
    #[cold]
    pub(super) fn wait_for_reader(
        &mut self,
        link: LinkId,
        owner: EndpointKey,
        name: Party,
        done: Done,
    ) -> Done {
        let group = self.start_group(done);
        self.awaiting.insert(Awaiting {
            link,
            owner,
            done: Done::Group(group),
            what: Awaited::Reader(name),
        });
        self.add_share(group)
    }
}
