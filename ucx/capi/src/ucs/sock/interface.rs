//! Network interfaces.

use std::ffi::{c_char, c_int, c_uint, c_ulong};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;

use libc::{ifreq, sa_family_t, sockaddr, sockaddr_storage};
use ucx_abi::{UCS_OK, ucs_range_spec_t, ucs_status_t};
use ucx_ucs::Error;
use ucx_ucs::status::result_of;

use super::address::{family_of, read, write};
use super::{checked, ucs_socket_getname};
use crate::convert::{required, store};
use crate::result::status;
use crate::ucs::text::{bytes, fill, lossy};

unsafe fn directory(name: *const c_char) -> PathBuf {
    PathBuf::from(format!("/sys/class/net/{}", unsafe { lossy(name) }))
}

/// Whether a set of `IFF_*` says that an interface is up and running.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_netif_flags_is_active(flags: c_uint) -> c_int {
    const WORKING: c_uint = (libc::IFF_UP | libc::IFF_RUNNING) as c_uint;
    (flags & WORKING == WORKING).into()
}

/// Puts an interface's name into `if_req`, and makes a request such as `SIOCGIFMTU` with it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_netif_ioctl(
    if_name: *const c_char,
    request: c_ulong,
    if_req: *mut ifreq,
) -> ucs_status_t {
    // SAFETY: the structure starts with room for a name, and nothing else owns the new descriptor.
    status(|| unsafe {
        required(if_req)?;
        fill(if_req.cast(), libc::IFNAMSIZ, bytes(if_name));
        let fd = libc::socket(libc::AF_INET, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0);
        let _socket = OwnedFd::from_raw_fd(checked(fd, format_args!("make a socket"))?);
        (libc::ioctl(fd, request as _, if_req) >= 0)
            .then_some(())
            .ok_or(Error::Io)
    })
}

/// Gets an active interface's first address of a family, or of either for `AF_UNSPEC`, and its
/// netmask. Link-local IPv6 addresses do not count. Both places may be null. Without an address it
/// returns `UCS_ERR_NO_DEVICE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_netif_get_addr(
    if_name: *const c_char,
    af: sa_family_t,
    saddr: *mut sockaddr,
    netmask: *mut sockaddr,
) -> ucs_status_t {
    let suits = |&(ip, _): &(IpAddr, IpAddr)| {
        let is_link_local = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        !is_link_local && [libc::AF_UNSPEC, family_of(ip)].contains(&af.into())
    };
    status(|| unsafe {
        let all = ucx_uct::addresses_of_interface(&lossy(if_name)).or(Err(Error::Io))?;
        let (ip, mask) = all.into_iter().find(suits).ok_or(Error::NoDevice)?;
        let mut places = [(saddr, ip), (netmask, mask)]
            .into_iter()
            .filter(|it| !it.0.is_null());
        places.try_for_each(|(place, ip)| write(place, SocketAddr::new(ip, 0)))
    })
}

/// Whether it has such an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_netif_is_active(if_name: *const c_char, af: sa_family_t) -> c_int {
    (unsafe { ucs_netif_get_addr(if_name, af, null_mut(), null_mut()) } == UCS_OK).into()
}

/// How many ports an 802.3ad bond has in use. For any other interface it is 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_netif_bond_ad_num_ports(if_name: *const c_char) -> c_uint {
    let text = std::fs::read_to_string(unsafe { directory(if_name) }.join("bonding/ad_num_ports"));
    text.unwrap_or_default().trim().parse().unwrap_or(1).max(1)
}

/// Writes the directory in sysfs of the interface that lies under a VLAN or a bond, or else of the
/// interface itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_netif_get_lowest_device_path(
    if_name: *const c_char,
    path_buffer: *mut c_char,
    max: usize,
) -> ucs_status_t {
    let below = |upper: &PathBuf| {
        let entries = std::fs::read_dir(upper).ok()?.flatten();
        let lower = entries.filter(|entry| entry.file_name().as_bytes().starts_with(b"lower_"));
        lower.map(|entry| entry.path()).min()?.canonicalize().ok()
    };
    status(|| unsafe {
        let top = Some(directory(if_name)).filter(|top| top.is_dir());
        let lowest = std::iter::successors(top, below)
            .last()
            .ok_or(Error::NoElem)?;
        fill(path_buffer, max, lowest.as_os_str().as_bytes());
        Ok(())
    })
}

/// Writes the name of the interface that has a socket's own address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_get_ifname(
    fd: c_int,
    ifname_str: *mut c_char,
    max_strlen: usize,
) -> ucs_status_t {
    // SAFETY: zeroes are a valid storage, which holds any address.
    status(|| unsafe {
        let mut own: sockaddr_storage = std::mem::zeroed();
        result_of(ucs_socket_getname(fd, &mut own, null_mut()))?;
        let own = read((&raw const own).cast())?.ip().to_canonical();
        let all = ucx_uct::interface_addresses().or(Err(Error::Io))?;
        let (name, _) = all
            .iter()
            .find(|(_, ip)| *ip == own)
            .ok_or(Error::NoDevice)?;
        fill(ifname_str, max_strlen, name);
        Ok(())
    })
}

/// Gets the range from which the kernel chooses ports.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sockaddr_get_ip_local_port_range(
    port_range: *mut ucs_range_spec_t,
) -> ucs_status_t {
    let text =
        std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut ends = text.split_whitespace().flat_map(str::parse);
    status(|| {
        let (first, last) = ends.next().zip(ends.next()).ok_or(Error::Io)?;
        unsafe { store(port_range, ucs_range_spec_t { first, last }) };
        Ok(())
    })
}
