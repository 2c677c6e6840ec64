//! The rendezvous of data that a driver copies in one step: from one process's GPU to another's, or
//! within a worker.
//!
//! The receiver borrows the sender's memory, copies, and returns it. The sender then says that the
//! data was intact, since a forced close may have given the buffer back to its owner meanwhile.

use ucx_ucs::span::{HeapBytes, Span};
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, RemoteBuffer, ResourceKind};

use super::inbox::{Fetch, FetchKey, Inbox, Purpose, Violation};
use super::outbox::{Done, Outgoing};
use super::rendezvous::{Awaited, Awaiting};
use super::{EndpointKey, Engine, ack, id_of, key_of};
use crate::datatype::Source;
use crate::gpu::{Shared, Site, Way};
use crate::wire::{Header, Offer};

/// Each has a stream of its own. Any further one is waited for at once.
const MOST_COPIES: usize = 8;

/// What an offer that is not exposed says in place of a location and a key.
pub(super) fn invitation(source: &mut Source) -> RemoteBuffer {
    let realm = source.extent().and_then(|(_, site)| site?.lending_realm());
    let (memory_type, key) = realm.unwrap_or_default();
    let location = memory_type.into();
    RemoteBuffer { location, key }
}

impl Inbox {
    /// The question for an offer whose data this receive could copy from the sender's GPU.
    pub(super) fn borrow(&mut self, offer: Offer, key: FetchKey) -> Option<Header> {
        let (memory_type, host) = self
            .fetches
            .get_mut(key)?
            .receive
            .sink
            .extent()?
            .1?
            .realm()?;
        let is_invited =
            (offer.is_exposed, offer.location, offer.key) == (0, memory_type.into(), host);
        is_invited.then(|| Header::Borrow {
            send: offer.send,
            fetch: id_of(key),
        })
    }

    pub(super) fn on_lend(
        &mut self,
        link: LinkId,
        fetch: u64,
        mut data: Span<'_>,
    ) -> Result<(), Violation> {
        let (shared, key) = (Shared::unpack(&mut data).ok_or(Violation)?, key_of(fetch));
        let Some(Fetch {
            receive,
            purpose: Purpose::Offer {
                offer, is_reading, ..
            },
            ..
        }) = self.fetches.get_mut(key).filter(|it| it.link == link)
        else {
            return Ok(());
        };
        let (room, offer) = (receive.sink.on_gpu().ok_or(Violation)?, *offer);
        if *is_reading {
            return Err(Violation);
        }
        match room.start_direct_copy(&shared, offer.len) {
            None => self.reply(link, self.pull(offer, key)),
            Some(Ok(())) if self.copies.len() < MOST_COPIES => {
                *is_reading = true;
                self.copies.push(key);
            }
            Some(started) => self.end_copy(key, started),
        }
        Ok(())
    }

    /// Waits for a direct copy if need be, and returns the sender's memory.
    fn end_copy(&mut self, key: FetchKey, so_far: Result) {
        let Some(Fetch {
            link,
            receive,
            purpose: Purpose::Offer {
                offer, is_reading, ..
            },
        }) = self.fetches.get_mut(key)
        else {
            return;
        };
        *is_reading = false;
        let (link, send, fetch) = (*link, offer.send, id_of(key));
        let settled = receive.sink.on_gpu().map_or(Ok(()), |room| room.settle());
        match so_far.and(settled) {
            Ok(()) => self.reply(link, Header::Return { send, fetch }),
            Err(error) => self.fail_offer(key, error),
        }
    }

    fn fail_offer(&mut self, key: FetchKey, error: Error) {
        let Some(fetch) = self.fetches.remove(key) else {
            return;
        };
        if let Purpose::Offer { offer, .. } = fetch.purpose {
            self.reply(fetch.link, ack(offer.send, Err(error), 0));
        }
        fetch.receive.end(Err(error), &mut self.events);
    }

    pub(super) fn on_intact(&mut self, link: LinkId, fetch: u64) {
        let Some(Fetch {
            receive, purpose, ..
        }) = self.take_fetch(link, fetch)
        else {
            return;
        };
        let result = match purpose {
            Purpose::Offer { offer, .. } if offer.len <= receive.sink.room() => Ok(()),
            Purpose::Offer { .. } => Err(Error::MessageTruncated),
            Purpose::Remote(_) => Err(Error::Io),
        };
        receive.end(result, &mut self.events);
    }
}

impl Engine {
    /// Ends the direct copies that are done, and returns how many those were.
    #[cold]
    pub(super) fn poll_copies(&mut self) -> usize {
        let mut ended = 0;
        for key in std::mem::take(&mut self.inbox.copies) {
            let fetch = self.inbox.fetches.get_mut(key);
            match fetch.and_then(|fetch| Some(fetch.receive.sink.on_gpu()?.is_idle())) {
                Some(Ok(false)) => self.inbox.copies.push(key),
                Some(outcome) => {
                    self.inbox.end_copy(key, outcome.map(drop));
                    ended += 1;
                }
                None => {}
            }
        }
        self.take_steps();
        ended
    }

    pub(super) fn on_borrow(&mut self, link: LinkId, send: u64, fetch: u64) {
        let mut describe = || {
            let awaiting = self.awaiting.get_mut(key_of(send));
            let Awaited::Taker { source, .. } = &mut awaiting.filter(|it| it.link == link)?.what
            else {
                return None;
            };
            let (bytes, site) = source.extent()?;
            HeapBytes::copy_of(site?.share(bytes)?.pack()[..].into()).ok()
        };
        let Some(description) = describe().map(Source::owned) else {
            return self.on_pull(link, send, fetch, 0);
        };
        let (header, nobody) = (Header::Lend { fetch }, EndpointKey::default());
        self.send(
            link,
            Outgoing::new(header, description, nobody, Done::Nobody),
        );
    }

    pub(super) fn on_return(&mut self, link: LinkId, send: u64, fetch: u64) {
        let is_lent = |what: &Awaited| matches!(what, Awaited::Taker { exposed: None, .. });
        let answer = match self.take_awaiting(link, send, is_lent) {
            Some(Awaiting {
                owner,
                done,
                what: Awaited::Taker { mut source, .. },
                ..
            }) => {
                if let Some((bytes, Some(site))) = source.extent() {
                    site.count(Way::IpcOut, bytes.len());
                }
                Outgoing::new(Header::Intact { fetch }, Source::EMPTY, owner, done)
            }
            _ => Outgoing::withdrawal(fetch),
        };
        self.send(link, answer);
    }

    /// Serves an offer that this very worker has made, if a GPU has either buffer. Nothing if not.
    #[cold]
    pub(super) fn copy_within_worker(&mut self, link: LinkId, key: FetchKey) -> Option<()> {
        let is_own = |link| {
            let route = self.network.describe(link);
            route.is_some_and(|(_, route)| route.kind == ResourceKind::Loopback)
        };
        let fetch = self.inbox.fetches.get_mut(key).filter(|_| is_own(link))?;
        let Purpose::Offer { offer, .. } = fetch.purpose else {
            return None;
        };
        let awaiting = self.awaiting.get_mut(key_of(offer.send));
        let Awaited::Taker { source, .. } = &mut awaiting.filter(|it| is_own(it.link))?.what else {
            return None;
        };
        let ((from, sender), (to, receiver)) = (source.extent()?, fetch.receive.sink.extent()?);
        let (site, way): (&Site, _) = match receiver {
            Some(site) => (site.reaches(sender).then_some(site)?, Way::CopyIn),
            None => (sender?, Way::CopyOut),
        };
        match site.copy(way, to, from) {
            Ok(()) => self.inbox.on_offer_read(link, key, true),
            Err(error) => self.inbox.fail_offer(key, error),
        }
        Some(())
    }
}
