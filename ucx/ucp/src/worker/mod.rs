//! Workers: the lock, the borrow of the engine, and the delivery of callbacks.

mod endpoint;
mod express;
mod handlers;
mod listener;
mod receiving;
mod remote;
mod requests;
mod sending;
mod stream;

use std::cell::{RefCell, RefMut};
use std::marker::PhantomPinned;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ucx_abi::{self as abi, ucs_thread_mode_t};
use ucx_ucs::config::FenceMode;
use ucx_ucs::{Error, Result};
use ucx_uct::{Address, ListenerId, Poller};

pub use self::endpoint::Endpoint;
pub use self::handlers::{AmHandler, ErrorHandler};
pub use self::listener::{ClientHandler, Listener};
pub use self::sending::TagSendMode;
use crate::context::Context;
use crate::engine::{ActiveMessage, ConnectionEvent, Engine, Event};
use crate::gpu::Gpus;
use crate::lock::Lock;
use crate::request::{Completion, Notify, Outcome, Pool, Starting};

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

/// One line of communication: its transports, its matching queues and its requests.
pub struct Worker {
    lock: Lock,
    /// Before the pool, so that it is dropped while the requests that it refers to exist.
    engine: RefCell<Engine>,
    pool: Pin<Box<Pool>>,
    /// By their numbers, up to the highest that was set.
    am_handlers: RefCell<Vec<Option<AmHandler>>>,
    listeners: RefCell<FxHashMap<ListenerId, Box<Listener>>>,
    has_strong_fences: bool,
    /// The express calls take no lock, and do not ask where a buffer lies.
    has_express: bool,
    gpus: Option<Arc<Gpus>>,
    /// Present if the context asked for wake-ups. It needs no lock.
    poller: Option<Arc<Poller>>,
    address: Address,
    name: String,
    params: WorkerParams,
    /// Endpoints point back here.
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
            engine.network_mut().share_among_threads();
        }
        let address = engine.network().address().clone();
        let name = params
            .name
            .clone()
            .unwrap_or_else(|| address.worker().to_string());
        tracing::info!(
            "ucx-rs {}: worker {name} offers {}",
            env!("CARGO_PKG_VERSION"),
            address.offers()
        );
        Ok(Box::pin(Self {
            pool: Pool::new(context.params().requests, lock.clone())?,
            has_express: !lock.is_shared() && context.regions.gpus().is_none(),
            gpus: context.regions.gpus().cloned(),
            lock,
            poller: can_sleep.then(|| Arc::clone(engine.network().poller())),
            engine: RefCell::new(engine),
            am_handlers: RefCell::default(),
            listeners: RefCell::default(),
            has_strong_fences: context.config.fence_mode == FenceMode::Strong,
            address,
            name,
            params,
            _pinned: PhantomPinned,
        }))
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
    fn engine(&self) -> Result<RefMut<'_, Engine>> {
        self.engine
            .try_borrow_mut()
            .map_err(|_| self.refuse_reentry())
    }

    #[cold]
    fn refuse_reentry(&self) -> Error {
        tracing::error!(
            "worker {} was called from a datatype's function, or from two threads without UCS_THREAD_MODE_MULTI",
            self.name
        );
        Error::Busy
    }

    fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> Result<T>) -> Result<T> {
        let _guard = self.lock.enter();
        work(&mut *self.engine()?)
    }

    /// Delivers the events that `work` returns, once the engine is free again.
    fn call_back_after(&self, work: impl FnOnce(&mut Engine) -> Vec<Event>) -> Result {
        let _guard = self.lock.enter();
        let events = work(&mut *self.engine()?);
        for event in events {
            self.deliver(self.engine()?, event);
        }
        Ok(())
    }

    /// Starts an operation that has a request. The caller holds the lock.
    #[inline(always)]
    fn start_locked(
        &self,
        notify: &Notify,
        begin: impl FnOnce(&mut Engine, Completion) -> Result,
    ) -> Outcome {
        let (starting, completion) = match Starting::new(&self.pool, notify) {
            Ok(tokens) => tokens,
            Err(error) => return Outcome::ended(Err(error)),
        };
        let started = match self.engine() {
            Ok(mut engine) => {
                let started = begin(&mut engine, completion);
                engine.rouse_for_deferred_work();
                started
            }
            Err(error) => Err(error),
        };
        starting.conclude(started, notify.immediate)
    }

    #[inline(always)]
    fn start(
        &self,
        notify: &Notify,
        begin: impl FnOnce(&mut Engine, Completion) -> Result,
    ) -> Outcome {
        let _guard = self.lock.enter();
        self.start_locked(notify, begin)
    }

    /// Reports an operation that needed no engine, in the way that `notify` asks for.
    fn end_at_once(&self, result: Result, notify: &Notify) -> Outcome {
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
        if !engine.has_events() {
            return work;
        }
        drop(engine);
        work + self.deliver_events()
    }

    /// Takes one event at a time, because each callback may change what the next one is.
    #[inline(never)]
    fn deliver_events(&self) -> usize {
        let mut count = 0;
        while let Ok(mut engine) = self.engine() {
            let Some(event) = engine.next_event() else {
                break;
            };
            self.deliver(engine, event);
            count += 1;
        }
        count
    }

    /// Ends the borrow of the engine, and then calls the application.
    #[inline(always)]
    fn deliver(&self, engine: RefMut<'_, Engine>, event: Event) {
        match event {
            Event::Finished(finished) => {
                drop(engine);
                finished.announce();
            }
            Event::Active(message) => self.deliver_active(engine, message),
            Event::Connection(event) => {
                drop(engine);
                self.deliver_connection_event(*event);
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn deliver_connection_event(&self, event: ConnectionEvent) {
        match event {
            ConnectionEvent::Called(listener, caller) => self.deliver_caller(listener, caller),
            ConnectionEvent::EndpointFailed(key) => {
                if let Some((handler, endpoint, error)) = self
                    .engine()
                    .ok()
                    .and_then(|engine| engine.failure_report(key))
                {
                    handler.call(endpoint, error);
                }
            }
        }
    }

    #[inline(always)]
    fn deliver_active(&self, mut engine: RefMut<'_, Engine>, message: Box<ActiveMessage>) {
        let (id, link, reply_to) = (
            message.envelope.handler,
            message.link,
            message.envelope.reply_to,
        );
        let handler = self
            .am_handlers
            .borrow()
            .get(usize::from(id))
            .copied()
            .flatten();
        let reply_endpoint = reply_to.and_then(|name| engine.reply_endpoint(self, name, link));
        let loan = engine.lend(message);
        drop(engine);
        let verdict = match handler {
            // The handler would need an endpoint that has been closed.
            _ if reply_to.is_some() && reply_endpoint.is_none() => {
                Some(Err(Error::ConnectionReset))
            }
            Some(handler) => handler.call(&loan, reply_endpoint),
            None => {
                self.report_missing_handler(id);
                Some(Ok(()))
            }
        };
        if let Ok(mut engine) = self.engine() {
            engine.end_loan(verdict);
        }
    }

    #[cold]
    fn report_missing_handler(&self, id: u16) {
        tracing::warn!(
            "dropping an active message: worker {} has no handler {id}",
            self.name
        );
    }

    /// Waits for every link's sends to leave, and for all puts, gets and atomics to be done.
    pub fn flush(&self, notify: &Notify) -> Outcome {
        self.start(notify, |engine, completion| {
            engine.flush_worker(completion);
            Ok(())
        })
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
        self.with_engine(|engine| engine.arm().then_some(()).ok_or(Error::Busy))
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
        self.engine.get_mut().log_summary(&self.name);
        let leaked = self.pool.held();
        if leaked > 0 && !self.params.ignores_leaks {
            tracing::warn!(
                "worker {} was destroyed with {leaked} requests that were never freed",
                self.name
            );
        }
    }
}
