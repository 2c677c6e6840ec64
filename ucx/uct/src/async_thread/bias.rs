//! The protocol of the biased lock.
//!
//! The *owner* is whichever application thread is calling the worker. It marks itself inside, and
//! then reads the gate. The async thread closes the gate, and then reads the mark. That needs a full
//! fence on both sides, but the async thread's [`Barrier::heavy`] also runs one on the owner's CPU.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sys::atomic::Atomic;

/// The two halves of an asymmetric fence.
pub(super) trait Barrier: Atomic {
    fn light();

    /// False if the kernel refuses.
    fn heavy() -> bool;

    /// Whether [`heavy`](Self::heavy) is expected to work.
    fn has_heavy() -> bool;
}

const INSIDE: u64 = 1;

// The values of a gate that is not open. An open one holds the owner's key.
/// As good as open, for an owner that runs a full fence of its own.
const FENCED: u64 = 0;
/// The async thread is inside, or is finding out whether it can be.
const HELD: u64 = 1;
/// The owner is known to see that the gate is closed.
const CLOSED: u64 = 2;
/// The same, but the barrier has failed, so only the owner can confirm it.
const UNCONFIRMED: u64 = 3;

/// Why the async thread cannot have the lock.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The owner is inside. Its next entry will be a slow one.
    Busy,
    /// The owner has been back, or has to be first.
    Biased,
}

/// The owner's mark from before it entered.
#[derive(Clone, Copy)]
pub(super) struct Outside(u64);

pub(super) struct Bias<W> {
    mark: W,
    gate: W,
    key: u64,
}

impl<W: Barrier + From<u64>> Bias<W> {
    /// `key` is above the gate's other values. Unless it `allows_inline`, inline entries all fail,
    /// and write nothing.
    pub(super) fn new(key: u64, allows_inline: bool) -> Self {
        debug_assert!(key > UNCONFIRMED);
        Self {
            mark: if allows_inline { 0 } else { 2 }.into(),
            gate: if W::has_heavy() { key } else { FENCED }.into(),
            key,
        }
    }

    /// Enters with plain loads and stores, if the owner is outside and the gate `is_open`.
    #[inline(always)]
    pub(super) fn try_enter<const INLINE: bool>(
        &self,
        is_open: impl FnOnce(u64) -> bool,
    ) -> Option<Outside> {
        let mark = self.mark.load(Relaxed);
        if mark == INSIDE || (INLINE && mark != 0) {
            return None;
        }
        self.mark.store(INSIDE, Relaxed);
        W::light();
        // Only the owner opens the gate, so it has seen all that came before.
        if is_open(self.gate.load(Relaxed)) {
            W::light();
            return Some(Outside(mark));
        }
        self.leave(Outside(mark));
        None
    }

    /// Enters unless the owner is inside already, and says whether the gate had been closed. It calls
    /// `wait` while the async thread has the lock.
    pub(super) fn enter(&self, wait: impl Fn()) -> Option<(Outside, bool)> {
        let mark = Some(self.mark.load(Relaxed)).filter(|&mark| mark != INSIDE)?;
        self.mark.store(INSIDE, Relaxed);
        W::fence(SeqCst);
        let open = || if W::has_heavy() { self.key } else { FENCED };
        let reopen = |gate| matches!(gate, CLOSED | UNCONFIRMED).then(open);
        loop {
            match self.gate.fetch_update(SeqCst, Acquire, reopen) {
                Err(HELD) => wait(),
                reopened => return Some((Outside(mark), reopened.is_ok())),
            }
        }
    }

    #[inline(always)]
    pub(super) fn leave(&self, Outside(mark): Outside) {
        self.mark.store(mark, Release);
    }

    /// The async thread's entry. It closes an open gate only if it `may_close`.
    pub(super) fn try_take(&self, may_close: bool) -> Result<(), Refusal> {
        self.try_take_unless(may_close, || self.is_wanted())
    }

    /// The same for a caller that can tell whether the owner `is_inside`, or only waits to be.
    pub(super) fn try_take_unless(
        &self,
        may_close: bool,
        is_inside: impl FnOnce() -> bool,
    ) -> Result<(), Refusal> {
        let hold = |gate| (gate == CLOSED || (may_close && gate != UNCONFIRMED)).then_some(HELD);
        let gate = (self.gate.fetch_update(SeqCst, Relaxed, hold)).or(Err(Refusal::Biased))?;
        W::fence(SeqCst);
        if gate == self.key && !W::heavy() {
            self.gate.store(UNCONFIRMED, Release);
            return Err(Refusal::Biased);
        }
        if is_inside() {
            self.give_back();
            return Err(Refusal::Busy);
        }
        Ok(())
    }

    /// Whether the owner is inside, or waits to be.
    pub(super) fn is_wanted(&self) -> bool {
        self.mark.load(Acquire) == INSIDE
    }

    pub(super) fn give_back(&self) {
        self.gate.store(CLOSED, Release);
    }
}

/// `loom` has no asymmetric fence, so both halves are full ones here. That is what the kernel
/// guarantees of the pair.
#[cfg(all(test, target_endian = "little"))]
mod tests {
    use std::cell::Cell;

    use loom::sync::Arc;
    use loom::sync::atomic::{AtomicU64, fence};

    use super::*;

    const KEY: u64 = 100;

    #[derive(Clone, Copy, PartialEq)]
    enum Kernel {
        Works,
        Refuses,
        RefusesLater,
    }

    // All of a model's threads share one real thread.
    std::thread_local!(static KERNEL: Cell<Kernel> = const { Cell::new(Kernel::Works) });

    impl Barrier for AtomicU64 {
        fn light() {
            if KERNEL.get() == Kernel::Works {
                fence(SeqCst);
            }
        }

        fn heavy() -> bool {
            if KERNEL.get() == Kernel::RefusesLater {
                KERNEL.set(Kernel::Refuses);
            }
            KERNEL.get() == Kernel::Works
        }

        fn has_heavy() -> bool {
            KERNEL.get() != Kernel::Refuses
        }
    }

    /// `loom` fails the test if two accesses to the count are not ordered.
    fn two_entries_each(kernel: Kernel) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            KERNEL.set(kernel);
            let bias = Bias::<AtomicU64>::new(KEY, true);
            let lock = Arc::new((bias, loom::cell::Cell::new(0)));
            let shared = Arc::clone(&lock);
            let thread = loom::thread::spawn(move || {
                let (bias, count) = &*shared;
                let turns = [true, false].map(|may_close| {
                    bias.try_take(may_close).ok()?;
                    count.set(count.get() + 10);
                    bias.give_back();
                    Some(10)
                });
                turns.into_iter().flatten().sum::<u32>()
            });
            let ((bias, count), mut own) = (&*lock, 0);
            for _ in 0..2 {
                let quick = bias.try_enter::<true>(|gate| gate == KEY);
                let slow = || bias.enter(loom::thread::yield_now);
                let (outside, was_closed) = quick.map(|it| (it, false)).or_else(slow).unwrap();
                assert!(was_closed || count.get() == own, "an unnoticed turn");
                own = count.get() + 1;
                count.set(own);
                bias.leave(outside);
            }
            let theirs = thread.join().unwrap();
            assert_eq!(count.get(), 2 + theirs);
        });
    }

    #[test]
    fn the_two_sides_exclude_each_other_and_the_owner_notices_each_turn() {
        two_entries_each(Kernel::Works);
    }

    #[test]
    fn so_they_do_with_no_membarrier() {
        two_entries_each(Kernel::Refuses);
        two_entries_each(Kernel::RefusesLater);
    }
}
