//! Which endpoint of the peer's belongs to which of ours. Streams and replies need to know.
//!
//! The nth endpoint that one worker makes from another's address pairs with the nth that the other
//! makes from its address, whenever that is. A client draws a random number for itself and its
//! server.

#![forbid(unsafe_code)]

use rustc_hash::FxHashMap;
use slotmap::Key;
use ucx_uct::WorkerId;

use super::EndpointKey;
use super::stream::Stream;
use crate::wire::Party;

/// The two names of an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pair {
    /// What messages for it say.
    pub(super) name: Party,
    /// What its messages say.
    pub(super) partner: Party,
}

impl Pair {
    pub(super) fn of_client(pairing: u64) -> Self {
        Self::numbered(WorkerId::UNKNOWN, pairing & !1, pairing | 1)
    }

    pub(super) fn of_server(pairing: u64) -> Self {
        Self::numbered(WorkerId::UNKNOWN, pairing | 1, pairing & !1)
    }

    fn numbered(WorkerId(worker): WorkerId, own: u64, other: u64) -> Self {
        let [name, partner] = [own, other].map(|number| Party { worker, number });
        Self { name, partner }
    }

    /// The pair of the endpoint that `own` has, or would make, for messages that say `name`.
    pub(super) fn answering(own: WorkerId, name: Party) -> Self {
        Self {
            name,
            partner: Party {
                worker: own.0,
                ..name
            },
        }
    }
}

/// What a name stands for. A stream can start before its endpoint is made.
#[derive(Default)]
pub(super) struct Entry {
    pub(super) endpoint: EndpointKey,
    pub(super) stream: Option<Box<Stream>>,
}

#[derive(Default)]
pub(super) struct Directory {
    pub(super) entries: FxHashMap<Party, Entry>,
    /// How many endpoints were made from each worker's address.
    made: FxHashMap<WorkerId, u64>,
    /// The other half of the last pair within this worker, until it is made.
    twin: Option<Pair>,
}

impl Directory {
    /// Names the next endpoint from `own` to `peer`.
    pub(super) fn next_pair(
        &mut self,
        own: WorkerId,
        peer: WorkerId,
        avoids_loopback: bool,
    ) -> Pair {
        let has_twin = avoids_loopback && own == peer;
        if let Some(twin) = self.twin.take_if(|_| has_twin) {
            return twin;
        }
        let made = self.made.entry(peer).or_default();
        let number = *made;
        *made += 1 + u64::from(has_twin);
        if !has_twin {
            return Pair::answering(
                own,
                Party {
                    worker: peer.0,
                    number,
                },
            );
        }
        let twin = *self.twin.insert(Pair::numbered(own, number + 1, number));
        self.entries.entry(twin.name).or_default();
        Pair::numbered(own, number, number + 1)
    }

    /// Nothing if the endpoint of that name has been closed.
    pub(super) fn entry(&mut self, name: Party) -> Option<&mut Entry> {
        use std::collections::hash_map::Entry::{Occupied, Vacant};
        match self.entries.entry(name) {
            Occupied(entry) => Some(entry.into_mut()),
            Vacant(entry) => {
                let peer = WorkerId(name.worker);
                let is_to_come = peer != WorkerId::UNKNOWN
                    && name.number >= self.made.get(&peer).copied().unwrap_or(0);
                is_to_come.then(|| entry.insert(Entry::default()))
            }
        }
    }

    pub(super) fn endpoint(&self, name: Party) -> Option<EndpointKey> {
        Some(self.entries.get(&name)?.endpoint).filter(|key| !key.is_null())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: WorkerId = WorkerId(1);
    const B: WorkerId = WorkerId(2);

    fn are_paired(one: Pair, other: Pair) -> bool {
        one.name == other.partner && one.partner == other.name
    }

    #[test]
    fn endpoints_pair_in_the_order_of_their_making() {
        let (mut at_a, mut at_b) = (Directory::default(), Directory::default());
        let from_a = [(); 2].map(|()| at_a.next_pair(A, B, false));
        let from_b = [(); 2].map(|()| at_b.next_pair(B, A, true));
        assert!(are_paired(from_a[0], from_b[0]) && are_paired(from_a[1], from_b[1]));
        assert!(!are_paired(from_a[0], from_b[1]));
        assert!(are_paired(Pair::of_client(7), Pair::of_server(7)));
    }

    #[test]
    fn within_a_worker_an_endpoint_is_its_own_partner_unless_it_asks_for_the_next() {
        let mut directory = Directory::default();
        let [first, plain, second] =
            [true, false, true].map(|avoids| directory.next_pair(A, A, avoids));
        assert!(are_paired(plain, plain) && are_paired(first, second));
        assert!(!are_paired(first, first) && plain.name != second.name);
    }

    #[test]
    fn data_is_kept_only_for_an_endpoint_that_may_still_come() {
        let mut directory = Directory::default();
        let closed = directory.next_pair(A, B, false).name;
        assert!(directory.entry(closed).is_none());
        assert!(
            directory
                .entry(Party {
                    number: 1,
                    ..closed
                })
                .is_some()
        );
        assert!(directory.entry(Pair::of_client(8).name).is_none());
    }
}
