//! What a worker tells `ucx_top` and the statistics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ucx_inspect::{Activity, Entry, Hex, Kind, MOST_LISTED, Peer, Queue, Transport};
use ucx_uct::WorkerId;

use super::engine::Engine;
use super::protocols::Protocols;
use crate::proto::{Counters, EpKey, Stamp, Waiting};
use crate::wireup::Ep;

/// An application counts as polling for this long after a poll. Its thread may be waiting for a CPU.
const POLLING: Duration = Duration::from_millis(250);
/// The open operations are in no order, so the oldest are picked from this many of each kind.
const MOST_SCANNED: usize = 4096;
/// The counters of closed endpoints are kept apart for this many peers.
const MOST_FORMER_PEERS: usize = 1024;

/// What a report needs besides the engine's own state.
#[derive(Default)]
pub(super) struct Account {
    pub(super) name: String,
    pub(super) tag_sender_mask: u64,
    former_peers: BTreeMap<WorkerId, (Peer, Counters)>,
}

impl Engine {
    fn describe_peer(&self, ep: &Ep) -> Peer {
        let (address, route) = (ep.address.as_deref(), ep.route.as_ref());
        let process = address.and_then(|it| it.process());
        let reason = route.map(|route| self.transports.reason_for(route, address));
        Peer {
            id: Hex(ep.peer.0),
            host: process.map(|it| it.0.to_owned()),
            pid: process.map(|it| it.1),
            is_on_this_host: address.is_some_and(|it| self.transports.shares_host_with(it)),
            transport: route.map_or("", |it| it.transport).to_owned(),
            reason: reason.unwrap_or_default().to_owned(),
            ..Peer::default()
        }
    }

    /// Logs the transport of an endpoint that has just got its link, if it is the peer's first.
    pub(super) fn log_transport(&self, key: EpKey) {
        let Some(ep) = self
            .wireup
            .get(key)
            .filter(|_| tracing::event_enabled!(tracing::Level::INFO))
        else {
            return;
        };
        if self
            .wireup
            .to_peer(ep.peer)
            .any(|(other, ep)| other != key && ep.path.is_some())
        {
            return;
        }
        let (name, peer) = (&self.account.name, self.describe_peer(ep));
        let process = peer.host.zip(peer.pid);
        let place = process.map_or_else(String::new, |(host, pid)| format!(" of {host}:{pid}"));
        tracing::info!(
            "worker {name} uses {} to worker {}{place}, because {}",
            peer.transport,
            peer.id,
            peer.reason
        );
    }

    /// Keeps the counters of an endpoint that has been removed.
    pub(super) fn keep_counters(&mut self, ep: &Ep) {
        if ep.sent.is_empty() {
            return;
        }
        let former = &self.account.former_peers;
        let (id, peer) = match former.len() < MOST_FORMER_PEERS || former.contains_key(&ep.peer) {
            true => (ep.peer, self.describe_peer(ep)),
            false => (WorkerId::UNKNOWN, Peer::default()),
        };
        let entry = self.account.former_peers.entry(id);
        entry.or_insert((peer, Counters::default())).1.add(&ep.sent);
    }

    fn peers(&self) -> Vec<Peer> {
        let (mut peers, pending) = (
            self.account.former_peers.clone(),
            &self.protocols.io.pending,
        );
        for (key, ep) in self.wireup.all() {
            let waiting = self.connecting.get(&key).map_or(0, |ops| ops.len());
            if ep.path.is_none() && ep.failure.is_none() && waiting == 0 && ep.sent.is_empty() {
                continue;
            }
            let (peer, sent) = peers.entry(ep.peer).or_default();
            if peer.endpoints == 0 {
                *peer = self.describe_peer(ep);
            }
            sent.add(&ep.sent);
            peer.endpoints += 1;
            peer.failure = peer.failure.take().or(ep.failure.map(|it| it.to_string()));
            // Its endpoints share a link.
            peer.queued =
                (peer.queued).max(waiting + ep.link().map_or(0, |link| pending.queued_on(link)));
            peer.is_throttled |= ep
                .link()
                .is_some_and(|link| pending.is_throttled(link, None));
        }
        let finish = |(peer, sent): (Peer, Counters)| Peer {
            sent: sent.report(),
            ..peer
        };
        peers.into_values().map(finish).collect()
    }

    fn queue(&self, count: usize, waiting: impl Iterator<Item = Waiting>, now: Stamp) -> Queue {
        let mut waiting = Vec::from_iter(waiting);
        waiting
            .sort_by(|a, b| (b.since.seconds_before(now)).total_cmp(&a.since.seconds_before(now)));
        let entry = |it: &Waiting| {
            let is_closing = |key| self.wireup.get(key).is_none_or(Ep::is_closing);
            let peer = it.link.and_then(|link| self.transports.describe(link));
            Entry {
                kind: if it.ep.is_some_and(is_closing) {
                    Kind::Close
                } else {
                    it.kind
                },
                tag: it.tag.map(Hex),
                mask: it.mask.map(Hex),
                bytes: it.len.map(|len| len as u64),
                peer: (peer
                    .map(|it| it.0)
                    .or_else(|| Some(self.wireup.get(it.ep?)?.peer)))
                .filter(|&it| it != WorkerId::UNKNOWN)
                .map(|it| Hex(it.0)),
                seconds: it.since.seconds_before(now),
            }
        };
        let oldest = waiting.iter().take(MOST_LISTED).map(entry).collect();
        Queue { count, oldest }
    }

    pub(super) fn describe_worker(&mut self) -> ucx_inspect::Worker {
        let transports = self.transports.traffic().into_iter();
        let transports = transports.map(|(name, traffic)| Transport {
            name: name.to_owned(),
            sent_bytes: traffic.sent,
            received_bytes: traffic.received,
        });
        let (idle, now) = (
            self.transports.last_poll().elapsed(),
            Stamp::of(Instant::now()),
        );
        let Protocols { io, tag, rndv, .. } = &self.protocols;
        let open = rndv
            .waiting(MOST_SCANNED)
            .chain(io.events.flushes().take(MOST_SCANNED));
        ucx_inspect::Worker {
            id: Hex(self.transports.address().worker().0),
            name: self.account.name.clone(),
            tag_sender_mask: Hex(self.account.tag_sender_mask),
            activity: match idle < POLLING {
                true => Activity::Polling,
                false if self.transports.is_armed() => Activity::Asleep,
                false => Activity::Away,
            },
            idle_seconds: idle.as_millis() as f64 / 1000.0,
            transports: transports.collect(),
            peers: self.peers(),
            posted: self.queue(tag.posted_count(), tag.oldest_posted(MOST_LISTED), now),
            unexpected: self.queue(
                tag.unexpected_count(),
                tag.oldest_unexpected(MOST_LISTED),
                now,
            ),
            open: self.queue(rndv.len() + io.events.flush_count, open, now),
        }
    }
}
