//! Slowing a sender whose receiver progresses, but does not take the data.
//!
//! Past a limit, the receiver asks the peers that go on sending to hold back, until half of it is
//! taken. Their tagged messages then go by rendezvous, so those that are awaited still get through.
//! The writes to a stream still leave, but do not complete.

use std::sync::Once;

use ucx_ucs::memory::has_headroom;
use ucx_uct::LinkId;

use super::inbox::Inbox;
use super::outbox::Done;
use super::rendezvous::{Awaited, Awaiting};
use super::{EndpointKey, Engine};
use crate::wire::{Header, Party};

/// About what it takes to keep a message, besides its bytes.
const OVERHEAD: usize = 64;

/// From this many bytes on, growth is checked against the memory that is left.
const FIRST_PROBE: usize = 1 << 20;

/// Room for what is on its way when senders are told to hold back.
const RESERVE: usize = 64 << 20;

const NO_MEMORY: &str = "there is no memory for a peer's unexpected messages; check `ulimit -v`";

/// The tagged data that waits for receives.
pub(super) struct Backlog {
    bytes: usize,
    /// The same limit applies to each stream.
    pub(super) limit: usize,
    /// That, or less while memory is short.
    allowance: usize,
    next_probe: usize,
    /// The lower of the last two.
    unwatched: usize,
    /// With the bytes that each has added since it was told.
    throttled: Vec<(LinkId, usize)>,
}

impl Backlog {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            bytes: 0,
            limit,
            allowance: limit,
            next_probe: FIRST_PROBE,
            unwatched: limit.min(FIRST_PROBE),
            throttled: Vec::new(),
        }
    }

    fn is_flooded_by(&self, link: LinkId) -> bool {
        floods(link, &self.throttled, self.bytes)
    }
}

/// Whether a good part of `bytes` has come from links after they were told to hold back, and `link`
/// has had its share in that.
fn floods<Link: PartialEq>(link: Link, throttled: &[(Link, usize)], bytes: usize) -> bool {
    let added = throttled.iter().map(|&(_, since)| since);
    let total = added.fold(0, usize::saturating_add);
    let has_its_share =
        |(other, since): &(Link, usize)| *other == link && *since >= total / (2 * throttled.len());
    total > bytes / 8 && throttled.iter().any(has_its_share)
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
        let cost = len.saturating_add(OVERHEAD);
        self.backlog.bytes = self.backlog.bytes.saturating_add(cost);
        if self.backlog.bytes > self.backlog.unwatched {
            self.watch_backlog(link, cost);
        }
    }

    #[cold]
    fn watch_backlog(&mut self, link: LinkId, cost: usize) {
        if self.backlog.bytes > self.backlog.next_probe {
            self.probe_memory(link);
        }
        let backlog = &mut self.backlog;
        if backlog.bytes <= backlog.allowance {
            return;
        }
        match backlog.throttled.iter_mut().find(|(its, _)| *its == link) {
            Some((_, since)) => *since = since.saturating_add(cost),
            None => {
                tracing::info!(
                    "{} bytes wait for receives, so a peer's sends will too; see UCX_UNEXPECTED_LIMIT",
                    backlog.bytes
                );
                backlog.throttled.push((link, 0));
                self.reply(link, throttle(None, true));
            }
        }
    }

    /// Where memory is short, the senders are held back first. Only one that still outruns it
    /// loses its link.
    fn probe_memory(&mut self, link: LinkId) {
        let (bytes, backlog) = (self.backlog.bytes, &mut self.backlog);
        let wanted = bytes.saturating_mul(4).saturating_add(RESERVE);
        if bytes <= backlog.allowance && !has_headroom(wanted) {
            backlog.allowance = bytes - 1;
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "memory is short, so with {bytes} bytes unreceived, sends wait for their receives; check `ulimit -v`"
                );
            });
        }
        backlog.next_probe = bytes.saturating_add(bytes / 8);
        backlog.unwatched = backlog.next_probe.min(backlog.allowance);
        if backlog.is_flooded_by(link) && !has_headroom(bytes / 2) {
            self.reject(link, NO_MEMORY);
        }
    }

    /// Whether there is room for another early message. If not, its link is being closed.
    #[inline(always)]
    pub(super) fn may_keep(&mut self, link: LinkId) -> bool {
        (self.unexpected.full_at()).is_none_or(|count| self.may_grow(link, count))
    }

    /// A link that floods gives way while the queue can still double for the others.
    #[cold]
    fn may_grow(&mut self, link: LinkId, count: usize) -> bool {
        let margin = if self.backlog.is_flooded_by(link) {
            6
        } else {
            2
        };
        let fits = count < 1024 || has_headroom(count * OVERHEAD * margin);
        if !fits {
            self.reject(link, NO_MEMORY);
        }
        fits
    }

    #[inline(always)]
    pub(super) fn take_from_backlog(&mut self, len: usize) {
        let backlog = &mut self.backlog;
        backlog.bytes = backlog.bytes.saturating_sub(len).saturating_sub(OVERHEAD);
        if !backlog.throttled.is_empty() && backlog.bytes <= backlog.allowance / 2 {
            self.release_links();
        }
    }

    #[cold]
    fn release_links(&mut self) {
        let fresh = Backlog {
            bytes: self.backlog.bytes,
            ..Backlog::new(self.backlog.limit)
        };
        for (link, _) in std::mem::replace(&mut self.backlog, fresh).throttled {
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

#[cfg(test)]
mod tests {
    use super::floods;

    #[test]
    fn a_flood_counts_however_many_links_share_it() {
        for count in [1, 8, 100] {
            let mut throttled = Vec::from_iter((0..count).map(|link| (link, 6400 / count)));
            throttled.push((count, 1));
            assert!((0..count).all(|link| floods(link, &throttled, 12_800)));
            assert!(!floods(count, &throttled, 12_800), "a bystander");
            assert!(!floods(0, &throttled, 64_000), "a small part");
        }
    }
}
