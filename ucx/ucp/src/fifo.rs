//! A first-in, first-out queue whose push and pop are inlined.
//!
//! `VecDeque` pushes through a call that copies the entry from the stack in wider pieces than it
//! was written in. The core cannot forward such a load, and stalls behind every earlier store.

/// A queue that has grown past this many entries gives its memory back when it empties.
pub(crate) const KEPT_CAPACITY: usize = 32 * 1024;

pub(crate) struct Fifo<T> {
    /// A power of two of them, or none.
    slots: Box<[Option<T>]>,
    popped: usize,
    pushed: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self {
            slots: Box::default(),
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

    #[inline(always)]
    fn index(&self, count: usize) -> usize {
        count & self.slots.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub(crate) fn front(&self) -> Option<&T> {
        self.slots.get(self.index(self.popped))?.as_ref()
    }

    /// Pushes what `make` yields, unless the queue would have to grow.
    #[inline(always)]
    pub(crate) fn try_push(&mut self, make: impl FnOnce() -> Option<T>) -> Option<()> {
        let slot = self
            .slots
            .get_mut(self.index(self.pushed))
            .filter(|slot| slot.is_none())?;
        // The slot is empty, and there is nothing to drop.
        std::mem::forget(slot.replace(make()?));
        self.pushed = self.pushed.wrapping_add(1);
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
        if self.len() == self.slots.len() {
            self.grow();
        }
        self.try_push(|| Some(make()));
    }

    #[cold]
    fn grow(&mut self) {
        let mut slots = std::mem::take(&mut self.slots).into_vec();
        let len = slots.len();
        slots.rotate_left(self.popped & len.saturating_sub(1));
        slots.resize_with((2 * len).max(16), || None);
        *self = Self {
            slots: slots.into(),
            popped: 0,
            pushed: len,
        };
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let value = self.slots.get_mut(self.index(self.popped))?.take()?;
        self.popped = self.popped.wrapping_add(1);
        Some(value)
    }

    /// Gives the memory back if a flood has passed.
    #[inline(always)]
    pub(crate) fn trim(&mut self) {
        if self.slots.len() > KEPT_CAPACITY && self.is_empty() {
            self.slots = Box::default();
        }
    }

    #[cfg(test)]
    pub(crate) fn capacity(&self) -> usize {
        self.slots.len()
    }
}
