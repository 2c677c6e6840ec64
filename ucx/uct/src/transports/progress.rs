//! Polling the transports, and arming them for a sleep.

use std::time::Instant;

use super::{CmReceiver, Transports, with_transport};
use crate::poller::TICK;
use crate::tl::shm::SharedMemory;
use crate::tl::tcp::Tcp;
use crate::transport::{LinkId, Transport, TransportId};

impl Transports {
    /// Does a bounded amount of work, and returns how many events that was.
    #[inline(always)]
    pub fn poll(&mut self, receiver: &mut impl CmReceiver) -> usize {
        let tick = self.interval.is_due() || self.must_tick;
        self.poll_once(tick, receiver)
    }

    /// Whether polls follow each other within nanoseconds. It is false at least once in a few of them.
    #[inline(always)]
    pub fn is_spinning_on_memory(&self) -> bool {
        self.interval.is_skipping()
            && !self.tcp.as_ref().is_some_and(Tcp::has_links)
            && !self.rdma.as_ref().is_some_and(|rdma| rdma.has_links())
    }

    /// A `tick` also looks for new and dead peers, which takes a system call.
    #[inline(always)]
    fn poll_once(&mut self, tick: bool, receiver: &mut impl CmReceiver) -> usize {
        let mut work = self.poll_self(receiver);
        if tick || self.tcp.as_ref().is_some_and(Tcp::needs_events) {
            work += self.handle_events(tick, receiver);
        }
        work + self.poll_links(receiver)
    }

    /// Comes first. Programs count on an access to their own memory being done before that of a
    /// peer which has heard from them since.
    #[inline(always)]
    pub(super) fn poll_self(&mut self, receiver: &mut impl CmReceiver) -> usize {
        self.self_.as_mut().map_or(0, |self_| self_.poll(receiver))
    }

    #[inline(always)]
    pub(super) fn poll_links(&mut self, receiver: &mut impl CmReceiver) -> usize {
        let mut work = 0;
        if let Some(tcp) = &mut self.tcp {
            work += tcp.poll(receiver);
        }
        if let Some(rdma) = &mut self.rdma {
            work += rdma.poll(receiver);
        }
        // Last, because what follows a delivery delays the answer.
        if let Some(shm) = &mut self.shm {
            work += shm.poll(receiver);
        }
        work
    }

    #[inline(never)]
    fn handle_events(&mut self, tick: bool, receiver: &mut impl CmReceiver) -> usize {
        let (work, _) = self.handle_ready(receiver);
        if tick {
            self.must_tick = false;
            self.may_be_asleep &= self.is_shared;
            if let Some(shm) = self.shm.as_mut().filter(|_| !self.may_be_asleep) {
                shm.on_awake_tick();
            }
            if let Some(watchdog) = &mut self.watchdog {
                watchdog.on_poll(self.interval.last_due());
            }
            self.last_poll = Instant::now();
            receiver.on_tick(self.last_poll);
            self.tick(receiver);
        }
        work + self.handle_cm_events(receiver)
    }

    /// Returns how much work there was, and whether any descriptor was ready.
    #[inline(always)]
    pub(super) fn handle_ready(&mut self, receiver: &mut impl CmReceiver) -> (usize, bool) {
        let (mut work, mut was_ready) = (0, false);
        self.poller.for_each_ready(|tl, fd| {
            was_ready = true;
            match (tl, &mut self.cm) {
                (TransportId::Cm, Some(cm)) => cm.on_ready(fd),
                _ => work += with_transport!([&mut] self, tl, 0, |t| t.on_ready(fd, receiver)),
            }
        });
        (work, was_ready)
    }

    pub(super) fn tick(&mut self, receiver: &mut impl CmReceiver) {
        if let Some((_, link)) = self.timer.take_if(|timer| timer.0 <= Instant::now()) {
            receiver.on_timer(link);
        }
        for tl in TransportId::ALL {
            with_transport!([&mut] self, tl, (), |t| t.tick());
        }
        if let Some(cm) = &mut self.cm {
            cm.tick();
        }
    }

    /// Arranges for new work, or room on a full link, to make the poller readable.
    /// False if there is work or a signal already.
    pub fn arm(&mut self) -> bool {
        (self.must_tick, self.may_be_asleep) = (true, true);
        self.shm.iter_mut().for_each(SharedMemory::end_polling);
        self.watch_peers();
        !self.poller.take_wakeups() && self.arm_each(&TransportId::ALL)
    }

    /// Only the application cares about a dead peer, and it looks by itself unless it sleeps.
    pub(super) fn watch_peers(&self) {
        if let Some(shm) = self.shm.as_ref().filter(|_| self.may_be_asleep) {
            shm.watch_peers();
        }
    }

    pub(super) fn arm_each(&mut self, tls: &[TransportId]) -> bool {
        if let Some((at, _)) = self.timer {
            // A delay of zero would stop the alarm.
            (self.poller).set_background_alarm(at.saturating_duration_since(Instant::now()) + TICK);
        }
        let arm = |&tl| match (tl, &mut self.cm) {
            (TransportId::Cm, Some(cm)) => cm.arm(),
            _ => with_transport!([&mut] self, tl, true, |t| t.arm()),
        };
        tls.iter().map(arm).fold(true, |all, one| all & one)
    }

    /// Says that one thread may poll while another sleeps.
    pub fn share_among_threads(&mut self) {
        self.is_shared = true;
    }

    /// Whether a sleep may have begun that [`wake`](Self::wake) has not ended.
    #[inline(always)]
    pub fn may_be_asleep(&self) -> bool {
        self.may_be_asleep
    }

    /// Ends such a sleep.
    pub fn wake(&mut self) {
        if std::mem::take(&mut self.may_be_asleep) {
            self.poller.signal();
        }
    }

    /// Whether the next poll has work that no descriptor announces.
    pub fn has_local_work(&self) -> bool {
        self.shm.as_ref().is_some_and(SharedMemory::is_copying)
            || self.self_.as_ref().is_some_and(|it| !it.is_idle())
    }

    /// Looks for dead peers, so that a flush does not succeed on one: that of `link`, or with `None`
    /// all that were sent to. A look holds for one tick.
    pub fn check_peers(&mut self, link: Option<LinkId>, receiver: &mut impl CmReceiver) {
        if self.is_tick_owed() {
            self.poll_aside(true, receiver);
            self.owes_tick = false;
        }
        let is_shm = link.is_none_or(|link| link.tl == TransportId::Shm);
        let shm = self.shm.as_mut().filter(|_| is_shm);
        if shm.is_some_and(|shm| shm.check_for_flush(link.map(|link| link.slot))) {
            self.poll_aside(false, receiver);
        }
    }

    /// Whether [`check_peers`](Self::check_peers) has anything to do for the link.
    #[inline(always)]
    pub fn must_check_peer(&mut self, link: LinkId) -> bool {
        let shm = self.shm.as_ref().filter(|_| link.tl == TransportId::Shm);
        shm.is_some_and(|shm| shm.is_unchecked(link.slot)) || self.is_tick_owed()
    }

    #[inline(always)]
    fn is_tick_owed(&mut self) -> bool {
        self.interval.be_exact();
        self.owes_tick |= self.interval.is_due();
        self.owes_tick
    }

    /// Polls from a call other than progress. The application does not expect that to end its
    /// requests, so what is found also ends its next sleep.
    #[inline(never)]
    pub fn poll_aside(&mut self, tick: bool, receiver: &mut impl CmReceiver) {
        let sleep = (self.must_tick, self.may_be_asleep);
        let work = self.poll_once(tick, receiver);
        (self.must_tick, self.may_be_asleep) = sleep;
        if work > 0 || sleep.1 {
            self.poller.signal();
        }
    }
}
