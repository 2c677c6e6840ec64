//! Rendezvous: the data stays with its sender until the receiver has a place for it.
//!
//! The receiver reads it directly where the link can, and acknowledges. Otherwise, or if that
//! fails, it pulls: the sender then sends the data as a body.

use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, RemoteBuffer};

use super::borrowing::invitation;
use super::gpu_direct::{count_read, publish, room_for_adapter};
use super::inbox::{Fetch, FetchKey, Inbox, Purpose, Receive};
use super::outbox::{Done, Outgoing};
use super::{EndpointKey, Engine, Step, ack, id_of, key_of};
use crate::datatype::Source;
use crate::request::Completion;
use crate::wire::{Header, Offer, Party};

slotmap::new_key_type! {
    pub(super) struct SendKey;
}

pub(super) enum Awaited {
    /// A receive for a message that has been sent whole.
    Match,
    /// A receive for data that is still here.
    Taker {
        source: Source,
        exposed: Option<RemoteBuffer>,
    },
    /// The peer's word that it wants more of this stream.
    Reader(Party),
    /// The peer's word that it has all the stripes for this fetch.
    Stripes { fetch: u64 },
    /// The peer's word that it has carried out this many writes.
    Flush { writes: u64 },
}

/// An operation that waits for a word from its peer.
pub(super) struct Awaiting {
    pub(super) link: LinkId,
    pub(super) owner: EndpointKey,
    pub(super) done: Done,
    pub(super) what: Awaited,
}

impl Inbox {
    pub(super) fn accept_offer(&mut self, link: LinkId, offer: Offer, receive: Receive) {
        let key = self.fetches.insert(Fetch {
            link,
            receive,
            purpose: Purpose::Offer {
                offer,
                is_reading: false,
                striped: 0,
            },
        });
        self.steps.push_back((link, Step::Fetch(key)));
    }

    pub(super) fn pull(&self, offer: Offer, key: FetchKey) -> Header {
        Header::Pull {
            send: offer.send,
            fetch: id_of(key),
            pass: self.pass_of(key),
        }
    }

    pub(super) fn on_offer_read(&mut self, link: LinkId, key: FetchKey, succeeded: bool) {
        let Some(Fetch {
            purpose: Purpose::Offer {
                offer, is_reading, ..
            },
            ..
        }) = self.fetches.get_mut(key)
        else {
            return;
        };
        let (was_reading, offer) = (std::mem::take(is_reading), *offer);
        if !succeeded {
            return self.reply(link, self.pull(offer, key));
        }
        let Some(Fetch { mut receive, .. }) = self.fetches.remove(key) else {
            return;
        };
        let read = offer.len.min(receive.sink.room());
        self.reply(link, ack(offer.send, Ok(()), read));
        let published = match was_reading && receive.sink.on_gpu().is_some() {
            true => publish(&mut receive.sink, read),
            false => Ok(()),
        };
        receive.end(
            if read == offer.len || published.is_err() {
                published
            } else {
                Err(Error::MessageTruncated)
            },
            &mut self.events,
        );
    }
}

impl Engine {
    /// Keeps `source` until the peer takes it. The caller sends the offer.
    pub(super) fn make_offer(
        &mut self,
        link: LinkId,
        owner: EndpointKey,
        mut source: Source,
        completion: Completion,
    ) -> Offer {
        let len = source.remaining();
        let exposed = match source.borrowed() {
            Some(buffer) => self.network.expose(link, buffer),
            None => self.expose_on_gpu(link, owner, &mut source),
        };
        let RemoteBuffer {
            location,
            key: buffer_key,
        } = exposed.unwrap_or_else(|| invitation(&mut source));
        let key = self.awaiting.insert(Awaiting {
            link,
            owner,
            done: Done::Request(completion),
            what: Awaited::Taker { source, exposed },
        });
        Offer {
            send: id_of(key),
            len,
            is_exposed: exposed.is_some().into(),
            location,
            key: buffer_key,
        }
    }

    pub(super) fn fetch_offer(&mut self, link: LinkId, key: FetchKey) {
        if self.inbox.regions.gpus().is_some() && self.copy_within_worker(link, key).is_some() {
            return;
        }
        let Some(Fetch {
            receive,
            purpose: Purpose::Offer {
                offer, is_reading, ..
            },
            ..
        }) = self.inbox.fetches.get_mut(key)
        else {
            return;
        };
        if offer.len.min(receive.sink.room()) == 0 {
            return self.inbox.on_offer_read(link, key, true);
        }
        let room = (offer.is_exposed != 0).then(|| {
            let on_host = receive.sink.borrowed();
            on_host.or_else(|| room_for_adapter(&self.network, link, &mut receive.sink, offer.len))
        });
        if let Some(buffer) = room.flatten() {
            let from = RemoteBuffer {
                location: offer.location,
                key: offer.key,
            };
            *is_reading = self
                .network
                .read(link, buffer.take(offer.len), from, id_of(key));
            if *is_reading {
                return;
            }
        }
        let offer = *offer;
        let borrow = self.inbox.borrow(offer, key);
        let pull = borrow.unwrap_or_else(|| self.inbox.pull(offer, key));
        if self.network.describe(link).is_some() {
            self.send(link, Outgoing::control(pull));
        } else if let Some(fetch) = self.inbox.fetches.remove(key) {
            // The offer has outlived its sender.
            fetch
                .receive
                .end(Err(Error::ConnectionReset), &mut self.inbox.events);
        }
    }

    /// Takes out the operation that `link` names, unless it is gone.
    pub(super) fn take_awaiting(
        &mut self,
        link: LinkId,
        id: u64,
        is_expected: impl Fn(&Awaited) -> bool,
    ) -> Option<Awaiting> {
        let awaiting = self.awaiting.get(key_of(id))?;
        (awaiting.link == link && is_expected(&awaiting.what))
            .then(|| self.awaiting.remove(key_of(id)))
            .flatten()
    }

    pub(super) fn on_ack(&mut self, link: LinkId, send: u64, result: Result, read: usize) {
        let Some(Awaiting { done, what, .. }) = self.take_awaiting(link, send, |_| true) else {
            return;
        };
        match what {
            Awaited::Taker {
                mut source,
                exposed: Some(buffer),
            } => {
                let read = read.min(source.remaining());
                self.network.release(link, buffer, read);
                if source.borrowed().is_none() {
                    count_read(&mut source, read);
                }
            }
            Awaited::Taker { source, .. } => drop(source),
            Awaited::Flush { writes } => self.on_flushed(link, writes, result),
            Awaited::Match | Awaited::Reader(_) | Awaited::Stripes { .. } => {}
        }
        self.finish(done, result);
    }

    pub(super) fn on_pull(&mut self, link: LinkId, send: u64, fetch: u64, pass: u64) {
        if pass != 0 && self.send_in_stripes(link, send, fetch, pass).is_some() {
            return;
        }
        let outgoing =
            match self.take_awaiting(link, send, |what| matches!(what, Awaited::Taker { .. })) {
                Some(Awaiting {
                    owner,
                    done,
                    what: Awaited::Taker { source, exposed },
                    ..
                }) => {
                    if let Some(buffer) = exposed {
                        self.network.release(link, buffer, 0);
                    }
                    Outgoing::new(
                        Header::Data {
                            fetch,
                            len: source.remaining(),
                        },
                        source,
                        owner,
                        done,
                    )
                }
                _ => Outgoing::withdrawal(fetch),
            };
        self.send(link, outgoing);
    }

    /// Ends every waiting operation that `is_affected`, and returns how many those were.
    pub(super) fn end_awaiting(
        &mut self,
        result: Result,
        is_affected: impl Fn(&Awaiting) -> bool,
    ) -> usize {
        let keys: Vec<_> = self
            .awaiting
            .iter()
            .filter(|(_, awaiting)| is_affected(awaiting))
            .map(|(key, _)| key)
            .collect();
        for &key in &keys {
            let Some(Awaiting {
                link, done, what, ..
            }) = self.awaiting.remove(key)
            else {
                continue;
            };
            match what {
                Awaited::Taker {
                    exposed: Some(buffer),
                    ..
                } => self.network.revoke(link, buffer),
                Awaited::Stripes { fetch } => self.send(link, Outgoing::withdrawal(fetch)),
                _ => {}
            }
            drop(what);
            self.finish(done, result);
        }
        keys.len()
    }
}

impl Outgoing {
    /// Tells a receiver that the data it pulled was taken back, by a forced close.
    pub(super) fn withdrawal(fetch: u64) -> Self {
        Self::control(Header::Refuse {
            fetch,
            status: Error::ConnectionReset.code(),
        })
    }
}
