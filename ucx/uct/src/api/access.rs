//! Puts, gets and atomic operations, in the way that the transport reaches memory.

#![forbid(unsafe_code)]

use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::component::Reach;
use super::conversation::{Awaited, Job};
use super::interface::{Interface, Route};
use super::key::{RemoteMemory, copy_failure};
use super::memory::{self, Rights};
use super::wire::{Atomic, MAX_DATA, POST, PUT, Target};

/// How far an operation has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It has ended, with the word that it has fetched or else 0. Its callback is dropped.
    Ended(u64),
    /// An event will carry its callback.
    Started,
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// The memory.
    pub memory: &'a RemoteMemory,
    /// The owner's address.
    pub address: u64,
}

impl Interface {
    /// Refuses the key of another transport.
    #[inline]
    fn reach_to(&self, place: Place<'_>) -> Result<Reach> {
        let reach = self.component.reach;
        (Some(reach).filter(|&reach| reach == place.memory.key.reach)).ok_or(Error::InvalidParam)
    }

    #[inline]
    fn window<'a>(&mut self, at: Place<'a>, len: usize, wanted: Rights) -> Result<SpanMut<'a>> {
        self.reach_to(at)?;
        let window = at.memory.window(at.address, len, wanted)?;
        self.accessed.sent += len as u64;
        Ok(window)
    }

    /// A region's seal alone does not identify its owner: a forked sibling that gets the owner's
    /// process id has a copy.
    fn check_alive(&self, route: Route) -> Result {
        (self.network.is_peer_alive(route.link).then_some(())).ok_or(Error::ConnectionReset)
    }

    /// The peer's own bytes, where the transport has pointers.
    #[inline]
    pub fn view<'a>(&mut self, at: Place<'a>, len: usize) -> Result<Span<'a>> {
        self.window(at, len, Rights::GET).map(memory::readable)
    }

    /// Writes `data`, which is free again at once.
    #[inline]
    pub fn put(&mut self, route: Route, to: Place<'_>, data: Span<'_>) -> Result {
        if self.reach_to(to)? != Reach::Messages {
            self.window(to, data.len(), Rights::PUT)?.copy_from(data);
            return Ok(());
        }
        let target = to.memory.target(to.address, data.len(), Rights::PUT)?;
        self.send_put(route, target, data.len(), |room| room.copy_from(data))
    }

    /// Writes what `pack` produces, in room for [`MAX_DATA`] bytes. Where that goes into a message,
    /// only the peer can check its length.
    pub fn put_packed(
        &mut self,
        route: Route,
        to: Place<'_>,
        pack: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Result {
        if self.reach_to(to)? == Reach::Messages {
            let target = to.memory.target(to.address, 0, Rights::PUT)?;
            return self.send_put(route, target, MAX_DATA, pack);
        }
        if self.scratch.span().is_empty() {
            self.scratch = HeapBytes::new(MAX_DATA)?;
        }
        let mut room = std::mem::take(&mut self.scratch);
        let len = pack(room.span_mut());
        let result = self.put(route, to, room.span().take(len));
        self.scratch = room;
        result
    }

    fn send_put(
        &mut self,
        route: Route,
        target: Target,
        most: usize,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Result {
        if most > MAX_DATA {
            return Err(Error::InvalidParam);
        }
        let conversation = self.send_now(route.link, PUT, Target::LEN + most, |mut room| {
            target.write(&mut room);
            Target::LEN + fill(room)
        })?;
        conversation.is_unconfirmed = true;
        Ok(())
    }

    /// Writes `pieces`, of `len` bytes in all. They stay in use until the operation ends.
    pub fn put_list(
        &mut self,
        route: Route,
        to: Place<'_>,
        (len, pieces): (usize, impl Iterator<Item = SpanMut<'static>>),
        done: impl FnOnce(Result<u64>) + 'static,
    ) -> Result<Progress> {
        let pieces = with_offsets(pieces).map(|(at, piece)| (at, memory::readable(piece)));
        match self.reach_to(to)? {
            Reach::Own | Reach::Mapping => {
                let window = self.window(to, len, Rights::PUT)?;
                for (at, piece) in pieces {
                    window.skip(at).copy_from(piece);
                }
            }
            Reach::Kernel => {
                let process = to.memory.process(to.address, len, Rights::PUT)?;
                for (at, piece) in pieces {
                    let (from, to) = (piece.as_ptr() as u64, to.address + at as u64);
                    self.check_alive(route)?;
                    (process.write(from, to, piece.len())).map_err(copy_failure)?;
                }
                self.accessed.sent += len as u64;
            }
            Reach::Messages => {
                let start = to.memory.target(to.address, len, Rights::PUT)?;
                let jobs = pieces.map(|(at, piece)| Job::Put(start.after(at), piece));
                return self.start(route, jobs, || Job::Confirm(Awaited::End(Box::new(done))));
            }
        }
        Ok(Progress::Ended(0))
    }

    /// Reads into such pieces.
    pub fn get_list(
        &mut self,
        route: Route,
        from: Place<'_>,
        (len, pieces): (usize, impl Iterator<Item = SpanMut<'static>>),
        done: impl FnOnce(Result<u64>) + 'static,
    ) -> Result<Progress> {
        let pieces = with_offsets(pieces);
        match self.reach_to(from)? {
            Reach::Own | Reach::Mapping => {
                let source = self.view(from, len)?;
                for (at, piece) in pieces {
                    piece.copy_from(source.skip(at));
                }
            }
            Reach::Kernel => {
                let process = from.memory.process(from.address, len, Rights::GET)?;
                for (at, piece) in pieces {
                    (process.read(piece, from.address + at as u64)).map_err(copy_failure)?;
                }
                self.check_alive(route)?;
                self.accessed.received += len as u64;
                self.accessed.read_directly += len as u64;
            }
            Reach::Messages => {
                let start = from.memory.target(from.address, len, Rights::GET)?;
                let jobs = pieces.map(|(at, piece)| Job::Get(start.after(at), piece));
                return self.start(route, jobs, || Job::Confirm(Awaited::End(Box::new(done))));
            }
        }
        Ok(Progress::Ended(0))
    }

    /// Changes an aligned word, and fetches its old value for `done`, if there is one.
    #[inline]
    pub fn change(
        &mut self,
        route: Route,
        at: Place<'_>,
        change: Atomic,
        done: Option<impl FnOnce(Result<u64>) + 'static>,
    ) -> Result<Progress> {
        if at.address % change.width as u64 != 0 {
            return Err(Error::InvalidParam);
        }
        if self.reach_to(at)? != Reach::Messages {
            let word = self.window(at, change.width, Rights::ATOMIC)?;
            return memory::apply(word, change).map(Progress::Ended);
        }
        let target = at.memory.target(at.address, change.width, Rights::ATOMIC)?;
        if let Some(done) = done {
            let fetch = || Job::Fetch(target, change, Box::new(done));
            return self.start(route, std::iter::empty(), fetch);
        }
        let fill = |room: SpanMut<'_>| change.write(target, room);
        (self.send_now(route.link, POST, Atomic::MESSAGE_LEN, fill)?).is_unconfirmed = true;
        Ok(Progress::Ended(0))
    }

    /// A link takes an operation only when the one before has left, which bounds its queue.
    fn start(
        &mut self,
        route: Route,
        jobs: impl Iterator<Item = Job>,
        last: impl FnOnce() -> Job,
    ) -> Result<Progress> {
        let conversation =
            (self.inbox.conversations.get_mut(route.link)).ok_or(Error::NoResource)?;
        conversation.is_full = !conversation.jobs.is_empty();
        if conversation.is_full {
            return Err(Error::NoResource);
        }
        self.enqueue(route, jobs.chain([last()]));
        Ok(Progress::Started)
    }
}

fn with_offsets(
    pieces: impl Iterator<Item = SpanMut<'static>>,
) -> impl Iterator<Item = (usize, SpanMut<'static>)> {
    pieces.scan(0, |next, piece| {
        Some((std::mem::replace(next, *next + piece.len()), piece))
    })
}
