//! All the state of one worker: starting operations, and progress.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::time::Instant;

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;
use ucx_ucs::{Error, Result, memory};
use ucx_uct::{IdleLinks, LinkId, LossLog, ResourceKind, Transports, WorkerId};

use super::async_progress::Absence;
use super::describe::Announcer;
use super::idle::Waiter;
use super::protocols::{LinkEvent, Op, Protocols};
use super::report::Account;
use super::{Context, Endpoint, EndpointParams, Worker};
use crate::proto::select::Policy;
use crate::proto::{EpId, EpKey, Event, Io, Path};
use crate::tag::TagSend;
use crate::wireup::Wireup;

/// One progress call gives up after this many links that have no room, since each try delays the
/// other traffic. The next call goes on from there.
const RETRIES_PER_PROGRESS: usize = 2;

/// The application's side of an endpoint.
pub(super) struct Handle {
    pub(super) params: EndpointParams,
    /// Its address is the C handle.
    pub(super) endpoint: Box<Endpoint>,
}

pub(super) struct Engine {
    /// First, so that it is dropped first: peers must stop writing before buffers are given back.
    pub(super) transports: Transports,
    pub(super) protocols: Protocols,
    pub(super) wireup: Wireup,
    pub(super) absence: Absence,
    pub(super) handles: SecondaryMap<EpKey, Handle>,
    /// The handles of reply endpoints whose peers are gone. The application may still hold them.
    #[expect(clippy::vec_box, reason = "their addresses are the handles")]
    pub(super) dead_handles: Vec<Box<Endpoint>>,
    /// The operations of endpoints that wait for their link.
    pub(super) connecting: FxHashMap<EpKey, VecDeque<Op>>,
    pub(super) idle_links: IdleLinks<Waiter>,
    /// What waits for each link that is connecting.
    pub(super) unsettled: FxHashMap<LinkId, Vec<Waiter>>,
    /// How many endpoints are being flushed before they are removed.
    pub(super) closing: usize,
    /// The links whose two endpoints are closed, while they finish a transfer.
    pub(super) ending_links: Vec<LinkId>,
    /// The endpoints that have lost data since the last flush of the worker.
    pub(super) lossy_eps: Vec<EpKey>,
    /// The same for reply endpoints, which are gone once they fail.
    pub(super) lost_reply: Option<Error>,
    pub(super) losses: LossLog,
    pub(super) announcer: Announcer,
    pub(super) account: Account,
    pub(super) cancels_at_receiver: bool,
    /// Something waits for a link or a peer, and only progress tries it again.
    pub(super) is_waiting: bool,
    /// The last retries came to nothing. A spin loop then leaves out most of them.
    pub(super) is_stuck: bool,
    /// About how many bytes may yet be sent before the worker polls by itself.
    pub(super) bytes_until_poll: usize,
    /// The number of operations at which memory is checked again.
    next_headroom_check: usize,
}

impl Engine {
    pub(super) fn new(context: &Context, can_sleep: bool, am_alignment: usize) -> Result<Self> {
        let (config, policy) = (&context.config, Policy::new(&context.config));
        let transports = Transports::open(&context.devices, can_sleep)?;
        let mut io = Io::new(context.unexpected_limit, context.gpu.clone());
        io.events.worker = transports.address().worker().0;
        io.events.set_time(Instant::now());
        Ok(Self {
            transports,
            protocols: Protocols::new(io, policy, context.regions.clone(), am_alignment),
            wireup: Wireup::new(policy),
            absence: Absence::default(),
            handles: SecondaryMap::new(),
            dead_handles: Vec::new(),
            connecting: FxHashMap::default(),
            idle_links: IdleLinks::default(),
            unsettled: FxHashMap::default(),
            closing: 0,
            ending_links: Vec::new(),
            lossy_eps: Vec::new(),
            lost_reply: None,
            losses: LossLog::default(),
            announcer: Announcer::new(config),
            account: Account::default(),
            cancels_at_receiver: config.cancel_at_receiver,
            is_waiting: false,
            is_stuck: false,
            bytes_until_poll: super::short::BYTES_PER_POLL,
            next_headroom_check: 1024,
        })
    }

    /// Gives an endpoint its handle, or new parameters for the one that it has.
    pub(super) fn add_handle(
        &mut self,
        worker: &Worker,
        key: EpKey,
        params: EndpointParams,
    ) -> NonNull<Endpoint> {
        if let Ok(ep) = self.wireup.ep(key) {
            ep.reports_peer_failure = params.reports_peer_failure;
            self.protocols.stream.list(ep.pair.id, key);
            if let Some(link) = ep.link().filter(|_| ep.reports_peer_failure) {
                self.transports.enable_keepalive(link);
            }
        }
        let route = self.wireup.get(key).and_then(|ep| ep.route);
        let expects_hca =
            route.is_some_and(|it| it.kind == ResourceKind::Network && it.direct.is_some());
        let endpoint = self.handles.remove(key).map(|handle| handle.endpoint);
        let endpoint =
            endpoint.unwrap_or_else(|| Box::new(Endpoint::new(worker, key, expects_hca)));
        self.handles.insert(key, Handle { params, endpoint });
        NonNull::from(&*self.handles[key].endpoint)
    }

    /// The endpoint on which to reply to a message that named `id`, made if need be. `None` if it
    /// was a client's or a server's, and has been closed.
    #[inline(never)]
    pub(super) fn reply_ep(
        &mut self,
        worker: &Worker,
        id: EpId,
        link: LinkId,
    ) -> Option<NonNull<Endpoint>> {
        if let Some(key) = self.protocols.directory.ep(id) {
            return Some(NonNull::from(&*self.handles.get(key)?.endpoint));
        }
        if WorkerId(id.worker) == WorkerId::UNKNOWN {
            return None;
        }
        // It stands in for an endpoint that was closed here, so no peer may ever release it.
        if !self.protocols.directory.is_open(id) {
            self.protocols.queue_release(id);
        }
        let directory = &mut self.protocols.directory;
        let added = self
            .wireup
            .add_for_replies(&mut self.transports, id, link, directory);
        let Ok(key) = added else {
            // Every dead handle behaves alike.
            if self.dead_handles.is_empty() {
                self.dead_handles
                    .push(Box::new(Endpoint::new(worker, EpKey::default(), false)));
            }
            return Some(NonNull::from(&*self.dead_handles[0]));
        };
        Some(match self.handles.get(key) {
            Some(handle) => NonNull::from(&*handle.endpoint),
            None => self.add_handle(worker, key, EndpointParams::default()),
        })
    }

    /// How to send on the endpoint, which connects it if this is its first use. `None` while it waits
    /// for the connection manager, for an earlier link to close, or for its own to settle.
    #[inline(always)]
    pub(super) fn path(&mut self, key: EpKey) -> Result<Option<Path>> {
        match self.wireup.ep(key)?.path {
            Some(path) => Ok(Some(path)),
            None => self.connect(key),
        }
    }

    /// The same for an operation that is lost if this fails, so that the next flush fails too.
    #[inline(always)]
    pub(super) fn path_to_send(&mut self, key: EpKey) -> Result<Option<Path>> {
        self.path(key)
            .inspect_err(|&error| self.record_loss(key, error))
    }

    #[cold]
    fn connect(&mut self, key: EpKey) -> Result<Option<Path>> {
        let ep = self.wireup.ep(key)?;
        let peer = ep.peer;
        if let Some(failure) = ep.failure {
            self.losses.warn_of(peer);
            return Err(failure);
        }
        if ep.is_connecting() || ep.awaits_link || self.awaits_close(key, peer) {
            return Ok(None);
        }
        let found = self.wireup.find_link(&mut self.transports, key);
        if found.is_ok_and(|link| self.awaits_wireup(link, || Waiter::Ep(key))) {
            self.hold(key, found?);
            return Ok(None);
        }
        let bound = found.and_then(|link| self.wireup.bind(&mut self.transports, key, link));
        let path = bound.inspect_err(|&error| {
            if self.handles[key].params.error_handler.is_none() {
                tracing::error!(
                    "cannot connect to worker {peer}: {error}; UCX_LOG_LEVEL=info shows what was tried"
                );
            }
            self.fail_ep(key, error, true);
        })?;
        self.log_transport(key);
        self.announce_protocols(key);
        Ok(Some(path))
    }

    /// Starts an operation that could not be done at once.
    #[inline(always)]
    pub(super) fn start(&mut self, key: EpKey, op: Op) -> Result {
        let Protocols { io, rndv, rma, .. } = &self.protocols;
        let count = io.pending.len() + rndv.len() + rma.len();
        if count >= self.next_headroom_check {
            self.check_headroom(count)?;
        }
        if let Op::Tag(TagSend { source, .. }) | Op::Stream(_, source, _) = &op {
            self.bytes_until_poll = self
                .bytes_until_poll
                .saturating_sub(source.remaining().max(256));
        }
        self.on_start(op.len());
        match self.path(key)? {
            Some(path) => self.start_on(&path, op),
            None => self.postpone(key, op)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn start_on(&mut self, path: &Path, op: Op) {
        let len = op.len();
        let method = self.protocols.start(&mut self.transports, path, op);
        if let Some((method, ep)) = method.zip(self.wireup.ep(path.ep).ok()) {
            ep.sent.count(method, len);
        }
    }

    /// The pool of requests checks this too, but the application may bring its own.
    #[cold]
    fn check_headroom(&mut self, count: usize) -> Result {
        memory::admit("operations", count.next_power_of_two(), 2 * size_of::<Op>())?;
        self.next_headroom_check = (count + 1).next_power_of_two();
        Ok(())
    }

    #[cold]
    pub(super) fn postpone(&mut self, key: EpKey, op: Op) -> Result {
        let ops = self.connecting.entry(key).or_default();
        if !matches!(op, Op::Flush(_)) {
            memory::admit("operations", ops.len(), 2 * size_of::<Op>())?;
        }
        ops.push_back(op);
        Ok(())
    }

    /// Does a bounded amount of work, and returns how much.
    #[inline(always)]
    pub(super) fn progress(&mut self) -> usize {
        let work = self.transports.poll(&mut self.protocols);
        let must_retry = || !(self.is_stuck && self.transports.is_spinning_on_memory());
        match self.protocols.io.is_busy || self.is_waiting && must_retry() {
            true => work + self.finish_progress(),
            false => work,
        }
    }

    #[inline(never)]
    fn finish_progress(&mut self) -> usize {
        let work = self.absence.report() + self.run_deferred(RETRIES_PER_PROGRESS);
        self.is_stuck = work == 0;
        work
    }

    /// Ends any call but progress: sends what it has queued, and ends a sleep that began before it
    /// if it has left work for the next progress.
    #[inline(always)]
    pub(super) fn end_call(&mut self) {
        if self.protocols.io.is_busy {
            self.run_deferred(0);
        }
        if self.transports.may_be_asleep()
            && (self.is_waiting || self.has_events() || self.transports.has_local_work())
        {
            self.transports.wake();
        }
    }

    /// Does what the protocols have left for the transports, and returns how much that was.
    #[inline(never)]
    pub(super) fn run_deferred(&mut self, retries: usize) -> usize {
        let io = &mut self.protocols.io;
        // Mostly there is just one message.
        let work = usize::from(io.pending.send_lone(&mut self.transports, &mut io.events));
        if self.is_waiting || !self.protocols.link_events.is_empty() || self.has_unfinished_work() {
            return work + self.run_all_deferred(retries);
        }
        self.protocols.io.is_busy = false;
        work
    }

    #[inline(never)]
    fn run_all_deferred(&mut self, mut retries: usize) -> usize {
        let mut work = 0;
        self.protocols.io.is_busy |= self.is_waiting;
        while std::mem::take(&mut self.protocols.io.is_busy) {
            let Protocols { io, rndv, .. } = &mut self.protocols;
            // Before the links' events, so that an ATS counts even if its link has gone down since.
            if rndv.is_busy() || rndv.awaits_room() {
                let (address_of, mut striped) =
                    (|key| self.wireup.get(key)?.address.as_deref(), Vec::new());
                work += rndv.progress(&mut self.transports, address_of, &mut striped, io);
                striped
                    .into_iter()
                    .for_each(|key| self.announce_protocols(key));
            }
            while let Some((link, event)) = self.protocols.link_events.pop_front() {
                self.on_link_event(link, event);
            }
            let io = &mut self.protocols.io;
            io.is_busy = false;
            work += io.pending.progress(
                &mut self.transports,
                std::mem::take(&mut retries),
                &mut io.events,
            );
            if !io.events.closed.is_empty() || !self.ending_links.is_empty() {
                work += self.end_closes();
            }
        }
        self.is_waiting = self.has_unfinished_work() || self.absence.has_news();
        work
    }

    #[inline(always)]
    fn has_unfinished_work(&self) -> bool {
        let Protocols { io, rndv, .. } = &self.protocols;
        io.pending.is_busy()
            || rndv.is_busy()
            || rndv.awaits_room()
            || self.closing > 0
            || !self.ending_links.is_empty()
    }

    fn on_link_event(&mut self, link: LinkId, event: LinkEvent) {
        let Protocols { io, rma, .. } = &mut self.protocols;
        match event {
            LinkEvent::HcaDone(token, outcome) => {
                rma.on_hca_done(&mut self.transports, link, token, outcome, io)
            }
            LinkEvent::Absent => self.transports.expect_absence(link),
            LinkEvent::Rejected => self.transports.abort(link),
            LinkEvent::Disconnect(id) => self.on_disconnect(link, id),
            LinkEvent::Lost(loss, was_receiving) => self.on_loss(link, *loss, was_receiving),
            LinkEvent::Down(peer, error, is_undelivered) => {
                self.on_link_down(link, peer, error, is_undelivered)
            }
            LinkEvent::Chosen(to, peer) => self.on_link_chosen(link, to, *peer),
            LinkEvent::Settled => self.on_link_settled(link),
            LinkEvent::Close(msg) => self.on_close_msg(link, msg),
            LinkEvent::Timer => self.on_idle_timer(),
        }
    }

    pub(super) fn start_postponed(&mut self, key: EpKey) {
        self.log_transport(key);
        self.announce_protocols(key);
        let path = self
            .wireup
            .get(key)
            .and_then(|ep| ep.path)
            .expect("it was just bound");
        for op in self.connecting.remove(&key).into_iter().flatten() {
            self.start_on(&path, op);
        }
    }

    #[inline(always)]
    pub(super) fn has_events(&self) -> bool {
        !self.protocols.io.events.queue.is_empty()
    }

    /// Returns the events that `work` gives rise to. Earlier ones keep their position.
    pub(super) fn set_aside_events(&mut self, work: impl FnOnce(&mut Self)) -> Vec<Event> {
        let earlier = std::mem::take(&mut self.protocols.io.events.queue);
        work(self);
        let mut new = std::mem::replace(&mut self.protocols.io.events.queue, earlier);
        std::iter::from_fn(|| new.pop()).collect()
    }

    /// Prepares to sleep. It is `Busy` if there is something to do first.
    pub(super) fn arm(&mut self) -> Result {
        // A link that got room before it was armed will not announce it, so try again after.
        // The first try tells the links which of them lack room.
        let is_idle = !self.absence.has_news()
            && self.run_deferred(usize::MAX) == 0
            && !self.protocols.rndv.is_busy()
            && self.transports.arm()
            && self.run_deferred(usize::MAX) == 0
            && !self.has_events();
        is_idle.then_some(()).ok_or(Error::Busy)
    }
}
