//! The lock of a worker that several threads share. Other workers pay one branch for it.

use std::sync::Arc;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use ucx_ucs::identity::ProcessId;

/// Its holder may take it again, because callbacks run under it and call back in.
#[derive(Clone, Debug)]
pub(crate) struct Lock(Option<Arc<(ReentrantMutex<()>, ProcessId)>>);

impl Lock {
    pub(crate) fn new(is_shared: bool) -> Self {
        Self(is_shared.then(|| Arc::new((ReentrantMutex::new(()), ProcessId::current()))))
    }

    #[inline(always)]
    pub(crate) fn is_shared(&self) -> bool {
        self.0.is_some()
    }

    #[inline(always)]
    #[must_use]
    pub(crate) fn enter(&self) -> Option<ReentrantMutexGuard<'_, ()>> {
        self.0.as_deref().and_then(enter_shared)
    }
}

/// In a forked child the holder may be a thread that no longer exists. The worker refuses calls there.
#[cold]
fn enter_shared(
    (mutex, owner): &(ReentrantMutex<()>, ProcessId),
) -> Option<ReentrantMutexGuard<'_, ()>> {
    owner.is_current().then(|| mutex.lock())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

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
