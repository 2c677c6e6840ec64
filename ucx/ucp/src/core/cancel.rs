//! Cancelling tagged operations that are not matched yet.
//!
//! A message that has not started to leave is simply taken back. One that waits for its match is
//! either matched or dropped by the receiver, who decides when it next progresses.
//!
//! A program that has sent to itself may look once, and receive the message if it is not cancelled
//! by then. A later verdict would leave it waiting for ever, so that case is settled in the call.

use std::time::{Duration, Instant};

use ucx_ucs::Error;
use ucx_uct::{LinkId, Transports};

use super::engine::Engine;
use super::protocols::Protocols;
use crate::proto::{Event, Header, Rts};
use crate::request::Request;

/// Only a worker that cannot connect to itself waits this long.
const OWN_LINK_TIMEOUT: Duration = Duration::from_secs(5);

impl Engine {
    /// Returns the request's callback, if that is due now.
    pub(super) fn cancel(
        &mut self,
        request: Request,
        tag: u64,
        includes_sends: bool,
    ) -> Vec<Event> {
        match self.protocols.tag.cancel(tag, request) {
            Some(receive) => self.set_aside_events(|it| {
                receive.end(Err(Error::Canceled), &mut it.protocols.io.events)
            }),
            None if includes_sends => self.cancel_send(request, tag),
            None => Vec::new(),
        }
    }

    fn cancel_send(&mut self, request: Request, tag: u64) -> Vec<Event> {
        let mut postponed = self.connecting.values_mut();
        if let Some(op) =
            postponed.find_map(|ops| ops.remove(ops.iter().position(|op| op.is_tag_send(request))?))
        {
            return self
                .set_aside_events(|it| op.fail(Error::Canceled, &mut it.protocols.io.events));
        }
        let Protocols { io, rndv, .. } = &mut self.protocols;
        let waiting = rndv.find_send(request);
        let unsent = io.pending.take(|outgoing| match outgoing.header() {
            Some(Header::Tag { .. } | Header::TagLong { .. }) => outgoing.done.is(request),
            Some(
                &(Header::TagRts {
                    rts: Rts { send, .. },
                    ..
                }
                | Header::TagSync { send, .. }),
            ) => waiting.is_some_and(|(_, id)| id == send),
            _ => false,
        });
        match (unsent, waiting) {
            (Some(outgoing), None) => self.set_aside_events(|it| {
                outgoing.retire(Err(Error::Canceled), &mut it.protocols.io.events)
            }),
            (Some(outgoing), Some(id)) => {
                drop(outgoing);
                self.end_cancelled(id)
            }
            // The receiver finds nothing for an operation of another kind.
            (None, Some((link, send))) if self.cancels_at_receiver => {
                if is_own(&self.transports, link) {
                    return self.cancel_own_send(link, tag, send);
                }
                io.control(link, Header::Cancel { tag, send });
                Vec::new()
            }
            (None, _) => Vec::new(),
        }
    }

    fn end_cancelled(&mut self, id: (LinkId, u64)) -> Vec<Event> {
        self.set_aside_events(|it| {
            it.protocols
                .rndv
                .end_cancelled(&mut it.transports, id, &mut it.protocols.io)
        })
    }

    fn cancel_own_send(&mut self, link: LinkId, tag: u64, send: u64) -> Vec<Event> {
        // The polls below would make a thread that is about to sleep look awake.
        self.transports.wake();
        // The message may still be on its way. Callbacks wait for the application's own progress.
        let (ping, start) = (
            self.protocols.rma.ping(link, &mut self.protocols.io),
            Instant::now(),
        );
        while self.protocols.rma.awaits(link, ping) && start.elapsed() < OWN_LINK_TIMEOUT {
            self.progress();
        }
        let Protocols {
            io,
            tag: tags,
            rndv,
            ..
        } = &mut self.protocols;
        let Some(arrived_on) = tags.withdraw(tag, send, |it| is_own(&self.transports, it), io)
        else {
            return Vec::new();
        };
        rndv.decline(arrived_on, send, None, io);
        self.end_cancelled((link, send))
    }
}

fn is_own(transports: &Transports, link: LinkId) -> bool {
    transports
        .describe(link)
        .is_some_and(|(peer, _)| peer == transports.address().worker())
}
