//! Thread modes: how a worker's handles share its state, and how they wait.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use ucx_abi as abi;
use ucx_ucp::Poller;
use ucx_ucs::panic::abort_on_unwind;

use crate::state::State;
use crate::{Result, Status};

/// Which threads may use a worker, and all that is made from it.
pub trait ThreadMode: Sharing {}

/// Only the thread that made the worker. It takes no lock.
#[derive(Debug)]
pub enum Single {}

/// Any number of threads at once. The worker has a lock, which no thread holds while it sleeps.
#[derive(Debug)]
pub enum Multi {}

impl ThreadMode for Single {}
impl ThreadMode for Multi {}

/// Idle progress calls before a wait sleeps, or lets another thread have the CPU.
const SPINS: u32 = 256;

pub trait Sharing: Sized + 'static {
    const MODE: abi::ucs_thread_mode_t;
    type Shared: Clone;

    fn share(state: State) -> Result<Self::Shared>;

    /// Runs `work`, which must not call the application. A panic in it is therefore our bug, and
    /// aborts: the program must not catch it and go on with a half-changed worker.
    fn with<T>(shared: &Self::Shared, work: impl FnOnce(&mut State) -> T) -> T;

    /// Progresses once, and if that was idle sleeps until there may be work. It does neither if
    /// `is_done`.
    fn rest(
        shared: &Self::Shared,
        timeout: Option<Duration>,
        is_done: impl FnMut(&mut State) -> bool,
    ) -> Step;

    /// Progresses until `is_done`. False if the time ran out first.
    fn progress_until(
        shared: &Self::Shared,
        timeout: Option<Duration>,
        mut is_done: impl FnMut(&mut State) -> bool,
    ) -> bool {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let left = || deadline.map(|end| end.saturating_duration_since(Instant::now()));
        let mut idle = 0;
        loop {
            let outcome = match idle {
                SPINS => Self::rest(shared, left(), &mut is_done),
                _ => Self::with(shared, |state| step(state, &mut is_done)),
            };
            match outcome {
                Step::Done => return true,
                _ if left() == Some(Duration::ZERO) => return Self::with(shared, is_done),
                Step::Idle => idle = SPINS.min(idle + 1),
                Step::Busy => idle = 0,
            }
        }
    }

    /// Progresses until `take` has something.
    fn wait_for<T>(shared: &Self::Shared, mut take: impl FnMut(&mut State) -> Option<T>) -> T {
        let mut found = None;
        Self::progress_until(shared, None, |state| {
            found = take(state);
            found.is_some()
        });
        found.expect("a wait with no time limit ends only when it is done")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Done,
    Busy,
    Idle,
}

#[inline]
fn step(state: &mut State, is_done: impl FnOnce(&mut State) -> bool) -> Step {
    if is_done(state) {
        Step::Done
    } else if state.progress() > 0 || !state.released.is_empty() {
        Step::Busy
    } else {
        Step::Idle
    }
}

/// Takes a step, and arms the worker if that was idle. Then there is a poller to sleep on.
fn step_and_arm(
    state: &mut State,
    mut is_done: impl FnMut(&mut State) -> bool,
) -> (Step, Option<Arc<Poller>>) {
    match step(state, &mut is_done) {
        // A progress call that reports no work may still have ended an operation.
        Step::Idle if is_done(state) => (Step::Done, None),
        Step::Idle => {
            let poller = state.worker.shared_poller();
            (Step::Idle, poller.filter(|_| state.worker.arm().is_ok()))
        }
        other => (other, None),
    }
}

/// Whatever ends the sleep, the caller looks again.
fn sleep_on(descriptors: &mut [PollFd<'_>], timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _ = poll(descriptors, timeout.as_ref());
}

impl Sharing for Single {
    const MODE: abi::ucs_thread_mode_t = abi::UCS_THREAD_MODE_SINGLE;
    type Shared = Rc<RefCell<State>>;

    fn share(state: State) -> Result<Self::Shared> {
        Ok(Rc::new(RefCell::new(state)))
    }

    #[inline]
    fn with<T>(shared: &Self::Shared, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = shared.borrow_mut();
        let value = abort_on_unwind(|| work(&mut state));
        if !state.released.is_empty() {
            let _released = std::mem::take(&mut state.released);
            drop(state);
        }
        value
    }

    fn rest(
        shared: &Self::Shared,
        timeout: Option<Duration>,
        is_done: impl FnMut(&mut State) -> bool,
    ) -> Step {
        let (step, poller) = Self::with(shared, |state| step_and_arm(state, is_done));
        match poller {
            Some(poller) => sleep_on(&mut [PollFd::new(&*poller, PollFlags::IN)], timeout),
            None if step == Step::Idle => std::thread::yield_now(),
            None => {}
        }
        step
    }
}

/// One waiting thread sleeps on the worker's descriptor, and the others wait for it to wake. Any
/// other use of the worker wakes it, since that may have ended the operation that it waits for.
pub struct Locked {
    inner: Mutex<Inner>,
    sleeper_woke: Condvar,
    /// Present if the worker can sleep.
    event_fd: Option<OwnedFd>,
}

struct Inner {
    state: State,
    has_sleeper: bool,
    is_signalled: bool,
}

impl Locked {
    /// The application's code never runs under the lock, so its panics cannot poison it.
    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap()
    }
}

fn unlock(mut inner: MutexGuard<'_, Inner>) {
    let _released = std::mem::take(&mut inner.state.released);
    drop(inner);
}

impl Sharing for Multi {
    /// Our lock keeps the calls apart.
    const MODE: abi::ucs_thread_mode_t = abi::UCS_THREAD_MODE_SERIALIZED;
    type Shared = Arc<Locked>;

    fn share(state: State) -> Result<Self::Shared> {
        let event_fd = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let event_fd = state.worker.can_sleep().then(event_fd).transpose();
        Ok(Arc::new(Locked {
            event_fd: event_fd.map_err(|errno| Status::from_errno(errno.raw_os_error()))?,
            inner: Mutex::new(Inner {
                state,
                has_sleeper: false,
                is_signalled: false,
            }),
            sleeper_woke: Condvar::new(),
        }))
    }

    fn with<T>(shared: &Self::Shared, work: impl FnOnce(&mut State) -> T) -> T {
        let mut inner = shared.lock();
        let value = abort_on_unwind(|| work(&mut inner.state));
        if let (Some(event_fd), true, false) =
            (&shared.event_fd, inner.has_sleeper, inner.is_signalled)
        {
            inner.is_signalled = rustix::io::write(event_fd, &1u64.to_ne_bytes()).is_ok();
        }
        unlock(inner);
        value
    }

    fn rest(
        shared: &Self::Shared,
        timeout: Option<Duration>,
        mut is_done: impl FnMut(&mut State) -> bool,
    ) -> Step {
        let mut inner = shared.lock();
        if inner.has_sleeper {
            if abort_on_unwind(|| is_done(&mut inner.state)) {
                return Step::Done;
            }
            drop(
                shared
                    .sleeper_woke
                    .wait_timeout(inner, timeout.unwrap_or(Duration::MAX)),
            );
            return Step::Idle;
        }
        let (step, poller) = abort_on_unwind(|| step_and_arm(&mut inner.state, is_done));
        inner.has_sleeper = poller.is_some();
        unlock(inner);
        if let (Some(poller), Some(event_fd)) = (poller, &shared.event_fd) {
            let mut descriptors = [
                PollFd::new(&*poller, PollFlags::IN),
                PollFd::new(event_fd, PollFlags::IN),
            ];
            sleep_on(&mut descriptors, timeout);
            let mut inner = shared.lock();
            if inner.is_signalled {
                let _ = rustix::io::read(event_fd, &mut [0; 8]);
            }
            (inner.has_sleeper, inner.is_signalled) = (false, false);
            shared.sleeper_woke.notify_all();
        } else if step == Step::Idle {
            std::thread::yield_now();
        }
        step
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::panic::{self, AssertUnwindSafe};

    use rustix::process::{Resource, Signal, getrlimit, setrlimit};

    use super::*;
    use crate::{Context, Worker};

    const IN_CHILD: &str = "UCXRS_TEST_CHILD";

    fn panic_inside<M: ThreadMode>() {
        let mut core = getrlimit(Resource::Core);
        core.current = Some(0);
        setrlimit(Resource::Core, core).unwrap();
        panic::set_hook(Box::new(|panic| eprintln!("own hook: {panic}")));
        let context = Context::builder().set("TLS", "self").build().unwrap();
        let worker = Worker::<M>::new(&context).unwrap();
        let _ = panic::catch_unwind(AssertUnwindSafe(|| M::with(&worker.0, |_| panic!("a bug"))));
    }

    #[test]
    fn our_panic_reaches_the_hook_of_the_program_and_cannot_be_caught() {
        match std::env::var(IN_CHILD).as_deref() {
            Ok("single") => return panic_inside::<Single>(),
            Ok(_) => return panic_inside::<Multi>(),
            Err(_) => {}
        }
        for mode in ["single", "multi"] {
            let mut child = ucx_tests::target_command(std::env::current_exe().unwrap());
            child.args(["--nocapture", "our_panic"]);
            let output = child.env(IN_CHILD, mode).output().unwrap();
            let stderr = String::from_utf8(output.stderr).unwrap();
            assert_eq!(
                output.status.signal(),
                Some(Signal::ABORT.as_raw()),
                "{stderr}"
            );
            assert!(
                stderr.contains("own hook: panicked at ucx/api/src/mode.rs"),
                "{stderr}"
            );
            assert!(stderr.contains("is a bug in ucx-rs"), "{stderr}");
        }
    }
}
