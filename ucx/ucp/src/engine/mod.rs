//! All the protocol state of one worker.
//!
//! The [`Inbox`] handles what arrives while the network is borrowed by a poll, so it cannot send.
//! It leaves [`Step`]s, which the engine takes in order once the poll is over.

mod active;
mod borrowing;
mod cancel;
mod close;
mod describe;
mod direct;
mod endpoints;
mod events;
mod express;
mod flush;
mod gpu_direct;
mod group;
mod inbox;
mod losses;
mod meeting;
mod outbox;
mod pairing;
mod rendezvous;
mod rma;
mod stream;
mod striping;
mod tagged;
mod throttle;

use slotmap::{DenseSlotMap, Key, KeyData};
use ucx_ucs::status::status_of;
use ucx_ucs::{Error, Result};
use ucx_uct::{Address, LinkId, Loss, LossLog, Network, Urgency, WorkerId};

use self::active::Loans;
pub(crate) use self::active::{ActiveMessage, Loan};
pub use self::active::{AmOptions, MAX_AM_HEADER, Protocol};
use self::describe::Announcer;
pub use self::describe::EndpointInfo;
pub(crate) use self::endpoints::EndpointKey;
pub use self::endpoints::EndpointParams;
use self::endpoints::Endpoints;
pub(crate) use self::events::{ConnectionEvent, Event};
use self::group::Groups;
use self::inbox::{FetchKey, Inbox};
pub use self::meeting::{Call, SocketEnds};
pub(crate) use self::outbox::{Attempt, Done};
use self::outbox::{Outbox, Outgoing};
use self::rendezvous::{Awaiting, SendKey};
pub use self::rma::{Atomic, Remote};
pub use self::stream::StreamGoal;
use self::striping::Rails;
pub use self::tagged::Message;
use crate::context::Context;
use crate::selection::Policy;
use crate::wire::{Header, Party};

/// What the inbox leaves for the engine to do on a link.
enum Step {
    Send(Outgoing),
    /// Read an offer directly, or ask for it.
    Fetch(FetchKey),
    Acked {
        send: u64,
        result: Result,
        read: usize,
    },
    Pulled {
        send: u64,
        fetch: u64,
        pass: u64,
    },
    Accessed(u64, Result<u64>),
    Borrowed {
        send: u64,
        fetch: u64,
    },
    Returned {
        send: u64,
        fetch: u64,
    },
    Goodbye(Party),
    Throttle(Option<Party>, bool),
    Moved(LinkId, Box<Address>),
    /// The peer has broken the protocol.
    Abort,
    /// With whether a message was cut short.
    Lost(Box<Loss>, bool),
    Down(Option<WorkerId>, Error),
}

pub(crate) struct Engine {
    /// First, so that it is dropped first: peers must stop writing before buffers are given back.
    network: Network,
    inbox: Inbox,
    outbox: Outbox,
    endpoints: Endpoints,
    /// Sends and flushes that wait for a word from their peer.
    awaiting: DenseSlotMap<SendKey, Awaiting>,
    accesses: rma::Accesses,
    groups: Groups,
    rails: Rails,
    /// The links whose two endpoints are closed, while they finish a transfer.
    parting: Vec<LinkId>,
    policy: Policy,
    announcer: Announcer,
    cancels_at_receiver: bool,
    fences: u64,
    /// The links that have carried a long get since the last fence.
    long_gets: Vec<LinkId>,
    loans: Loans,
    losses: LossLog,
    /// Why a peer went away before confirming some writes. The next worker flush reports it.
    lost_writes: Option<Error>,
}

fn ack(send: u64, result: Result, read: usize) -> Header {
    Header::Ack {
        send,
        status: status_of(result),
        read,
    }
}

/// A table key as the wire carries it. It is never 0.
fn id_of(key: impl Key) -> u64 {
    key.data().as_ffi()
}

/// Any number is a valid key to look up; a stale or invented one finds nothing.
fn key_of<K: Key>(id: u64) -> K {
    KeyData::from_ffi(id).into()
}

impl Engine {
    pub(crate) fn new(context: &Context, can_sleep: bool, am_alignment: usize) -> Result<Self> {
        Ok(Self {
            network: Network::open(&context.devices, can_sleep)?,
            inbox: Inbox::new(context, am_alignment),
            outbox: Outbox::default(),
            endpoints: Endpoints::default(),
            awaiting: DenseSlotMap::with_key(),
            accesses: Default::default(),
            groups: Groups::default(),
            rails: Rails::default(),
            parting: Vec::new(),
            policy: Policy::new(&context.config),
            announcer: Announcer::new(&context.config),
            cancels_at_receiver: context.config.cancel_at_receiver,
            fences: 0,
            long_gets: Vec::new(),
            loans: Loans::default(),
            losses: LossLog::default(),
            lost_writes: None,
        })
    }

    pub(crate) fn network(&self) -> &Network {
        &self.network
    }

    pub(crate) fn network_mut(&mut self) -> &mut Network {
        &mut self.network
    }

    /// Does a bounded amount of work, and returns how much.
    #[inline(always)]
    pub(crate) fn progress(&mut self) -> usize {
        // What left since the last call must not fail with a link that goes down in this one.
        let mut work = if self.outbox.is_busy() {
            self.collect_all_departed()
        } else {
            0
        };
        work += self.network.poll(&mut self.inbox);
        self.take_steps();
        if self.outbox.is_busy() {
            work += self.resume_sending();
        }
        if !self.inbox.copies.is_empty() {
            work += self.poll_copies();
        }
        if !self.parting.is_empty() {
            work += self.end_parted_links();
        }
        work
    }

    #[inline(always)]
    fn take_steps(&mut self) {
        while let Some((link, step)) = self.inbox.steps.pop_front() {
            self.take_step(link, step);
        }
    }

    #[inline(never)]
    fn take_step(&mut self, link: LinkId, step: Step) {
        match step {
            Step::Send(mut outgoing) => {
                if matches!(self.inbox.steps.front(), Some((next, Step::Send(_))) if *next == link)
                {
                    outgoing.urgency = Urgency::MoreFollows;
                }
                self.send(link, outgoing);
            }
            Step::Fetch(key) => self.fetch_offer(link, key),
            Step::Acked { send, result, read } => self.on_ack(link, send, result, read),
            Step::Pulled { send, fetch, pass } => self.on_pull(link, send, fetch, pass),
            Step::Borrowed { send, fetch } => self.on_borrow(link, send, fetch),
            Step::Returned { send, fetch } => self.on_return(link, send, fetch),
            Step::Throttle(stream, is_on) => self.on_throttle(link, stream, is_on),
            Step::Accessed(token, outcome) => self.on_accessed(link, token, outcome),
            Step::Goodbye(to) => self.on_goodbye(link, to),
            Step::Moved(to, peer) => self.on_link_moved(link, to, *peer),
            Step::Abort => self.network.abort(link),
            Step::Lost(loss, was_receiving) => self.on_loss(link, *loss, was_receiving),
            Step::Down(peer, error) => self.on_link_down(link, peer, error),
        }
    }

    #[inline(always)]
    pub(crate) fn has_events(&self) -> bool {
        !self.inbox.events.is_empty()
    }

    #[inline(always)]
    pub(crate) fn next_event(&mut self) -> Option<Event> {
        self.inbox.events.pop()
    }

    /// Returns the events that `work` gives rise to. Earlier ones keep their place.
    pub(crate) fn set_aside_events(&mut self, work: impl FnOnce(&mut Self)) -> Vec<Event> {
        let earlier = std::mem::take(&mut self.inbox.events);
        work(self);
        let mut new = std::mem::replace(&mut self.inbox.events, earlier);
        std::iter::from_fn(|| new.pop()).collect()
    }

    /// Prepares to sleep. False if there is something to do first.
    pub(crate) fn arm(&mut self) -> bool {
        // A link that got room before it was armed will not announce it, so try again after.
        // The first try tells the links which of them lack room.
        self.inbox.copies.is_empty()
            && self.resume_sending() == 0
            && self.network.arm()
            && self.resume_sending() == 0
            && !self.has_events()
    }

    /// Ends a sleep that began before this call, if the call has left work for the next progress.
    #[inline(always)]
    pub(crate) fn rouse_for_deferred_work(&mut self) {
        if self.network.may_be_asleep()
            && (self.outbox.is_busy() || self.has_events() || self.network.has_local_work())
        {
            self.network.rouse();
        }
    }

    /// Logs what the worker did, and what it leaves undone.
    pub(crate) fn log_summary(&mut self, name: &str) {
        for (transport, traffic) in self.network.traffic() {
            traffic.log(format_args!("worker {name}"), transport);
        }
        let unmatched = self.inbox.unexpected.len();
        if unmatched > 0 {
            tracing::info!("worker {name}: {unmatched} tagged messages were never received");
        }
    }
}
