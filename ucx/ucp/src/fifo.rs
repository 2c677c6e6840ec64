//! A first-in, first-out queue whose push and pop are inlined.
//!
//! `VecDeque` pushes through a call that copies the entry from the stack in wider moves than it
//! was written in. The core cannot forward such a load, and stalls behind every earlier store.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use crate::table::Table;

/// A queue that has grown past this many entries gives its memory back when it empties.
const KEPT_CAPACITY: usize = 32 * 1024;

pub(crate) struct Fifo<T> {
    /// A power of two of them, or none. Those from `popped` up to `pushed` are initialised.
    slots: Table<MaybeUninit<T>>,
    popped: usize,
    pushed: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self {
            slots: Table::default(),
            popped: 0,
            pushed: 0,
        }
    }
}

impl<T> Fifo<T> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.pushed.wrapping_sub(self.popped)
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.pushed == self.popped
    }

    /// Whether a push would allocate.
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.len() == self.slots.len()
    }

    /// Its length, if one more entry would make it grow.
    #[inline(always)]
    pub(crate) fn full_at(&self) -> Option<usize> {
        self.is_full().then(|| self.len())
    }

    /// It is within `slots`, if there are any.
    #[inline(always)]
    fn index(&self, count: usize) -> usize {
        count & self.slots.len().wrapping_sub(1)
    }

    /// The entry that has `ahead` older ones before it.
    #[inline(always)]
    pub(crate) fn get(&self, ahead: usize) -> Option<&T> {
        let index = self.index(self.popped.wrapping_add(ahead));
        // SAFETY: the queue is not empty, and the slot is one of the initialised ones.
        (ahead < self.len()).then(|| unsafe { self.slots.get_unchecked(index).assume_init_ref() })
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, ahead: usize) -> Option<&mut T> {
        let index = self.index(self.popped.wrapping_add(ahead));
        // SAFETY: as in `get`.
        (ahead < self.len())
            .then(|| unsafe { self.slots.get_unchecked_mut(index).assume_init_mut() })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        (0..).map_while(|ahead| self.get(ahead))
    }

    #[inline(always)]
    pub(crate) fn front(&self) -> Option<&T> {
        self.get(0)
    }

    /// Pushes what `make` yields, unless the queue would have to grow.
    #[inline(always)]
    pub(crate) fn try_push(&mut self, make: impl FnOnce() -> Option<T>) -> Option<()> {
        if self.is_full() {
            return None;
        }
        let (index, pushed) = (self.index(self.pushed), self.pushed.wrapping_add(1));
        // SAFETY: a queue that is not full has slots.
        unsafe { self.slots.get_unchecked_mut(index) }.write(make()?);
        self.pushed = pushed;
        Some(())
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, value: T) {
        self.push_with(|| value);
    }

    /// Builds the entry in its slot. One that is built first has to be kept on the stack in case
    /// growing unwinds.
    #[inline(always)]
    pub(crate) fn push_with(&mut self, make: impl FnOnce() -> T) {
        if self.is_full() {
            self.grow();
        }
        self.try_push(|| Some(make()));
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        let mut larger = Self {
            slots: Table::filled((2 * self.slots.len()).max(16), MaybeUninit::uninit),
            popped: 0,
            pushed: 0,
        };
        while larger.try_push(|| self.pop()).is_some() {}
        *self = larger;
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        // SAFETY: the entry is initialised, and stops counting as such on the next line.
        let value = unsafe { std::ptr::read(self.front()?) };
        self.popped = self.popped.wrapping_add(1);
        Some(value)
    }

    /// Whether it is empty, and still has the memory that a flood took.
    #[inline(always)]
    pub(crate) fn is_oversized(&self) -> bool {
        self.slots.len() > KEPT_CAPACITY && self.is_empty()
    }

    #[cfg(test)]
    pub(crate) fn capacity(&self) -> usize {
        self.slots.len()
    }
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::rc::Rc;

    use super::*;

    #[test]
    fn it_keeps_its_order_while_growing_and_drops_each_entry_once() {
        let alive = Rc::new(());
        let (mut queue, mut model) = (Fifo::default(), VecDeque::new());
        assert!(queue.front().is_none() && queue.try_push(|| None).is_none());
        for number in 0..500 {
            queue.push((number, Rc::clone(&alive)));
            model.push_back(number);
            if number % 3 == 0 {
                assert_eq!(queue.pop().map(|entry| entry.0), model.pop_front());
            }
            let entries = queue.iter().map(|entry| &entry.0);
            assert!(entries.eq(&model));
        }
        assert_eq!(Rc::strong_count(&alive), 1 + model.len());
        drop(queue);
        assert_eq!(Rc::strong_count(&alive), 1);
    }
}
