//! A cell that the application borrows as cheaply as a `RefCell`, and that the async thread can
//! take between those borrows.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use ucx_ucs::identity::ProcessId;

use super::bias::{Bias, Outside, Refusal};

/// It is not `Sync`: the application's threads have to take turns by other means.
pub struct BiasedLock<T: ?Sized> {
    bias: Bias<AtomicU64>,
    /// The gate's key, so that one comparison also keeps out a forked child.
    owner: ProcessId,
    /// The async thread holds it with the gate, so that the application has something to sleep on.
    turn: Mutex<()>,
    /// The application sleeps on that, and will look at the gate again before it enters.
    is_waiting: AtomicBool,
    value: UnsafeCell<T>,
}

/// Why the application cannot have the lock.
#[derive(Clone, Copy, Debug)]
pub enum Denied {
    /// It has it already.
    Borrowed,
    /// The lock is a forked child's copy.
    Inherited,
}

/// The application's borrow.
pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    outside: Outside,
}

impl<T> BiasedLock<T> {
    /// Unless it `allows_inline`, each [`try_lock::<true>`](Self::try_lock) fails at its first load,
    /// so threads need not take turns to try.
    pub fn new(value: T, allows_inline: bool) -> Self {
        let owner = ProcessId::current();
        Self {
            bias: Bias::new(owner.0, allows_inline),
            owner,
            turn: Mutex::new(()),
            is_waiting: false.into(),
            value: UnsafeCell::new(value),
        }
    }

    /// Borrows with plain loads and stores. If that fails, [`lock`](Self::lock) may still succeed.
    #[inline(always)]
    pub fn try_lock<const INLINE: bool>(&self) -> Option<Guard<'_, T>> {
        let outside = self.bias.try_enter::<INLINE>(
            #[inline(always)]
            |gate| ProcessId(gate).is_current(),
        )?;
        Some(Guard {
            lock: self,
            outside,
        })
    }

    /// Borrows, after the async thread's turn if it has one. Also says whether that thread has had
    /// the lock, or has tried to, since the last borrow.
    pub fn lock(&self) -> Result<(Guard<'_, T>, bool), Denied> {
        if !self.owner.is_current() {
            return Err(Denied::Inherited);
        }
        let entered = self.bias.enter(|| {
            self.is_waiting.store(true, SeqCst);
            drop(self.turn.lock());
            self.is_waiting.store(false, SeqCst);
        });
        let (lock, (outside, was_closed)) = (self, entered.ok_or(Denied::Borrowed)?);
        Ok((Guard { lock, outside }, was_closed))
    }

    /// The value, of a lock that nothing else refers to.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

impl<T: ?Sized> BiasedLock<T> {
    /// The async thread's borrow. `work` can ask whether the application waits for it to end.
    pub(super) fn try_turn<R>(
        &self,
        may_close: bool,
        work: impl FnOnce(&mut T, &dyn Fn() -> bool) -> R,
    ) -> Result<R, Refusal> {
        let _turn = self.turn.lock();
        self.bias.try_take(may_close)?;
        // SAFETY: no guard exists, and none can be made until the gate is given back.
        let result = work(unsafe { &mut *self.value.get() }, &|| self.bias.is_wanted());
        self.bias.give_back();
        Ok(result)
    }

    /// A borrow that goes before the application's next one, since a polling application is never
    /// outside for as long as a barrier takes. `None` if its present one does not end soon.
    pub(super) fn try_look<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        const CHECKS: usize = 4;
        let _turn = self.turn.lock();
        let is_inside = || self.bias.is_wanted() && !self.is_waiting.load(SeqCst);
        // The application may need this CPU to leave.
        let stays_inside = || {
            (0..CHECKS).all(|check| {
                std::thread::sleep(super::PAUSE * check as u32);
                is_inside()
            })
        };
        self.bias.try_take_unless(true, stays_inside).ok()?;
        // SAFETY: as in `try_turn`.
        let result = work(unsafe { &mut *self.value.get() });
        self.bias.give_back();
        Some(result)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the mark keeps out other guards and the async thread until this is dropped.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.bias.leave(self.outside);
    }
}
