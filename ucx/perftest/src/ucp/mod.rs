//! The C API behind a safe interface. The tool measures the very calls that an MPI makes.
#![allow(unsafe_code)]

mod active;
mod buffer;
mod endpoint;
mod gpu;
mod memory;
mod request;

use std::cell::Cell;
use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::rc::Rc;

use crate::library::*;
use anyhow::{Context as _, Result};
use ucx_abi::*;
use ucx_command::Owned;
use ucx_ucs::Error;

pub use self::active::AmDesc;
use self::active::AmState;
use self::buffer::Buffer;
pub use self::endpoint::Endpoint;
pub use self::gpu::select_gpus;
use self::memory::Mapping;
pub use self::memory::{Remote, Target};
pub use self::request::{Request, Started};
use crate::options::{Operation, Plan, ThreadMode, WaitMode};

pub fn check(status: ucs_status_t) -> Result<(), Error> {
    match status {
        UCS_OK => Ok(()),
        code => Err(Error::from_code(code).unwrap_or(Error::Io)),
    }
}

/// # Safety
/// The bytes must exist during `'a`, and have no reference that is not of cells.
pub unsafe fn cells<'a>(start: *const c_void, len: usize) -> &'a [Cell<u8>] {
    match len {
        0 => &[],
        // SAFETY: the bytes exist during `'a`, and only cells refer to them.
        _ => unsafe { std::slice::from_raw_parts(start.cast(), len) },
    }
}

pub struct Context(Owned<ucp_context>);

// SAFETY: with several threads, it is made with `mt_workers_shared`.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(plan: &Plan) -> Result<Self> {
        // A context takes the modules whose drivers are there by then.
        gpu::gpu_of(plan.memory.0).and(gpu::gpu_of(plan.memory.1))?;
        let operation = match plan.test().operation {
            Operation::Tag | Operation::TagSync => 0,
            Operation::Stream => UCP_FEATURE_STREAM,
            Operation::Active => UCP_FEATURE_AM,
            Operation::Put | Operation::Get => UCP_FEATURE_RMA,
            _ => UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64,
        };
        let wakeup = match plan.wakeup || plan.wait_mode == WaitMode::Sleep {
            true => UCP_FEATURE_WAKEUP,
            false => 0,
        };
        let params = ucp_params_t {
            field_mask: UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
            features: UCP_FEATURE_TAG | operation | wakeup,
            mt_workers_shared: (plan.threads > 1).into(),
            ..Default::default()
        };
        // SAFETY: the pointers are valid, and a null configuration means the environment's.
        let context = unsafe {
            Owned::new(ucp_cleanup, |out| {
                ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, ptr::null(), out)
            })
        };
        context.map(Self).context("cannot initialise UCP")
    }
}

/// A worker, and the only memory that its operations touch.
pub struct Worker<'c> {
    // Dropped in this order, so the buffers outlive every operation, finished or not.
    handle: Owned<ucp_worker>,
    _mappings: Vec<Mapping<'c>>,
    /// What the peer's puts, gets and atomics reach, in a test that has them.
    pub target: Option<Target<'c>>,
    pub am_state: Rc<AmState>,
    pub outgoing: Buffer,
    pub incoming: Rc<Buffer>,
}

impl<'c> Worker<'c> {
    pub fn new(context: &'c Context, plan: &Plan) -> Result<Self> {
        let layouts = plan.ucp_layouts();
        let mut outgoing = Buffer::new(plan, layouts.0, plan.memory.0)?;
        let mut incoming = Buffer::new(plan, layouts.1, plan.memory.1)?;
        let mut mappings = Vec::new();
        if plan.passes_handles {
            mappings.extend(Mapping::attach(context, plan, &mut outgoing)?);
            mappings.extend(Mapping::attach(context, plan, &mut incoming)?);
        }
        let incoming = Rc::new(incoming);
        let needs_target = plan.test().operation.needs_mapped_memory();
        let target = needs_target
            .then(|| Target::new(context, plan))
            .transpose()?;

        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE,
            thread_mode: match plan.thread_mode {
                ThreadMode::Single => UCS_THREAD_MODE_SINGLE,
                ThreadMode::Serialized => UCS_THREAD_MODE_SERIALIZED,
                ThreadMode::Multi => UCS_THREAD_MODE_MULTI,
            },
            ..Default::default()
        };
        // SAFETY: the worker borrows the context, and the pointers are valid.
        let handle = unsafe {
            Owned::new(ucp_worker_destroy, |out| {
                ucp_worker_create(context.0.raw(), &params, out)
            })
        };
        let worker = Self {
            handle: handle.context("cannot create a worker")?,
            _mappings: mappings,
            target,
            am_state: Rc::new(AmState::new(plan, &incoming)),
            outgoing,
            incoming,
        };
        if plan.test().operation == Operation::Active {
            worker.set_am_handler(plan)?;
        }
        Ok(worker)
    }

    pub fn address(&self) -> Result<Vec<u8>> {
        let (mut address, mut length) = (ptr::null_mut(), 0);
        // SAFETY: the worker is live; the address has `length` bytes until it is released.
        unsafe {
            check(ucp_worker_get_address(
                self.handle.raw(),
                &mut address,
                &mut length,
            ))
            .context("cannot get the worker's address")?;
            let bytes = std::slice::from_raw_parts(address.cast::<u8>(), length).to_vec();
            ucp_worker_release_address(self.handle.raw(), address);
            Ok(bytes)
        }
    }

    /// Whether anything happened.
    pub fn progress(&self) -> bool {
        // SAFETY: the worker is live.
        unsafe { ucp_worker_progress(self.handle.raw()) != 0 }
    }

    /// The descriptor to sleep on, unless there is work to do first.
    pub fn arm(&self) -> Result<Option<BorrowedFd<'_>>, Error> {
        let mut descriptor = -1;
        // SAFETY: the worker is live, and owns the descriptor for as long as it is.
        unsafe {
            check(ucp_worker_get_efd(self.handle.raw(), &mut descriptor))?;
            match check(ucp_worker_arm(self.handle.raw())) {
                Err(Error::Busy) => Ok(None),
                armed => armed.map(|()| Some(BorrowedFd::borrow_raw(descriptor))),
            }
        }
    }

    pub fn fence(&self) -> Result<(), Error> {
        // SAFETY: the worker is live.
        check(unsafe { ucp_worker_fence(self.handle.raw()) })
    }

    /// Whether a matching message has arrived. It stays where it is.
    pub fn probe(&self, tag: u64, mask: u64) -> bool {
        let mut info = ucp_tag_recv_info_t::default();
        // SAFETY: the worker is live and the pointer is valid.
        !unsafe { ucp_tag_probe_nb(self.handle.raw(), tag, mask, 0, &mut info) }.is_null()
    }

    pub fn receive_tag(&self, number: u64, tag: u64, mask: u64) -> Started<'_> {
        let ((buffer, count), param) = (self.incoming.arguments(number), &self.incoming.param);
        // SAFETY: the buffer outlives the worker, and is made of cells.
        Request::from(unsafe {
            ucp_tag_recv_nbx(self.handle.raw(), buffer, count, tag, mask, param)
        })
    }

    pub fn receive_signal(&self, tag: u64) -> Started<'_> {
        let param = ucp_request_param_t::default();
        // SAFETY: the worker is live, and an empty message needs no buffer.
        Request::from(unsafe {
            ucp_tag_recv_nbx(self.handle.raw(), ptr::null_mut(), 0, tag, !0, &param)
        })
    }
}
