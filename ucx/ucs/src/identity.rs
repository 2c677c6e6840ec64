//! A name for the process that a fork changes, and random numbers that a fork does not repeat.
//!
//! A pid is no such name: it is recycled, and repeats across PID namespaces. Nor is a `RandomState`
//! such a source, because a child inherits its keys.

use std::hash::{BuildHasher, RandomState};
use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::rand::{GetRandomFlags, getrandom};

static CURRENT: AtomicU64 = AtomicU64::new(0);

/// The process that made something. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId(pub u64);

impl ProcessId {
    /// This process.
    #[allow(unsafe_code)]
    pub fn current() -> Self {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            CURRENT.store(RandomState::new().hash_one(0), Relaxed);
            redraw();
            // SAFETY: the handler only makes system calls and stores to an atomic.
            unsafe { libc::pthread_atfork(None, None, Some(redraw)) };
        });
        Self(CURRENT.load(Relaxed))
    }

    /// False in a child that was forked since.
    #[inline(always)]
    pub fn is_current(self) -> bool {
        self.0 == CURRENT.load(Relaxed)
    }
}

extern "C" fn redraw() {
    // Where seccomp refuses getrandom, the pid and the time still tell siblings apart.
    let mut bytes = [0; 8];
    let _ = getrandom(&mut bytes, GetRandomFlags::NONBLOCK);
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    let salt = u64::from(std::process::id()) << 32 | now.tv_nsec as u64;
    let drawn = CURRENT.load(Relaxed).rotate_left(17) ^ u64::from_ne_bytes(bytes) ^ salt;
    CURRENT.store(drawn.max(1), Relaxed);
}

/// A number that differs from call to call and from process to process.
pub fn random() -> u64 {
    RandomState::new().hash_one(ProcessId::current().0)
}
