//! Puts, gets and atomic operations, in the way that the transport reaches memory.

#![forbid(unsafe_code)]

use std::sync::Arc;

use slotmap::Key;
use ucx_ucs::codec::Field;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::component::Reach;
use super::ep::{EpId, Progress};
use super::interface::Interface;
use super::link::{MAX_DATA, RMA, Request};
use super::memh::Memh;
use super::rkey::{Remote, cma_error};
use super::rx::List;
use crate::LinkId;
use crate::md::rma::RmaMsg;
use crate::md::{Atomic, Rights, Target, Window};
use crate::rdma::{self, HcaKey};

/// A contiguous part of a zero-copy operation's local bytes, with its handle if that is known.
pub type Buffer<'a> = (SpanMut<'static>, Option<&'a Memh>);

/// With this many requests queued, a link takes no more. Open MPI's `MPI_Get` fails if it finds no
/// room, so that has to be rare.
const MOST_QUEUED: usize = 8192;

impl Interface {
    /// The endpoint's link. Refuses the rkey of another transport.
    #[inline]
    fn link_to(&self, ep: EpId, at: Remote<'_>) -> Result<LinkId> {
        let link = self.link(ep)?;
        match self.component.reach == at.rkey.reach {
            true => Ok(link),
            false => Err(Error::InvalidParam),
        }
    }

    #[inline]
    fn window<'a>(&mut self, at: Remote<'a>, len: usize, wanted: Rights) -> Result<Window<'a>> {
        let window = at.window(len, wanted)?;
        self.accessed.sent += len as u64;
        Ok(window)
    }

    /// The peer's own bytes, where the transport has pointers.
    #[inline]
    pub fn view<'a>(&mut self, ep: EpId, at: Remote<'a>, len: usize) -> Result<Span<'a>> {
        self.link_to(ep, at)?;
        Ok(self.window(at, len, Rights::GET)?.0.as_span())
    }

    /// Writes `data`, which is free again at once.
    #[inline]
    pub fn put_short(&mut self, ep: EpId, to: Remote<'_>, data: Span<'_>) -> Result {
        let link = self.link_to(ep, to)?;
        if self.component.has_pointers() {
            self.window(to, data.len(), Rights::PUT)?.0.copy_from(data);
            return Ok(());
        }
        let target = to.target(data.len(), Rights::PUT)?;
        match to.rkey.desc.hca.filter(|_| !data.is_empty()) {
            Some(key) => self.put_copy(link, data, (target, key)),
            None => self.send_put(link, target, data.len(), |room| room.copy_from(data)),
        }
    }

    /// Gives an HCA a copy of `data`.
    #[inline(never)]
    fn put_copy(&mut self, link: LinkId, data: Span<'_>, at: (Target, HcaKey)) -> Result {
        if data.len() > MAX_DATA {
            return Err(Error::InvalidParam);
        }
        if self.put_inline(link, data, at) {
            return Ok(());
        }
        // A put with a copy of its own waits for the queue to be empty, as a message does.
        self.check_room(link, 1)?;
        let mut copy = Vec::new();
        copy.try_reserve(data.len()).or(Err(Error::NoMemory))?;
        data.append_to(&mut copy);
        let request = Request::PutCopy(at.0, Arc::new(copy), Some(at.1));
        self.start(EpId::null(), link, [request], None::<fn(_)>)
            .map(drop)
    }

    /// Writes what `pack` produces, in room for [`MAX_DATA`] bytes. Where that goes into a message,
    /// only the peer can check its length.
    pub fn put_bcopy(
        &mut self,
        ep: EpId,
        to: Remote<'_>,
        pack: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Result {
        let link = self.link_to(ep, to)?;
        if !self.component.has_pointers() {
            let target = to.target(0, Rights::PUT)?;
            if to.rkey.desc.hca.is_none() {
                return self.send_put(link, target, MAX_DATA, pack);
            }
            // What is packed must be sent.
            self.check_room(link, 1)?;
        }
        if self.scratch.span().is_empty() {
            self.scratch = HeapBytes::new(MAX_DATA)?;
        }
        let mut room = std::mem::take(&mut self.scratch);
        let len = pack(room.span_mut());
        let result = self.put_short(ep, to, room.span().take(len));
        self.scratch = room;
        result
    }

    fn send_put(
        &mut self,
        link: LinkId,
        target: Target,
        most: usize,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Result {
        if most > MAX_DATA {
            return Err(Error::InvalidParam);
        }
        let header_len = RmaMsg::Put { target, len: 0 }.packed_len();
        self.send::<true>(link, RMA, header_len + most, |mut room| {
            let len = fill(room.skip(header_len));
            RmaMsg::Put { target, len }.put(&mut room);
            header_len + len
        })
    }

    /// Puts or gets, as `wanted` says, the `len` bytes of `buffers`. They stay in use until the
    /// operation is complete.
    pub fn zcopy<'a>(
        &mut self,
        ep: EpId,
        wanted: Rights,
        at: Remote<'_>,
        (len, buffers): (usize, impl Iterator<Item = Buffer<'a>>),
        done: impl FnOnce(Result<u64>) + 'static,
    ) -> Result<Progress> {
        let (link, is_put) = (self.link_to(ep, at)?, wanted == Rights::PUT);
        let buffers = buffers.scan(0, |next, (buffer, memh)| {
            Some((std::mem::replace(next, *next + buffer.len()), buffer, memh))
        });
        match self.component.reach {
            Reach::Mapping | Reach::GpuCopy => return Err(Error::Unsupported),
            Reach::Own => {
                let window = self.window(at, len, wanted)?.0;
                for (offset, buffer, _) in buffers {
                    match is_put {
                        true => window.skip(offset).copy_from(buffer.as_span()),
                        false => buffer.copy_from(window.skip(offset).as_span()),
                    };
                }
            }
            Reach::Kernel => {
                self.check_alive(ep, link)?;
                let process = at.process(len, wanted)?;
                for (offset, buffer, _) in buffers {
                    let address = at.address + offset as u64;
                    if is_put {
                        self.check_alive(ep, link)?;
                        let written = process.write(buffer.as_ptr() as u64, address, buffer.len());
                        written.map_err(cma_error)?;
                        self.accessed.sent += buffer.len() as u64;
                    } else {
                        process.read(buffer, address).map_err(cma_error)?;
                        self.check_alive(ep, link)?;
                        self.accessed.received += buffer.len() as u64;
                        self.accessed.read_directly += buffer.len() as u64;
                    }
                }
            }
            Reach::GpuIpc => {
                self.check_alive(ep, link)?;
                at.target(len, wanted)?;
                let copier = self.copier.as_mut().ok_or(Error::Unsupported)?;
                for (offset, buffer, _) in buffers {
                    let address = at.address + offset as u64;
                    copier.access(wanted, Remote { address, ..at }, buffer)?;
                    self.accessed.sent += buffer.len() as u64;
                }
            }
            Reach::Messages | Reach::Hca => {
                let start = at.target(len, wanted)?;
                let requests = buffers.map(|(offset, buffer, memh)| {
                    let memh = memh.map_or(rdma::Memh::NONE, |it| it.memory.memh());
                    let keys = at.rkey.desc.hca.map(|key| (key, memh));
                    match is_put {
                        true => Request::Put(start.after(offset), buffer.as_span(), keys),
                        false => Request::Get(start.after(offset), buffer, keys),
                    }
                });
                return self.start(ep, link, requests.chain([Request::End]), Some(done));
            }
        }
        Ok(Progress::Done(0))
    }

    /// A region's seal alone does not identify its owner: a relative that gets the owner's pid has
    /// a copy.
    fn check_alive(&self, ep: EpId, link: LinkId) -> Result {
        if self.transports.is_peer_alive(link) {
            return Ok(());
        }
        // If the peer has closed the link, the next poll opens another.
        let closing = self.waiting.get(&ep).ok_or(Error::ConnectionReset)?.link;
        (self.transports.is_peer_alive(closing).then_some(())).ok_or(Error::NoResource)
    }

    /// Changes an aligned word, and fetches its old value for `done`, if there is one.
    #[inline]
    pub fn atomic(
        &mut self,
        ep: EpId,
        at: Remote<'_>,
        atomic: Atomic,
        done: Option<impl FnOnce(Result<u64>) + 'static>,
    ) -> Result<Progress> {
        let (link, len) = (self.link_to(ep, at)?, usize::from(atomic.width));
        if at.address % len as u64 != 0 {
            return Err(Error::InvalidParam);
        }
        let wanted = done.as_ref().map_or(Rights::POST, |_| Rights::FETCH);
        if self.component.has_pointers() {
            let word = self.window(at, len, wanted)?;
            return word.apply(atomic).map(Progress::Done);
        }
        let target = at.target(len, wanted)?;
        if let Some(done) = done {
            return self.start(ep, link, [Request::Fetch(target, atomic)], Some(done));
        }
        let msg = RmaMsg::Post { target, atomic };
        self.send::<true>(link, RMA, msg.packed_len(), |mut room| {
            msg.put(&mut room);
            msg.packed_len()
        })?;
        Ok(Progress::Done(0))
    }

    /// Fails if the link has `most` requests queued, or has yet to end what came before a fence.
    fn check_room(&mut self, id: LinkId, most: usize) -> Result {
        let link = self.rx.links.get_mut(id).ok_or(Error::NoResource)?;
        link.is_full = link.requests.len() >= most || link.is_fenced(self.epoch);
        if link.is_full {
            self.rx.enlist(List::Full, id);
            return Err(Error::NoResource);
        }
        Ok(())
    }

    /// Queues an operation. One with no `done` belongs to no endpoint.
    fn start(
        &mut self,
        ep: EpId,
        id: LinkId,
        requests: impl IntoIterator<Item = Request>,
        done: Option<impl FnOnce(Result<u64>) + 'static>,
    ) -> Result<Progress> {
        self.check_room(id, MOST_QUEUED)?;
        let link = self.rx.links.get_mut(id).ok_or(Error::NoResource)?;
        let earlier = link.requests.len();
        // A strided buffer has a request for each block.
        let queued = requests.into_iter().try_for_each(|request| {
            link.requests.try_reserve(1).or(Err(Error::NoMemory))?;
            link.requests.push_back((ep, request));
            Ok(())
        });
        let started = queued.and_then(|()| done.map_or(Ok(()), |done| self.rx.eps.start(ep, done)));
        started.inspect_err(|_| {
            link.requests.truncate(earlier);
            link.requests.shrink_to_fit();
        })?;
        link.progress(&mut self.transports, id, &mut self.rx.eps);
        self.rx.enlist(List::Busy, id);
        self.rx.enlist(List::Unflushed, id);
        Ok(Progress::Started)
    }
}
