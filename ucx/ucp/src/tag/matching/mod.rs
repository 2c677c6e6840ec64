//! Tag matching: receives that wait for messages, and messages that wait for receives.
//!
//! Most programs match in order, so each queue starts as a plain FIFO and a match is a look at
//! its front. Only an entry that gets passed over is put in a hash index, and only once.

#![forbid(unsafe_code)]

mod index;
mod queue;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use self::queue::TagQueue;
use crate::fifo::Fifo;

/// The short path looks at this many stray messages, or receives that were passed over.
const MOST_SCANNED: usize = 12;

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
    exact: TagQueue<(u64, T)>,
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
            exact: TagQueue::default(),
            wild: VecDeque::new(),
            next_rank: 0,
            passed_over: 0,
        }
    }
}

impl<T> Posted<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.in_order.is_empty() && self.passed_over == 0
    }

    pub(crate) fn len(&self) -> usize {
        self.in_order.len() + self.passed_over
    }

    /// Some receives with their tags and masks, among which are the `most` oldest.
    pub(crate) fn oldest(&self, most: usize) -> impl Iterator<Item = (u64, u64, &T)> {
        let exact = self
            .exact
            .oldest(most)
            .map(|(tag, (_, value))| (tag, u64::MAX, value));
        let wild = self.wild.iter().take(most).map(|(_, wanted)| wanted);
        let others = wild.chain(self.in_order.iter().take(most));
        exact.chain(others.map(|it| (it.tag, it.mask, &it.value)))
    }

    /// The length of the queue, if one more receive would make it grow.
    #[inline(always)]
    pub(crate) fn full_at(&self) -> Option<usize> {
        self.in_order.full_at()
    }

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

    /// Takes the oldest receive that was never passed over, if it is the match for `tag` and it satisfies `is_wanted`.
    #[inline(always)]
    pub(crate) fn take_front(&mut self, tag: u64, is_wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let is_front = (self.passed_over == 0 || !self.may_match_passed_over(tag))
            && self.in_order.front().is_some_and(|front| {
                matches(tag, front.tag, front.mask) && is_wanted(&front.value)
            });
        if is_front {
            self.in_order.pop().map(|wanted| wanted.value)
        } else {
            None
        }
    }

    #[inline(always)]
    fn may_match_passed_over(&self, tag: u64) -> bool {
        self.exact.may_match(tag, u64::MAX)
            || self.wild.len() > MOST_SCANNED
            || (self.wild.iter()).any(|(_, wanted)| matches(tag, wanted.tag, wanted.mask))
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
        if !self.wild.is_empty() {
            let exact = self.exact.peek(tag, u64::MAX).map(|(_, &(rank, _))| rank);
            let mut older = self
                .wild
                .iter()
                .take_while(|(rank, _)| exact.is_none_or(|exact| *rank < exact));
            if let Some(at) = older.position(|(_, wanted)| matches(tag, wanted.tag, wanted.mask)) {
                return self.wild.remove(at).map(|(_, wanted)| wanted.value);
            }
        }
        self.exact.take(tag, u64::MAX).map(|(_, (_, value))| value)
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
        let value = match self.exact.cancel(tag, |(_, value)| is_it(value)) {
            Some((_, value)) => value,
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
pub(crate) type Unexpected<T> = TagQueue<T>;
