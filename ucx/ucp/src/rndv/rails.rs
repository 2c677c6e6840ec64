//! Sending the data of a rendezvous over several devices at once.
//!
//! The first long message on a link opens its *rails*: further links to the same peer, which carry
//! nothing but stripes.

use rustc_hash::FxHashMap;
use ucx_ucs::Result;
use ucx_uct::{Address, Lane, LinkId};

use super::recv::{Fetch, FetchKey};
use super::{Rndv, RndvBody};
use crate::proto::select::Policy;
use crate::proto::{Io, Links, MALFORMED, Violation};

/// The `len` bytes before the offset `end` in the buffer of a fetch.
pub(crate) struct Stripe {
    pub(super) fetch: FetchKey,
    pub(super) end: usize,
    len: usize,
}

pub(super) struct Rails {
    policy: Policy,
    /// For each link that has looked for rails: itself and them, each with its device once it is up.
    lanes: FxHashMap<LinkId, Vec<(LinkId, Option<Lane>)>>,
    main_of: FxHashMap<LinkId, LinkId>,
}

impl Rails {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            policy,
            lanes: FxHashMap::default(),
            main_of: FxHashMap::default(),
        }
    }

    pub(super) fn of(&self, link: LinkId) -> Vec<LinkId> {
        let lanes = self.lanes.get(&link).into_iter().flatten();
        lanes
            .map(|&(rail, _)| rail)
            .filter(|&rail| rail != link)
            .collect()
    }

    /// The links that are up, among `link` and its rails, and their devices.
    fn up(&mut self, net: &mut dyn Links, link: LinkId) -> Vec<(LinkId, Lane)> {
        let Some(lanes) = self.lanes.get_mut(&link) else {
            return Vec::from_iter(net.lane(link).map(|lane| (link, lane)));
        };
        let describe = |(rail, lane): &mut (LinkId, Option<Lane>)| {
            if lane.is_none() {
                *lane = net.lane(*rail);
            }
            Some((*rail, lane.clone()?))
        };
        lanes.iter_mut().filter_map(describe).collect()
    }

    /// How many of `len` bytes each link should carry. `None` if there is only `link`.
    pub(super) fn plan(
        &mut self,
        net: &mut dyn Links,
        link: LinkId,
        peer: &Address,
        len: usize,
    ) -> Option<Vec<(LinkId, usize)>> {
        if self.policy.most_stripes(len) < 2 {
            return None;
        }
        if !self.lanes.contains_key(&link) {
            let rails = net.open_rails(link, peer, self.policy.most_stripes(usize::MAX) - 1)?;
            self.main_of.extend(rails.iter().map(|&rail| (rail, link)));
            self.lanes.insert(
                link,
                [link]
                    .into_iter()
                    .chain(rails)
                    .map(|it| (it, None))
                    .collect(),
            );
        }
        self.lanes.get(&link).filter(|lanes| lanes.len() > 1)?;
        let (links, speeds): (Vec<_>, Vec<_>) = self
            .up(net, link)
            .iter()
            .map(|(it, lane)| (*it, lane.bandwidth))
            .unzip();
        let shares = links.into_iter().zip(self.policy.share_out(len, &speeds));
        Some(shares.filter(|&(_, share)| share > 0).collect())
    }

    /// Ends the rails of a link that is down. If it was a rail that was up, returns its main link.
    pub(super) fn remove(&mut self, net: &mut dyn Links, link: LinkId) -> Option<LinkId> {
        self.of(link).into_iter().for_each(|rail| net.abort(rail));
        self.lanes.remove(&link);
        let main = self.main_of.remove(&link)?;
        let lanes = self.lanes.get_mut(&main)?;
        let (_, lane) = lanes.remove(lanes.iter().position(|&(rail, _)| rail == link)?);
        lane.map(|_| main)
    }
}

impl Rndv {
    /// The devices that are up, of `link` and its rails.
    pub(crate) fn lanes(&mut self, net: &mut dyn Links, link: LinkId) -> Vec<Lane> {
        self.rails
            .up(net, link)
            .into_iter()
            .map(|(_, lane)| lane)
            .collect()
    }

    pub(super) fn on_stripe(
        &self,
        (fetch, pass): (FetchKey, u64),
        offset: usize,
        len: usize,
    ) -> Result<RndvBody, Violation> {
        match self.fetches.get(fetch).and_then(Fetch::stripe_room) {
            None => Ok(RndvBody::Discard),
            Some(room) if pass != self.fetches.pass_of(fetch) || room.skip(offset).len() < len => {
                Err(MALFORMED)
            }
            Some(_) => Ok(RndvBody::Stripe(Stripe {
                fetch,
                end: offset.saturating_add(len),
                len,
            })),
        }
    }

    /// A stripe has arrived, or was cut short.
    pub(crate) fn end_stripe(&mut self, stripe: Stripe, ending: Result, io: &mut Io) {
        if let Some(fetch) = self.fetches.get_mut(stripe.fetch) {
            fetch.striped += stripe.len;
            if ending.is_err() || fetch.striped >= fetch.rts.len {
                self.fetches.end(stripe.fetch, ending, io);
            }
        }
    }
}
