//! The functions of the C table.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use ucx_module::cm::{Opened, SockAddr};
use ucx_module::transport::Handle;
use ucx_module::{Cm, Head};
use ucx_ucs::identity::ProcessId;

use crate::conn::CmConn;
use crate::id::Id;

pub static TABLE: Cm = Cm {
    head: Head::of::<Cm>(),
    listen,
    accept,
    close_listener,
    connect,
    send,
    receive,
    probe,
    close_conn,
};

/// What a handle points to.
struct Held<T> {
    object: T,
    process: ProcessId,
}

/// Runs the body of a function that returns 0 or an `errno`.
fn errno(body: impl FnOnce() -> io::Result<()>) -> c_int {
    body().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0)
}

fn hand_over<T: AsFd>(object: T, id_of: impl Fn(&T) -> &Id) -> Opened {
    let (id, process) = (id_of(&object), ProcessId::current());
    let [local, remote] = id
        .ends()
        .map(|end| end.map(SockAddr::from).unwrap_or_default());
    Opened {
        descriptor: object.as_fd().as_raw_fd(),
        id_descriptor: id.as_fd().as_raw_fd(),
        local,
        remote,
        handle: Box::into_raw(Box::new(Held { object, process })).cast(),
    }
}

/// # Safety
/// The handle must be an open `T` that nobody else is using.
unsafe fn at<'a, T>(handle: Handle) -> &'a mut T {
    // SAFETY: `hand_over` made it of this type.
    unsafe { &mut (*handle.cast::<Held<T>>()).object }
}

/// # Safety
/// The handle must be an open `T`, and be used no more.
unsafe fn close<T>(handle: Handle, linger: impl FnOnce(&mut T)) {
    // SAFETY: `hand_over` made it of this type.
    let mut held = unsafe { Box::from_raw(handle.cast::<Held<T>>()) };
    match held.process.is_current() {
        true => linger(&mut held.object),
        // All that a forked child's copy refers to is still the parent's.
        false => std::mem::forget(held),
    }
}

extern "C" fn listen(at: &SockAddr, listener: &mut Opened) -> c_int {
    errno(|| {
        let id = Id::bound((*at).into())?;
        id.listen()?;
        *listener = hand_over(id, |id| id);
        Ok(())
    })
}

unsafe extern "C" fn accept(listener: Handle, has_room: bool, conn: &mut Opened) -> c_int {
    errno(|| {
        // SAFETY: the core passes an open listener.
        let listener = unsafe { at::<Id>(listener) };
        *conn = hand_over(CmConn::accept(listener, has_room)?, |conn| &conn.id);
        Ok(())
    })
}

unsafe extern "C" fn close_listener(listener: Handle) {
    // SAFETY: the core passes an open listener, and forgets it.
    unsafe { close::<Id>(listener, |_| {}) };
}

extern "C" fn connect(from: &SockAddr, to: &SockAddr, conn: &mut Opened) -> c_int {
    errno(|| {
        *conn = hand_over(CmConn::connect((*from).into(), (*to).into())?, |conn| {
            &conn.id
        });
        Ok(())
    })
}

unsafe extern "C" fn send(conn: Handle, msg: *const u8, len: usize) -> c_int {
    // SAFETY: the core passes an open connection, and lends that many bytes.
    errno(|| unsafe { at::<CmConn>(conn).send(std::slice::from_raw_parts(msg, len)) })
}

unsafe extern "C" fn receive(conn: Handle, into: *mut u8, len: &mut usize) -> c_int {
    errno(|| {
        // SAFETY: the core passes an open connection, and lends that many bytes.
        *len = unsafe { at::<CmConn>(conn).receive(std::slice::from_raw_parts_mut(into, *len)) }?;
        Ok(())
    })
}

unsafe extern "C" fn probe(conn: Handle) {
    // SAFETY: the core passes an open connection.
    unsafe { at::<CmConn>(conn) }.probe();
}

unsafe extern "C" fn close_conn(conn: Handle) {
    // SAFETY: the core passes an open connection, and forgets it.
    unsafe { close(conn, CmConn::linger) };
}
