//! The shapes of completion callback that the C API has.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;

use ucx_abi::{
    ucp_am_recv_data_nbx_callback_t, ucp_send_callback_t, ucp_send_nbx_callback_t,
    ucp_stream_recv_callback_t, ucp_tag_recv_callback_t, ucp_tag_recv_info_t,
    ucp_tag_recv_nbx_callback_t, ucs_status_t,
};

type Info = ucp_tag_recv_info_t;

#[derive(Clone, Copy, Debug)]
enum Function {
    None,
    Send(unsafe extern "C" fn(*mut c_void, ucs_status_t, *mut c_void)),
    Tag(unsafe extern "C" fn(*mut c_void, ucs_status_t, *const Info, *mut c_void)),
    Length(unsafe extern "C" fn(*mut c_void, ucs_status_t, usize, *mut c_void)),
    LegacySend(unsafe extern "C" fn(*mut c_void, ucs_status_t)),
    LegacyTag(unsafe extern "C" fn(*mut c_void, ucs_status_t, *mut Info)),
    LegacyLength(unsafe extern "C" fn(*mut c_void, ucs_status_t, usize)),
}

/// A C function to call when an operation ends, if any.
#[derive(Clone, Copy, Debug)]
pub struct Callback {
    function: Function,
    user_data: *mut c_void,
}

impl Default for Callback {
    #[inline(always)]
    fn default() -> Self {
        Self {
            function: Function::None,
            user_data: null_mut(),
        }
    }
}

macro_rules! constructors {
    ($($(#[$doc:meta])* $name:ident($type:ty) => $variant:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// # Safety
        /// `function` must be safe to call with the request and `user_data`.
        #[inline(always)]
        pub unsafe fn $name(function: $type, user_data: *mut c_void) -> Self {
            Self { function: function.map_or(Function::None, Function::$variant), user_data }
        }
    )*};
}

impl Callback {
    constructors! {
        /// For a send, a flush or a close.
        send(ucp_send_nbx_callback_t) => Send;
        /// For a tagged receive.
        tag(ucp_tag_recv_nbx_callback_t) => Tag;
        /// For a receive that reports only its length.
        length(ucp_am_recv_data_nbx_callback_t) => Length;
        /// For a send by the older calls, which pass no `user_data`.
        legacy_send(ucp_send_callback_t) => LegacySend;
        /// For a tagged receive by the older calls, which pass no `user_data`.
        legacy_tag(ucp_tag_recv_callback_t) => LegacyTag;
        /// For a stream receive by the older call, which passes no `user_data`.
        legacy_length(ucp_stream_recv_callback_t) => LegacyLength;
    }

    #[inline(always)]
    pub(super) fn is_none(&self) -> bool {
        matches!(self.function, Function::None)
    }

    /// Gets a copy of the information, because the callback may free the request and use it after.
    #[inline(always)]
    pub(super) fn call(self, request: *mut c_void, status: ucs_status_t, mut info: Info) {
        // SAFETY: whoever made the callback vouched for the function and its argument.
        unsafe {
            match self.function {
                Function::None => {}
                Function::Send(function) => function(request, status, self.user_data),
                Function::Tag(function) => function(request, status, &info, self.user_data),
                Function::Length(function) => {
                    function(request, status, info.length, self.user_data)
                }
                Function::LegacySend(function) => function(request, status),
                Function::LegacyTag(function) => function(request, status, &mut info),
                Function::LegacyLength(function) => function(request, status, info.length),
            }
        }
    }
}
