//! The C API behind a safe interface. The tool measures the very calls that an MPI makes.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use anyhow::{Context, Result};
use ucx_abi::*;
use ucx_capi::*;
use ucx_ucs::Error;

use crate::buffer::Buffer;
use crate::options::{Plan, ThreadMode};

/// A handle and the function that releases it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is paired with the function meant for it.
        unsafe { (self.1)(self.0) }
    }
}

fn check(status: ucs_status_t) -> Result<(), Error> {
    match status {
        UCS_OK => Ok(()),
        code => Err(Error::from_code(code).unwrap_or(Error::Io)),
    }
}

/// A worker, and the only memory that its operations touch.
pub struct Worker {
    // Dropped in this order, so the buffers outlive every operation, finished or not.
    handle: Owned<ucp_worker>,
    _context: Owned<ucp_context>,
    pub outgoing: Buffer,
    pub incoming: Buffer,
}

impl Worker {
    pub fn new(plan: &Plan) -> Result<Self> {
        let params = ucp_params_t {
            field_mask: UCP_PARAM_FIELD_FEATURES,
            features: UCP_FEATURE_TAG,
            ..Default::default()
        };
        let mut context = ptr::null_mut();
        // SAFETY: the pointers are valid, and a null configuration means the environment's.
        check(unsafe {
            ucp_init_version(
                UCP_API_MAJOR,
                UCP_API_MINOR,
                &params,
                ptr::null(),
                &mut context,
            )
        })
        .context("cannot initialise UCP")?;
        let context = Owned(context, ucp_cleanup);

        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE,
            thread_mode: match plan.thread_mode {
                ThreadMode::Single => UCS_THREAD_MODE_SINGLE,
                ThreadMode::Serialized => UCS_THREAD_MODE_SERIALIZED,
                ThreadMode::Multi => UCS_THREAD_MODE_MULTI,
            },
            ..Default::default()
        };
        let mut worker = ptr::null_mut();
        // SAFETY: the context is live and the pointers are valid.
        check(unsafe { ucp_worker_create(context.0, &params, &mut worker) })
            .context("cannot create a worker")?;
        Ok(Self {
            handle: Owned(worker, ucp_worker_destroy),
            _context: context,
            outgoing: Buffer::new(&plan.pieces, plan.layouts.0)?,
            incoming: Buffer::new(&plan.pieces, plan.layouts.1)?,
        })
    }

    pub fn address(&self) -> Result<Vec<u8>> {
        let (mut address, mut length) = (ptr::null_mut(), 0);
        // SAFETY: the worker is live; the address has `length` bytes until it is released.
        unsafe {
            check(ucp_worker_get_address(
                self.handle.0,
                &mut address,
                &mut length,
            ))
            .context("cannot get the worker's address")?;
            let bytes = std::slice::from_raw_parts(address.cast::<u8>(), length).to_vec();
            ucp_worker_release_address(self.handle.0, address);
            Ok(bytes)
        }
    }

    pub fn connect(&self, address: &[u8]) -> Result<Endpoint<'_>> {
        // The call takes no length. Padding keeps a cut-off address from being read past its end.
        let padded = [address, &[0; 1 << 16]].concat();
        let params = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
            address: padded.as_ptr().cast(),
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: the worker is live, and the library copies what it needs of the address.
        check(unsafe { ucp_ep_create(self.handle.0, &params, &mut handle) })
            .context("cannot create an endpoint")?;
        Ok(Endpoint {
            handle,
            worker: self,
        })
    }

    /// Whether anything happened.
    pub fn progress(&self) -> bool {
        // SAFETY: the worker is live.
        unsafe { ucp_worker_progress(self.handle.0) != 0 }
    }

    /// Whether a matching message has arrived. It stays where it is.
    pub fn probe(&self, tag: u64, mask: u64) -> bool {
        let mut info = ucp_tag_recv_info_t::default();
        // SAFETY: the worker is live and the pointer is valid.
        !unsafe { ucp_tag_probe_nb(self.handle.0, tag, mask, 0, &mut info) }.is_null()
    }

    pub fn receive(&self, tag: u64, mask: u64) -> Started<'_> {
        let (buffer, count, param) = self.incoming.arguments();
        // SAFETY: the buffer outlives the worker, and is made of cells.
        Request::from(unsafe { ucp_tag_recv_nbx(self.handle.0, buffer, count, tag, mask, param) })
    }

    pub fn receive_signal(&self, tag: u64) -> Started<'_> {
        let param = ucp_request_param_t::default();
        // SAFETY: the worker is live, and an empty message needs no buffer.
        Request::from(unsafe {
            ucp_tag_recv_nbx(self.handle.0, ptr::null_mut(), 0, tag, !0, &param)
        })
    }
}

/// A connection. One that is not closed goes with its worker.
pub struct Endpoint<'w> {
    handle: ucp_ep_h,
    worker: &'w Worker,
}

impl<'w> Endpoint<'w> {
    pub fn send(&self, tag: u64, synchronous: bool) -> Started<'w> {
        let (buffer, count, param) = self.worker.outgoing.arguments();
        // SAFETY: the endpoint is live, and the buffer outlives the worker.
        Request::from(unsafe {
            if synchronous {
                ucp_tag_send_sync_nbx(self.handle, buffer, count, tag, param)
            } else {
                ucp_tag_send_nbx(self.handle, buffer, count, tag, param)
            }
        })
    }

    /// Sends an empty message.
    pub fn send_signal(&self, tag: u64) -> Started<'w> {
        let param = ucp_request_param_t::default();
        // SAFETY: the endpoint is live, and an empty message needs no buffer.
        Request::from(unsafe { ucp_tag_send_nbx(self.handle, ptr::null(), 0, tag, &param) })
    }

    pub fn close(self) -> Started<'w> {
        // SAFETY: the endpoint is live, and this consumes its only handle.
        Request::from(unsafe { ucp_ep_close_nbx(self.handle, &ucp_request_param_t::default()) })
    }
}

/// What starting an operation gives: nothing if it is already complete.
pub type Started<'w> = Result<Option<Request<'w>>, Error>;

/// An operation in flight.
pub struct Request<'w>(NonNull<c_void>, PhantomData<&'w Worker>);

impl<'w> Request<'w> {
    fn from(status: ucs_status_ptr_t) -> Started<'w> {
        match status.addr() as isize {
            code if (UCS_ERR_LAST.into()..0).contains(&code) => check(code as i8).map(|()| None),
            _ => Ok(NonNull::new(status).map(|request| Self(request, PhantomData))),
        }
    }

    pub fn is_complete(&self) -> Result<bool, Error> {
        // SAFETY: the request has not been freed.
        match unsafe { ucp_request_check_status(self.0.as_ptr()) } {
            UCS_INPROGRESS => Ok(false),
            status => check(status).map(|()| true),
        }
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the only handle. A request may be freed before it completes.
        unsafe { ucp_request_free(self.0.as_ptr()) }
    }
}
