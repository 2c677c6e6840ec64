//! The functions of the C table.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use ucx_module::manager::{Opened, Place};
use ucx_module::transport::Handle;
use ucx_module::{Head, Manager};
use ucx_ucs::identity::ProcessId;

use crate::id::Id;
use crate::line::Line;

pub static TABLE: Manager = Manager {
    head: Head::of::<Manager>(),
    listen,
    accept,
    close_listener,
    call,
    send,
    receive,
    probe,
    close_line,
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
        .map(|end| end.map(Place::from).unwrap_or_default());
    Opened {
        descriptor: object.as_fd().as_raw_fd(),
        lifeline: id.as_fd().as_raw_fd(),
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
unsafe fn close<T>(handle: Handle, wind_down: impl FnOnce(&mut T)) {
    // SAFETY: `hand_over` made it of this type.
    let mut held = unsafe { Box::from_raw(handle.cast::<Held<T>>()) };
    match held.process.is_current() {
        true => wind_down(&mut held.object),
        // All that a forked child's copy refers to is still the parent's.
        false => std::mem::forget(held),
    }
}

extern "C" fn listen(at: &Place, listener: &mut Opened) -> c_int {
    errno(|| {
        let id = Id::bound((*at).into())?;
        id.listen()?;
        *listener = hand_over(id, |id| id);
        Ok(())
    })
}

unsafe extern "C" fn accept(listener: Handle, has_room: bool, line: &mut Opened) -> c_int {
    errno(|| {
        // SAFETY: the core passes an open listener.
        let listener = unsafe { at::<Id>(listener) };
        *line = hand_over(Line::answer(listener, has_room)?, |line| &line.id);
        Ok(())
    })
}

unsafe extern "C" fn close_listener(listener: Handle) {
    // SAFETY: the core passes an open listener, and forgets it.
    unsafe { close::<Id>(listener, |_| {}) };
}

extern "C" fn call(from: &Place, to: &Place, line: &mut Opened) -> c_int {
    errno(|| {
        *line = hand_over(Line::call((*from).into(), (*to).into())?, |line| &line.id);
        Ok(())
    })
}

unsafe extern "C" fn send(line: Handle, note: *const u8, len: usize) -> c_int {
    // SAFETY: the core passes an open line, and lends that many bytes.
    errno(|| unsafe { at::<Line>(line).send(std::slice::from_raw_parts(note, len)) })
}

unsafe extern "C" fn receive(line: Handle, into: *mut u8, len: &mut usize) -> c_int {
    errno(|| {
        // SAFETY: the core passes an open line, and lends that many bytes.
        *len = unsafe { at::<Line>(line).receive(std::slice::from_raw_parts_mut(into, *len)) }?;
        Ok(())
    })
}

unsafe extern "C" fn probe(line: Handle) {
    // SAFETY: the core passes an open line.
    unsafe { at::<Line>(line) }.probe();
}

unsafe extern "C" fn close_line(line: Handle) {
    // SAFETY: the core passes an open line, and forgets it.
    unsafe { close(line, Line::linger) };
}
