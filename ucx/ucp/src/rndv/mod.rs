//! The rendezvous: data stays with its sender until the receiver has a buffer for it.
//!
//! The sender sends an RTS. The receiver reads the data directly where the link can, and sends an
//! ATS. Otherwise, or if that read fails, it sends an RTR, and the data comes as a body.
//!
//! A flush must leave the data safe, but cannot wait for a receive that may never be posted. So it
//! has the receiver keep a copy of what is not matched yet. The send still ends with its match.

mod ipc;
mod rails;
mod recv;
mod send;

use std::collections::VecDeque;

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::{Address, LinkId};

use self::rails::Rails;
pub(crate) use self::rails::Stripe;
use self::recv::{FetchKey, Fetches};
use self::send::Sends;
use crate::proto::select::Policy;
use crate::proto::{
    AssemblyKey, EpKey, Incoming, Io, Links, MALFORMED, RndvMsg, Violation, Waiting, key_of,
};

/// The longest message that the async thread copies for a datatype to unpack later.
const MOST_KEPT: usize = 16 << 20;

/// What has to wait until the poll that found it is over, because it needs the transports.
enum Deferred {
    /// Read a matched RTS directly, or ask for its data.
    Fetch(FetchKey),
    /// A message for the sending side.
    Message(RndvMsg),
}

/// Where the body of a message goes.
pub(crate) enum RndvBody {
    Receive(Incoming),
    Copy(AssemblyKey),
    Stripe(Stripe),
    Discard,
}

pub(crate) struct Rndv {
    sends: Sends,
    fetches: Fetches,
    rails: Rails,
    deferred: VecDeque<(LinkId, Deferred)>,
    /// What the async thread has left for the application's thread, so that the link stays free.
    postponed: Vec<(LinkId, Deferred)>,
    /// The fetches whose data a GPU is copying from another process.
    ipc_copies: Vec<FetchKey>,
}

impl Rndv {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            sends: Sends::default(),
            fetches: Fetches::default(),
            rails: Rails::new(policy),
            deferred: VecDeque::new(),
            postponed: Vec::new(),
            ipc_copies: Vec::new(),
        }
    }

    /// How many operations it holds.
    pub(crate) fn len(&self) -> usize {
        self.sends.len() + self.fetches.len()
    }

    /// Up to `most` of its sends, and as many of its fetches.
    pub(crate) fn waiting(&self, most: usize) -> impl Iterator<Item = Waiting> {
        (self.sends.waiting().take(most)).chain(self.fetches.waiting().take(most))
    }

    /// Whether it has work that no descriptor announces.
    pub(crate) fn is_busy(&self) -> bool {
        !self.ipc_copies.is_empty() || !self.deferred.is_empty()
    }

    /// Whether a peer's flush waits for receives to make room for a copy.
    pub(crate) fn awaits_room(&self) -> bool {
        self.fetches.awaits_room()
    }

    /// Whether a matched transfer is under way on the link.
    pub(crate) fn is_transferring(&self, link: LinkId) -> bool {
        self.fetches.on(link).next().is_some() || !self.sends.striped_on(link).is_empty()
    }

    /// Whether a send on the link has yet to end, or a stripe to leave.
    pub(crate) fn needs(&self, link: LinkId, io: &Io) -> bool {
        self.sends.has_any_on(link)
            || !(self.rails.of(link).iter()).all(|&it| io.pending.is_idle(it))
    }

    /// The application is back.
    pub(crate) fn resume(&mut self, io: &mut Io) {
        io.is_busy |= !self.postponed.is_empty();
        self.deferred.extend(self.postponed.drain(..));
    }

    fn needs_application(&mut self, deferred: &Deferred) -> bool {
        match *deferred {
            Deferred::Fetch(key) => (self.fetches.get(key))
                .is_some_and(|it| it.receive.sink.needs_application() && it.rts.len > MOST_KEPT),
            // It must not overtake a request for the same data.
            Deferred::Message(RndvMsg::Ats { .. }) if self.postponed.is_empty() => false,
            Deferred::Message(
                RndvMsg::Rtr { send, .. } | RndvMsg::CopyRtr { send } | RndvMsg::Ats { send, .. },
            ) => (self.sends.source(send, |_| true)).is_some_and(|it| it.needs_application()),
            Deferred::Message(_) => false,
        }
    }

    fn defer(&mut self, link: LinkId, what: Deferred, io: &mut Io) {
        self.deferred.push_back((link, what));
        io.is_busy = true;
    }

    /// Takes a message. If it has a body, returns its length and where it goes.
    pub(crate) fn on_message(
        &mut self,
        link: LinkId,
        msg: RndvMsg,
        data: Span<'_>,
        io: &mut Io,
    ) -> Result<Option<(usize, RndvBody)>, Violation> {
        match msg {
            RndvMsg::Ats { .. }
            | RndvMsg::Rtr { .. }
            | RndvMsg::CopyRtr { .. }
            | RndvMsg::IpcRtr { .. }
            | RndvMsg::IpcDone { .. } => self.defer(link, Deferred::Message(msg), io),
            RndvMsg::Data { fetch, len } => {
                return Ok(Some((len, self.fetches.on_data(link, fetch, len))));
            }
            RndvMsg::Stripe {
                fetch,
                pass,
                offset,
                len,
            } => {
                return Ok(Some((
                    len,
                    self.on_stripe((key_of(fetch), pass), offset, len)?,
                )));
            }
            RndvMsg::Copy { send, len } => return self.fetches.on_copy(link, send, len, io),
            RndvMsg::CopyAbort { send } => {
                self.fetches
                    .abort_copy((link, send), Error::ConnectionReset, io)
            }
            RndvMsg::Withdraw { fetch } => self.fetches.on_withdraw(link, fetch, io),
            RndvMsg::Flush { send, len } => self.fetches.on_flush(link, send, len, io),
            RndvMsg::IpcHandle { fetch } => self
                .on_ipc_handle(link, key_of(fetch), data, io)
                .ok_or(MALFORMED)?,
            RndvMsg::IpcAck { fetch } => self.on_ipc_ack(link, fetch, io),
        }
        Ok(None)
    }

    /// Where the last `left` bytes of a stripe go.
    pub(crate) fn stripe_target(&self, stripe: &Stripe, left: usize) -> Option<SpanMut<'static>> {
        let room = self.fetches.get(stripe.fetch)?.stripe_room()?;
        Some(room.take(stripe.end).skip(stripe.end - left))
    }

    /// Does what was deferred, and returns how much that was. `address_of` finds an endpoint's peer,
    /// and `striped` gets the endpoints that have looked for rails.
    pub(crate) fn progress<'a>(
        &mut self,
        net: &mut dyn Links,
        address_of: impl Fn(EpKey) -> Option<&'a Address>,
        striped: &mut Vec<EpKey>,
        io: &mut Io,
    ) -> usize {
        let count = self.deferred.len();
        self.fetches.retry_copies(io);
        while let Some((link, deferred)) = self.deferred.pop_front() {
            match deferred {
                _ if self.needs_application(&deferred) => self.postponed.push((link, deferred)),
                Deferred::Fetch(key) => {
                    if self.copy_within_worker(net, link, key, io).is_none() {
                        self.fetches.start(net, key, io);
                    }
                }
                Deferred::Message(RndvMsg::Ats { send, result, read }) => {
                    self.sends.on_ats(net, (link, send), result, read, io);
                }
                Deferred::Message(RndvMsg::Rtr { send, fetch, pass }) => {
                    let stripes = self.sends.stripeable(link, send).filter(|_| pass != 0);
                    let plan = stripes.and_then(|(ep, len)| {
                        let plan = self.rails.plan(net, link, address_of(ep)?, len)?;
                        striped.push(ep);
                        plan.iter().any(|&(rail, _)| rail != link).then_some(plan)
                    });
                    match plan {
                        Some(plan) => self.sends.send_stripes(send, (fetch, pass), plan, io),
                        None => self.sends.on_rtr(net, (link, send), fetch, io),
                    }
                }
                Deferred::Message(RndvMsg::CopyRtr { send }) => {
                    self.sends.on_copy_rtr(net, (link, send), io)
                }
                Deferred::Message(RndvMsg::IpcRtr { send, fetch }) => {
                    self.on_ipc_rtr(net, (link, send), fetch, io)
                }
                Deferred::Message(RndvMsg::IpcDone { send, fetch }) => {
                    self.on_ipc_done(net, (link, send), fetch, io)
                }
                Deferred::Message(_) => {}
            }
        }
        count + self.poll_ipc_copies(io)
    }

    /// Ends an endpoint's sends, and says whether it had any.
    pub(crate) fn cancel_ep(
        &mut self,
        net: &mut dyn Links,
        (link, ep): (LinkId, EpKey),
        error: Error,
        io: &mut Io,
    ) -> bool {
        for rail in self.rails.of(link) {
            io.pending.cancel(net, (rail, ep), error, &mut io.events);
        }
        self.sends.cancel(net, link, Some(ep), error, io)
    }

    /// Ends all that a link had under way, and says whether it had sends.
    pub(crate) fn on_link_down(
        &mut self,
        net: &mut dyn Links,
        link: LinkId,
        error: Error,
        io: &mut Io,
    ) -> bool {
        // The receiver may have all the stripes already. If not, it answers with an error.
        if let Some(main) = self.rails.remove(net, link) {
            for fetch in self.sends.striped_on(main) {
                io.control(main, RndvMsg::Withdraw { fetch });
            }
        }
        self.fetches.fail(link, error, io);
        self.sends.cancel(net, link, None, error, io)
    }
}

#[cfg(test)]
impl Rndv {
    /// Answers as if the receiver had asked for stripes.
    pub(crate) fn stripe(&mut self, send: u64, plan: Vec<(LinkId, usize)>, io: &mut Io) {
        self.sends.send_stripes(send, (1, 1), plan, io);
    }
}

/// The message that ends a send whose data was not read directly.
pub(crate) fn ats(send: u64, result: Result) -> RndvMsg {
    RndvMsg::Ats {
        send,
        result,
        read: 0,
    }
}
