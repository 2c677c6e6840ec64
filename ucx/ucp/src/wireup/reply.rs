//! The endpoints that the library makes, so that the handler of an active message can reply.
//!
//! The application may keep such a handle for as long as it likes, and never says when it is done.
//! So once the partner is closed, the endpoint stays good, and serves the next partner of that peer.

use ucx_ucs::Result;
use ucx_uct::{LinkId, Transports, WorkerId};

use super::pairing::Pair;
use super::{Directory, Wireup};
use crate::proto::{EpId, EpKey};

impl Wireup {
    /// Gives `id`, which a message on `link` has named, an endpoint.
    pub(crate) fn add_for_replies(
        &mut self,
        transports: &mut Transports,
        id: EpId,
        link: LinkId,
        directory: &mut Directory,
    ) -> Result<EpKey> {
        let (peer, pair) = (
            WorkerId(id.worker),
            Pair::answering(transports.address().worker(), id),
        );
        let spares = self.spare.get_mut(&peer);
        let is_usable = |&key: &EpKey| {
            self.eps
                .get(key)
                .is_some_and(|ep| ep.is_for_replies && ep.path.is_some())
        };
        if let Some(key) =
            spares.and_then(|spares| std::iter::from_fn(|| spares.pop()).find(is_usable))
        {
            self.eps[key].pair = pair;
            directory.eps.insert(id, key);
            return Ok(key);
        }
        self.admit()?;
        let key = self.add(peer, pair, directory);
        self.eps[key].is_for_replies = true;
        self.bind(transports, key, link)
            .map(|_| key)
            .inspect_err(|_| drop(self.remove(key, directory)))
    }

    /// Its partner has been closed, or the application has closed it.
    pub(crate) fn release_for_replies(&mut self, key: EpKey, directory: &mut Directory) {
        let ep = self
            .eps
            .get(key)
            .filter(|ep| ep.is_for_replies && directory.ep(ep.pair.id) == Some(key));
        if let Some(ep) = ep {
            self.spare.entry(ep.peer).or_default().push(key);
            self.unregister(key, directory);
        }
    }
}
