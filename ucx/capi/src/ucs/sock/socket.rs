//! Making and connecting sockets. Unless a function says otherwise, a failure is logged, and is
//! `UCS_ERR_IO_ERROR`.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};

use libc::{SOL_SOCKET, sockaddr, sockaddr_storage, socklen_t};
use ucx_abi::{UCS_INPROGRESS, UCS_OK, ucs_status_t};
use ucx_ucs::{Error, Result};

use super::address::{size_of_address, text_of, ucs_sockaddr_str};
use super::{checked, errno};
use crate::convert::{required, store};
use crate::result::status;
use crate::ucs::log::report;
use crate::ucs::string::AUTO;
use crate::ucs::text::fill;

const STORAGE: socklen_t = size_of::<sockaddr_storage>() as socklen_t;

/// Like `socket`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_create(
    domain: c_int,
    type_: c_int,
    protocol: c_int,
    fd_p: *mut c_int,
) -> ucs_status_t {
    status(|| unsafe {
        required(fd_p)?;
        let made = libc::socket(domain, type_, protocol);
        checked(made, format_args!("make a socket")).map(|fd| fd_p.write(fd))
    })
}

/// Closes a descriptor unless it is -1, and sets it to -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_close_fd(fd_p: Option<&mut c_int>) {
    let descriptor = fd_p.map_or(-1, |descriptor| std::mem::replace(descriptor, -1));
    if descriptor != -1 && unsafe { libc::close(descriptor) } != 0 {
        let error = std::io::Error::last_os_error();
        report!(warn, "cannot close descriptor {descriptor}: {error}");
    }
}

unsafe fn set_option(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    size: socklen_t,
) -> Result {
    let result = unsafe { libc::setsockopt(fd, level, name, value, size) };
    checked(
        result,
        format_args!("set option {name} of level {level} on socket {fd}"),
    )
    .map(drop)
}

fn set_number(fd: c_int, name: c_int, value: c_int) -> Result {
    // SAFETY: the value has that size.
    unsafe {
        set_option(
            fd,
            SOL_SOCKET,
            name,
            (&raw const value).cast(),
            size_of::<c_int>() as _,
        )
    }
}

/// Like `setsockopt`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_setopt(
    fd: c_int,
    level: c_int,
    optname: c_int,
    optval: *const c_void,
    optlen: socklen_t,
) -> ucs_status_t {
    status(|| unsafe { set_option(fd, level, optname, optval, optlen) })
}

/// Like `getsockopt`, for a value of exactly `optlen` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_getopt(
    fd: c_int,
    level: c_int,
    optname: c_int,
    optval: *mut c_void,
    optlen: socklen_t,
) -> ucs_status_t {
    status(|| {
        let mut size = optlen;
        let result = unsafe { libc::getsockopt(fd, level, optname, optval, &mut size) };
        checked(
            result,
            format_args!("get option {optname} of level {level} on socket {fd}"),
        )?;
        if size != optlen {
            report!(
                error,
                "option {optname} of level {level} has {size} bytes, not {optlen}"
            );
            return Err(Error::Io);
        }
        Ok(())
    })
}

/// Sets the sizes of a socket's buffers, but leaves one that is `UCS_MEMUNITS_AUTO`.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_socket_set_buffer_size(
    fd: c_int,
    sockopt_sndbuf: usize,
    sockopt_rcvbuf: usize,
) -> ucs_status_t {
    let sizes = [
        (libc::SO_SNDBUF, sockopt_sndbuf),
        (libc::SO_RCVBUF, sockopt_rcvbuf),
    ];
    let mut chosen = sizes.into_iter().filter(|&(_, size)| size != AUTO);
    status(|| {
        chosen.try_for_each(|(name, size)| {
            set_number(fd, name, size.try_into().unwrap_or(c_int::MAX))
        })
    })
}

/// Like `connect`. Returns `UCS_INPROGRESS` if that goes on, `UCS_ERR_ALREADY_EXISTS` if the socket
/// is connected, and `UCS_ERR_UNREACHABLE` for a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_connect(fd: c_int, dest_addr: *const sockaddr) -> ucs_status_t {
    let size = match unsafe { size_of_address(dest_addr) } {
        Ok(size) => size as socklen_t,
        Err(error) => return error.code(),
    };
    while unsafe { libc::connect(fd, dest_addr, size) } != 0 {
        match errno() {
            libc::EINTR => {}
            libc::EINPROGRESS | libc::EALREADY => return UCS_INPROGRESS,
            libc::EISCONN => return Error::AlreadyExists.code(),
            number => {
                let (to, error) = (
                    unsafe { text_of(dest_addr) },
                    std::io::Error::from_raw_os_error(number),
                );
                report!(error, "cannot connect socket {fd} to {to}: {error}");
                return Error::Unreachable.code();
            }
        }
    }
    UCS_OK
}

/// Makes a TCP socket that listens and does not block. An address that is in use gets
/// `UCS_ERR_BUSY`, which `silent_bind` keeps out of the log.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_server_init(
    saddr: *const sockaddr,
    socklen: socklen_t,
    backlog: c_int,
    silent_bind: c_int,
    reuse_addr: c_int,
    listen_fd: *mut c_int,
) -> ucs_status_t {
    // SAFETY: nothing else owns the new descriptor.
    status(|| unsafe {
        required(listen_fd).and(size_of_address(saddr))?;
        let (family, at) = ((*saddr).sa_family.into(), text_of(saddr));
        let fd = libc::socket(family, libc::SOCK_STREAM | libc::SOCK_NONBLOCK, 0);
        let socket = OwnedFd::from_raw_fd(checked(fd, format_args!("make a socket"))?);
        set_number(fd, libc::SO_REUSEADDR, (reuse_addr != 0).into())?;
        let result = match libc::bind(fd, saddr, socklen) {
            0 => libc::listen(fd, backlog),
            failed => failed,
        };
        if result != 0 && errno() == libc::EADDRINUSE {
            if silent_bind == 0 {
                report!(
                    error,
                    "cannot listen at {at}, which is in use; choose another port"
                );
            }
            return Err(Error::Busy);
        }
        checked(result, format_args!("listen at {at}"))?;
        listen_fd.write(socket.into_raw_fd());
        Ok(())
    })
}

/// The longest backlog that the kernel allows.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_socket_max_conn() -> c_int {
    let text = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap_or_default();
    text.trim().parse().unwrap_or(libc::SOMAXCONN)
}

/// Like `accept`. Returns `UCS_ERR_NO_PROGRESS` if nobody waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_accept(
    fd: c_int,
    addr: *mut sockaddr,
    length_ptr: *mut socklen_t,
    accept_fd: *mut c_int,
) -> ucs_status_t {
    status(|| unsafe {
        required(accept_fd)?;
        *accept_fd = libc::accept(fd, addr, length_ptr);
        if *accept_fd < 0 && matches!(errno(), libc::EAGAIN | libc::EINTR) {
            return Err(Error::NoProgress);
        }
        checked(*accept_fd, format_args!("accept on socket {fd}")).map(drop)
    })
}

/// Gets a socket's own address, and its size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_getname(
    fd: c_int,
    sock_addr: *mut sockaddr_storage,
    addr_len: *mut socklen_t,
) -> ucs_status_t {
    status(|| unsafe {
        let mut size = STORAGE;
        let result = libc::getsockname(fd, sock_addr.cast(), &mut size);
        checked(result, format_args!("get the address of socket {fd}"))
            .map(|_| store(addr_len, size))
    })
}

/// Writes that address as `ucs_sockaddr_str` does, or `-`, and returns `str`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_getname_str(
    fd: c_int,
    str: *mut c_char,
    max_size: usize,
) -> *const c_char {
    // SAFETY: zeroes are a valid storage, which holds any address.
    unsafe {
        let mut own: sockaddr_storage = std::mem::zeroed();
        match ucs_socket_getname(fd, &mut own, std::ptr::null_mut()) {
            UCS_OK => ucs_sockaddr_str((&raw const own).cast(), str, max_size),
            _ => fill(str, max_size, "-"),
        }
    }
}

/// Gets the address of a socket's peer, and its size. Without one it returns `UCS_ERR_NOT_CONNECTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_getpeername(
    fd: c_int,
    peer_addr: *mut sockaddr_storage,
    peer_addr_len: *mut socklen_t,
) -> ucs_status_t {
    status(|| unsafe {
        let mut size = STORAGE;
        let result = libc::getpeername(fd, peer_addr.cast(), &mut size);
        if result < 0 && errno() == libc::ENOTCONN {
            return Err(Error::NotConnected);
        }
        checked(result, format_args!("get the peer of socket {fd}"))
            .map(|_| store(peer_addr_len, size))
    })
}

/// Whether a socket has a peer.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_socket_is_connected(fd: c_int) -> c_int {
    let mut peer = std::mem::MaybeUninit::uninit();
    // SAFETY: there is room for any address.
    (unsafe { ucs_socket_getpeername(fd, peer.as_mut_ptr(), std::ptr::null_mut()) } == UCS_OK)
        .into()
}
