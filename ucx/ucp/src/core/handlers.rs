//! The C functions that an application registers for active messages and failed peers.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use ucx_abi::{self as abi, ucp_am_recv_param_t, ucp_ep_h, ucs_status_t};
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};

use super::Endpoint;
use crate::am::HandlerArgs;

/// What to call when an endpoint's peer fails.
#[derive(Clone, Copy, Debug)]
pub struct ErrorHandler {
    function: unsafe extern "C" fn(*mut c_void, ucp_ep_h, ucs_status_t),
    argument: *mut c_void,
}

impl ErrorHandler {
    /// `None` if there is no function.
    ///
    /// # Safety
    /// The function must be safe to call with its argument for as long as the endpoint exists.
    pub unsafe fn new(handler: abi::ucp_err_handler_t) -> Option<Self> {
        handler.cb.map(|function| Self {
            function,
            argument: handler.arg,
        })
    }

    pub(super) fn call(self, endpoint: NonNull<Endpoint>, error: Error) {
        // SAFETY: `new` was promised this.
        unsafe { (self.function)(self.argument, endpoint.as_ptr().cast(), error.code()) };
    }
}

#[derive(Clone, Copy, Debug)]
enum AmFunction {
    Current(
        unsafe extern "C" fn(
            *mut c_void,
            *const c_void,
            usize,
            *mut c_void,
            usize,
            *const ucp_am_recv_param_t,
        ) -> ucs_status_t,
    ),
    Legacy(unsafe extern "C" fn(*mut c_void, *mut c_void, usize, ucp_ep_h, u32) -> ucs_status_t),
}

/// What to call for active messages with some number.
#[derive(Clone, Copy, Debug)]
pub struct AmHandler {
    function: AmFunction,
    argument: *mut c_void,
}

impl AmHandler {
    /// `None` if there is no function.
    ///
    /// # Safety
    /// The function must be safe to call with `argument` for as long as it is registered.
    pub unsafe fn new(
        function: abi::ucp_am_recv_callback_t,
        argument: *mut c_void,
    ) -> Option<Self> {
        function.map(|function| Self {
            function: AmFunction::Current(function),
            argument,
        })
    }

    /// The same for the older shape, which takes no header, and only data that has arrived.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    pub unsafe fn legacy(function: abi::ucp_am_callback_t, argument: *mut c_void) -> Option<Self> {
        function.map(|function| Self {
            function: AmFunction::Legacy(function),
            argument,
        })
    }

    /// Returns the handler's verdict, or `None` if it keeps the data. `fetch` stands in for one that
    /// cannot take a rendezvous.
    #[inline(always)]
    pub(super) fn call(
        self,
        args: &HandlerArgs,
        reply_endpoint: Option<NonNull<Endpoint>>,
        fetch: impl FnOnce() -> Result,
    ) -> Option<Result> {
        let reply_ep: ucp_ep_h =
            reply_endpoint.map_or(null_mut(), |endpoint| endpoint.as_ptr().cast());
        let status = match self.function {
            AmFunction::Current(function) => {
                let form = if args.is_rndv {
                    abi::UCP_AM_RECV_ATTR_FLAG_RNDV
                } else {
                    abi::UCP_AM_RECV_ATTR_FLAG_DATA
                };
                let reply = if reply_ep.is_null() {
                    0
                } else {
                    abi::UCP_AM_RECV_ATTR_FIELD_REPLY_EP
                };
                let param = ucp_am_recv_param_t {
                    recv_attr: form | reply,
                    reply_ep,
                };
                // SAFETY: `new` was promised this, and the descriptor keeps the header and the data.
                unsafe {
                    function(
                        self.argument,
                        args.header,
                        args.header_len,
                        args.data,
                        args.len,
                        &param,
                    )
                }
            }
            AmFunction::Legacy(_) if args.is_rndv => return Some(fetch()),
            // SAFETY: as above.
            AmFunction::Legacy(function) => unsafe {
                function(
                    self.argument,
                    args.data,
                    args.len,
                    reply_ep,
                    abi::UCP_CB_PARAM_FLAG_DATA,
                )
            },
        };
        (status != abi::UCS_INPROGRESS).then(|| result_of(status))
    }
}
