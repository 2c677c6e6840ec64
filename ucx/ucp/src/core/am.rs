//! Giving active messages to their handlers.
//!
//! A handler of the older shape cannot receive a rendezvous, so the worker does that for it. The
//! link's later messages wait meanwhile, and those of other links do not.

use std::collections::VecDeque;
use std::ffi::c_void;

use rustc_hash::FxHashMap;
use ucx_abi::ucs_status_t;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};
use ucx_uct::LinkId;
use ucx_uct::async_thread::Guard;

use super::engine::Engine;
use super::protocols::Protocols;
use super::{AmHandler, Worker};
use crate::dt::Sink;
use crate::proto::{AmDesc, AmEnvelope, Receive, Violation};
use crate::request::{Callback, Immediate, Notify, Outcome};

/// The messages of one link that wait for a fetch.
#[derive(Default)]
struct Backlog {
    is_fetching: bool,
    messages: VecDeque<Box<AmDesc>>,
}

#[derive(Default)]
pub(super) struct AmDispatch {
    /// By their numbers, up to the highest that was set.
    handlers: Vec<Option<AmHandler>>,
    /// They are here instead while there is a backlog, so that other messages need not look for one.
    parked_handlers: Vec<Option<AmHandler>>,
    backlogs: FxHashMap<LinkId, Backlog>,
    /// Where the data is arriving, by the request that receives it.
    fetches: FxHashMap<*mut c_void, Box<AmDesc>>,
}

impl AmDispatch {
    fn table(&mut self) -> &mut Vec<Option<AmHandler>> {
        match self.backlogs.is_empty() {
            true => &mut self.handlers,
            false => &mut self.parked_handlers,
        }
    }

    fn handler_of(&mut self, desc: &AmDesc) -> Option<AmHandler> {
        *self.table().get(usize::from(desc.info.envelope.handler))?
    }

    fn start_fetch(&mut self, link: LinkId) {
        let table = std::mem::take(self.table());
        self.backlogs.entry(link).or_default().is_fetching = true;
        *self.table() = table;
    }

    /// Puts the message, if its data has come, ahead of those that have waited for it.
    fn end_fetch(&mut self, desc: Box<AmDesc>, result: Result) {
        if let Some(backlog) = self.backlogs.get_mut(&desc.info.link) {
            backlog.is_fetching = false;
            match result {
                Ok(()) => backlog.messages.push_front(desc),
                Err(error) => tracing::info!("an active message has not arrived whole: {error}"),
            }
        }
    }

    /// The link's next message, if its turn has come.
    fn next(&mut self, link: LinkId) -> Option<(Option<AmHandler>, Box<AmDesc>)> {
        let backlog = self.backlogs.get_mut(&link).filter(|it| !it.is_fetching)?;
        let Some(desc) = backlog.messages.pop_front() else {
            let table = std::mem::take(self.table());
            self.backlogs.remove(&link);
            *self.table() = table;
            return None;
        };
        Some((self.handler_of(&desc), desc))
    }
}

impl Worker {
    /// Sets or clears the handler of the active messages with number `id`.
    pub fn set_am_handler(&self, id: u16, handler: Option<AmHandler>) {
        let _guard = self.lock.enter();
        let mut dispatch = self.am.borrow_mut();
        let handlers = dispatch.table();
        let len = handlers.len().max(usize::from(id) + 1);
        handlers.resize(len, None);
        handlers[usize::from(id)] = handler;
    }

    #[inline(always)]
    pub(super) fn deliver_am(&self, engine: Guard<'_, Engine>, desc: Box<AmDesc>) {
        let id = usize::from(desc.info.envelope.handler);
        let handler = self.am.borrow().handlers.get(id).copied().flatten();
        match handler {
            Some(_) => self.run_handler(engine, handler, desc),
            None => self.deliver_in_turn(engine, desc),
        }
    }

    #[cold]
    #[inline(never)]
    fn deliver_in_turn(&self, engine: Guard<'_, Engine>, desc: Box<AmDesc>) {
        let (link, mut dispatch) = (desc.info.link, self.am.borrow_mut());
        let Some(backlog) = dispatch.backlogs.get_mut(&link) else {
            let handler = dispatch.handler_of(&desc);
            drop(dispatch);
            return self.run_handler(engine, handler, desc);
        };
        backlog.messages.push_back(desc);
        drop((dispatch, engine));
        self.deliver_backlog(link);
    }

    fn deliver_backlog(&self, link: LinkId) {
        while let Ok(engine) = self.engine() {
            let Some((handler, desc)) = self.am.borrow_mut().next(link) else {
                return;
            };
            self.run_handler(engine, handler, desc);
        }
    }

    #[inline(always)]
    fn run_handler(
        &self,
        mut engine: Guard<'_, Engine>,
        handler: Option<AmHandler>,
        desc: Box<AmDesc>,
    ) {
        let info = &desc.info;
        let (id, link, reply_to) = (info.envelope.handler, info.link, info.envelope.reply_to);
        let reply_ep = reply_to.and_then(|to| engine.reply_ep(self, to, link));
        let args = engine.protocols.am.enter_handler(desc);
        drop(engine);
        let verdict = match handler {
            // The handler would need an endpoint that has been closed.
            _ if reply_to.is_some() && reply_ep.is_none() => Some(Err(Error::ConnectionReset)),
            Some(handler) => handler.call(&args, reply_ep, || self.fetch_for_handler(args.data)),
            None => {
                self.report_missing_handler(id);
                Some(Ok(()))
            }
        };
        if let Ok(mut engine) = self.engine() {
            let Protocols { io, am, rndv, .. } = &mut engine.protocols;
            am.leave_handler(verdict, rndv, io);
            if args.is_rndv {
                engine.end_call();
            }
        }
    }

    #[cold]
    fn report_missing_handler(&self, id: u16) {
        tracing::warn!(
            "dropping an active message: worker {} has no handler {id}",
            self.name()
        );
    }

    /// Stands in for the handler of the current message, a rendezvous whose handle is `data`: receives
    /// that into a new message.
    #[cold]
    #[inline(never)]
    #[allow(unsafe_code)]
    fn fetch_for_handler(&self, data: *mut c_void) -> Result {
        let mut desc = self.with_engine(|engine| {
            let am = &mut engine.protocols.am;
            let current = am.current().ok_or(Error::InvalidParam)?;
            let envelope = AmEnvelope {
                header_len: 0,
                ..current.info.envelope
            };
            let (link, len, mut header) = (current.info.link, current.len, Span::EMPTY);
            let opened = am.open(link, envelope, (len, None), &mut header);
            opened.map_err(|Violation(_)| {
                tracing::error!(
                    "there is no memory for an active message of {len} bytes; receive it with a handler of ucp_worker_set_am_recv_handler, or check `ulimit -v`"
                );
                Error::NoMemory
            })
        })?;
        let (link, room) = (desc.info.link, desc.tail(desc.len));
        // SAFETY: `fetches` keeps the bytes until the receive has ended, or the engine is gone. The
        // worker is pinned, and outlives its callbacks.
        let (room, callback) = unsafe {
            let worker = std::ptr::from_ref(self).cast_mut().cast();
            (
                SpanMut::from_raw(room.as_ptr(), room.len()),
                Callback::length(Some(on_fetched), worker),
            )
        };
        let notify = Notify {
            callback,
            storage: None,
            immediate: Immediate::Hidden,
        };
        let receive = |engine: &mut Engine, completion| {
            engine.on_start(room.len());
            let Protocols { io, am, rndv, .. } = &mut engine.protocols;
            let receive = Receive::new(Sink::contiguous(room), completion);
            am.take(data, Some(receive), rndv, io)
        };
        match self.start_locked(&notify, |_| false, receive) {
            Outcome::Ended(result, _) => result,
            Outcome::Pending(request) => {
                let mut dispatch = self.am.borrow_mut();
                dispatch.start_fetch(link);
                dispatch.fetches.insert(request.as_ptr(), desc);
                // SAFETY: the request is new, and nobody else has it.
                unsafe { request.release(true) };
                Ok(())
            }
        }
    }
}

/// # Safety
/// `worker` must be the one that runs the callback.
#[allow(unsafe_code)]
unsafe extern "C" fn on_fetched(
    request: *mut c_void,
    status: ucs_status_t,
    _len: usize,
    worker: *mut c_void,
) {
    // SAFETY: that worker is borrowed for as long as this runs.
    let worker = unsafe { &*worker.cast::<Worker>() };
    let mut dispatch = worker.am.borrow_mut();
    if let Some(desc) = dispatch.fetches.remove(&request) {
        let link = desc.info.link;
        dispatch.end_fetch(desc, result_of(status));
        drop(dispatch);
        worker.deliver_backlog(link);
    }
}
