//! Tag matching: receives that wait for messages, and messages that wait for receives.
//!
//! Most programs match in order, so each queue starts as a plain FIFO and a match is a look at
//! its front. Only an entry that gets passed over moves to a hash index, and only once. Indexed
//! entries are therefore always older than the rest.

#![forbid(unsafe_code)]

mod index;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use self::index::TagIndex;
use crate::fifo::Fifo;

#[inline(always)]
fn matches(tag: u64, wanted: u64, mask: u64) -> bool {
    (tag ^ wanted) & mask == 0
}

struct Wanted<T> {
    tag: u64,
    mask: u64,
    value: T,
}

/// Receives that no message has matched yet.
pub(crate) struct Posted<T> {
    in_order: Fifo<Wanted<T>>,
    /// Passed-over receives for one tag, each with its rank among all passed-over ones.
    exact: TagIndex<(u64, T)>,
    /// Passed-over receives with a wildcard, likewise.
    wild: VecDeque<(u64, Wanted<T>)>,
    next_rank: u64,
    /// The number of entries in `exact` and `wild`.
    passed_over: usize,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            in_order: Fifo::default(),
            exact: TagIndex::default(),
            wild: VecDeque::new(),
            next_rank: 0,
            passed_over: 0,
        }
    }
}

impl<T> Posted<T> {
    #[inline(always)]
    pub(crate) fn push(&mut self, tag: u64, mask: u64, value: T) {
        self.in_order.push(Wanted { tag, mask, value });
    }

    /// Like [`push`](Self::push), unless that would allocate or `make` yields nothing.
    #[inline(always)]
    pub(crate) fn try_push(
        &mut self,
        tag: u64,
        mask: u64,
        make: impl FnOnce() -> Option<T>,
    ) -> Option<()> {
        self.in_order.try_push(
            #[inline(always)]
            || make().map(|value| Wanted { tag, mask, value }),
        )
    }

    /// Takes the oldest receive of all, if `tag` matches it and it satisfies `is_wanted`.
    #[inline(always)]
    pub(crate) fn take_front(&mut self, tag: u64, is_wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let is_front = self.passed_over == 0
            && self.in_order.front().is_some_and(|front| {
                matches(tag, front.tag, front.mask) && is_wanted(&front.value)
            });
        if is_front {
            self.in_order.pop().map(|wanted| wanted.value)
        } else {
            None
        }
    }

    /// Takes the oldest receive that a message with `tag` matches.
    pub(crate) fn take(&mut self, tag: u64) -> Option<T> {
        if let Some(value) = self.take_passed_over(tag) {
            self.passed_over -= 1;
            return Some(value);
        }
        loop {
            let wanted = self.in_order.pop()?;
            if matches(tag, wanted.tag, wanted.mask) {
                return Some(wanted.value);
            }
            self.pass_over(wanted);
        }
    }

    fn take_passed_over(&mut self, tag: u64) -> Option<T> {
        if self.passed_over == 0 {
            return None;
        }
        let exact = self
            .exact
            .with_tag(tag)
            .next()
            .map(|(key, &(rank, _))| (key, rank));
        let mut older_wild = self
            .wild
            .iter()
            .take_while(|(rank, _)| exact.is_none_or(|(_, exact_rank)| *rank < exact_rank));
        if let Some(at) = older_wild.position(|(_, wanted)| matches(tag, wanted.tag, wanted.mask)) {
            return self.wild.remove(at).map(|(_, wanted)| wanted.value);
        }
        self.exact.remove(exact?.0).map(|(_, (_, value))| value)
    }

    fn pass_over(&mut self, wanted: Wanted<T>) {
        self.next_rank += 1;
        self.passed_over += 1;
        if wanted.mask == u64::MAX {
            self.exact.push(wanted.tag, (self.next_rank, wanted.value));
        } else {
            self.wild.push_back((self.next_rank, wanted));
        }
    }

    /// Takes out the receive that was posted with `tag` and satisfies `is_it`.
    pub(crate) fn cancel(&mut self, tag: u64, is_it: impl Fn(&T) -> bool) -> Option<T> {
        while let Some(wanted) = self.in_order.pop() {
            self.pass_over(wanted);
        }
        let exact = self
            .exact
            .with_tag(tag)
            .find(|(_, (_, value))| is_it(value))
            .map(|(key, _)| key);
        let value = match exact {
            Some(key) => self.exact.remove(key)?.1.1,
            None => {
                let at = self
                    .wild
                    .iter()
                    .position(|(_, wanted)| is_it(&wanted.value))?;
                self.wild.remove(at)?.1.value
            }
        };
        self.passed_over -= 1;
        Some(value)
    }
}

/// Messages that no receive has matched yet.
pub(crate) struct Unexpected<T> {
    in_order: Fifo<(u64, T)>,
    passed_over: TagIndex<T>,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self {
            in_order: Fifo::default(),
            passed_over: TagIndex::default(),
        }
    }
}

impl<T> Unexpected<T> {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.in_order.is_empty() && self.passed_over.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.in_order.len() + self.passed_over.len()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, tag: u64, value: T) {
        self.in_order.push((tag, value));
    }

    /// The oldest message that matches, with its tag.
    pub(crate) fn peek(&mut self, tag: u64, mask: u64) -> Option<(u64, &T)> {
        if let Some(key) = self.passed_over.oldest_match(tag, mask) {
            return self.passed_over.get(key);
        }
        self.pass_over_until(tag, mask);
        self.in_order.front().map(|(tag, value)| (*tag, value))
    }

    /// Takes the oldest message that matches, with its tag.
    #[inline(always)]
    pub(crate) fn take(&mut self, tag: u64, mask: u64) -> Option<(u64, T)> {
        if self.passed_over.is_empty() && matches(self.in_order.front()?.0, tag, mask) {
            return self.pop();
        }
        self.search(tag, mask)
    }

    #[inline(never)]
    fn search(&mut self, tag: u64, mask: u64) -> Option<(u64, T)> {
        if let Some(key) = self.passed_over.oldest_match(tag, mask) {
            return self.passed_over.remove(key);
        }
        self.pass_over_until(tag, mask);
        self.pop()
    }

    /// Takes out the message that has exactly `tag` and satisfies `is_it`.
    pub(crate) fn cancel(&mut self, tag: u64, is_it: impl Fn(&T) -> bool) -> Option<T> {
        while let Some((tag, value)) = self.pop() {
            self.passed_over.push(tag, value);
        }
        let (key, _) = self
            .passed_over
            .with_tag(tag)
            .find(|(_, value)| is_it(value))?;
        self.passed_over.remove(key).map(|(_, value)| value)
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<(u64, T)> {
        let oldest = self.in_order.pop();
        self.in_order.trim();
        oldest
    }

    fn pass_over_until(&mut self, tag: u64, mask: u64) {
        while self
            .in_order
            .front()
            .is_some_and(|front| !matches(front.0, tag, mask))
        {
            if let Some((tag, value)) = self.pop() {
                self.passed_over.push(tag, value);
            }
        }
    }
}
