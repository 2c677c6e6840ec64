//! The target's side: carrying out what peers ask for.

use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::atomic::fence;

use rustc_hash::FxHashMap;
use ucx_ucs::span::{HeapBytes, Span};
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
    /// `None` if it was refused.
    next: Option<Target>,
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
                self.put(link, target, data);
                Response::None
            }
            RmaMsg::Put { target, len } => {
                // A put that would run over the end writes nothing at all.
                let is_on_device =
                    self.access("a peer's put", target, len, Rights::PUT, |region, _| {
                        Ok(region.device().is_some())
                    });
                self.note_write(link, is_on_device.map(drop));
                Response::Body(PutBody {
                    next: is_on_device.is_ok().then_some(target),
                    left: len,
                    batch: (is_on_device == Ok(true)).then(Vec::new),
                })
            }
            RmaMsg::Get { target, len } => self
                .get(target, len)
                .unwrap_or_else(|error| reply(Err(error))),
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

    /// Takes the next bytes of a put.
    pub fn write(&mut self, link: LinkId, body: &mut PutBody, data: Span<'_>) {
        body.left = body.left.saturating_sub(data.len());
        let Some(next) = &mut body.next else { return };
        let mut put = |data: Span<'_>| {
            self.put(link, *next, data);
            *next = next.after(data.len());
        };
        let Some(batch) = &mut body.batch else {
            return put(data);
        };
        data.append_to(batch);
        if batch.len() >= DEVICE_BATCH || body.left == 0 {
            put(Span::from(&batch[..]));
            batch.clear();
        }
    }

    /// Forgets a link that is gone.
    pub fn forget(&mut self, link: LinkId) {
        self.refused.remove(&link);
    }

    fn put(&mut self, link: LinkId, target: Target, data: Span<'_>) {
        let written = self.access(
            "a peer's put",
            target,
            data.len(),
            Rights::PUT,
            |region, window| {
                match region.device() {
                    Some(device) => device.write(window.0, data)?,
                    None => _ = window.0.copy_from(data),
                }
                Ok(())
            },
        );
        self.note_write(link, written);
    }

    /// A short get is copied, so later writes need not wait for its reply.
    fn get(&mut self, target: Target, len: usize) -> Result<Response> {
        self.access(
            "a peer's get",
            target,
            len,
            Rights::GET,
            |region, window| match region.device() {
                _ if len > MAX_MESSAGE => {
                    region.start_get(target.address, len).map(Response::InPlace)
                }
                None => HeapBytes::copy_of(window.0.as_span()).map(Response::Copied),
                Some(device) => {
                    let mut copy = HeapBytes::new(len)?;
                    device.read(copy.span_mut(), window.0.as_span())?;
                    Ok(Response::Copied(copy))
                }
            },
        )
    }

    fn apply(&mut self, target: Target, atomic: Atomic, wanted: Rights) -> Result<u64> {
        let len = atomic.width.into();
        self.access(
            "a peer's atomic operation",
            target,
            len,
            wanted,
            |region, word| match region.device() {
                Some(device) => device.change_word(word.0, &|copy| Window(copy).apply(atomic)),
                None => word.apply(atomic),
            },
        )
    }

    fn note_write(&mut self, link: LinkId, result: Result) {
        if let Err(error) = result {
            self.refused.entry(link).or_insert(error);
        }
    }

    fn access<T>(
        &mut self,
        what: &str,
        target: Target,
        len: usize,
        wanted: Rights,
        work: impl FnOnce(&Region, Window<'_>) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.regions.with(target.region, |region| {
            work(region, region.window(target.address, len, wanted)?)
        });
        let region = || (self.regions.with(target.region, |it| Ok(it.describe()))).ok();
        outcome
            .inspect_err(|&error| (self.refusals).report(what, target.address, len, error, region))
    }
}
