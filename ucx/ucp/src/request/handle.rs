//! The request header, and the tokens that stand for each stage of its life.
//!
//! Once a final status is published the application may reuse the storage, even from another
//! thread. So publishing is always the last access, and each token is used up by it.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI8};

use ucx_abi::{
    UCS_INPROGRESS, UCS_MEMORY_TYPE_HOST, ucp_tag_recv_info_t, ucs_memory_type_t, ucs_status_t,
};
use ucx_ucs::Result;
use ucx_ucs::status::status_of;

use super::{Callback, Immediate, Notify, Outcome, Pool};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The call that starts the operation has not returned.
    Starting,
    /// The operation ended within that call.
    EndedEarly,
    /// The application holds the request.
    Held,
    /// The application has let go. The slot returns to the pool when the operation ends.
    Released,
}

/// The async thread may use `is_unwatched` at any time, and `is_receive`, `result` and `info` under
/// the engine's lock. The other cells are for the application's threads, under the worker's lock or once the
/// status is final.
struct Header {
    status: AtomicI8,
    /// It has been released, and has no callback.
    is_unwatched: AtomicBool,
    /// The `UCS_MEMORY_TYPE_*` of its buffer. It is set before the application has the request.
    memory_type: Cell<u8>,
    /// It is a tagged receive. One that was posted inline, and so is not traced, does not say.
    is_receive: Cell<bool>,
    stage: Cell<Stage>,
    /// How it ended, until that is published.
    result: Cell<Result>,
    /// `None` for the application's own storage.
    pool: Option<NonNull<Pool>>,
    info: Cell<ucp_tag_recv_info_t>,
    callback: Cell<Callback>,
}

/// A request as the application knows it: the address just after the header.
///
/// Like C's pointer, it keeps nothing alive. It is *live* from the call that returns it until it is
/// released or its worker is dropped, and only then may it be used:
///
/// ```compile_fail,E0133
/// fn twice(request: ucx_ucp::Request) {
///     request.release(false);
///     request.release(false);
/// }
/// ```
///
/// ```compile_fail,E0133
/// fn late(worker: std::pin::Pin<Box<ucx_ucp::Worker>>, request: ucx_ucp::Request) {
///     drop(worker);
///     request.status();
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(pub(super) NonNull<c_void>);

impl Request {
    /// How many bytes the library needs before the application's pointer.
    pub const HEADER_SIZE: usize = 64;

    /// Takes the application's pointer. `None` if it is null.
    #[inline(always)]
    pub fn from_ptr(pointer: *mut c_void) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    /// The application's pointer.
    #[inline(always)]
    pub fn as_ptr(self) -> *mut c_void {
        self.0.as_ptr()
    }

    #[inline(always)]
    fn header_ptr(self) -> *mut Header {
        let latest = self.0.as_ptr().cast::<Header>().wrapping_sub(1);
        (latest as usize & !(align_of::<Header>() - 1)) as *mut Header
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: this is reached only through a token, or through a call whose caller vouches that
        // the request is live. Either way the header is there and was initialised.
        unsafe { &*self.header_ptr() }
    }

    #[inline(always)]
    fn pool<'a>(self) -> Option<&'a Pool> {
        // SAFETY: a pool is pinned, and its slots are freed with it.
        self.header().pool.map(|pool| unsafe { pool.as_ref() })
    }

    #[inline(always)]
    fn initialise(self, pool: Option<&Pool>, callback: Callback) {
        let header = Header {
            status: AtomicI8::new(UCS_INPROGRESS),
            is_unwatched: AtomicBool::new(false),
            memory_type: Cell::new(UCS_MEMORY_TYPE_HOST as u8),
            is_receive: Cell::new(false),
            stage: Cell::new(Stage::Starting),
            result: Cell::new(Ok(())),
            pool: pool.map(NonNull::from),
            info: Cell::default(),
            callback: Cell::new(callback),
        };
        // SAFETY: the bytes are a free slot or a `Storage`, so they are ours to overwrite.
        unsafe { self.header_ptr().write(header) };
    }

    /// `UCS_INPROGRESS`, or how the operation ended.
    ///
    /// # Safety
    /// The request must be live.
    #[inline(always)]
    pub unsafe fn status(self) -> ucs_status_t {
        self.header().status.load(Acquire)
    }

    /// What a receive matched. It is final once the status is.
    ///
    /// # Safety
    /// The request must be live, and have ended unless the caller has borrowed its engine.
    #[inline(always)]
    pub unsafe fn info(self) -> ucp_tag_recv_info_t {
        self.header().info.get()
    }

    /// Where its buffer lies.
    ///
    /// # Safety
    /// The request must be live.
    pub unsafe fn memory_type(self) -> ucs_memory_type_t {
        self.header().memory_type.get().into()
    }

    pub(super) fn is_released(self) -> bool {
        self.header().stage.get() == Stage::Released
    }

    /// Lets go of the request. An unfinished operation goes on, and calls back if `notify`.
    ///
    /// # Safety
    /// The request must be live. Afterwards neither it nor any copy of it is.
    #[inline(always)]
    pub unsafe fn release(self, notify: bool) {
        let Some(pool) = self.pool() else { return };
        let header = self.header();
        if !pool.lock.is_shared()
            && header.stage.get() == Stage::Held
            && header.status.load(Acquire) != UCS_INPROGRESS
        {
            header.stage.set(Stage::Released);
            pool.put(self);
        } else {
            self.release_in_general(pool, notify);
        }
    }

    /// It cannot unwind, so that its caller needs no stack frame.
    #[cold]
    #[inline(never)]
    #[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
    extern "C" fn release_in_general(self, pool: &Pool, notify: bool) {
        let _guard = pool.lock.enter();
        let header = self.header();
        if header.stage.replace(Stage::Released) == Stage::Released {
            match notify {
                // MPICH 5 does that to its sends while it spawns or connects, on any UCX.
                true => tracing::debug!("request {:p} was released twice", self.0),
                false => tracing::error!("request {:p} was freed twice", self.0),
            }
        } else if header.status.load(Relaxed) != UCS_INPROGRESS {
            pool.put(self);
        } else if !notify || header.callback.get().is_none() {
            header.callback.take();
            header.is_unwatched.store(true, Relaxed);
        }
    }

    /// Publishes the outcome and runs the callback.
    #[inline(always)]
    fn end(self, result: Result) {
        let header = self.header();
        let (callback, info) = (header.callback.get(), header.info.get());
        let orphan_pool = self
            .pool()
            .filter(|_| header.stage.get() == Stage::Released);
        let status = status_of(result);
        header.status.store(status, Release);
        if !callback.is_none() {
            callback.call(self.as_ptr(), status, info);
        }
        if let Some(pool) = orphan_pool {
            pool.put(self);
        }
    }
}

// The first word of the room stays clear, for misalignment or for the pool's free list.
const _: () = assert!(size_of::<Header>() + 8 <= Request::HEADER_SIZE);

/// The application's own room for a request.
#[derive(Clone, Copy, Debug)]
pub struct Storage(Request);

impl Storage {
    /// `None` if the pointer is null.
    ///
    /// # Safety
    /// [`Request::HEADER_SIZE`] writable bytes must precede the pointer. They may go to one
    /// operation, and must last until that has ended.
    #[inline(always)]
    pub unsafe fn from_ptr(pointer: *mut c_void) -> Option<Self> {
        Request::from_ptr(pointer).map(Self)
    }

    /// A receive has succeeded with no request. Its caller may ignore that, and poll the storage.
    #[inline(always)]
    pub(crate) fn end(self, info: ucp_tag_recv_info_t) {
        self.0.initialise(None, Callback::default());
        self.0.header().info.set(info);
        self.0.end(Ok(()));
    }
}

/// A request during the call that starts its operation.
pub(crate) struct Starting(Request);

impl Starting {
    #[inline(always)]
    pub(crate) fn new(pool: &Pool, notify: &Notify) -> Result<(Self, Completion)> {
        let (request, pool) = match notify.storage {
            Some(Storage(request)) => (request, None),
            None => (pool.get()?, Some(pool)),
        };
        request.initialise(pool, notify.callback);
        Ok((Self(request), Completion(request)))
    }

    /// Ends the call. `started` is an error if the engine refused the operation.
    /// `announce` gets the request if the operation has ended, and the call must not say so.
    #[inline(always)]
    pub(crate) fn conclude(
        self,
        started: Result,
        immediate: Immediate,
        announce: impl FnOnce(Finished),
    ) -> Outcome {
        let request = self.0;
        let header = request.header();
        let result = match (started, header.stage.replace(Stage::Held)) {
            (Err(refusal), _) => Err(refusal),
            (Ok(()), Stage::EndedEarly) if immediate != Immediate::Hidden => header.result.get(),
            (Ok(()), Stage::EndedEarly) => {
                announce(Finished(request));
                return Outcome::Pending(request);
            }
            (Ok(()), _) => return Outcome::Pending(request),
        };
        // A caller with its own storage may ignore what we return, and poll that instead.
        let info = header.info.get();
        header.callback.take();
        header.stage.set(Stage::Released);
        request.end(result);
        Outcome::Ended(result, info)
    }
}

/// The engine's duty to end a request.
#[derive(Debug)]
pub(crate) struct Completion(Request);

impl Completion {
    /// For an operation that cannot end within its call. `None` if the pool would have to grow.
    #[inline(always)]
    pub(crate) fn pending(
        pool: &Pool,
        callback: Callback,
        storage: Option<Storage>,
    ) -> Option<Self> {
        let request = storage.map(|own| own.0).or_else(|| pool.take_free())?;
        request.initialise(storage.is_none().then_some(pool), callback);
        request.header().stage.set(Stage::Held);
        Some(Self(request))
    }

    #[inline(always)]
    pub(crate) fn request(&self) -> Request {
        self.0
    }

    #[inline(always)]
    pub(crate) fn set_info(&self, sender_tag: u64, length: usize) {
        self.0
            .header()
            .info
            .set(ucp_tag_recv_info_t { sender_tag, length });
    }

    #[inline(always)]
    pub(crate) fn set_memory_type(&self, memory_type: ucs_memory_type_t) {
        if memory_type != UCS_MEMORY_TYPE_HOST {
            self.0.header().memory_type.set(memory_type as u8);
        }
    }

    pub(crate) fn mark_as_receive(&self) {
        self.0.header().is_receive.set(true);
    }

    /// The tag and the length that it has matched, if it is so marked.
    pub(crate) fn received(&self) -> Option<(u64, usize)> {
        let (header, info) = (self.0.header(), self.0.header().info.get());
        header
            .is_receive
            .get()
            .then_some((info.sender_tag, info.length))
    }

    /// Whether nobody will ever see how the operation ended.
    pub(crate) fn is_unwatched(&self) -> bool {
        self.0.header().is_unwatched.load(Relaxed)
    }

    /// Leaves all of the ending to the result. The async thread may call it.
    pub(crate) fn defer(self, result: Result) -> Finished {
        self.0.header().result.set(result);
        Finished(self.0)
    }

    /// Ends the request, unless that means calling the application, which is left to the result.
    #[inline(always)]
    #[must_use]
    pub(crate) fn complete(self, result: Result) -> Option<Finished> {
        let header = self.0.header();
        if header.stage.get() == Stage::Held && header.callback.get().is_none() {
            header.status.store(status_of(result), Release);
        } else if header.stage.get() == Stage::Starting {
            header.stage.set(Stage::EndedEarly);
            header.result.set(result);
        } else if header.callback.get().is_none() {
            self.0.end(result);
        } else {
            return Some(self.defer(result));
        }
        None
    }
}

/// A request whose status and callback are due. It reads as in progress until then.
#[derive(Debug)]
pub(crate) struct Finished(Request);

impl Finished {
    #[inline(always)]
    pub(crate) fn has_callback(&self) -> bool {
        !self.0.header().callback.get().is_none()
    }

    /// The length of the message, if it is a receive.
    #[inline(always)]
    pub(crate) fn received(&self) -> usize {
        self.0.header().info.get().length
    }

    /// Calls the application, so the engine must not be borrowed.
    #[inline(always)]
    pub(crate) fn announce(self) {
        self.0.end(self.0.header().result.get());
    }
}
