//! Workers: the lock, the borrow of the engine, and the delivery of callbacks.

use std::cell::{OnceCell, RefCell};
use std::marker::PhantomPinned;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use ucx_abi::{self as abi, ucs_thread_mode_t};
use ucx_ucs::config::FenceMode;
use ucx_ucs::identity::ProcessId;
use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};
use ucx_uct::async_thread::{self, Attached, BiasedLock, Denied, Guard};
use ucx_uct::{Address, ListenerId, Poller};

use super::am::AmDispatch;
use super::engine::Engine;
use super::{Context, Listener};
use crate::dt::{Gpu, Sink, Source};
use crate::proto::{ConnEvent, Event, Receive};
use crate::request::{Completion, Finished, Lock, Notify, Outcome, Pool, Starting};
use crate::trace::{Subject, Trace};

/// A longer transfer never has its callback run by the call that starts it. UCX would make it a
/// rendezvous, and programs have come to count on the later callback.
pub(super) const LONGEST_IMMEDIATE: usize = 4096;

/// What an application chooses for a worker.
#[derive(Clone, Debug, Default)]
pub struct WorkerParams {
    /// How threads will share it.
    pub thread_mode: ucs_thread_mode_t,
    /// A name for logs and queries.
    pub name: Option<String>,
    /// The alignment of the data that active message handlers get: a power of two, or 0.
    pub am_alignment: usize,
    /// Whether to keep quiet about requests that are never freed.
    pub ignores_leaks: bool,
    /// What it tells the servers that it calls, where an endpoint asks for that.
    pub client_id: u64,
}

/// A worker: its transports, its matching queues and its requests.
pub struct Worker {
    pub(super) lock: Lock,
    /// Before the pool, so that it is dropped while the requests that it refers to exist.
    pub(super) engine: BiasedLock<Engine>,
    async_thread: OnceCell<Attached>,
    pub(super) pool: Pin<Box<Pool>>,
    /// After the engine, which may be receiving into its messages.
    pub(super) am: RefCell<AmDispatch>,
    pub(super) listeners: RefCell<FxHashMap<ListenerId, Box<Listener>>>,
    pub(super) has_strong_fences: bool,
    pub(super) gpu: Option<Arc<dyn Gpu>>,
    /// Present if the context asked for wake-ups. It needs no lock.
    poller: Option<Arc<Poller>>,
    address: Address,
    name: String,
    pub(super) params: WorkerParams,
    /// Endpoints and the async thread point back here.
    _pinned: PhantomPinned,
}

impl Worker {
    /// Opens the context's devices.
    pub fn new(context: &Context, params: WorkerParams) -> Result<Pin<Box<Self>>> {
        let am_alignment = params.am_alignment.max(1);
        if params.thread_mode >= abi::UCS_THREAD_MODE_LAST || !am_alignment.is_power_of_two() {
            tracing::error!(
                "a worker needs a UCS_THREAD_MODE_ value, and an am_alignment that is a power of two"
            );
            return Err(Error::InvalidParam);
        }
        let can_sleep = context.params().features.has(abi::UCP_FEATURE_WAKEUP);
        let mut engine = Engine::new(context, can_sleep, am_alignment)?;
        let lock = Lock::new(params.thread_mode == abi::UCS_THREAD_MODE_MULTI);
        if lock.is_shared() {
            engine.transports.share_among_threads();
        }
        let address = engine.transports.address().clone();
        let name = params
            .name
            .clone()
            .unwrap_or_else(|| address.worker().to_string());
        tracing::info!(
            "ucx-rs {}: worker {name} offers {}",
            env!("CARGO_PKG_VERSION"),
            address.offers()
        );
        engine.account.name.clone_from(&name);
        engine.account.tag_sender_mask = context.params().tag_sender_mask;
        // Inline attempts take no lock against other threads, and do not ask where a buffer lies.
        let allows_inline = !lock.is_shared() && context.gpu.is_none();
        let worker = Box::pin(Self {
            pool: Pool::new(context.params().requests, lock.clone())?,
            gpu: context.gpu.clone(),
            lock,
            poller: can_sleep.then(|| Arc::clone(engine.transports.poller())),
            engine: BiasedLock::new(engine, allows_inline),
            async_thread: OnceCell::new(),
            am: RefCell::default(),
            listeners: RefCell::default(),
            has_strong_fences: context.config.fence_mode == FenceMode::Strong,
            address,
            name,
            params,
            _pinned: PhantomPinned,
        });
        if context.config.async_progress {
            worker.as_ref().start_async_progress()?;
        }
        Ok(worker)
    }

    #[allow(unsafe_code)]
    fn start_async_progress(self: Pin<&Self>) -> Result {
        let transports = &mut self.engine()?.transports;
        // SAFETY: the worker is pinned, and its `drop` detaches it first. Outside the engine, the thread
        // touches only the buffers of operations, regions, and its own part of a request's header.
        let attached =
            unsafe { async_thread::attach(NonNull::from(&self.engine), transports.poller()) };
        if let Some((attached, watchdog)) = attached {
            self.async_thread.get_or_init(|| attached);
            transports.start_async_progress(watchdog);
        }
        Ok(())
    }

    /// How peers reach this worker.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The application's name for the worker, or else its id.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How threads may share it.
    pub fn thread_mode(&self) -> ucs_thread_mode_t {
        self.params.thread_mode
    }

    /// The caller holds the lock.
    #[inline(always)]
    pub(super) fn engine(&self) -> Result<Guard<'_, Engine>> {
        match self.engine.try_lock::<false>() {
            Some(engine) => Ok(engine),
            None => self.take_engine_back(),
        }
    }

    #[cold]
    #[inline(never)]
    fn take_engine_back(&self) -> Result<Guard<'_, Engine>> {
        let (mut engine, was_closed) = self.engine.lock().map_err(|why| self.refuse_call(why))?;
        if was_closed {
            engine.resume();
        }
        Ok(engine)
    }

    /// A forked child shares the worker's rings and sockets with its parent, and must not use them.
    fn refuse_call(&self, why: Denied) -> Error {
        static WARNED_IN: AtomicU64 = AtomicU64::new(0);
        let (name, here) = (&self.name, ProcessId::current());
        if let Denied::Borrowed = why {
            tracing::error!(
                "worker {name} was called from a datatype's function, or from two threads without UCS_THREAD_MODE_MULTI"
            );
            return Error::Busy;
        }
        // Once, since a loop of progress calls would fill the log.
        if WARNED_IN.swap(here.0, Relaxed) != here.0 {
            tracing::error!(
                "worker {name} was made before a fork, and belongs to the parent; make a new worker in the child"
            );
        }
        Error::Unsupported
    }

    /// Makes an inline attempt, unless this worker cannot have those. Locking takes a function call,
    /// so a caller that has to save its registers for that anyway says that it `MAY_LOCK`. It then has to
    /// check that its buffer [`is_on_host`](Self::is_on_host).
    #[inline(always)]
    pub(super) fn inline<const MAY_LOCK: bool, T>(
        &self,
        attempt: impl FnOnce(&mut Engine) -> Option<T>,
    ) -> Option<T> {
        if !MAY_LOCK {
            return attempt(&mut *self.engine.try_lock::<true>()?);
        }
        let _guard = self.lock.enter();
        attempt(&mut *self.engine.try_lock::<false>()?)
    }

    #[inline(always)]
    pub(super) fn is_on_host(&self, bytes: Span<'_>) -> bool {
        !self.gpu.as_ref().is_some_and(|gpu| gpu.holds(bytes))
    }

    pub(super) fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> Result<T>) -> Result<T> {
        let _guard = self.lock.enter();
        let mut engine = self.engine()?;
        let result = work(&mut engine);
        engine.end_call();
        result
    }

    /// Delivers the events that `work` returns, once the engine is free again.
    pub(super) fn call_back_after(&self, work: impl FnOnce(&mut Engine) -> Vec<Event>) -> Result {
        let _guard = self.lock.enter();
        for event in self.with_engine(|engine| Ok(work(engine)))? {
            self.deliver(self.engine()?, event);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn place_source(&self, source: Source) -> Source {
        match &self.gpu {
            None => source,
            Some(gpu) => gpu.place_source(source),
        }
    }

    #[inline(always)]
    pub(super) fn place_sink(&self, sink: Sink) -> Sink {
        match &self.gpu {
            None => sink,
            Some(gpu) => gpu.place_sink(sink),
        }
    }

    /// Starts an operation that has a request. The caller holds the lock.
    ///
    /// If it ends at once and its callback is due all the same, `may_call_back` is asked, with the
    /// length received, whether this call may run that. If not, the next progress does.
    #[inline(always)]
    pub(super) fn start_locked(
        &self,
        notify: &Notify,
        may_call_back: impl FnOnce(usize) -> bool,
        begin: impl FnOnce(&mut Engine, Completion) -> Result,
    ) -> Outcome {
        let (starting, completion) = match Starting::new(&self.pool, notify) {
            Ok(tokens) => tokens,
            Err(error) => return Outcome::ended(Err(error)),
        };
        let started = match self.engine() {
            Ok(mut engine) => {
                let started = begin(&mut engine, completion);
                engine.end_call();
                started
            }
            Err(error) => Err(error),
        };
        starting.conclude(
            started,
            notify.immediate,
            #[inline(always)]
            |finished| match !finished.has_callback() || may_call_back(finished.received()) {
                true => finished.announce(),
                false => self.announce_in_progress(finished),
            },
        )
    }

    #[inline(never)]
    fn announce_in_progress(&self, finished: Finished) {
        let Ok(mut engine) = self.engine() else {
            return finished.announce();
        };
        let events = &mut engine.protocols.io.events;
        events.queue.push(Event::Finished(finished));
        events.has_late_callbacks = true;
        engine.end_call();
    }

    #[inline(always)]
    pub(super) fn start(
        &self,
        notify: &Notify,
        begin: impl FnOnce(&mut Engine, Completion) -> Result,
    ) -> Outcome {
        let _guard = self.lock.enter();
        self.start_locked(notify, |_| true, begin)
    }

    /// Reports an operation that needed no engine, in the way that `notify` asks for.
    pub(super) fn end_at_once(&self, result: Result, notify: &Notify) -> Outcome {
        self.start(notify, |_, completion| {
            result.map(|()| drop(completion.complete(Ok(()))))
        })
    }

    /// Moves communication along and runs the callbacks that are due. Returns 0 if it was idle.
    #[inline(always)]
    pub fn progress(&self) -> usize {
        let _guard = self.lock.enter();
        let Ok(mut engine) = self.engine() else {
            return 0;
        };
        let work = engine.progress();
        let due = engine.protocols.io.events.queue.len();
        if due == 0 {
            return work;
        }
        drop(engine);
        work + self.deliver_events(due)
    }

    /// Takes one event at a time, because each callback may change what the next one is. It takes only
    /// those that are `due`, since the async thread could add more for as long as callbacks are slow.
    #[inline(never)]
    fn deliver_events(&self, due: usize) -> usize {
        for _ in 0..due {
            let Ok(mut engine) = self.engine() else { break };
            let Some(event) = engine.protocols.io.events.queue.pop() else {
                break;
            };
            self.deliver(engine, event);
        }
        due
    }

    /// Ends the borrow of the engine, and then calls the application.
    #[inline(always)]
    fn deliver(&self, engine: Guard<'_, Engine>, event: Event) {
        match event {
            Event::Finished(finished) => {
                drop(engine);
                finished.announce();
            }
            Event::Am(desc) => self.deliver_am(engine, desc),
            Event::Conn(event) => self.deliver_conn_event(engine, *event),
        }
    }

    #[cold]
    #[inline(never)]
    fn deliver_conn_event(&self, mut engine: Guard<'_, Engine>, event: ConnEvent) {
        match event {
            ConnEvent::ReleaseEp(id) => engine.release_reply_ep(id),
            ConnEvent::Unpack(Receive { sink, completion }, result) => {
                let finished = completion.defer(sink.close().and(result));
                drop(engine);
                finished.announce();
            }
            ConnEvent::Request(listener, request) => {
                drop(engine);
                self.deliver_conn_request(listener, request);
            }
            // The endpoint may have been closed since.
            ConnEvent::EpFailed(key) => {
                let report = engine.handles.get(key).and_then(|handle| {
                    let failure = engine.wireup.get(key)?.failure?;
                    Some((
                        handle.params.error_handler?,
                        NonNull::from(&*handle.endpoint),
                        failure,
                    ))
                });
                drop(engine);
                report.inspect(|&(handler, endpoint, error)| handler.call(endpoint, error));
            }
        }
    }

    /// Flushes every endpoint.
    pub fn flush(&self, notify: &Notify) -> Outcome {
        let trace = Trace::begin("worker_flush", Subject::default);
        let outcome = self.start(notify, |engine, completion| {
            engine.in_order(|engine| engine.flush_worker(completion));
            Ok(())
        });
        trace.end(outcome)
    }

    /// What a thread needs to sleep, or to end a sleep, without the worker itself.
    pub fn shared_poller(&self) -> Option<Arc<Poller>> {
        self.poller.clone()
    }

    /// Whether its context asked for wake-ups.
    pub fn can_sleep(&self) -> bool {
        self.poller.is_some()
    }

    fn poller(&self) -> Result<&Poller> {
        self.poller.as_deref().ok_or_else(|| {
            tracing::error!("waiting for events needs UCP_FEATURE_WAKEUP in ucp_init");
            Error::InvalidParam
        })
    }

    /// The descriptor that becomes readable when an armed worker has work.
    pub fn event_fd(&self) -> Result<BorrowedFd<'_>> {
        Ok(self.poller()?.as_fd())
    }

    /// Adds that descriptor to the application's epoll set, with `data`.
    pub fn join_event_set(&self, set: BorrowedFd<'_>, data: u64, edge_triggered: bool) -> Result {
        self.poller()?
            .join(set, data, edge_triggered)
            .map_err(|error| {
                tracing::error!("event_fd must be an epoll descriptor: {error}");
                Error::InvalidParam
            })
    }

    /// Prepares to sleep. It is `Busy` if there is something to progress first.
    pub fn arm(&self) -> Result {
        self.poller()?;
        let _guard = self.lock.enter();
        self.engine()?.arm()
    }

    /// Sleeps, without the lock, until there may be something to progress.
    pub fn wait(&self) -> Result {
        match self.arm() {
            Ok(()) => Ok(self.poller()?.wait()?),
            Err(Error::Busy) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Ends a wait. Any thread may call it, in any thread mode.
    pub fn signal(&self) -> Result {
        self.poller().map(Poller::signal)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.async_thread.take();
        let is_own = !matches!(self.engine.lock(), Err(Denied::Inherited));
        let (engine, name) = (self.engine.get_mut(), &self.name);
        for (transport, traffic) in engine.transports.traffic() {
            traffic.log(format_args!("worker {name}"), transport);
        }
        if is_own && async_thread::stats::are_wanted() {
            async_thread::stats::write(vec![engine.describe_worker()]);
        }
        let unmatched = engine.protocols.tag.unexpected_count();
        if unmatched > 0 {
            tracing::info!("worker {name}: {unmatched} tagged messages were never received");
        }
        let leaked = self.pool.held();
        if leaked > 0 && !self.params.ignores_leaks {
            tracing::warn!(
                "worker {} was destroyed with {leaked} requests that were never freed",
                self.name
            );
        }
    }
}
