//! Tagged values in their order of arrival, with the oldest of each tag found by hashing.
//!
//! An entry is indexed only when a search for one tag passes over it, so the indexed entries are
//! the oldest ones. A value that is taken leaves a gap, so that a match touches nothing but its own
//! entry and its tag's. The gaps are closed when they far outnumber the values.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::matches;
use crate::fifo::Fifo;

/// There may be this many entries for each value.
const MOST_SPARSE: usize = 8;

/// An indexed entry's number, which wraps around.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place(u32);

/// The indexed entries of one tag.
#[derive(Clone, Copy)]
struct Chain {
    oldest: Place,
    newest: Place,
}

pub(crate) struct TagQueue<T> {
    /// The first is never a gap.
    entries: Fifo<(u64, Option<T>)>,
    gaps: usize,
    /// For each indexed entry, the next with its tag. They are apart because most tags have one.
    links: Fifo<Place>,
    chains: FxHashMap<u64, Chain>,
    /// The number of the first entry.
    first: u32,
}

impl<T> Default for TagQueue<T> {
    fn default() -> Self {
        Self {
            entries: Fifo::default(),
            gaps: 0,
            links: Fifo::default(),
            chains: FxHashMap::default(),
            first: 0,
        }
    }
}

impl Place {
    /// How many entries come before it, given the number of the first.
    fn ahead(self, first: u32) -> usize {
        self.0.wrapping_sub(first) as usize
    }
}

impl<T> TagQueue<T> {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len() - self.gaps
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, tag: u64, value: T) {
        self.entries.push((tag, Some(value)));
    }

    /// The oldest value whose tag equals `tag` in the bits of `mask`, with its tag.
    pub(crate) fn peek(&mut self, tag: u64, mask: u64) -> Option<(u64, &T)> {
        let ahead = self.find(tag, mask)?;
        let (tag, value) = self.entries.get(ahead)?;
        Some((*tag, value.as_ref()?))
    }

    /// Takes that value.
    #[inline(always)]
    pub(crate) fn take(&mut self, tag: u64, mask: u64) -> Option<(u64, T)> {
        self.take_if(tag, mask, |_| true)
    }

    /// Takes that value if `accepts` it, which looks at it in its place.
    #[inline(always)]
    pub(crate) fn take_if(
        &mut self,
        tag: u64,
        mask: u64,
        accepts: impl FnOnce(&T) -> bool,
    ) -> Option<(u64, T)> {
        let (own, value) = self.entries.front()?;
        if !matches(*own, tag, mask) || self.gaps > 0 || !self.links.is_empty() {
            return self.search(tag, mask, accepts);
        }
        if !accepts(value.as_ref()?) {
            return None;
        }
        let (tag, value) = self.entries.pop()?;
        if self.entries.is_oversized() {
            self.close_gaps();
        }
        Some((tag, value?))
    }

    #[inline(always)]
    fn search(
        &mut self,
        mut tag: u64,
        mask: u64,
        accepts: impl FnOnce(&T) -> bool,
    ) -> Option<(u64, T)> {
        // What a wildcard finds is the oldest of its own tag.
        let mut ahead = None;
        if mask != u64::MAX {
            ahead = self.find(tag, mask);
            tag = self.entries.get(ahead?)?.0;
        }
        let Entry::Occupied(mut chain) = self.chains.entry(tag) else {
            let ahead = ahead.or_else(|| self.index_until(|own| own == tag))?;
            if !accepts(self.entries.get(ahead)?.1.as_ref()?) {
                return None;
            }
            return self.remove(ahead);
        };
        let Chain { oldest, newest } = *chain.get();
        let ahead = oldest.ahead(self.first);
        if !accepts(self.entries.get(ahead)?.1.as_ref()?) {
            return None;
        }
        if oldest == newest {
            chain.remove();
        } else {
            chain.get_mut().oldest = *self.links.get(ahead)?;
        }
        self.remove(ahead)
    }

    /// Takes out the value that has exactly `tag` and satisfies `is_it`.
    pub(crate) fn cancel(&mut self, tag: u64, is_it: impl Fn(&T) -> bool) -> Option<T> {
        self.index_until(|_| false);
        let mut chain = *self.chains.get(&tag)?;
        let (first, mut before, mut place) = (self.first, None, chain.oldest);
        while !is_it(self.entries.get(place.ahead(first))?.1.as_ref()?) {
            if place == chain.newest {
                return None;
            }
            (before, place) = (Some(place), *self.links.get(place.ahead(first))?);
        }
        let Some(before) = before else {
            return self.take(tag, u64::MAX).map(|(_, value)| value);
        };
        *self.links.get_mut(before.ahead(first))? = *self.links.get(place.ahead(first))?;
        if place == chain.newest {
            chain.newest = before;
            self.chains.insert(tag, chain);
        }
        self.remove(place.ahead(first)).map(|(_, value)| value)
    }

    /// How many entries come before the oldest match.
    fn find(&mut self, tag: u64, mask: u64) -> Option<usize> {
        if mask != u64::MAX {
            return (0..)
                .map_while(|ahead| self.entries.get(ahead))
                .position(|(own, value)| matches(*own, tag, mask) && value.is_some());
        }
        match self.chains.get(&tag) {
            Some(chain) => Some(chain.oldest.ahead(self.first)),
            None => self.index_until(|own| own == tag),
        }
    }

    /// Indexes further entries up to one whose tag `is_wanted`, and says how many come before that.
    #[inline(never)]
    fn index_until(&mut self, is_wanted: impl Fn(u64) -> bool) -> Option<usize> {
        loop {
            let ahead = self.links.len();
            let (tag, value) = self.entries.get(ahead)?;
            if value.is_some() && is_wanted(*tag) {
                return Some(ahead);
            }
            let place = Place(self.first.wrapping_add(ahead as u32));
            self.links.push(place);
            if value.is_none() {
                continue;
            }
            match self.chains.entry(*tag) {
                Entry::Occupied(mut chain) => {
                    let before = std::mem::replace(&mut chain.get_mut().newest, place);
                    *self.links.get_mut(before.ahead(self.first))? = place;
                }
                Entry::Vacant(chain) => {
                    chain.insert(Chain {
                        oldest: place,
                        newest: place,
                    });
                }
            }
        }
    }

    /// Takes the value of an entry that is in no chain.
    #[inline(always)]
    fn remove(&mut self, ahead: usize) -> Option<(u64, T)> {
        let (tag, value) = self.entries.get_mut(ahead)?;
        let taken = (*tag, value.take()?);
        self.gaps += 1;
        if ahead == 0 || self.is_sparse() {
            self.close_gaps();
        }
        Some(taken)
    }

    #[inline(always)]
    fn is_sparse(&self) -> bool {
        self.entries.len() > self.len() * MOST_SPARSE
    }

    #[inline(never)]
    fn close_gaps(&mut self) {
        while self.entries.front().is_some_and(|entry| entry.1.is_none()) {
            self.entries.pop();
            self.links.pop();
            (self.first, self.gaps) = (self.first.wrapping_add(1), self.gaps - 1);
        }
        if self.is_sparse() {
            for _ in 0..self.entries.len() {
                self.links.pop();
                if let Some((tag, Some(value))) = self.entries.pop() {
                    // One by one, since clearing takes as long as the table was ever large.
                    self.chains.remove(&tag);
                    self.push(tag, value);
                }
            }
            self.gaps = 0;
        }
        if self.entries.is_oversized() {
            *self = Self::default();
        }
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.entries.capacity() + self.links.capacity() + self.chains.capacity()
    }
}
