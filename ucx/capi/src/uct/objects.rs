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
use ucx_ucp::Held;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::AmDesc;
use ucx_uct::iface::{AM_IDS, Component, EpId, Event, Interface};

use super::worker::Queue;

/// A function of the application's, with its argument.
pub(super) type Hook<F> = (F, *mut c_void);

/// Another count of what a handle points to.
///
/// # Safety
/// `handle` must be null, or come from `Rc::<T>::into_raw` and still be counted.
pub(super) unsafe fn hold<T, H>(handle: *const H) -> Result<Rc<T>> {
    crate::convert::required(handle)?;
    unsafe {
        Rc::increment_strong_count(handle.cast::<T>());
        Ok(Rc::from_raw(handle.cast()))
    }
}

#[repr(C)]
pub(super) struct Iface {
    pub(super) head: uct_iface,
    /// What the entries of `head` call once they have the worker's lock, if there is one.
    pub(super) unlocked: uct_iface_ops_t,
    pub(super) component: &'static Component,
    pub(super) md: uct_md_h,
    /// `None` once it is closed.
    pub(super) interface: RefCell<Option<Interface>>,
    pub(super) handlers: [Cell<Hook<uct_am_callback_t>>; AM_IDS as usize],
    pub(super) tracer: Cell<Hook<uct_am_tracer_t>>,
    pub(super) rx_headroom: usize,
    pub(super) on_error: Hook<uct_error_handler_t>,
    /// These counts keep the handles alive.
    pub(super) endpoints: RefCell<BTreeMap<EpId, Rc<Ep>>>,
    /// The endpoints that have pending requests, or had them when they were destroyed.
    pub(super) waiting: RefCell<VecDeque<Rc<Ep>>>,
    pub(super) queue: Arc<Queue>,
    /// The bits of `uct_progress_types` that are enabled, and the interface's id in the queue.
    pub(super) enabled: Mutex<(c_uint, uct_worker_cb_id_t)>,
}

#[repr(C)]
pub(super) struct Ep {
    pub(super) head: uct_ep,
    pub(super) iface: Rc<Iface>,
    pub(super) id: EpId,
    pub(super) pending: RefCell<VecDeque<*mut uct_pending_req_t>>,
    /// It is among the interface's `waiting`, or is being retried.
    pub(super) is_waiting: Cell<bool>,
    /// One of its pending requests is running, and may overtake the others.
    pub(super) is_retrying: Cell<bool>,
}

/// What lies just before the headroom of an active message. `uct_iface_release_desc` reads the last.
#[repr(C)]
struct DescPrefix {
    desc: *mut AmDesc<u8>,
    releaser: &'static uct_recv_desc_t,
}

unsafe extern "C" fn release(_: *mut uct_recv_desc_t, headroom: *mut c_void) {
    // SAFETY: `deliver` has written the prefix, and has given up the box to a handler that kept it.
    drop(unsafe { Box::from_raw(headroom.cast::<DescPrefix>().sub(1).read_unaligned().desc) });
}

static RELEASER: uct_recv_desc_t = uct_recv_desc { cb: Some(release) };

impl Iface {
    /// # Safety
    /// `handle` must be null, or an interface that outlives the result.
    #[inline]
    pub(super) unsafe fn at<'a>(handle: *const uct_iface) -> Result<&'a Self> {
        unsafe { handle.cast::<Self>().as_ref() }.ok_or(Error::InvalidParam)
    }

    /// The same, with the worker's lock.
    ///
    /// # Safety
    /// As for [`at`](Self::at) and [`Queue::enter`].
    pub(super) unsafe fn enter<'a>(
        handle: *const uct_iface,
    ) -> Result<(&'a Self, Option<Held<'a>>)> {
        unsafe { Self::at(handle).map(|iface| (iface, iface.queue.enter())) }
    }

    /// It is busy while a function that packs a message runs.
    #[inline]
    pub(super) fn interface(&self) -> Result<RefMut<'_, Interface>> {
        let interface = self.interface_to_close()?;
        interface.check_process().map(|()| interface)
    }

    /// The same, also in a forked child.
    #[inline]
    pub(super) fn interface_to_close(&self) -> Result<RefMut<'_, Interface>> {
        let interface = self.interface.try_borrow_mut().or(Err(Error::Busy))?;
        RefMut::filter_map(interface, Option::as_mut).or(Err(Error::Canceled))
    }

    /// # Safety
    /// The application's functions and requests must be what it has promised.
    pub(super) unsafe fn progress(&self) -> usize {
        let Ok(mut work) = self.interface().map(|mut interface| interface.poll()) else {
            return 0;
        };
        let next_event = || self.interface().ok()?.next_event();
        unsafe {
            while let Some(event) = next_event() {
                work = work.max(1);
                match event {
                    Event::Am(desc) => self.deliver(desc),
                    Event::Done(callback, outcome) => callback(outcome),
                    Event::Failed(ep, error) => self.report_failure(ep, error),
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
    unsafe fn deliver(&self, mut desc: Box<AmDesc<u8>>) {
        let (id, len) = (desc.info, desc.len);
        let (handler, argument) = self.handlers[usize::from(id)].get();
        let Some(handler) = handler else {
            return tracing::warn!("dropped an active message, because its id {id} has no handler");
        };
        let (data, desc) = (desc.handle(), Box::into_raw(desc));
        // SAFETY: `AmLayout` leaves room for the prefix before the headroom. The box is ours again
        // unless the handler keeps it.
        unsafe {
            let prefix = data.byte_sub(self.rx_headroom).cast::<DescPrefix>().sub(1);
            prefix.write_unaligned(DescPrefix {
                desc,
                releaser: &RELEASER,
            });
            self.trace(
                UCT_AM_TRACE_TYPE_RECV,
                id,
                SpanMut::from_raw(data.cast(), len),
            );
            if handler(argument, data, len, UCT_CB_PARAM_FLAG_DESC) != UCS_INPROGRESS {
                let desc = Box::from_raw(desc);
                _ = self
                    .interface()
                    .map(|mut interface| interface.release_desc(desc));
            }
        }
    }

    /// # Safety
    /// The tracer must be what the application has promised.
    #[inline(always)]
    pub(super) unsafe fn trace(&self, kind: uct_am_trace_type_t, id: u8, data: SpanMut<'_>) {
        let (Some(tracer), argument) = self.tracer.get() else {
            return;
        };
        if tracing::event_enabled!(tracing::Level::TRACE) {
            let mut text: [c_char; 256] = [0; 256];
            let (start, len, room) = (data.as_ptr().cast(), data.len(), text.len() - 1);
            // SAFETY: the last byte of the text stays 0.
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
    unsafe fn report_failure(&self, id: EpId, error: Error) {
        let ep = self.endpoints.borrow().get(&id).map(Ep::handle);
        match (ep, self.on_error) {
            (Some(ep), (Some(handler), argument)) => {
                _ = unsafe { handler(argument, ep, error.code()) }
            }
            _ => tracing::debug!("an endpoint has failed: {error}"),
        }
    }
}

impl Ep {
    pub(super) fn create(iface: Rc<Iface>) -> Result<Rc<Self>> {
        let id = iface.interface()?.create_ep()?;
        let ep = Rc::new(Self {
            head: uct_ep {
                iface: Rc::as_ptr(&iface).cast_mut().cast(),
            },
            iface: Rc::clone(&iface),
            id,
            pending: RefCell::default(),
            is_waiting: Cell::new(false),
            is_retrying: Cell::new(false),
        });
        iface.endpoints.borrow_mut().insert(id, Rc::clone(&ep));
        Ok(ep)
    }

    /// # Safety
    /// `handle` must be an endpoint of an interface, and outlive the result.
    #[inline]
    pub(super) unsafe fn at<'a>(handle: *const uct_ep) -> &'a Self {
        unsafe { &*handle.cast() }
    }

    pub(super) fn handle(self: &Rc<Self>) -> uct_ep_h {
        Rc::as_ptr(self).cast_mut().cast()
    }

    /// Why it cannot send, if it cannot.
    pub(super) fn check(&self) -> Result {
        self.iface.interface()?.link(self.id).map(drop)
    }

    /// What an operation needs, unless it would overtake a pending request.
    #[inline(always)]
    pub(super) fn begin(&self) -> Result<(RefMut<'_, Interface>, EpId)> {
        if self.is_waiting.get() && !self.is_retrying.get() && !self.pending.borrow().is_empty() {
            return self.check().and(Err(Error::NoResource));
        }
        Ok((self.iface.interface()?, self.id))
    }

    /// # Safety
    /// `address` must be null, or hold as much as its start says, if that is ours.
    pub(super) unsafe fn connect(&self, address: *const c_void) -> Result {
        crate::convert::required(address)?;
        let mut interface = self.iface.interface()?;
        interface.connect(self.id, unsafe { unbounded(address) })?;
        if self.iface.on_error.0.is_some() {
            interface.enable_keepalive(self.id);
        }
        Ok(())
    }

    /// Ends its operations, and takes no more.
    pub(super) fn cancel(&self) {
        let cancelled = (self.iface.interface_to_close()).map(|mut it| it.cancel(self.id));
        for (callback, outcome) in cancelled.into_iter().flatten() {
            callback(outcome);
        }
    }

    pub(super) fn destroy(&self) {
        self.iface.endpoints.borrow_mut().remove(&self.id);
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
            self.check()
                .ok()
                .and_then(|()| self.pending.borrow_mut().pop_front())
        };
        self.is_retrying.set(true);
        for request in std::iter::from_fn(next).take(turns) {
            let status = unsafe { (*request).func.map_or(UCS_OK, |func| func(request)) };
            work += usize::from(status >= UCS_OK);
            if status != UCS_OK {
                self.pending.borrow_mut().push_front(request);
                break;
            }
        }
        self.is_retrying.set(false);
        (self.is_waiting).set(self.check().is_ok() && !self.pending.borrow().is_empty());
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
    unsafe { Span::from_raw(address.cast(), u16::MAX.into()) }
}

pub(super) const fn no_hook<F>() -> Hook<Option<F>> {
    (None, null_mut())
}
