//! Takes what a poll finds. The transport is borrowed meanwhile, so replies are only queued.

#![forbid(unsafe_code)]

use ucx_ucs::codec::Field;
use ucx_ucs::memory::admit;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::component::Component;
use super::ep::{EpId, Eps};
use super::link::{AM_IDS, CLOSE, Link, MAX_DATA, PROBE, RMA};
use crate::md::rma::{Responder, Response, RmaMsg};
use crate::{
    AmDescPool, CloseMsg, CloseStage, CmReceiver, IdleLinks, LinkId, LinkMap, Loss, LossLog,
    Receiver, Transports, WorkerId,
};

/// Beyond this, a headroom or an alignment is a mistake.
const MAX_LAYOUT: usize = 1 << 20;

/// Where the data of an active message lies in its descriptor.
#[derive(Clone, Copy, Debug)]
pub struct AmLayout {
    headroom: usize,
    alignment: usize,
    /// The byte of the data that is aligned.
    offset: usize,
}

impl AmLayout {
    /// Checks what an application asks for.
    pub fn new(headroom: usize, alignment: usize, offset: usize) -> Result<Self> {
        if headroom.max(alignment) > MAX_LAYOUT
            || !alignment.is_power_of_two()
            || offset >= alignment
        {
            tracing::error!(
                "am_alignment must be a power of two above am_align_offset, and it and rx_headroom at most {MAX_LAYOUT}; they are {alignment}, {offset} and {headroom}"
            );
            return Err(Error::InvalidParam);
        }
        Ok(Self {
            // `uct_iface_release_desc` needs two pointers before the application's headroom.
            headroom: headroom + size_of::<[usize; 2]>(),
            alignment,
            offset,
        })
    }
}

/// The lists that spare progress, arm and flush a scan of all links.
#[derive(Clone, Copy)]
pub(super) enum List {
    /// Links that need progress.
    Busy,
    /// Links that have had no room.
    Full,
    /// Links that were used since the last flush of the interface.
    Unflushed,
}

/// What has to wait until the poll is over, because it needs the transport.
pub(super) enum Deferred {
    Abort(LinkId),
    Timer,
    Close(LinkId, CloseMsg),
    /// These endpoints have waited for a link that is down now.
    Resume(Vec<EpId>),
}

pub(super) struct Rx {
    pub(super) eps: Eps,
    pub(super) links: LinkMap<Link>,
    lists: [Vec<LinkId>; 3],
    /// The links that cannot go on, because a message of theirs is lost.
    broken: Vec<LinkId>,
    pub(super) deferred: Vec<Deferred>,
    pub(super) idle_links: IdleLinks<EpId>,
    /// Why something that was never flushed is lost, for the next flush of the interface.
    pub(super) lost_data: Option<Error>,
    undelivered: Option<LinkId>,
    pub(super) descs: AmDescPool<u8>,
    layout: AmLayout,
    /// `None` unless memory is reached by messages.
    responder: Option<Responder>,
    losses: LossLog,
}

impl Rx {
    pub(super) fn new(component: &Component, layout: AmLayout) -> Self {
        let serves = component.is_network();
        Self {
            eps: Eps::default(),
            links: LinkMap::default(),
            lists: Default::default(),
            broken: Vec::new(),
            deferred: Vec::new(),
            idle_links: IdleLinks::default(),
            lost_data: None,
            undelivered: None,
            descs: AmDescPool::new(layout.alignment),
            layout,
            responder: serves.then(|| Responder::new(component.regions.clone())),
            losses: LossLog::default(),
        }
    }

    /// Sends what the link has queued, if there is room.
    pub(super) fn progress_link(&mut self, id: LinkId, transports: &mut Transports) {
        if let Some(link) = self.links.get_mut(id).filter(|it| !it.closes.is_empty()) {
            link.progress(transports, id, &mut self.eps);
        }
    }

    /// Puts a link on a list, unless it is there.
    pub(super) fn enlist(&mut self, list: List, id: LinkId) {
        let link = self.links.get_mut(id);
        if link.is_some_and(|link| !std::mem::replace(&mut link.is_listed[list as usize], true)) {
            let ids = &mut self.lists[list as usize];
            // A program that never arms or flushes would collect the ids of lost links.
            if ids.len() == ids.capacity() {
                ids.retain(|&other| self.links.get(other).is_some());
                ids.reserve(ids.len());
            }
            ids.push(id);
        }
    }

    /// Visits the links of a list, and keeps those for which `stays` says so.
    #[inline]
    pub(super) fn retain(
        &mut self,
        list: List,
        mut stays: impl FnMut(LinkId, &mut Link, &mut Eps) -> bool,
    ) {
        self.lists[list as usize].retain(|&id| {
            self.links.get_mut(id).is_some_and(|link| {
                link.is_listed[list as usize] = stays(id, link, &mut self.eps);
                link.is_listed[list as usize]
            })
        });
    }

    #[cold]
    fn drop_link(&mut self, id: LinkId, why: &str) {
        if !self.broken.contains(&id) {
            tracing::error!("dropping the connection to a peer, because {why}");
            self.broken.push(id);
            self.deferred.push(Deferred::Abort(id));
        }
    }

    #[inline]
    fn on_am(&mut self, am_id: u8, data: Span<'_>) -> Result {
        if self.descs.is_empty() {
            admit("active messages", 0, 0)?;
        }
        let (layout, len) = (self.layout, data.len());
        let mut desc = self.descs.get(am_id, layout.headroom, layout.offset, len)?;
        desc.tail(len).copy_from(data);
        self.eps.push_am(desc)
    }

    /// `None` if the message breaks the protocol.
    fn on_rma(&mut self, id: LinkId, mut data: Span<'_>) -> Option<()> {
        let (link, msg) = (self.links.get_or_default(id), RmaMsg::get(&mut data)?);
        match msg {
            _ if msg.is_reply() => return link.on_reply(msg, data, &mut self.eps),
            RmaMsg::Get { len, .. } if len > MAX_DATA => return None,
            _ => {}
        }
        match self.responder.as_mut()?.handle(id, msg, data)? {
            Response::None => return Some(()),
            Response::Reply(reply) => link.queue_reply(reply, HeapBytes::default())?,
            Response::Copied(bytes) => {
                let len = bytes.span().len();
                link.queue_reply(RmaMsg::Data { len }, bytes)?;
            }
            Response::InPlace(_) | Response::Body(_) => return None,
        }
        self.enlist(List::Busy, id);
        Some(())
    }

    /// Takes any message but an active one. `None` if it breaks the protocol.
    #[inline(never)]
    fn on_other(&mut self, id: LinkId, kind: u8, mut data: Span<'_>) -> Option<()> {
        match kind {
            RMA => return self.on_rma(id, data),
            CLOSE => (self.deferred).push(Deferred::Close(id, CloseMsg::get(&mut data)?)),
            PROBE => {}
            _ => return None,
        }
        Some(())
    }
}

impl CmReceiver for Rx {}

impl Receiver for Rx {
    #[inline]
    fn on_message(&mut self, id: LinkId, kind: u8, data: Span<'_>) {
        if self.broken.contains(&id) {
            return;
        }
        if kind < AM_IDS {
            if self.on_am(kind, data).is_err() {
                self.drop_link(id, "there is no memory for its message");
            }
        } else if self.on_other(id, kind, data).is_none() {
            self.drop_link(id, "it has sent a malformed message");
        }
    }

    fn on_bulk(&mut self, id: LinkId, _data: Span<'_>) {
        self.drop_link(id, "it has sent bulk data");
    }

    fn bulk_target(&mut self, _id: LinkId) -> Option<SpanMut<'_>> {
        None
    }

    fn on_bulk_placed(&mut self, _id: LinkId, _len: usize) {}

    fn on_read(&mut self, _id: LinkId, _token: u64, _succeeded: bool) {}

    fn on_accessed(&mut self, id: LinkId, token: u64, outcome: Result<u64>) {
        if let Some(link) = self.links.get_mut(id) {
            link.on_accessed(token, outcome.map(drop), &mut self.eps);
            self.enlist(List::Busy, id);
        }
    }

    fn on_undelivered(&mut self, id: LinkId, _: std::ops::Range<u64>) {
        self.undelivered = Some(id);
    }

    fn on_timer(&mut self, _id: LinkId) {
        self.deferred.push(Deferred::Timer);
    }

    fn on_loss(&mut self, id: LinkId, loss: Loss) {
        if self.idle_links.stage(id) == CloseStage::Agreed {
            return;
        }
        let is_needed = |link: &mut Link| link.has_keepalive || link.is_full || link.has_rma();
        let is_needed = self.links.get_mut(id).is_some_and(is_needed);
        self.losses.record(loss, is_needed);
    }

    fn on_link_down(&mut self, id: LinkId, lost: Option<WorkerId>, error: Error) {
        self.broken.retain(|&other| other != id);
        let eps = self.idle_links.on_link_down(id);
        self.deferred
            .extend((!eps.is_empty()).then_some(Deferred::Resume(eps)));
        if let Some(responder) = &mut self.responder {
            responder.forget(id);
        }
        let is_undelivered = self.undelivered.take() == Some(id);
        let Some(mut link) = self.links.remove(id).filter(|link| !link.eps.is_empty()) else {
            return;
        };
        if link.has_rma() || is_undelivered && (link.is_dirty || !link.confirming.is_empty()) {
            self.lost_data.get_or_insert(error);
            lost.inspect(|&peer| self.losses.warn_of(peer));
        }
        link.eps.iter().for_each(|&ep| self.eps.fail(ep, error));
    }
}
