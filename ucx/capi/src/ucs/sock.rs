//! Sockets and their addresses. An address of another family than IPv4 and IPv6 gets
//! `UCS_ERR_INVALID_PARAM`.

use std::ffi::{c_char, c_int, c_void};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use libc::{sa_family_t, sockaddr, sockaddr_storage, socklen_t};
use ucx_abi::{ucs_sock_addr_t, ucs_status_t};
use ucx_ucs::sockaddr::{parse_host, parse_host_and_port};
use ucx_ucs::{Error, Result};

use super::log::report;
use super::text::{fill, lossy};
use crate::convert::{required, store};
use crate::result::status;
use crate::socket_address;

fn size_of_family(family: sa_family_t) -> Result<usize> {
    match family.into() {
        libc::AF_INET => Ok(size_of::<libc::sockaddr_in>()),
        libc::AF_INET6 => Ok(size_of::<libc::sockaddr_in6>()),
        _ => Err(Error::InvalidParam),
    }
}

/// # Safety
/// `addr` must be null, or as long as its family needs.
unsafe fn size_of_address(addr: *const sockaddr) -> Result<usize> {
    required(addr)?;
    size_of_family(unsafe { addr.cast::<sa_family_t>().read_unaligned() })
}

/// # Safety
/// As for [`size_of_address`].
unsafe fn read(addr: *const sockaddr) -> Result<SocketAddr> {
    unsafe {
        let addrlen = size_of_address(addr)? as socklen_t;
        socket_address::read(ucs_sock_addr_t { addr, addrlen })
    }
}

/// # Safety
/// `place` must be null, or have room for an address of this family.
unsafe fn write(place: *mut sockaddr, address: SocketAddr) -> Result {
    required(place)?;
    let stored = socket_address::storage(address);
    let size = size_of_family(stored.ss_family)?;
    unsafe {
        place
            .cast::<u8>()
            .copy_from((&raw const stored).cast(), size)
    };
    Ok(())
}

/// # Safety
/// `text` must be a string, and `place` null or writable.
unsafe fn parse_into(
    place: *mut sockaddr_storage,
    text: *const c_char,
    parse: impl FnOnce(&str) -> Option<SocketAddr>,
) -> ucs_status_t {
    status(|| unsafe {
        let text = lossy(text);
        let Some(address) = parse(&text) else {
            report!(error, "{text:?} is not a numeric IPv4 or IPv6 address");
            return Err(Error::InvalidAddr);
        };
        write(place.cast(), address)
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

/// Like `setsockopt`. A failure is logged, and is `UCS_ERR_IO_ERROR`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_socket_setopt(
    fd: c_int,
    level: c_int,
    optname: c_int,
    optval: *const c_void,
    optlen: socklen_t,
) -> ucs_status_t {
    status(|| {
        if unsafe { libc::setsockopt(fd, level, optname, optval, optlen) } == 0 {
            return Ok(());
        }
        let error = std::io::Error::last_os_error();
        report!(
            error,
            "cannot set option {optname} of level {level} on socket {fd}: {error}"
        );
        Err(Error::Io)
    })
}

/// Gets the size of an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_sizeof(
    addr: *const sockaddr,
    size_p: *mut usize,
) -> ucs_status_t {
    status(|| unsafe { size_of_address(addr).map(|size| store(size_p, size)) })
}

/// Gets the port of an address, in the host's byte order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_get_port(
    addr: *const sockaddr,
    port_p: *mut u16,
) -> ucs_status_t {
    status(|| unsafe { read(addr).map(|address| store(port_p, address.port())) })
}

/// Sets the port of an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_set_port(addr: *mut sockaddr, port: u16) -> ucs_status_t {
    status(|| unsafe {
        let mut address = read(addr)?;
        address.set_port(port);
        write(addr, address)
    })
}

/// Makes the wildcard address of a family, with port 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_set_inaddr_any(
    addr: *mut sockaddr,
    af: sa_family_t,
) -> ucs_status_t {
    status(|| unsafe {
        match af.into() {
            libc::AF_INET => write(addr, (Ipv4Addr::UNSPECIFIED, 0).into()),
            libc::AF_INET6 => write(addr, (Ipv6Addr::UNSPECIFIED, 0).into()),
            _ => Err(Error::InvalidParam),
        }
    })
}

/// Writes an address as `HOST:PORT`, or for IPv6 as `HOST%SCOPE:PORT`, and returns `str`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_str(
    sock_addr: *const sockaddr,
    str: *mut c_char,
    max_size: usize,
) -> *const c_char {
    unsafe {
        let text = match read(sock_addr) {
            Ok(SocketAddr::V4(v4)) => v4.to_string(),
            Ok(SocketAddr::V6(v6)) => format!("{}%{}:{}", v6.ip(), v6.scope_id(), v6.port()),
            Err(_) if sock_addr.is_null() => "<null>".to_owned(),
            Err(_) => "<invalid address family>".to_owned(),
        };
        fill(str, max_size, text)
    }
}

/// Reads a numeric address without a port. Anything else gets `UCS_ERR_INVALID_ADDR`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sock_ipstr_to_sockaddr(
    ip_str: *const c_char,
    sa_storage: *mut sockaddr_storage,
) -> ucs_status_t {
    unsafe { parse_into(sa_storage, ip_str, |text| parse_host(text, 0)) }
}

/// The same with an optional port, as in `192.0.2.1:80` or `[::1]:80`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sock_ipportstr_to_sockaddr(
    ip_port_str: *const c_char,
    default_port: u16,
    sa_storage: *mut sockaddr_storage,
) -> ucs_status_t {
    let parse = |text: &str| parse_host_and_port(text, default_port);
    unsafe { parse_into(sa_storage, ip_port_str, parse) }
}

/// Reads a number from 0 to 65535. Anything else gets `UCS_ERR_INVALID_ADDR`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sock_port_from_string(
    port_str: *const c_char,
    port: *mut u16,
) -> ucs_status_t {
    status(|| unsafe {
        let text = lossy(port_str);
        let Ok(number) = text.trim().parse() else {
            report!(error, "{text:?} is not a port, from 0 to 65535");
            return Err(Error::InvalidAddr);
        };
        store(port, number);
        Ok(())
    })
}
