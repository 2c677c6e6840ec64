//! Sending the data of a rendezvous over several devices at once.
//!
//! The first long message on a link opens its *rails*: further links to the same peer, which carry
//! nothing but stripes. Links are not ordered with each other, so a striped send ends only when
//! the receiver says that it has everything.

use std::hash::BuildHasher;

use ucx_ucs::Result;
use ucx_ucs::span::{Span, SpanMut};
use ucx_uct::{Lane, LinkId, LinkMap};

use super::inbox::{Destination, Fetch, FetchKey, Inbox, Purpose, Violation};
use super::outbox::{Done, Outgoing};
use super::rendezvous::{Awaited, Awaiting};
use super::{EndpointKey, Engine, ack, key_of};
use crate::datatype::Source;
use crate::wire::Header;

/// For each link that has looked for rails: itself and them, each with its device once it is up.
pub(super) type Rails = LinkMap<Vec<(LinkId, Option<Lane>)>>;

impl Fetch {
    /// The buffer, if stripes can land anywhere in it.
    pub(super) fn stripe_room(&self) -> Option<SpanMut<'static>> {
        let Purpose::Offer {
            offer,
            is_reading: false,
            ..
        } = self.purpose
        else {
            return None;
        };
        Some(self.receive.sink.borrowed()?.take(offer.len)).filter(|room| room.len() == offer.len)
    }
}

impl Inbox {
    /// What a stripe for this fetch has to show, since it comes on a link that could be anyone's.
    /// It is 0 if the data has to come in one piece.
    pub(super) fn pass_of(&self, key: FetchKey) -> u64 {
        match self.fetches.get(key).and_then(Fetch::stripe_room) {
            Some(_) => self.pass_maker.hash_one(key) | 1,
            None => 0,
        }
    }

    pub(super) fn on_stripe(
        &mut self,
        link: LinkId,
        (fetch, pass): (u64, u64),
        (offset, len): (usize, usize),
        first: Span<'_>,
    ) -> Result<(), Violation> {
        let key = key_of(fetch);
        let destination = match self.fetches.get(key).and_then(Fetch::stripe_room) {
            None => Destination::Discard,
            Some(room) if pass != self.pass_of(key) || room.skip(offset).len() < len => {
                return Err(Violation);
            }
            Some(_) => Destination::Stripe {
                fetch: key,
                end: offset.saturating_add(len),
                len,
            },
        };
        self.start_body(link, destination, len, first)
    }

    /// A stripe of `len` bytes has arrived, or was cut short.
    pub(super) fn end_stripe(&mut self, key: FetchKey, len: usize, ending: Result) {
        let Some(Fetch {
            link,
            purpose: Purpose::Offer { offer, striped, .. },
            ..
        }) = self.fetches.get_mut(key)
        else {
            return;
        };
        *striped += len;
        if ending.is_ok() && *striped < offer.len {
            return;
        }
        let (link, answer) = (*link, ack(offer.send, ending, 0));
        self.reply(link, answer);
        if let Some(fetch) = self.fetches.remove(key) {
            fetch.receive.end(ending, &mut self.events);
        }
    }
}

impl Engine {
    /// The links that are up, among `link` and its rails, and their devices.
    pub(super) fn lanes_of(&mut self, link: LinkId) -> Vec<(LinkId, Lane)> {
        let Some(rails) = self.rails.get_mut(link) else {
            return Vec::from_iter(self.network.lane(link).map(|lane| (link, lane)));
        };
        let describe = |(rail, lane): &mut (LinkId, Option<Lane>)| {
            if lane.is_none() {
                *lane = self.network.lane(*rail);
            }
            Some((*rail, lane.clone()?))
        };
        rails.iter_mut().filter_map(describe).collect()
    }

    pub(super) fn rails_of(&self, link: LinkId) -> Vec<LinkId> {
        let rails = self.rails.get(link).into_iter().flatten();
        rails
            .map(|&(rail, _)| rail)
            .filter(|&rail| rail != link)
            .collect()
    }

    /// How many of `len` bytes each link should carry. Nothing if `link` should carry them all.
    fn plan_stripes(
        &mut self,
        link: LinkId,
        owner: EndpointKey,
        len: usize,
    ) -> Option<Vec<(LinkId, usize)>> {
        if self.policy.most_stripes(len) < 2 {
            return None;
        }
        if self.rails.get(link).is_none() {
            let peer = self.endpoints.states.get(owner)?.address.as_ref()?;
            let rails =
                self.network
                    .open_rails(link, peer, self.policy.most_stripes(usize::MAX) - 1)?;
            let all = [link].into_iter().chain(rails).map(|rail| (rail, None));
            self.rails.insert(link, all.collect());
        }
        self.rails.get(link).filter(|rails| rails.len() > 1)?;
        self.announce_protocols(owner);
        let lanes = self.lanes_of(link);
        let speeds: Vec<_> = lanes.iter().map(|(_, lane)| lane.bandwidth).collect();
        let shares = lanes
            .iter()
            .map(|&(rail, _)| rail)
            .zip(self.policy.share_out(len, &speeds));
        let plan: Vec<_> = shares.filter(|&(_, share)| share > 0).collect();
        plan.iter().any(|&(rail, _)| rail != link).then_some(plan)
    }

    /// Answers a pull with stripes. Nothing, and no change, if the data should go in one piece.
    pub(super) fn send_in_stripes(
        &mut self,
        link: LinkId,
        send: u64,
        fetch: u64,
        pass: u64,
    ) -> Option<()> {
        let awaiting = self
            .awaiting
            .get(key_of(send))
            .filter(|awaiting| awaiting.link == link)?;
        let Awaited::Taker {
            source,
            exposed: None,
        } = &awaiting.what
        else {
            return None;
        };
        let (owner, data) = (awaiting.owner, source.borrowed()?);
        let plan = self.plan_stripes(link, owner, data.len())?;
        let done = std::mem::take(&mut self.awaiting[key_of(send)].done);
        let group = self.start_group(done);
        let awaiting = &mut self.awaiting[key_of(send)];
        (awaiting.what, awaiting.done) = (Awaited::Stripes { fetch }, Done::Group(group));
        let mut offset = 0;
        for (rail, len) in plan {
            let header = Header::Stripe {
                fetch,
                pass,
                offset,
                len,
            };
            let (stripe, share) = (
                Source::contiguous(data.skip(offset).take(len)),
                self.add_share(group),
            );
            self.send(rail, Outgoing::new(header, stripe, owner, share));
            offset += len;
        }
        Some(())
    }

    /// Ends the rails of a link that is down. If it was a rail, withdraws what may have been on it.
    pub(super) fn drop_rails(&mut self, link: LinkId) {
        for rail in self.rails_of(link) {
            self.network.abort(rail);
        }
        if self.rails.remove(link).is_some() {
            return;
        }
        let serves = |rails: &Vec<(LinkId, _)>| rails.iter().any(|&(rail, _)| rail == link);
        let Some(main) = self
            .rails
            .iter()
            .find(|(_, rails)| serves(rails))
            .map(|(main, _)| main)
        else {
            return;
        };
        let rails = self.rails.get_mut(main).into_iter();
        let was_up = rails
            .flat_map(|rails| {
                let at = rails.iter().position(|&(rail, _)| rail == link)?;
                rails.remove(at).1
            })
            .count()
            > 0;
        // The receiver may have everything already. If not, it answers these with an error.
        let at_risk: Vec<_> = self
            .awaiting
            .values()
            .filter_map(|awaiting| match awaiting {
                Awaiting {
                    link,
                    what: Awaited::Stripes { fetch },
                    ..
                } if was_up && *link == main => Some(*fetch),
                _ => None,
            })
            .collect();
        for fetch in at_risk {
            self.send(main, Outgoing::withdrawal(fetch));
        }
    }
}
