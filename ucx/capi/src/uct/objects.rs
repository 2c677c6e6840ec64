//! What the handles of interfaces and endpoints point to, and the calls into the application.
//!
//! A callback may send, or destroy its endpoint or interface. So no borrow lasts across one, and
//! whoever calls it holds a count of the object.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, c_char, c_uint, c_void};
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use ucx_abi::*;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::LinkId;
use ucx_uct::api::{Component, Event, Interface, MESSAGE_IDS, Parcel, Route};

use super::worker::Queue;

/// A function of the application's, with its argument.
pub(super) type Hook<F> = (F, *mut c_void);

/// Another count of what a handle points to.
///
/// # Safety
/// `handle` must be null, or come from `Rc::<T>::into_raw` and still be counted.
pub(super) unsafe fn hold<T, H>(handle: *const H) -> Result<Rc<T>> {
    crate::convert::required(handle)?;
    // SAFETY: the caller's promise.
    unsafe {
        Rc::increment_strong_count(handle.cast::<T>());
        Ok(Rc::from_raw(handle.cast()))
    }
}

#[repr(C)]
pub(super) struct Iface {
    pub(super) head: uct_iface,
    pub(super) component: &'static Component,
    pub(super) md: uct_md_h,
    /// Nothing once it is closed.
    pub(super) interface: RefCell<Option<Interface>>,
    pub(super) handlers: [Cell<Hook<uct_am_callback_t>>; MESSAGE_IDS as usize],
    pub(super) tracer: Cell<Hook<uct_am_tracer_t>>,
    pub(super) on_error: Hook<uct_error_handler_t>,
    /// By their handles, which these counts keep alive.
    pub(super) endpoints: RefCell<BTreeMap<usize, Rc<Ep>>>,
    /// The endpoints that have pending requests.
    pub(super) waiting: RefCell<VecDeque<Rc<Ep>>>,
    pub(super) queue: Arc<Queue>,
    /// The bits of `uct_progress_types` that are enabled, and the interface's id in the queue.
    pub(super) enabled: Mutex<(c_uint, uct_worker_cb_id_t)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// It waits for `uct_ep_connect_to_ep`.
    Unconnected,
    Connected(LinkId),
    Failed(Error),
}

#[repr(C)]
pub(super) struct Ep {
    pub(super) head: uct_ep,
    pub(super) iface: Rc<Iface>,
    pub(super) state: Cell<State>,
    pub(super) pending: RefCell<VecDeque<*mut uct_pending_req_t>>,
    /// It is among the interface's `waiting`, or is being retried.
    pub(super) is_waiting: Cell<bool>,
    /// One of its pending requests is running, and may overtake the others.
    pub(super) is_retrying: Cell<bool>,
}

unsafe extern "C" fn release(_: *mut uct_recv_desc_t, desc: *mut c_void) {
    // SAFETY: this is reached only through the label of a parcel that a handler has kept.
    unsafe { Parcel::release(desc) }
}

static RELEASER: uct_recv_desc_t = uct_recv_desc { cb: Some(release) };

impl Iface {
    /// # Safety
    /// `handle` must be null, or an interface that outlives the result.
    #[inline]
    pub(super) unsafe fn at<'a>(handle: *const uct_iface) -> Result<&'a Self> {
        // SAFETY: the caller's promise.
        unsafe { handle.cast::<Self>().as_ref() }.ok_or(Error::InvalidParam)
    }

    /// It is busy while a function that packs a message runs.
    #[inline]
    pub(super) fn interface(&self) -> Result<RefMut<'_, Interface>> {
        let interface = self.interface.try_borrow_mut().or(Err(Error::Busy))?;
        RefMut::filter_map(interface, Option::as_mut).or(Err(Error::Canceled))
    }

    /// # Safety
    /// The application's functions and requests must be what it has promised.
    pub(super) unsafe fn progress(&self) -> usize {
        let mut work = self.interface().map_or(0, |mut interface| interface.poll());
        let next_event = || self.interface().ok()?.next_event();
        // SAFETY: the caller's promise.
        unsafe {
            while let Some(event) = next_event() {
                work = work.max(1);
                match event {
                    Event::Message(id, parcel) => self.deliver(id, parcel),
                    Event::Ended(_, callback, outcome) => callback(outcome),
                    Event::Lost(link, error) => self.fail(link, error),
                }
            }
            let turns = self.waiting.borrow().len();
            for _ in 0..turns {
                let next = self.waiting.borrow_mut().pop_front();
                work += next.map_or(0, |ep| ep.retry());
            }
        }
        work
    }

    #[inline]
    unsafe fn deliver(&self, id: u8, parcel: Parcel) {
        let (handler, argument) = self.handlers[usize::from(id)].get();
        let Some(handler) = handler else {
            return tracing::warn!("dropped an active message, because its id {id} has no handler");
        };
        let data = parcel.label(&RELEASER);
        // SAFETY: the promise of the caller of `progress`.
        let status = unsafe {
            self.trace(UCT_AM_TRACE_TYPE_RECV, id, data);
            handler(
                argument,
                data.as_ptr().cast(),
                data.len(),
                UCT_CB_PARAM_FLAG_DESC,
            )
        };
        if status == UCS_INPROGRESS {
            std::mem::forget(parcel);
        }
    }

    /// # Safety
    /// The tracer must be what the application has promised.
    #[inline]
    pub(super) unsafe fn trace(&self, kind: uct_am_trace_type_t, id: u8, data: SpanMut<'_>) {
        let (Some(tracer), argument) = self.tracer.get() else {
            return;
        };
        if tracing::enabled!(tracing::Level::TRACE) {
            let mut text: [c_char; 256] = [0; 256];
            let (start, len, room) = (data.as_ptr().cast(), data.len(), text.len() - 1);
            // SAFETY: the caller's promise. The last byte of the text stays 0.
            let text = unsafe {
                tracer(argument, kind, id, start, len, text.as_mut_ptr(), room);
                CStr::from_ptr(text.as_ptr()).to_string_lossy()
            };
            let verb = if kind == UCT_AM_TRACE_TYPE_SEND {
                "sent"
            } else {
                "received"
            };
            tracing::trace!("{verb} {len} bytes with the id {id}: {text}");
        }
    }

    #[cold]
    unsafe fn fail(&self, link: LinkId, error: Error) {
        let is_affected = |ep: &&Rc<Ep>| ep.state.get() == State::Connected(link);
        let all = self.endpoints.borrow();
        let affected: Vec<_> = all.values().filter(is_affected).cloned().collect();
        drop(all);
        for ep in &affected {
            ep.state.set(State::Failed(error));
        }
        // An earlier handler may have destroyed or cancelled the next.
        for ep in (affected.iter()).filter(|ep| ep.state.get() == State::Failed(error)) {
            match self.on_error {
                // SAFETY: the promise of the caller of `progress`.
                (Some(handler), argument) => unsafe {
                    handler(argument, ep.handle(), error.code());
                },
                (None, _) => tracing::debug!("an endpoint has failed: {error}"),
            }
        }
    }
}

impl Ep {
    pub(super) fn create(iface: Rc<Iface>, state: State) -> uct_ep_h {
        let ep = Rc::new(Self {
            head: uct_ep {
                iface: Rc::as_ptr(&iface).cast_mut().cast(),
            },
            iface: Rc::clone(&iface),
            state: Cell::new(state),
            pending: RefCell::default(),
            is_waiting: Cell::new(false),
            is_retrying: Cell::new(false),
        });
        let handle = ep.handle();
        iface.endpoints.borrow_mut().insert(handle.addr(), ep);
        handle
    }

    /// # Safety
    /// `handle` must be an endpoint of an interface, and outlive the result.
    #[inline]
    pub(super) unsafe fn at<'a>(handle: *const uct_ep) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*handle.cast() }
    }

    fn handle(self: &Rc<Self>) -> uct_ep_h {
        Rc::as_ptr(self).cast_mut().cast()
    }

    #[inline]
    fn owner(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline]
    pub(super) fn link(&self) -> Result<LinkId> {
        match self.state.get() {
            State::Connected(link) => Ok(link),
            State::Unconnected => Err(Error::NotConnected),
            State::Failed(error) => Err(error),
        }
    }

    /// What an operation needs, unless it would overtake a pending request.
    #[inline]
    pub(super) fn begin(&self) -> Result<(RefMut<'_, Interface>, Route)> {
        let (link, owner) = (self.link()?, self.owner());
        if self.is_waiting.get() && !self.is_retrying.get() && !self.pending.borrow().is_empty() {
            return Err(Error::NoResource);
        }
        Ok((self.iface.interface()?, Route { link, owner }))
    }

    /// # Safety
    /// `address` must be null, or hold as much as its start says, if that is ours.
    pub(super) unsafe fn connect(iface: &Iface, address: *const c_void) -> Result<State> {
        crate::convert::required(address)?;
        // SAFETY: the caller's promise.
        let address = unsafe { unbounded(address) };
        let mut interface = iface.interface()?;
        let link = interface.connect(address)?;
        if iface.on_error.0.is_some() {
            interface.enable_keepalive(link);
        }
        Ok(State::Connected(link))
    }

    /// Ends its operations, and takes no more.
    pub(super) fn cancel(&self) {
        self.state.set(State::Failed(Error::Canceled));
        let ended = self
            .iface
            .interface()
            .map(|mut interface| interface.cancel(self.owner()));
        for (callback, outcome) in ended.unwrap_or_default() {
            callback(outcome);
        }
    }

    pub(super) fn destroy(self: Rc<Self>) {
        self.iface.endpoints.borrow_mut().remove(&self.owner());
        (self.iface.waiting.borrow_mut()).retain(|other| !Rc::ptr_eq(other, &self));
        let dropped = self.pending.take().len();
        if dropped > 0 {
            tracing::warn!(
                "an endpoint is destroyed with {dropped} pending requests; purge them first"
            );
        }
        self.cancel();
    }

    /// Runs pending requests until one has to wait again.
    unsafe fn retry(self: Rc<Self>) -> usize {
        let (turns, mut work) = (self.pending.borrow().len(), 0);
        let next = || {
            self.link()
                .ok()
                .and_then(|_| self.pending.borrow_mut().pop_front())
        };
        self.is_retrying.set(true);
        for request in std::iter::from_fn(next).take(turns) {
            // SAFETY: the promise of the caller of `progress`.
            let status = unsafe { (*request).func.map_or(UCS_OK, |func| func(request)) };
            work += usize::from(status >= UCS_OK);
            if status != UCS_OK {
                self.pending.borrow_mut().push_front(request);
                break;
            }
        }
        self.is_retrying.set(false);
        (self.is_waiting).set(self.link().is_ok() && !self.pending.borrow().is_empty());
        if self.is_waiting.get() {
            self.iface.waiting.borrow_mut().push_back(Rc::clone(&self));
        }
        work
    }
}

/// A packed address, whose length C does not pass.
///
/// # Safety
/// The result must be read no further than the address says that it is long.
pub(super) unsafe fn unbounded<'a>(address: *const c_void) -> Span<'a> {
    // SAFETY: the caller's promise.
    unsafe { Span::from_raw(address.cast(), u16::MAX.into()) }
}

pub(super) const fn no_hook<F>() -> Hook<Option<F>> {
    (None, null_mut())
}
