//! The target's side: carrying out what peers ask for.

use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::atomic::fence;

use rustc_hash::FxHashMap;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::RmaMsg;
use crate::md::region::Region;
use crate::md::{Atomic, GetReply, RefusalLog, Regions, Rights, Target, Window};
use crate::{LinkId, MAX_MESSAGE};

/// The body of a put goes to a device's driver in batches of this size.
const DEVICE_BATCH: usize = 512 << 10;

/// What is left to do about a request.
#[derive(Debug)]
pub enum Response {
    /// Nothing.
    None,
    /// Send this.
    Reply(RmaMsg),
    /// Send [`RmaMsg::Data`] with these bytes.
    Copied(HeapBytes),
    /// Send [`RmaMsg::Data`] with these, which are still in their region.
    InPlace(GetReply),
    /// Pass the put's data, from its first byte on, to [`Responder::write`].
    Body(PutBody),
}

/// A put whose data is still arriving.
#[derive(Debug)]
pub struct PutBody {
    /// Where the rest goes, the next part last. There is none if it was refused.
    parts: Vec<(Target, usize)>,
    left: usize,
    /// For a device, the bytes that its driver has yet to get.
    batch: Option<Vec<u8>>,
}

/// Serves the requests of all links from one table of regions.
#[derive(Debug)]
pub struct Responder {
    regions: Arc<Regions>,
    /// The first write on each link that was refused since its last flush.
    refused: FxHashMap<LinkId, Error>,
    refusals: RefusalLog,
}

impl Responder {
    /// One that serves `regions`.
    pub fn new(regions: Arc<Regions>) -> Self {
        Self {
            regions,
            refused: FxHashMap::default(),
            refusals: RefusalLog::new(),
        }
    }

    /// Carries out a request that came with `data`. `None` if it is no request.
    pub fn handle(&mut self, link: LinkId, request: RmaMsg, data: Span<'_>) -> Option<Response> {
        // Whoever watches the memory must see the accesses in the order of the link, since a fence
        // at the origin sends nothing. This is free on x86.
        fence(AcqRel);
        let reply = |outcome: Result<u64>| {
            let (result, word) = (outcome.map(drop), outcome.unwrap_or(0));
            Response::Reply(RmaMsg::Reply { result, word })
        };
        Some(match request {
            RmaMsg::Put { target, len } if len == data.len() => {
                if self.put(target, data).is_err() {
                    let mut body = self.start_put(link, target, len);
                    self.write(link, &mut body, data);
                }
                Response::None
            }
            RmaMsg::Put { target, len } => Response::Body(self.start_put(link, target, len)),
            RmaMsg::Get { target, len } => self.get(target, len).unwrap_or_else(|error| {
                self.report("a peer's get", target, len, error);
                reply(Err(error))
            }),
            RmaMsg::Post { target, atomic } => {
                let old = self.apply(target, atomic, Rights::POST);
                self.note_write(link, old.map(drop));
                Response::None
            }
            RmaMsg::Fetch { target, atomic } => reply(self.apply(target, atomic, Rights::FETCH)),
            RmaMsg::Flush {} => reply(self.refused.remove(&link).map_or(Ok(0), Err)),
            RmaMsg::Reply { .. } | RmaMsg::Data { .. } => return None,
        })
    }

    /// A put that would run over the end writes nothing at all.
    fn start_put(&mut self, link: LinkId, target: Target, len: usize) -> PutBody {
        let parts = self.regions.split(target, len, Rights::PUT);
        let mut parts = parts.unwrap_or_else(|error| {
            self.refuse_put(link, target, len, error);
            Vec::new()
        });
        let is_on_device = |&(part, _): &(Target, usize)| {
            self.regions
                .with(part.region, |it| Ok(it.device().is_some()))
                == Ok(true)
        };
        parts.reverse();
        PutBody {
            batch: parts.iter().any(is_on_device).then(Vec::new),
            parts,
            left: len,
        }
    }

    /// Takes the next bytes of a put.
    pub fn write(&mut self, link: LinkId, body: &mut PutBody, data: Span<'_>) {
        body.left = body.left.saturating_sub(data.len());
        let Some(batch) = &mut body.batch else {
            return self.scatter(link, &mut body.parts, data);
        };
        data.append_to(batch);
        if batch.len() >= DEVICE_BATCH || body.left == 0 {
            self.scatter(link, &mut body.parts, Span::from(&batch[..]));
            batch.clear();
        }
    }

    fn scatter(&mut self, link: LinkId, parts: &mut Vec<(Target, usize)>, mut data: Span<'_>) {
        while let Some((target, left)) = parts.last_mut().filter(|_| !data.is_empty()) {
            let len = data.len().min(*left);
            if let Err(error) = self.put(*target, data.take(len)) {
                self.refuse_put(link, *target, len, error);
            }
            (*target, *left, data) = (target.after(len), *left - len, data.skip(len));
            if *left == 0 {
                parts.pop();
            }
        }
    }

    /// Forgets a link that is gone.
    pub fn forget(&mut self, link: LinkId) {
        self.refused.remove(&link);
    }

    fn put(&self, target: Target, data: Span<'_>) -> Result {
        self.access(target, data.len(), Rights::PUT, |region, window| {
            match region.device() {
                Some(device) => device.write(window.0, data)?,
                None => _ = window.0.copy_from(data),
            }
            Ok(())
        })
    }

    fn read(&self, target: Target, room: SpanMut<'_>) -> Result {
        self.access(target, room.len(), Rights::GET, |region, window| {
            match region.device() {
                Some(device) => device.read(room, window.0.as_span())?,
                None => _ = room.copy_from(window.0.as_span()),
            }
            Ok(())
        })
    }

    /// A short get is copied, so later writes need not wait for its reply.
    fn get(&self, target: Target, len: usize) -> Result<Response> {
        let parts = || self.regions.split(target, len, Rights::GET);
        if len > MAX_MESSAGE {
            let start = |(part, len): (Target, usize)| {
                (self.regions).serve(part.region, |it| it.start_get(part.address, len))
            };
            let parts = parts()?.into_iter().map(start).collect::<Result<_>>()?;
            return Ok(Response::InPlace(GetReply::of(parts)));
        }
        let mut copy = HeapBytes::new(len)?;
        let mut room = copy.span_mut();
        if self.read(target, room).is_err() {
            for (part, len) in parts()? {
                self.read(part, room.take(len))?;
                room = room.skip(len);
            }
        }
        Ok(Response::Copied(copy))
    }

    fn apply(&self, target: Target, atomic: Atomic, wanted: Rights) -> Result<u64> {
        let len = atomic.width.into();
        self.access(target, len, wanted, |region, word| match region.device() {
            Some(device) => device.change_word(word.0, &|copy| Window(copy).apply(atomic)),
            None => word.apply(atomic),
        })
        .inspect_err(|&error| self.report("a peer's atomic operation", target, len, error))
    }

    fn note_write(&mut self, link: LinkId, result: Result) {
        if let Err(error) = result {
            self.refused.entry(link).or_insert(error);
        }
    }

    fn refuse_put(&mut self, link: LinkId, target: Target, len: usize, error: Error) {
        self.report("a peer's put", target, len, error);
        self.note_write(link, Err(error));
    }

    #[cold]
    fn report(&self, what: &str, target: Target, len: usize, error: Error) {
        let region = || (self.regions.serve(target.region, |it| Ok(it.describe()))).ok();
        (self.refusals).report(what, target.address, len, error, region);
    }

    fn access<T>(
        &self,
        target: Target,
        len: usize,
        wanted: Rights,
        work: impl FnOnce(&Region, Window<'_>) -> Result<T>,
    ) -> Result<T> {
        self.regions.serve(target.region, |region| {
            work(region, region.window(target.address, len, wanted)?)
        })
    }
}
