//! Socket addresses. One of another family than IPv4 and IPv6 gets `UCS_ERR_INVALID_PARAM`.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;

use libc::{sa_family_t, sockaddr, sockaddr_storage, socklen_t};
use ucx_abi::{ucs_sock_addr_t, ucs_status_t};
use ucx_ucs::sockaddr::{parse_host, parse_host_and_port};
use ucx_ucs::{Error, Result};

use crate::convert::{required, store};
use crate::result::status;
use crate::socket_address;
use crate::ucs::log::report;
use crate::ucs::text::{fill, lossy};

fn size_of_family(family: sa_family_t) -> Result<usize> {
    match family.into() {
        libc::AF_INET => Ok(size_of::<libc::sockaddr_in>()),
        libc::AF_INET6 => Ok(size_of::<libc::sockaddr_in6>()),
        _ => Err(Error::InvalidParam),
    }
}

/// # Safety
/// `addr` must be null, or as long as its family needs.
pub(super) unsafe fn size_of_address(addr: *const sockaddr) -> Result<usize> {
    required(addr)?;
    size_of_family(unsafe { addr.cast::<sa_family_t>().read_unaligned() })
}

/// # Safety
/// As for [`size_of_address`].
pub(super) unsafe fn read(addr: *const sockaddr) -> Result<SocketAddr> {
    unsafe {
        let addrlen = size_of_address(addr)? as socklen_t;
        socket_address::read(ucs_sock_addr_t { addr, addrlen })
    }
}

/// # Safety
/// `place` must be null, or have room for an address of this family.
pub(super) unsafe fn write(place: *mut sockaddr, address: SocketAddr) -> Result {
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
    unsafe { fill(str, max_size, text_of(sock_addr)) }
}

/// # Safety
/// As for [`size_of_address`].
pub(in crate::ucs) unsafe fn text_of(addr: *const sockaddr) -> String {
    match unsafe { read(addr) } {
        Ok(SocketAddr::V4(v4)) => v4.to_string(),
        Ok(SocketAddr::V6(v6)) => format!("{}%{}:{}", v6.ip(), v6.scope_id(), v6.port()),
        Err(_) if addr.is_null() => "<null>".to_owned(),
        Err(_) => "<invalid address family>".to_owned(),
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

pub(super) fn family_of(ip: IpAddr) -> c_int {
    if ip.is_ipv4() {
        libc::AF_INET
    } else {
        libc::AF_INET6
    }
}

/// Where the host's address lies in a socket address of a family.
fn host_field(family: sa_family_t) -> Result<Range<usize>> {
    let (start, size) = match family.into() {
        libc::AF_INET => (offset_of!(libc::sockaddr_in, sin_addr), 4),
        libc::AF_INET6 => (offset_of!(libc::sockaddr_in6, sin6_addr), 16),
        _ => return Err(Error::InvalidParam),
    };
    Ok(start..start + size)
}

/// # Safety
/// As for [`size_of_address`].
unsafe fn host_field_of(addr: *const sockaddr) -> Result<Range<usize>> {
    required(addr)?;
    host_field(unsafe { addr.cast::<sa_family_t>().read_unaligned() })
}

/// Gets the size of a host's address in a family.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_inet_addr_size(
    af: sa_family_t,
    size_p: *mut usize,
) -> ucs_status_t {
    status(|| host_field(af).map(|field| unsafe { store(size_p, field.len()) }))
}

/// The same for the family of an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_inet_addr_sizeof(
    addr: *const sockaddr,
    size_p: *mut usize,
) -> ucs_status_t {
    status(|| unsafe { host_field_of(addr).map(|field| store(size_p, field.len())) })
}

/// The `in_addr` or `in6_addr` inside an address, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_get_inet_addr(addr: *const sockaddr) -> *const c_void {
    unsafe {
        host_field_of(addr).map_or(std::ptr::null(), |field| addr.byte_add(field.start).cast())
    }
}

/// Replaces that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_set_inet_addr(
    addr: *mut sockaddr,
    in_addr: *const c_void,
) -> ucs_status_t {
    status(|| unsafe {
        let field = required(in_addr).and(host_field_of(addr))?;
        addr.cast::<c_void>()
            .byte_add(field.start)
            .copy_from(in_addr, field.len());
        Ok(())
    })
}

/// Copies an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_copy(
    dst_addr: *mut sockaddr,
    src_addr: *const sockaddr,
) -> ucs_status_t {
    status(|| unsafe { write(dst_addr, read(src_addr)?) })
}

/// Writes only the host of an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_get_ipstr(
    addr: *const sockaddr,
    str: *mut c_char,
    max_size: usize,
) -> ucs_status_t {
    status(|| unsafe {
        let text = read(addr)?.ip().to_string();
        fill(str, max_size, &text);
        (text.len() < max_size)
            .then_some(())
            .ok_or(Error::InvalidParam)
    })
}

/// `IPv4`, `IPv6`, or words for any other family. The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_sockaddr_address_family_str(af: sa_family_t) -> *const c_char {
    match af.into() {
        libc::AF_INET => c"IPv4".as_ptr(),
        libc::AF_INET6 => c"IPv6".as_ptr(),
        _ => c"not IPv4 or IPv6".as_ptr(),
    }
}

exports! {
    fn(addr: *const sockaddr) -> c_int;

    /// Whether an address is of IPv4 or IPv6.
    ucs_sockaddr_is_known_af => size_of_address(addr).is_ok().into();
    /// Whether it is its family's wildcard.
    ucs_sockaddr_is_inaddr_any => read(addr).is_ok_and(|it| it.ip().is_unspecified()).into();
    /// Whether it is a loopback address.
    ucs_sockaddr_is_inaddr_loopback => read(addr).is_ok_and(|it| it.ip().is_loopback()).into();
}

/// Orders addresses by family, host and port, with a result like that of `strcmp`. `status_p` may
/// be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_cmp(
    sa1: *const sockaddr,
    sa2: *const sockaddr,
    status_p: *mut ucs_status_t,
) -> c_int {
    let key = |addr| unsafe { read(addr) }.map(|it| (it.ip(), it.port()));
    let order = key(sa1).and_then(|one| Ok(one.cmp(&key(sa2)?)));
    unsafe { store(status_p, status(|| order.map(drop))) };
    order.map_or(1, |order| order as c_int)
}

/// The same without the ports. It is -1 for an unknown family.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_ip_cmp(sa1: *const sockaddr, sa2: *const sockaddr) -> c_int {
    match unsafe { (read(sa1), read(sa2)) } {
        (Ok(one), Ok(other)) => one.ip().cmp(&other.ip()) as c_int,
        _ => -1,
    }
}

/// Whether two addresses are of one family, and their hosts start with the same `prefix_len` bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_is_same_subnet(
    sa1: *const sockaddr,
    sa2: *const sockaddr,
    prefix_len: c_uint,
) -> c_int {
    let (same_bits, all_bits) = match [sa1, sa2].map(|addr| unsafe { read(addr) }.map(|it| it.ip()))
    {
        [Ok(IpAddr::V4(one)), Ok(IpAddr::V4(other))] => {
            ((one.to_bits() ^ other.to_bits()).leading_zeros(), 32)
        }
        [Ok(IpAddr::V6(one)), Ok(IpAddr::V6(other))] => {
            ((one.to_bits() ^ other.to_bits()).leading_zeros(), 128)
        }
        _ => return 0,
    };
    (same_bits >= prefix_len.min(all_bits)).into()
}
