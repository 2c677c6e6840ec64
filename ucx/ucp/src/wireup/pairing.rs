//! Which endpoint of the peer's belongs to which of ours. Streams and replies need to know.
//!
//! The nth endpoint that one worker makes from another's address pairs with the nth that the other
//! makes from its address, whenever that is. A client draws a random number for itself and its
//! server.

#![forbid(unsafe_code)]

use rustc_hash::FxHashMap;
use ucx_uct::WorkerId;

use crate::proto::{EpId, EpKey};

/// The two ids of an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pair {
    /// What messages for it say.
    pub(crate) id: EpId,
    /// What its messages say.
    pub(crate) partner: EpId,
}

impl Pair {
    pub(super) fn of_client(pairing: u64) -> Self {
        Self::numbered(WorkerId::UNKNOWN, pairing & !1, pairing | 1)
    }

    pub(super) fn of_server(pairing: u64) -> Self {
        Self::numbered(WorkerId::UNKNOWN, pairing | 1, pairing & !1)
    }

    fn numbered(WorkerId(worker): WorkerId, own: u64, other: u64) -> Self {
        let [id, partner] = [own, other].map(|number| EpId { worker, number });
        Self { id, partner }
    }

    /// The pair of the endpoint that `own` has, or would make, for messages that say `id`.
    pub(super) fn answering(own: WorkerId, id: EpId) -> Self {
        Self {
            id,
            partner: EpId {
                worker: own.0,
                ..id
            },
        }
    }
}

#[derive(Default)]
pub(crate) struct Directory {
    pub(super) eps: FxHashMap<EpId, EpKey>,
    /// How many endpoints were made from each worker's address.
    made: FxHashMap<WorkerId, u64>,
    /// The other half of the last pair within this worker, until it is made.
    twin: Option<Pair>,
}

impl Directory {
    /// Numbers the next endpoint from `own` to `peer`.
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
                EpId {
                    worker: peer.0,
                    number,
                },
            );
        }
        self.twin = Some(Pair::numbered(own, number + 1, number));
        Pair::numbered(own, number, number + 1)
    }

    /// Whether the endpoint exists or may yet be made, as against having been closed.
    pub(crate) fn is_open(&self, id: EpId) -> bool {
        let peer = WorkerId(id.worker);
        self.eps.contains_key(&id)
            || self.twin.is_some_and(|twin| twin.id == id)
            || (peer != WorkerId::UNKNOWN
                && id.number >= self.made.get(&peer).copied().unwrap_or(0))
    }

    pub(crate) fn ep(&self, id: EpId) -> Option<EpKey> {
        self.eps.get(&id).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: WorkerId = WorkerId(1);
    const B: WorkerId = WorkerId(2);

    fn are_paired(one: Pair, other: Pair) -> bool {
        one.id == other.partner && one.partner == other.id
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
        assert!(!are_paired(first, first) && plain.id != second.id);
    }

    #[test]
    fn data_is_kept_only_for_an_endpoint_that_may_still_come() {
        let mut directory = Directory::default();
        let closed = directory.next_pair(A, B, false).id;
        assert!(!directory.is_open(closed));
        assert!(directory.is_open(EpId {
            number: 1,
            ..closed
        }));
        assert!(!directory.is_open(Pair::of_client(8).id));
    }
}
