//! The protocols of two workers on a simulated link, with no sockets and no clock.

#![allow(unsafe_code)]

mod idle;

use std::collections::VecDeque;
use std::pin::Pin;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use slotmap::SlotMap;
use ucx_abi::{UCS_INPROGRESS, UCS_OK};
use ucx_ucs::Error;
use ucx_ucs::config::Config;
use ucx_ucs::span::{Span, SpanMut, append_with};
use ucx_uct::md::{Backing, Memory, Regions, Rights, Rkey};
use ucx_uct::{Cost, LinkId, Mark, Profile, Receiver, ResourceKind, Sent, Urgency, WorkerId};

use super::protocols::{Op, Protocols};
use crate::dt::{Sink, Source};
use crate::proto::select::{Operation, Policy};
use crate::proto::{Done, EpKey, Io, Links, Path, Receive, key_of};
use crate::request::{
    Completion, Finished, Lock, Notify, Outcome, Pool, Request, RequestLayout, Starting,
};
use crate::rma::{Remote, RmaOp};
use crate::rndv::ats;
use crate::tag::TagSend;

const RNDV_FROM: usize = 20_000;
const REGION_LEN: usize = 60_000;
/// The link holds this many records, each with at most this much bulk data.
const ROOM: (usize, usize) = (3, 4096);

/// One direction. A record has a kind, unless it is bulk data.
#[derive(Default)]
struct Wire {
    records: VecDeque<(Option<u8>, Vec<u8>)>,
    delivered: u64,
    is_aborted: bool,
}

impl Wire {
    /// Lets the peer take one record. False if there is none.
    fn deliver(&mut self, peer: &mut Side) -> bool {
        let (protocols, link) = (&mut peer.protocols, peer.path.link);
        match self.records.pop_front() {
            Some((Some(kind), bytes)) => protocols.on_message(link, kind, bytes[..].into()),
            Some((None, bytes)) => protocols.on_bulk(link, bytes[..].into()),
            None => return false,
        }
        assert!(protocols.rejected.is_empty());
        self.delivered += 1;
        true
    }
}

impl Links for Wire {
    fn describe(&mut self, _: LinkId) -> Option<(WorkerId, Profile)> {
        let (messages, kind) = (
            Cost {
                latency: 1,
                bandwidth: 1,
            },
            ResourceKind::Network,
        );
        Some((
            WorkerId(1),
            Profile {
                transport: "simulated",
                messages,
                direct: None,
                kind,
            },
        ))
    }

    fn send(
        &mut self,
        _: LinkId,
        kind: u8,
        most: usize,
        _: Urgency,
        fill: &mut dyn FnMut(SpanMut<'_>) -> usize,
    ) -> Sent {
        if self.records.len() >= ROOM.0 {
            return Sent::NoRoom;
        }
        let mut bytes = Vec::new();
        append_with(&mut bytes, most, fill);
        self.records.push_back((Some(kind), bytes));
        Sent::Done
    }

    fn send_bulk(&mut self, _: LinkId, data: Span<'_>) -> usize {
        if self.records.len() >= ROOM.0 {
            return 0;
        }
        let mut bytes = Vec::new();
        data.take(ROOM.1).append_to(&mut bytes);
        self.records.push_back((None, bytes));
        data.take(ROOM.1).len()
    }

    fn abort(&mut self, _: LinkId) {
        self.is_aborted = true;
    }

    fn confirm(&mut self, _: LinkId) -> Option<Mark> {
        (!self.records.is_empty()).then(|| Mark(self.delivered + self.records.len() as u64))
    }

    fn is_confirmed(&mut self, _: LinkId, mark: Mark) -> bool {
        self.delivered >= mark.0
    }
}

/// Its buffers are leaked, so they outlive every operation.
struct Side {
    protocols: Protocols,
    wire: Wire,
    path: Path,
    memory: Memory,
    region: SpanMut<'static>,
    pool: Pin<Box<Pool>>,
}

fn buffer(len: usize, byte: u8) -> SpanMut<'static> {
    SpanMut::from(&mut Vec::leak(vec![byte; len])[..])
}

fn is_all(bytes: SpanMut<'_>, byte: u8) -> bool {
    let mut copy = Vec::new();
    bytes.append_to(&mut copy);
    copy.iter().all(|&it| it == byte)
}

/// `None` stands for a request that has succeeded within its call.
fn status(request: Option<Request>) -> i8 {
    // SAFETY: no request is released, and each side outlives the use of its requests.
    request.map_or(UCS_OK, |request| unsafe { request.status() })
}

impl Side {
    fn new(unexpected_limit: usize) -> Self {
        let (regions, region) = (Regions::new(false), buffer(REGION_LEN, 0));
        // SAFETY: the bytes are leaked, and one thread uses them.
        let memory = unsafe { regions.map(Backing::Host(region), Rights::of(true, true), None) };
        let (io, policy) = (
            Io::new(unexpected_limit, None),
            Policy::new(&Config::default()),
        );
        let path = Path {
            link: LinkId::simulated(1),
            ep: SlotMap::<EpKey, ()>::with_key().insert(()),
            thresholds: [RNDV_FROM; 3],
            inline_below: RNDV_FROM,
            hca_inline_below: 0,
            reads_regions: false,
            is_same_host: false,
            has_set_thresholds: false,
        };
        Self {
            protocols: Protocols::new(io, policy, regions, 1),
            wire: Wire::default(),
            path,
            memory: memory.unwrap(),
            region,
            pool: Pool::new(RequestLayout::default(), Lock::new(false)).unwrap(),
        }
    }

    fn request(&mut self, begin: impl FnOnce(&mut Self, Completion)) -> Option<Request> {
        let (starting, completion) = Starting::new(&self.pool, &Notify::default()).unwrap();
        begin(self, completion);
        match starting.conclude(Ok(()), Default::default(), Finished::announce) {
            Outcome::Pending(request) => Some(request),
            Outcome::Ended(result, _) => result.map(|()| None).unwrap(),
        }
    }

    fn start(&mut self, make: impl FnOnce(&Self, Completion) -> Op) -> Option<Request> {
        self.request(|it, completion| {
            let op = make(it, completion);
            it.protocols.start(&mut it.wire, &it.path, op);
        })
    }

    fn flush(&mut self) -> Option<Request> {
        self.start(|_, completion| Op::Flush(Done::Request(completion)))
    }

    fn send(&mut self, tag: u64, len: usize, is_sync: bool) -> Option<Request> {
        let source = Source::contiguous(buffer(len, tag as u8).as_span());
        let operation = (!is_sync).then_some(Operation::Tagged);
        self.start(|_, completion| {
            Op::Tag(TagSend {
                tag,
                source,
                operation,
                completion,
            })
        })
    }

    fn receive(&mut self, tag: u64, room: SpanMut<'static>) -> Option<Request> {
        self.receive_masked((tag, u64::MAX), room)
    }

    fn receive_masked(&mut self, wanted: (u64, u64), room: SpanMut<'static>) -> Option<Request> {
        self.request(|it, completion| {
            let Protocols {
                io,
                tag: tags,
                rndv,
                ..
            } = &mut it.protocols;
            let receive = Receive {
                sink: Sink::contiguous(room),
                completion,
            };
            tags.receive(wanted, receive, rndv, io).unwrap();
        })
    }

    fn access(&mut self, peer: &Self, op: impl FnOnce(Completion) -> RmaOp) -> Option<Request> {
        let memory = &Rkey::from(peer.memory.key());
        let at = Remote {
            address: memory.key().start,
            memory,
        };
        self.start(|it, completion| {
            Op::Rma(it.protocols.rma.prepare(it.path.ep, op(completion), at))
        })
    }

    /// Sends what there is room for, and returns how much that was.
    fn transmit(&mut self) -> usize {
        let Protocols { io, rndv, .. } = &mut self.protocols;
        rndv.progress(&mut self.wire, |_| None, &mut Vec::new(), io)
            + io.pending
                .progress(&mut self.wire, usize::MAX, &mut io.events)
    }

    /// Also lets the peer take one record. False if nothing moved.
    fn step(&mut self, peer: &mut Self) -> bool {
        let work = self.transmit();
        assert!(!self.wire.is_aborted, "the link was given up");
        self.wire.deliver(peer) || work > 0
    }

    fn settle(&mut self, peer: &mut Self) {
        while self.step(peer) | peer.step(self) {}
    }
}

fn lengths() -> impl Strategy<Value = usize> {
    prop_oneof![0..100usize, 16_000..17_000usize, RNDV_FROM..REGION_LEN]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, ..ProptestConfig::default() })]

    /// Each message has a length, may be synchronous, and may be received after some steps.
    #[test]
    fn what_was_flushed_is_received_whenever_the_sender_dies(
        messages in prop::collection::vec((lengths(), any::<bool>(), prop::option::of(0..40usize)), 1..8),
    ) {
        let [mut sender, mut receiver] = [usize::MAX; 2].map(Side::new);
        let rooms: Vec<_> = messages.iter().map(|message| buffer(message.0, 0xff)).collect();
        for (tag, &(len, is_sync, _)) in messages.iter().enumerate() {
            sender.send(tag as u64, len, is_sync);
        }
        let flush = sender.flush();
        let mut receives = vec![None; messages.len()];
        for step in (0..).take_while(|_| status(flush) == UCS_INPROGRESS) {
            prop_assert!(step < 1000, "the flush hangs");
            for tag in (0..messages.len()).filter(|&tag| messages[tag].2 == Some(step)) {
                receives[tag] = Some(receiver.receive(tag as u64, rooms[tag]));
            }
            let _ = sender.step(&mut receiver) | receiver.step(&mut sender);
        }
        prop_assert_eq!(status(flush), UCS_OK);
        let (link, error) = (receiver.path.link, Error::ConnectionReset);
        receiver.protocols.on_link_down(link, None, error);
        receiver.protocols.fail_link(&mut receiver.wire, link, error, false);
        for (tag, receive) in receives.into_iter().enumerate() {
            let receive = receive.unwrap_or_else(|| receiver.receive(tag as u64, rooms[tag]));
            prop_assert!(status(receive) == UCS_OK && is_all(rooms[tag], tag as u8), "message {tag}");
        }
    }

    /// Both sides put and get at once, so each has requests that wait for the other's replies.
    #[test]
    fn a_get_sees_the_puts_before_it_and_none_after(script in prop::collection::vec((0..2usize, lengths(), 0..3usize), 1..30)) {
        let mut sides = [usize::MAX; 2].map(Side::new);
        let (mut gets, mut latest) = (Vec::new(), [0; 2]);
        for (value, (who, len, steps)) in (1..).zip(script) {
            sides.rotate_left(who);
            let [side, peer] = &mut sides;
            let room = buffer(len, 0xff);
            let get = side.access(peer, |completion| RmaOp::Get(Receive { sink: Sink::contiguous(room), completion }));
            gets.push((get, room, std::mem::replace(&mut latest[who], value)));
            let source = Source::contiguous(buffer(REGION_LEN, value).as_span());
            side.access(peer, |completion| RmaOp::Put(source, Done::Request(completion)));
            (0..steps).for_each(|_| _ = side.step(peer) | peer.step(side));
            sides.rotate_left(who);
        }
        let [first, second] = &mut sides;
        first.settle(second);
        prop_assert!(gets.into_iter().all(|(get, room, value)| status(get) == UCS_OK && is_all(room, value)));
        prop_assert!(is_all(second.region, latest[0]) && is_all(first.region, latest[1]));
    }
}

#[test]
fn a_throttled_senders_flush_waits_for_the_receives() {
    let [mut sender, mut receiver] = [1000; 2].map(Side::new);
    let sends = [1, 2].map(|tag| {
        let send = sender.send(tag, 2000, false);
        sender.settle(&mut receiver);
        send
    });
    let flush = sender.flush();
    sender.settle(&mut receiver);
    assert_eq!(
        [sends[0], sends[1], flush].map(status),
        [UCS_OK, UCS_INPROGRESS, UCS_INPROGRESS]
    );
    let room = buffer(2000, 0);
    receiver.receive(2, room);
    sender.settle(&mut receiver);
    assert!([sends[1], flush].map(status) == [UCS_OK; 2] && is_all(room, 2));
}

#[test]
fn a_flush_goes_on_when_receives_make_room_for_its_copy() {
    let [mut sender, mut receiver] = [RNDV_FROM + 1000; 2].map(Side::new);
    sender.send(1, 2000, false);
    sender.send(2, RNDV_FROM, false);
    let flush = sender.flush();
    sender.settle(&mut receiver);
    assert_eq!(status(flush), UCS_INPROGRESS);
    receiver.receive(1, buffer(2000, 0));
    sender.settle(&mut receiver);
    assert_eq!(status(flush), UCS_OK);
}

#[test]
fn a_flush_does_not_wait_for_another_endpoints_rendezvous() {
    let [mut sender, mut receiver] = [2 * RNDV_FROM; 2].map(Side::new);
    let flushes = [(1, REGION_LEN), (2, RNDV_FROM)].map(|(tag, len)| {
        sender.path.ep = key_of(tag);
        sender.send(tag, len, false);
        sender.flush()
    });
    sender.settle(&mut receiver);
    assert_eq!(flushes.map(status), [UCS_INPROGRESS, UCS_OK]);
}

#[test]
fn a_lost_stripe_fails_one_flush_whenever_that_starts() {
    for is_waiting in [true, false] {
        let [mut sender, mut receiver] = [usize::MAX; 2].map(Side::new);
        let request = sender.send(1, RNDV_FROM, false).unwrap();
        let Protocols { io, rndv, .. } = &mut sender.protocols;
        let (link, send) = rndv.find_send(request).unwrap();
        rndv.stripe(send, Vec::new(), io);
        let waiting = is_waiting.then(|| sender.flush());
        receiver
            .protocols
            .io
            .control(link, ats(send, Err(Error::ConnectionReset)));
        sender.settle(&mut receiver);
        let flushes = [waiting.unwrap_or_else(|| sender.flush()), sender.flush()];
        sender.settle(&mut receiver);
        assert_eq!(flushes.map(status), [Error::ConnectionReset.code(), UCS_OK]);
    }
}

/// The async thread can find the link down between a send's attempt and its request.
#[test]
fn a_buffered_send_fails_if_its_link_went_down_during_a_flush() {
    let mut side = Side::new(usize::MAX);
    let (Path { link, ep, .. }, error) = (side.path, Error::ConnectionReset);
    side.send(1, RNDV_FROM, false);
    side.flush();
    side.protocols.fail_link(&mut side.wire, link, error, true);
    side.transmit();
    let (starting, completion) = Starting::new(&side.pool, &Notify::default()).unwrap();
    let Io {
        pending, events, ..
    } = &mut side.protocols.io;
    pending.await_mark((link, Mark(1)), ep, Done::Request(completion), events);
    let outcome = starting.conclude(Ok(()), Default::default(), Finished::announce);
    assert!(matches!(
        outcome,
        Outcome::Ended(Err(Error::ConnectionReset), _)
    ));
}

#[test]
fn a_fence_holds_a_message_behind_a_get_that_was_postponed() {
    let [mut side, mut peer] = [usize::MAX; 2].map(Side::new);
    let (room, memory) = (buffer(REGION_LEN, 0xff), &Rkey::from(peer.memory.key()));
    let get = side.request(|it, completion| {
        let (Protocols { io, rma, .. }, address) = (&mut it.protocols, memory.key().start);
        let op = RmaOp::Get(Receive {
            sink: Sink::contiguous(room),
            completion,
        });
        let postponed = rma.prepare(it.path.ep, op, Remote { address, memory });
        rma.fence(io);
        rma.start(&mut it.wire, it.path.link, postponed, io);
    });
    side.send(1, 8, false);
    let word = peer.receive(1, buffer(8, 0));
    while status(word) == UCS_INPROGRESS {
        assert!(side.step(&mut peer) | peer.step(&mut side));
    }
    peer.region.copy_from(buffer(REGION_LEN, 1).as_span());
    side.settle(&mut peer);
    assert!(status(get) == UCS_OK && is_all(room, 0));
}
