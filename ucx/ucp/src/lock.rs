//! The lock of a worker that several threads share. Other workers pay one branch for it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Debug, Default)]
struct Shared {
    mutex: Mutex<()>,
    /// The holder's token, or 0. Only the holder can ever find its own token here.
    holder: AtomicUsize,
}

/// A lock that its holder may take again, because callbacks run under it and call back in.
#[derive(Clone, Debug)]
pub(crate) struct Lock(Option<Arc<Shared>>);

#[must_use]
pub(crate) struct Guard<'a>(Option<(&'a Shared, MutexGuard<'a, ()>)>);

impl Lock {
    pub(crate) fn new(is_shared: bool) -> Self {
        Self(is_shared.then(Arc::default))
    }

    #[inline(always)]
    pub(crate) fn is_shared(&self) -> bool {
        self.0.is_some()
    }

    #[inline(always)]
    pub(crate) fn enter(&self) -> Guard<'_> {
        match &self.0 {
            None => Guard(None),
            Some(shared) => shared.enter(),
        }
    }
}

impl Shared {
    #[cold]
    fn enter(&self) -> Guard<'_> {
        thread_local!(static TOKEN: u8 = const { 0 });
        let token = TOKEN.with(|byte| std::ptr::from_ref(byte).addr());
        if self.holder.load(Relaxed) == token {
            return Guard(None);
        }
        let guard = self.mutex.lock().unwrap();
        self.holder.store(token, Relaxed);
        Guard(Some((self, guard)))
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some((shared, _)) = &self.0 {
            shared.holder.store(0, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn excludes_other_threads_but_not_its_holder() {
        let (lock, count) = (Lock::new(true), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..10_000 {
                        let _outer = lock.enter();
                        let seen = count.load(Relaxed);
                        drop(lock.enter());
                        count.store(seen + 1, Relaxed);
                    }
                });
            }
        });
        assert_eq!(count.into_inner(), 40_000);
    }
}
