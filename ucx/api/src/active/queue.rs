//! Where active messages wait for the application.
//!
//! The library's handler only queues them, so no code of the application's runs inside progress.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use ucx_abi::{self as abi, ucp_am_recv_param_t, ucs_status_t};
use ucx_ucp::{self as ucp, AmHandler};
use ucx_ucs::span::Span;

use crate::Status;
use crate::endpoint::copy_handle;
use crate::state::{Confined, State};

pub(super) enum Payload {
    Eager(Vec<u8>),
    /// Still with the sender. The library knows the rendezvous by this pointer.
    Rndv(Confined<*mut c_void>),
}

impl Payload {
    /// Lets the sender of a rendezvous go on.
    pub(super) fn discard(self, state: &State) {
        if let Self::Rndv(rndv) = self {
            // It fails only for a rendezvous that is gone already.
            let _ = state.worker.release_active(rndv.get(state));
        }
    }
}

pub(super) struct AmDesc {
    pub(super) header: Vec<u8>,
    pub(super) len: usize,
    pub(super) payload: Payload,
    pub(super) reply: Option<Confined<ucp::Endpoint>>,
}

type AmQueue = RefCell<VecDeque<AmDesc>>;

/// Each handler holds its queue's address, which an `Rc` keeps valid when the map moves it.
#[derive(Default)]
pub(crate) struct AmQueues(FxHashMap<u16, Rc<AmQueue>>);

pub(super) fn open(state: &mut State, id: u16) -> Result<(), Status> {
    let Entry::Vacant(entry) = state.am_queues.0.entry(id) else {
        return Err(Status::AlreadyExists);
    };
    let queue = Rc::as_ptr(entry.insert(Rc::default()));
    // SAFETY: the queue lasts until `close` has removed the handler, or the worker is gone.
    let handler = unsafe { AmHandler::new(Some(on_message), queue.cast_mut().cast()) };
    state.worker.set_am_handler(id, handler);
    Ok(())
}

pub(super) fn next(state: &State, id: u16) -> Option<AmDesc> {
    state.am_queues.0.get(&id)?.borrow_mut().pop_front()
}

pub(super) fn close(state: &mut State, id: u16) {
    state.worker.set_am_handler(id, None);
    while let Some(desc) = next(state, id) {
        desc.payload.discard(state);
    }
    state.am_queues.0.remove(&id);
}

unsafe extern "C" fn on_message(
    queue: *mut c_void,
    header: *const c_void,
    header_len: usize,
    data: *mut c_void,
    len: usize,
    param: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    let copy = |start: *const c_void, len| {
        let mut bytes = Vec::new();
        // SAFETY: the library lends this many bytes for the length of the call.
        unsafe { Span::from_raw(start.cast(), len) }.append_to(&mut bytes);
        bytes
    };
    // SAFETY: `open` registered this queue, and the library passes valid parameters.
    let (queue, param) = unsafe { (&*queue.cast::<AmQueue>(), &*param) };
    let (payload, status) = match param.recv_attr & abi::UCP_AM_RECV_ATTR_FLAG_RNDV {
        0 => (Payload::Eager(copy(data, len)), abi::UCS_OK),
        _ => (Payload::Rndv(Confined::new(data)), abi::UCS_INPROGRESS),
    };
    // SAFETY: a reply endpoint is open during the call.
    let reply = NonNull::new(param.reply_ep.cast()).map(|handle| unsafe { copy_handle(handle) });
    queue.borrow_mut().push_back(AmDesc {
        header: copy(header, header_len),
        len,
        payload,
        reply,
    });
    status
}
