//! Sending and receiving, which raise no `SIGPIPE`. A peer that has closed its socket causes
//! `UCS_ERR_NOT_CONNECTED` or `UCS_ERR_CONNECTION_RESET`.

use std::ffi::{c_int, c_short, c_void};

use libc::{MSG_NOSIGNAL, iovec};
use ucx_abi::ucs_status_t;
use ucx_ucs::{Error, Result};

use super::errno;
use crate::convert::required;
use crate::result::status;

/// How many bytes a call moved, of the `wanted`.
fn moved(result: isize, wanted: usize) -> Result<usize> {
    match usize::try_from(result) {
        Ok(0) if wanted > 0 => Err(Error::NotConnected),
        Ok(length) => Ok(length),
        Err(_) => Err(match errno() {
            libc::EAGAIN | libc::EINTR => Error::NoProgress,
            libc::ECONNRESET | libc::EPIPE => Error::ConnectionReset,
            libc::ECONNREFUSED => Error::Rejected,
            libc::ETIMEDOUT => Error::TimedOut,
            _ => Error::Io,
        }),
    }
}

/// Makes one call, for the length that it is given and that it replaces with what was moved.
unsafe fn once(length_p: *mut usize, call: impl FnOnce(usize) -> Result<usize>) -> ucs_status_t {
    status(|| unsafe {
        required(length_p)?;
        call(length_p.replace(0)).map(|length| length_p.write(length))
    })
}

/// Repeats a call, which is given the offset, and sleeps whenever the socket is not `ready`.
fn until_done(fd: c_int, ready: c_short, length: usize, call: impl Fn(usize) -> isize) -> Result {
    let mut done = 0;
    while done < length {
        match moved(call(done), length - done) {
            Err(Error::NoProgress) => {
                let mut wanted = libc::pollfd {
                    fd,
                    events: ready,
                    revents: 0,
                };
                // SAFETY: it uses that one entry. The next call reports any error.
                unsafe { libc::poll(&mut wanted, 1, -1) };
            }
            outcome => done += outcome?,
        }
    }
    Ok(())
}

/// Sends at most `*length_p` bytes, and stores how many. If a socket that does not block has no
/// room, it returns `UCS_ERR_NO_PROGRESS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_send_nb(
    fd: c_int,
    data: *const c_void,
    length_p: *mut usize,
) -> ucs_status_t {
    unsafe {
        once(length_p, |length| {
            moved(libc::send(fd, data, length, MSG_NOSIGNAL), length)
        })
    }
}

/// The same from several buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_sendv_nb(
    fd: c_int,
    iov: *mut iovec,
    iov_cnt: usize,
    length_p: *mut usize,
) -> ucs_status_t {
    // SAFETY: zeroes are a message with no address and no control data.
    unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (iov, iov_cnt as _);
        crate::convert::store(length_p, 0);
        once(length_p, |_| {
            moved(libc::sendmsg(fd, &message, MSG_NOSIGNAL), 0)
        })
    }
}

/// The same for receiving, with the flags of `recv`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_recv_nb(
    fd: c_int,
    data: *mut c_void,
    flags: c_int,
    length_p: *mut usize,
) -> ucs_status_t {
    unsafe {
        once(length_p, |length| {
            moved(libc::recv(fd, data, length, flags), length)
        })
    }
}

/// Sends all of a buffer, however long that takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_send(
    fd: c_int,
    data: *const c_void,
    length: usize,
) -> ucs_status_t {
    let send = |done| unsafe { libc::send(fd, data.byte_add(done), length - done, MSG_NOSIGNAL) };
    status(|| until_done(fd, libc::POLLOUT, length, send))
}

/// Fills all of a buffer, however long that takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_recv(
    fd: c_int,
    data: *mut c_void,
    length: usize,
) -> ucs_status_t {
    let receive = |done| unsafe { libc::recv(fd, data.byte_add(done), length - done, 0) };
    status(|| until_done(fd, libc::POLLIN, length, receive))
}
