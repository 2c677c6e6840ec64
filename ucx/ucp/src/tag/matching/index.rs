//! A hash table from tags to small values, in which a look-up touches one cache line.
//!
//! The standard one touches two, and cannot be given a [`Table`] for its memory.

use crate::table::Table;

/// Open addressing with linear probing. At least half of the slots are free.
pub(super) struct Index<V> {
    /// A power of two of them, or none.
    slots: Table<Option<(u64, V)>>,
    len: usize,
}

/// Where a tag is. It holds until the next insertion or removal.
#[derive(Clone, Copy)]
pub(super) struct Slot(usize);

impl<V> Default for Index<V> {
    fn default() -> Self {
        Self {
            slots: Table::default(),
            len: 0,
        }
    }
}

impl<V: Copy> Index<V> {
    /// An MPI counts in several fields of a tag. One multiplication would leave some in clusters.
    #[inline(always)]
    fn home(&self, tag: u64) -> usize {
        let product = u128::from(tag) * 0x9e37_79b9_7f4a_7c15;
        let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xd6e8_feb8_6659_fd93);
        ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn wrap(&self, position: usize) -> usize {
        position & self.slots.len().wrapping_sub(1)
    }

    /// The tag's slot and value, or else the slot that it would get.
    #[inline(always)]
    fn probe(&self, tag: u64) -> (Slot, Option<V>) {
        let mut at = self.home(tag);
        while let Some(&Some((own, value))) = self.slots.get(at) {
            if own == tag {
                return (Slot(at), Some(value));
            }
            at = self.wrap(at + 1);
        }
        (Slot(at), None)
    }

    #[inline(always)]
    pub(super) fn find(&self, tag: u64) -> Option<(Slot, V)> {
        let (slot, value) = self.probe(tag);
        Some((slot, value?))
    }

    /// Gives a tag the value that `change` makes of the one that it has, if any.
    #[inline(always)]
    pub(super) fn update(&mut self, tag: u64, change: impl FnOnce(Option<V>) -> V) {
        if self.len >= self.slots.len() / 2 {
            self.grow();
        }
        let (Slot(at), before) = self.probe(tag);
        self.len += usize::from(before.is_none());
        self.slots[at] = Some((tag, change(before)));
    }

    #[cold]
    fn grow(&mut self) {
        let larger = Table::filled((2 * self.slots.len()).max(16), || None);
        for &(tag, value) in std::mem::replace(&mut self.slots, larger).iter().flatten() {
            let (Slot(at), _) = self.probe(tag);
            self.slots[at] = Some((tag, value));
        }
    }

    /// Changes the value in a slot, or with none removes its tag.
    #[inline(always)]
    pub(super) fn set(&mut self, Slot(mut hole): Slot, value: Option<V>) {
        if let (Some((_, own)), Some(value)) = (&mut self.slots[hole], value) {
            *own = value;
            return;
        }
        self.len -= 1;
        // No tag may be left with a free slot between its home and itself.
        let mut at = self.wrap(hole + 1);
        while let Some((tag, _)) = self.slots[at] {
            if self.wrap(at.wrapping_sub(self.home(tag))) >= self.wrap(at.wrapping_sub(hole)) {
                self.slots[hole] = self.slots[at];
                hole = at;
            }
            at = self.wrap(at + 1);
        }
        self.slots[hole] = None;
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.slots.len()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_acts_as_a_map(tags in any::<[u64; 32]>(), steps in prop::collection::vec((0..32_usize, any::<Option<u8>>()), 0..200)) {
            let (mut index, mut model) = (Index::default(), HashMap::new());
            for (tag, value) in steps.into_iter().map(|(nth, value)| (tags[nth], value)) {
                match (index.find(tag), value) {
                    (Some((slot, _)), None | Some(..128)) => index.set(slot, value),
                    (_, Some(value)) => index.update(tag, |before| {
                        assert_eq!(before.as_ref(), model.get(&tag));
                        value
                    }),
                    (None, None) => {}
                }
                model.remove(&tag);
                model.extend(value.map(|value| (tag, value)));
                prop_assert_eq!(index.len, model.len());
                prop_assert_eq!(tags.map(|tag| Some(index.find(tag)?.1)), tags.map(|tag| model.get(&tag).copied()));
            }
        }
    }

    #[test]
    fn a_count_in_any_field_of_a_tag_is_spread() {
        for shift in (0..=48).step_by(4) {
            let mut index = Index::default();
            let tags = (0..16_384_u64).map(|count| count << shift);
            tags.clone().for_each(|tag| index.update(tag, |_| ()));
            let distance = |tag| index.wrap(index.probe(tag).0.0.wrapping_sub(index.home(tag)));
            let total: usize = tags.map(distance).sum();
            assert!(total < 16_384, "{total} further probes at bit {shift}");
        }
    }
}
