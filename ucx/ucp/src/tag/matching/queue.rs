//! Tagged values in their order of arrival, with the oldest of each tag found by hashing.
//!
//! An entry is indexed only when a search for one tag passes over it, so the indexed entries are
//! the oldest ones. A value that is taken leaves a gap, so that a match touches nothing but its own
//! entry and its tag's. The gaps are closed when they far outnumber the values.

use std::num::NonZeroU32;

use super::index::Index;
use super::{MOST_SCANNED, matches};
use crate::fifo::Fifo;

/// There may be this many entries for each value.
const MOST_SPARSE: usize = 8;

/// An indexed entry's number, which wraps around.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Position(u32);

/// The indexed entries of one tag.
#[derive(Clone, Copy)]
struct Chain {
    oldest: Position,
    /// How many entries it spans. That is never zero, so a free slot of the index needs no flag.
    reach: NonZeroU32,
}

impl Chain {
    #[inline(always)]
    fn new(oldest: Position, newest: Position) -> Self {
        let reach = NonZeroU32::MIN.saturating_add(newest.0.wrapping_sub(oldest.0));
        Self { oldest, reach }
    }

    #[inline(always)]
    fn newest(self) -> Position {
        Position(self.oldest.0.wrapping_add(self.reach.get() - 1))
    }
}

pub(crate) struct TagQueue<T> {
    /// The first is never a gap.
    entries: Fifo<(u64, Option<T>)>,
    gaps: usize,
    /// For each indexed entry, the next with its tag. They are apart because most tags have one.
    links: Fifo<Position>,
    chains: Index<Chain>,
    /// The number of the first entry.
    first: u32,
}

impl<T> Default for TagQueue<T> {
    fn default() -> Self {
        Self {
            entries: Fifo::default(),
            gaps: 0,
            links: Fifo::default(),
            chains: Index::default(),
            first: 0,
        }
    }
}

impl Position {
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

    /// The oldest values with their tags. It stops early at a long run of gaps.
    pub(crate) fn oldest(&self, most: usize) -> impl Iterator<Item = (u64, &T)> {
        let entries = self.entries.iter().take(most * 1024);
        entries
            .filter_map(|(tag, value)| Some((*tag, value.as_ref()?)))
            .take(most)
    }

    /// The number of entries, if a push would double the room for them.
    #[inline(always)]
    pub(crate) fn full_at(&self) -> Option<usize> {
        self.entries.is_full().then(|| self.entries.len())
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, tag: u64, value: T) {
        self.entries.push((tag, Some(value)));
    }

    /// False if a look at a few entries shows that [`peek`](Self::peek) would find nothing.
    #[inline(always)]
    pub(crate) fn may_match(&self, tag: u64, mask: u64) -> bool {
        let mut ahead = 0;
        while let Some((own, value)) = self.entries.get(ahead) {
            if ahead == MOST_SCANNED || matches(*own, tag, mask) && value.is_some() {
                return true;
            }
            ahead += 1;
        }
        false
    }

    /// The oldest value whose tag equals `tag` in the bits of `mask`, with its tag.
    #[inline(always)]
    pub(crate) fn peek(&mut self, tag: u64, mask: u64) -> Option<(u64, &T)> {
        let is_first = matches(self.entries.front()?.0, tag, mask);
        let ahead = if is_first { 0 } else { self.find(tag, mask)? };
        let (tag, value) = self.entries.get(ahead)?;
        Some((*tag, value.as_ref()?))
    }

    /// Takes that value.
    #[inline(always)]
    pub(crate) fn take(&mut self, tag: u64, mask: u64) -> Option<(u64, T)> {
        self.take_if(tag, mask, |_| true)
    }

    /// Takes that value if `accepts` it, which looks at it in place.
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
        let Some((slot, chain)) = self.chains.find(tag) else {
            let ahead = ahead.or_else(|| self.index_until(|own| own == tag))?;
            if !accepts(self.entries.get(ahead)?.1.as_ref()?) {
                return None;
            }
            return self.remove(ahead);
        };
        let (oldest, newest) = (chain.oldest, chain.newest());
        let ahead = oldest.ahead(self.first);
        if !accepts(self.entries.get(ahead)?.1.as_ref()?) {
            return None;
        }
        if oldest == newest {
            self.chains.set(slot, None);
        } else {
            let rest = Chain::new(*self.links.get(ahead)?, newest);
            self.chains.set(slot, Some(rest));
        }
        self.remove(ahead)
    }

    /// Takes out the value that has exactly `tag` and satisfies `is_it`.
    pub(crate) fn cancel(&mut self, tag: u64, is_it: impl Fn(&T) -> bool) -> Option<T> {
        self.index_until(|_| false);
        let (slot, chain) = self.chains.find(tag)?;
        let (first, mut before, mut position) = (self.first, None, chain.oldest);
        while !is_it(self.entries.get(position.ahead(first))?.1.as_ref()?) {
            if position == chain.newest() {
                return None;
            }
            (before, position) = (Some(position), *self.links.get(position.ahead(first))?);
        }
        let Some(before) = before else {
            return self.take(tag, u64::MAX).map(|(_, value)| value);
        };
        *self.links.get_mut(before.ahead(first))? = *self.links.get(position.ahead(first))?;
        if position == chain.newest() {
            self.chains
                .set(slot, Some(Chain::new(chain.oldest, before)));
        }
        self.remove(position.ahead(first)).map(|(_, value)| value)
    }

    /// How many entries come before the oldest match.
    fn find(&mut self, tag: u64, mask: u64) -> Option<usize> {
        if mask != u64::MAX {
            return (0..)
                .map_while(|ahead| self.entries.get(ahead))
                .position(|(own, value)| matches(*own, tag, mask) && value.is_some());
        }
        match self.chains.find(tag) {
            Some((_, chain)) => Some(chain.oldest.ahead(self.first)),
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
            let position = Position(self.first.wrapping_add(ahead as u32));
            self.links.push(position);
            if value.is_none() {
                continue;
            }
            self.chains.update(*tag, |chain| {
                let before = chain.map(|chain| chain.newest().ahead(self.first));
                if let Some(link) = before.and_then(|before| self.links.get_mut(before)) {
                    *link = position;
                }
                Chain::new(chain.map_or(position, |chain| chain.oldest), position)
            });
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
                    if let Some((slot, _)) = self.chains.find(tag) {
                        self.chains.set(slot, None);
                    }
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
