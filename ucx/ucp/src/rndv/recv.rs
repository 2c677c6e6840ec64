//! The receiving side: fetching the data of an RTS that has been matched.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use slotmap::SlotMap;
use ucx_inspect::Kind;
use ucx_ucs::span::{HeapBytes, SpanMut};
use ucx_ucs::{Error, Result, identity};
use ucx_uct::LinkId;

use super::send::has_hca;
use super::{Deferred, Rndv, RndvBody, ats};
use crate::proto::{
    AssemblyKey, Incoming, Io, Links, MALFORMED, Receive, RndvMsg, Rts, Stamp, Violation, Waiting,
    id_of, key_of,
};

slotmap::new_key_type! {
    pub(crate) struct FetchKey;
}

/// A receive that waits for the sender's answer, or for a direct read.
pub(super) struct Fetch {
    pub(super) link: LinkId,
    pub(super) rts: Rts,
    pub(super) receive: Receive,
    /// A transport or a GPU is writing the buffer.
    pub(super) is_reading: bool,
    /// How many bytes have come in stripes.
    pub(super) striped: usize,
    /// Its tag and its start, for a report.
    about: (Option<u64>, Stamp),
}

impl Fetch {
    /// The buffer, if stripes can land anywhere in it.
    pub(super) fn stripe_room(&self) -> Option<SpanMut<'static>> {
        let room = self.receive.sink.borrowed()?.take(self.rts.len);
        Some(room).filter(|room| room.len() == self.rts.len && !self.is_reading)
    }

    /// Ends it after a copy of as much as fits.
    pub(super) fn end_copied(self, result: Result, io: &mut Io) {
        let fits = (self.rts.len <= self.receive.sink.room()).then_some(());
        self.receive.end(
            result.and(fits.ok_or(Error::MessageTruncated)),
            &mut io.events,
        );
    }
}

/// A send as its receiver knows it.
type SendId = (LinkId, u64);

pub(super) struct Fetches {
    table: SlotMap<FetchKey, Fetch>,
    by_send: BTreeMap<SendId, FetchKey>,
    /// The copies that a flush has asked for, with their lengths: until their RTS is matched, and
    /// until they start to arrive.
    unmatched_copies: BTreeMap<SendId, (AssemblyKey, usize)>,
    awaited_copies: BTreeMap<SendId, (AssemblyKey, usize)>,
    /// The copies for which there is no room yet, shortest first.
    postponed_copies: BTreeSet<(usize, SendId)>,
    pass_maker: (RandomState, u64),
}

impl Default for Fetches {
    fn default() -> Self {
        Self {
            table: SlotMap::with_key(),
            by_send: BTreeMap::new(),
            unmatched_copies: BTreeMap::new(),
            awaited_copies: BTreeMap::new(),
            postponed_copies: BTreeSet::new(),
            pass_maker: (RandomState::new(), identity::random()),
        }
    }
}

impl Fetches {
    pub(super) fn waiting(&self) -> impl Iterator<Item = Waiting> {
        self.table.values().take(self.len()).map(|fetch| Waiting {
            tag: fetch.about.0,
            len: Some(fetch.rts.len),
            link: Some(fetch.link),
            ..Waiting::new(Kind::Fetch, fetch.about.1)
        })
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn get(&self, key: FetchKey) -> Option<&Fetch> {
        self.table.get(key)
    }

    pub(super) fn get_mut(&mut self, key: FetchKey) -> Option<&mut Fetch> {
        self.table.get_mut(key)
    }

    pub(super) fn on(&self, link: LinkId) -> impl Iterator<Item = FetchKey> {
        self.by_send
            .range((link, 0)..=(link, u64::MAX))
            .map(|(_, &key)| key)
    }

    pub(super) fn remove(&mut self, key: FetchKey) -> Option<Fetch> {
        let fetch = self.table.remove(key)?;
        self.by_send.remove(&(fetch.link, fetch.rts.send));
        Some(fetch)
    }

    /// Takes out the fetch that `link` names, unless it is gone or being read directly.
    pub(super) fn take(&mut self, link: LinkId, id: u64) -> Option<Fetch> {
        self.get(key_of(id))
            .filter(|fetch| fetch.link == link && !fetch.is_reading)?;
        self.remove(key_of(id))
    }

    /// Ends a fetch, and tells the sender.
    pub(super) fn end(&mut self, key: FetchKey, result: Result, io: &mut Io) {
        if let Some(fetch) = self.remove(key) {
            io.control(fetch.link, ats(fetch.rts.send, result));
            fetch.receive.end(result, &mut io.events);
        }
    }

    /// What a stripe for this fetch has to show, since it comes on a link that could be anyone's.
    /// It is 0 if the data has to come in one body.
    pub(super) fn pass_of(&self, key: FetchKey) -> u64 {
        let (hasher, salt) = &self.pass_maker;
        (self.get(key).and_then(Fetch::stripe_room)).map_or(0, |_| hasher.hash_one((key, salt)) | 1)
    }

    pub(super) fn send_rtr(&self, key: FetchKey, io: &mut Io) {
        let Fetch { link, rts, .. } = self.table[key];
        io.control(
            link,
            RndvMsg::Rtr {
                send: rts.send,
                fetch: id_of(key),
                pass: self.pass_of(key),
            },
        );
    }

    pub(super) fn start(&mut self, net: &mut dyn Links, key: FetchKey, io: &mut Io) {
        let Some(Fetch {
            link,
            rts,
            receive,
            is_reading,
            ..
        }) = self.table.get_mut(key)
        else {
            return;
        };
        let (link, rts, sink) = (*link, *rts, &mut receive.sink);
        if rts.len.min(sink.room()) == 0 {
            return self.on_read(key, true, io);
        }
        let gpu = io.gpu.as_ref().filter(|_| sink.borrowed().is_none());
        if let Some(from) = rts.exposed {
            let room = sink
                .borrowed()
                .or_else(|| gpu.filter(|_| has_hca(net, link))?.hca_sink(sink, rts.len));
            *is_reading = room.is_some_and(|room| {
                net.read(link, (room.take(rts.len), sink.memh()), from, id_of(key))
            });
        }
        if *is_reading {
            return;
        }
        if net.describe(link).is_none() {
            // The RTS has outlived its sender.
            self.end(key, Err(Error::ConnectionReset), io);
        } else if gpu
            .zip(rts.ipc_scope)
            .is_some_and(|(gpu, scope)| gpu.ipc_accepts(sink, scope))
        {
            io.control(
                link,
                RndvMsg::IpcRtr {
                    send: rts.send,
                    fetch: id_of(key),
                },
            );
        } else {
            self.send_rtr(key, io);
        }
    }

    pub(super) fn on_read(&mut self, key: FetchKey, succeeded: bool, io: &mut Io) {
        let Some(fetch) = self.table.get_mut(key) else {
            return;
        };
        let was_reading = std::mem::take(&mut fetch.is_reading);
        if !succeeded {
            return self.send_rtr(key, io);
        }
        let mut fetch = self.remove(key).expect("it was just used");
        let (send, read) = (fetch.rts.send, fetch.rts.len.min(fetch.receive.sink.room()));
        io.control(
            fetch.link,
            RndvMsg::Ats {
                send,
                result: Ok(()),
                read,
            },
        );
        let gpu = io.gpu.as_ref().filter(|_| was_reading);
        let published = gpu.map_or(Ok(()), |gpu| {
            gpu.end_hca_write(&mut fetch.receive.sink, read)
        });
        fetch.end_copied(published, io);
    }

    pub(super) fn on_data(&mut self, link: LinkId, id: u64, len: usize) -> RndvBody {
        self.take(link, id)
            .map_or(RndvBody::Discard, |Fetch { receive, rts, .. }| {
                let result = (len == rts.len).then_some(()).ok_or(Error::Io);
                RndvBody::Receive(Incoming { receive, result })
            })
    }

    pub(super) fn on_withdraw(&mut self, link: LinkId, id: u64, io: &mut Io) {
        if self
            .get(key_of(id))
            .is_some_and(|fetch| fetch.link == link && !fetch.is_reading)
        {
            self.end(key_of(id), Err(Error::ConnectionReset), io);
        }
    }

    /// With no room for a copy, the sender's flush waits for room or for the match.
    pub(super) fn on_flush(&mut self, link: LinkId, send: u64, len: usize, io: &mut Io) {
        let id = (link, send);
        let is_known = self.by_send.contains_key(&id) || self.unmatched_copies.contains_key(&id);
        if is_known {
            return;
        }
        if !io.flow.try_reserve(len) {
            if len < io.flow.limit {
                self.postponed_copies.insert((len, id));
                io.is_busy = true;
            }
            return;
        }
        let Ok(room) = HeapBytes::new(len) else {
            io.flow.report(len);
            return io.remove_unexpected(len);
        };
        let copy = (io.assemblies.start(Ok(room)), len);
        self.unmatched_copies.insert(id, copy);
        self.awaited_copies.insert(id, copy);
        io.control(link, RndvMsg::CopyRtr { send });
    }

    pub(super) fn awaits_room(&self) -> bool {
        !self.postponed_copies.is_empty()
    }

    pub(super) fn retry_copies(&mut self, io: &mut Io) {
        while let Some(&(len, (link, send))) = self
            .postponed_copies
            .first()
            .filter(|it| io.flow.fits(it.0))
        {
            self.postponed_copies.pop_first();
            self.on_flush(link, send, len, io);
        }
    }

    pub(super) fn on_copy(
        &mut self,
        link: LinkId,
        send: u64,
        len: Option<usize>,
        io: &mut Io,
    ) -> Result<Option<(usize, RndvBody)>, Violation> {
        let (key, expected) = *self.awaited_copies.get(&(link, send)).ok_or(MALFORMED)?;
        match len {
            Some(len) if len != expected => return Err(MALFORMED),
            Some(_) => drop(self.awaited_copies.remove(&(link, send))),
            None => self.forgo_copy((link, send), Error::ConnectionReset, io),
        }
        Ok(len.map(|len| (len, RndvBody::Copy(key))))
    }

    /// Makes the match fail. It must not read the sender's buffer, which has been given back.
    pub(super) fn abort_copy(&mut self, id: SendId, error: Error, io: &mut Io) {
        if let Some((key, _)) = self.awaited_copies.remove(&id) {
            io.assemblies.end(key, Err(error), &mut io.events);
        }
    }

    /// The send has ended, so there may be no match left to wait for.
    fn forgo_copy(&mut self, id: SendId, error: Error, io: &mut Io) {
        self.abort_copy(id, error, io);
        self.discard_copy(id, io);
    }

    fn take_copy(&mut self, id: SendId, io: &mut Io) -> Option<AssemblyKey> {
        let (key, len) = self.unmatched_copies.remove(&id)?;
        io.remove_unexpected(len);
        Some(key)
    }

    fn discard_copy(&mut self, id: SendId, io: &mut Io) {
        if let Some(key) = self.take_copy(id, io) {
            io.assemblies.discard(key);
        }
    }

    /// The copies that have arrived stay.
    pub(super) fn fail(&mut self, link: LinkId, error: Error, io: &mut Io) {
        self.postponed_copies.retain(|&(_, (its, _))| its != link);
        for key in Vec::from_iter(self.on(link)) {
            self.remove(key)
                .into_iter()
                .for_each(|it| it.receive.end(Err(error), &mut io.events));
        }
        while let Some((&id, _)) = self
            .awaited_copies
            .range((link, 0)..=(link, u64::MAX))
            .next()
        {
            self.forgo_copy(id, error, io);
        }
    }
}

impl Rndv {
    /// Gets the data of an RTS that came on `link`.
    pub(crate) fn accept(
        &mut self,
        link: LinkId,
        (rts, tag): (Rts, Option<u64>),
        receive: Receive,
        io: &mut Io,
    ) {
        if let Some(copy) = self.fetches.take_copy((link, rts.send), io) {
            io.control(link, ats(rts.send, Ok(())));
            return io.assemblies.deliver(copy, receive, &mut io.events);
        }
        self.fetches
            .postponed_copies
            .remove(&(rts.len, (link, rts.send)));
        let fetch = Fetch {
            link,
            rts,
            receive,
            is_reading: false,
            striped: 0,
            about: (tag, io.events.now),
        };
        let key = self.fetches.table.insert(fetch);
        match self.fetches.by_send.insert((link, rts.send), key) {
            // A peer has used one id twice.
            Some(earlier) => {
                self.fetches
                    .table
                    .remove(key)
                    .into_iter()
                    .for_each(|it| it.receive.end(Err(Error::Io), &mut io.events));
                self.fetches.by_send.insert((link, rts.send), earlier);
            }
            None => self.defer(link, Deferred::Fetch(key), io),
        }
    }

    /// Ends a send whose data nobody will take. Its sender hears `verdict`, if there is one.
    pub(crate) fn decline(
        &mut self,
        link: LinkId,
        send: u64,
        verdict: Option<Result>,
        io: &mut Io,
    ) {
        self.fetches.discard_copy((link, send), io);
        if let Some(verdict) = verdict {
            io.control(link, ats(send, verdict));
        }
    }

    /// A direct read has ended.
    pub(crate) fn on_read(&mut self, token: u64, succeeded: bool, io: &mut Io) {
        self.fetches.on_read(key_of(token), succeeded, io);
    }
}
