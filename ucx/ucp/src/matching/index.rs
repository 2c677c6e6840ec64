//! Tagged values in their order of arrival, with the oldest of each tag found by hashing.
//!
//! A value that is taken leaves a gap, so that a match touches nothing but its own entry and its
//! tag's. The gaps are closed when they far outnumber the values.

use std::collections::VecDeque;
use std::collections::hash_map::Entry as Chain;

use rustc_hash::FxHashMap;

use super::matches;
use crate::fifo::KEPT_CAPACITY;

/// There may be this many entries for each value.
const MOST_SPARSE: usize = 8;

/// An entry's number, which wraps around. It is good until the next removal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place(u32);

struct Entry<T> {
    tag: u64,
    value: Option<T>,
    /// The next entry with this tag, or if there is none, this one.
    next: Place,
}

#[derive(Clone, Copy)]
struct Ends {
    oldest: Place,
    newest: Place,
}

pub(super) struct TagIndex<T> {
    entries: VecDeque<Entry<T>>,
    /// The number of the first entry.
    first: u32,
    len: usize,
    by_tag: FxHashMap<u64, Ends>,
}

impl<T> Default for TagIndex<T> {
    fn default() -> Self {
        Self {
            entries: VecDeque::new(),
            first: 0,
            len: 0,
            by_tag: FxHashMap::default(),
        }
    }
}

impl<T> TagIndex<T> {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    fn place(&self, index: usize) -> Place {
        Place(self.first.wrapping_add(index as u32))
    }

    fn index(&self, place: Place) -> usize {
        place.0.wrapping_sub(self.first) as usize
    }

    #[inline]
    pub(super) fn push(&mut self, tag: u64, value: T) {
        let place = self.place(self.entries.len());
        self.entries.push_back(Entry {
            tag,
            value: Some(value),
            next: place,
        });
        self.len += 1;
        let ends = self.by_tag.entry(tag).or_insert(Ends {
            oldest: place,
            newest: place,
        });
        let before = std::mem::replace(&mut ends.newest, place);
        let index = self.index(before);
        self.entries[index].next = place;
    }

    /// The values with exactly this tag, the oldest first.
    pub(super) fn with_tag(&self, tag: u64) -> impl Iterator<Item = (Place, &T)> {
        let oldest = self.by_tag.get(&tag).map(|ends| ends.oldest);
        let next = |&place: &Place| {
            Some(self.entries[self.index(place)].next).filter(|&next| next != place)
        };
        std::iter::successors(oldest, next).filter_map(|place| Some((place, self.get(place)?.1)))
    }

    /// The oldest value whose tag equals `tag` in the bits of `mask`.
    #[inline]
    pub(super) fn oldest_match(&self, tag: u64, mask: u64) -> Option<Place> {
        if mask == u64::MAX {
            return self.by_tag.get(&tag).map(|ends| ends.oldest);
        }
        let is_match = |entry: &Entry<T>| entry.value.is_some() && matches(entry.tag, tag, mask);
        Some(self.place(self.entries.iter().position(is_match)?))
    }

    pub(super) fn get(&self, place: Place) -> Option<(u64, &T)> {
        let entry = self.entries.get(self.index(place))?;
        Some((entry.tag, entry.value.as_ref()?))
    }

    /// Takes constant time for the oldest value of a tag, which is the one that a match takes.
    #[inline]
    pub(super) fn remove(&mut self, place: Place) -> Option<(u64, T)> {
        let index = self.index(place);
        let entry = self.entries.get_mut(index)?;
        let (tag, value, next) = (entry.tag, entry.value.take()?, entry.next);
        self.len -= 1;
        self.unchain(tag, place, next);
        if index == 0 || self.entries.len() > self.len * MOST_SPARSE {
            self.close_gaps();
        }
        Some((tag, value))
    }

    #[inline]
    fn unchain(&mut self, tag: u64, place: Place, next: Place) {
        let Chain::Occupied(mut chain) = self.by_tag.entry(tag) else {
            return;
        };
        let ends = chain.get_mut();
        if ends.oldest == place && next == place {
            chain.remove();
        } else if ends.oldest == place {
            ends.oldest = next;
        } else {
            let index = |place: Place| place.0.wrapping_sub(self.first) as usize;
            let mut before = ends.oldest;
            while self.entries[index(before)].next != place {
                before = self.entries[index(before)].next;
            }
            self.entries[index(before)].next = if next == place { before } else { next };
            if next == place {
                ends.newest = before;
            }
        }
    }

    #[inline(never)]
    fn close_gaps(&mut self) {
        while self
            .entries
            .front()
            .is_some_and(|entry| entry.value.is_none())
        {
            self.entries.pop_front();
            self.first = self.first.wrapping_add(1);
        }
        if self.entries.len() > self.len * MOST_SPARSE {
            let values = self
                .entries
                .drain(..)
                .filter_map(|entry| Some((entry.tag, entry.value?)));
            let values: Vec<_> = values.collect();
            // One by one, since clearing takes as long as the table was ever large.
            values.iter().for_each(|(tag, _)| {
                self.by_tag.remove(tag);
            });
            self.len = 0;
            values
                .into_iter()
                .for_each(|(tag, value)| self.push(tag, value));
        }
        if self.len == 0 && self.entries.capacity() > KEPT_CAPACITY {
            *self = Self::default();
        }
    }
}
