//! Sets of descriptors, on `epoll`.

use std::ffi::{c_int, c_uint, c_void};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use ucx_abi::*;
use ucx_ucs::{Error, Result};

use super::log::report;
use super::sock::checked;
use crate::convert::{Opaque, borrow, into_handle, reclaim, required, store};
use crate::result::{quietly, status};

const MAX_EVENTS: usize = 128;

const EVENTS: [(ucs_event_set_type_t, c_int); 4] = [
    (UCS_EVENT_SET_EVREAD, libc::EPOLLIN),
    (UCS_EVENT_SET_EVWRITE, libc::EPOLLOUT),
    (UCS_EVENT_SET_EVERR, libc::EPOLLERR),
    (UCS_EVENT_SET_EDGE_TRIGGERED, libc::EPOLLET),
];

/// The most events that one wait reports.
#[unsafe(no_mangle)]
pub static ucs_sys_event_set_max_wait_events: c_uint = MAX_EVENTS as c_uint;

pub(crate) struct EventSet {
    fd: RawFd,
    /// The same descriptor, unless it is the client's.
    _owned: Option<OwnedFd>,
}

impl Opaque for ucs_sys_event_set {
    type Target = EventSet;
}

impl EventSet {
    pub(super) fn new() -> Result<Self> {
        // SAFETY: it takes only flags, and nothing else owns the descriptor that it makes.
        let owned = unsafe {
            let made = libc::epoll_create1(libc::EPOLL_CLOEXEC);
            OwnedFd::from_raw_fd(checked(made, format_args!("make an epoll set"))?)
        };
        Ok(Self {
            fd: owned.as_raw_fd(),
            _owned: Some(owned),
        })
    }

    /// Does an operation of `epoll_ctl`.
    pub(super) fn change(&self, operation: c_int, fd: RawFd, events: u8, token: u64) -> Result {
        let wanted = EVENTS.iter().filter(|it| it.0 & c_uint::from(events) != 0);
        let mut event = libc::epoll_event {
            events: wanted.fold(0, |all, it| all | it.1 as u32),
            u64: token,
        };
        // SAFETY: it reads that one event.
        let result = unsafe { libc::epoll_ctl(self.fd, operation, fd, &mut event) };
        checked(
            result,
            format_args!("change descriptor {fd} in an epoll set"),
        )
        .map(drop)
    }

    /// Gives the token and the events of at most `most` descriptors, which is not 0.
    pub(super) fn wait(
        &self,
        most: usize,
        timeout_ms: c_int,
    ) -> io::Result<impl ExactSizeIterator<Item = (u64, u8)>> {
        let mut found = [libc::epoll_event { events: 0, u64: 0 }; MAX_EVENTS];
        let most = most.min(MAX_EVENTS) as c_int;
        // SAFETY: there is room for that many.
        let count = unsafe { libc::epoll_wait(self.fd, found.as_mut_ptr(), most, timeout_ms) };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        Ok(found.into_iter().take(count).map(|event| {
            let happened = EVENTS.iter().filter(|it| event.events & it.1 as u32 != 0);
            (event.u64, happened.fold(0, |all, it| all | it.0 as u8))
        }))
    }
}

unsafe fn publish(place: *mut *mut ucs_sys_event_set_t, set: Result<EventSet>) -> ucs_status_t {
    status(|| {
        required(place)?;
        unsafe { place.write(into_handle(Box::new(set?))) };
        Ok(())
    })
}

/// Makes an empty set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_event_set_create(
    event_set_p: *mut *mut ucs_sys_event_set_t,
) -> ucs_status_t {
    unsafe { publish(event_set_p, EventSet::new()) }
}

/// Makes a set from an `epoll` descriptor, which stays the caller's to close.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_event_set_create_from_fd(
    event_set_p: *mut *mut ucs_sys_event_set_t,
    event_fd: c_int,
) -> ucs_status_t {
    let set = EventSet {
        fd: event_fd,
        _owned: None,
    };
    unsafe { publish(event_set_p, Ok(set)) }
}

/// Ends a set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_event_set_cleanup(event_set: *mut ucs_sys_event_set_t) {
    quietly(|| unsafe { reclaim(event_set).map(drop) });
}

exports! {
    fn(
        event_set: *mut ucs_sys_event_set_t,
        fd: c_int,
        events: ucs_event_set_types_t,
        callback_data: *mut c_void,
    ) -> ucs_status_t;

    /// Adds a descriptor, with the data that the handler is to get for it.
    ucs_event_set_add => status(|| {
        let token = callback_data.expose_provenance() as u64;
        borrow(event_set)?.change(libc::EPOLL_CTL_ADD, fd, events, token)
    });
    /// Changes both for a descriptor that is in the set.
    ucs_event_set_mod => status(|| {
        let token = callback_data.expose_provenance() as u64;
        borrow(event_set)?.change(libc::EPOLL_CTL_MOD, fd, events, token)
    });
}

/// Takes a descriptor out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_event_set_del(
    event_set: *mut ucs_sys_event_set_t,
    fd: c_int,
) -> ucs_status_t {
    status(|| unsafe { borrow(event_set) }?.change(libc::EPOLL_CTL_DEL, fd, 0, 0))
}

/// Waits, for ever if `timeout_ms` is -1, and calls the handler for at most `*num_events`
/// descriptors. Stores their number there. A signal ends the wait with `UCS_INPROGRESS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_event_set_wait(
    event_set: *mut ucs_sys_event_set_t,
    num_events: *mut c_uint,
    timeout_ms: c_int,
    event_set_handler: ucs_event_set_handler_t,
    arg: *mut c_void,
) -> ucs_status_t {
    unsafe {
        let (Ok(set), Some(handler), false) =
            (borrow(event_set), event_set_handler, num_events.is_null())
        else {
            return UCS_ERR_INVALID_PARAM;
        };
        match set.wait(num_events.replace(0) as usize, timeout_ms) {
            Ok(found) => {
                let count = found.len() as c_uint;
                for (token, events) in found {
                    handler(
                        std::ptr::with_exposed_provenance_mut(token as usize),
                        events,
                        arg,
                    );
                }
                num_events.write(count);
                UCS_OK
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => UCS_INPROGRESS,
            Err(error) => {
                report!(error, "cannot wait on an epoll set: {error}");
                Error::Io.code()
            }
        }
    }
}

/// Gets the set's own descriptor, which is readable while any of its members has an event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_event_set_fd_get(
    event_set: *mut ucs_sys_event_set_t,
    event_fd_p: *mut c_int,
) -> ucs_status_t {
    status(|| unsafe { borrow(event_set).map(|set| store(event_fd_p, set.fd)) })
}
