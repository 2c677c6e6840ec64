//! The lock of a worker that several threads share. Other workers pay one branch for it.

use std::sync::Arc;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use ucx_ucs::identity::ProcessId;
use ucx_uct::async_thread::{ThreadBias, ThreadGuard};

struct Shared {
    bias: ThreadBias,
    mutex: ReentrantMutex<()>,
    process: ProcessId,
}

/// Its holder may take it again, because callbacks run under it and call back in.
#[derive(Clone)]
pub struct Lock(Option<Arc<Shared>>);

/// Keeps other threads out until it is dropped.
#[allow(missing_docs)]
pub enum Held<'a> {
    Biased(ThreadGuard<'a>),
    Mutex(ReentrantMutexGuard<'a, ()>),
}

impl Lock {
    /// It does nothing unless it `is_shared`.
    pub fn new(is_shared: bool) -> Self {
        Self(is_shared.then(|| {
            Arc::new(Shared {
                bias: ThreadBias::default(),
                mutex: ReentrantMutex::new(()),
                process: ProcessId::current(),
            })
        }))
    }

    /// Whether it does anything.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.0.is_some()
    }

    /// Waits for its turn.
    #[inline(always)]
    #[must_use]
    pub fn enter(&self) -> Option<Held<'_>> {
        self.0.as_deref().and_then(Shared::enter)
    }
}

impl Shared {
    #[inline(never)]
    fn enter(&self) -> Option<Held<'_>> {
        match self.bias.try_enter() {
            Some(guard) => Some(Held::Biased(guard)),
            None => self.lock().map(Held::Mutex),
        }
    }

    /// In a forked child the holder may be a thread that no longer exists. The worker refuses calls there.
    #[inline(never)]
    fn lock(&self) -> Option<ReentrantMutexGuard<'_, ()>> {
        let guard = self.process.is_current().then(|| self.mutex.lock())?;
        self.bias.revoke();
        Some(guard)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn excludes_other_threads_but_not_its_holder() {
        let (lock, count) = (Lock::new(true), AtomicUsize::new(0));
        let work = || {
            for _ in 0..10_000 {
                let _outer = lock.enter();
                let seen = count.load(Relaxed);
                drop(lock.enter());
                count.store(seen + 1, Relaxed);
            }
        };
        std::thread::scope(|scope| {
            // This thread starts with the bias.
            let _held = lock.enter();
            for _ in 0..3 {
                scope.spawn(work);
            }
            work();
        });
        assert_eq!(count.into_inner(), 40_000);
    }
}
