//! The functions of the C table.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use rustix::io::{Errno, Result};
use ucx_module::cm::{Opened, SockAddr};
use ucx_module::{Cm, Handle, Head};
use ucx_verbs::cm::CmId;

use crate::conn::{self, CmConn};

pub static TABLE: Cm<CmId, CmConn> = Cm {
    head: Head::of::<Cm>(),
    listen,
    accept,
    connect,
    send,
    receive,
    probe,
};

/// Runs the body of a function that returns 0 or an `errno`.
fn errno(body: impl FnOnce() -> Result<()>) -> c_int {
    body().map_or_else(Errno::raw_os_error, |()| 0)
}

/// A forked child must leave its parent's objects alone.
fn own<T: Send + Sync>(handle: &mut Handle<T>) -> Result<&mut T> {
    handle.unless_inherited().ok_or(Errno::OPNOTSUPP)?;
    Ok(handle)
}

fn describe<T>(id: &CmId, descriptor: RawFd) -> Opened<T> {
    let [local, remote] = (id.addresses()).map(|it| it.map(SockAddr::from).unwrap_or_default());
    Opened {
        handle: None,
        descriptor,
        id_descriptor: id.as_fd().as_raw_fd(),
        local,
        remote,
    }
}

fn hand_over(conn: CmConn, to: &mut Opened<CmConn>) {
    *to = describe(&conn.id, conn.epoll.as_raw_fd());
    to.handle = Some(Handle::new(conn));
}

extern "C" fn listen(at: &SockAddr, listener: &mut Opened<CmId>) -> c_int {
    errno(|| {
        let id = conn::listen((*at).into())?;
        *listener = describe(&id, id.as_fd().as_raw_fd());
        listener.handle = Some(Handle::new(id));
        Ok(())
    })
}

extern "C" fn accept(
    listener: &mut Handle<CmId>,
    has_room: bool,
    conn: &mut Opened<CmConn>,
) -> c_int {
    errno(|| CmConn::accept(own(listener)?, has_room).map(|it| hand_over(it, conn)))
}

extern "C" fn connect(from: &SockAddr, to: &SockAddr, conn: &mut Opened<CmConn>) -> c_int {
    errno(|| CmConn::connect((*from).into(), (*to).into()).map(|it| hand_over(it, conn)))
}

#[allow(unsafe_code)]
unsafe extern "C" fn send(conn: &mut Handle<CmConn>, msg: *const u8, len: usize) -> c_int {
    // SAFETY: the core lends that many bytes.
    errno(|| own(conn)?.send(unsafe { std::slice::from_raw_parts(msg, len) }))
}

#[allow(unsafe_code)]
unsafe extern "C" fn receive(conn: &mut Handle<CmConn>, into: *mut u8, len: &mut usize) -> c_int {
    // SAFETY: the core lends that many bytes.
    let into = unsafe { std::slice::from_raw_parts_mut(into, *len) };
    errno(|| own(conn)?.receive(into).map(|it| *len = it))
}

extern "C" fn probe(conn: &mut Handle<CmConn>) {
    let _ = own(conn).map(CmConn::probe);
}
