//! The host's network interfaces and their addresses.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

const WORKING: libc::c_uint = (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_uint;

/// One address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) ip: IpAddr,
    pub(crate) netmask: IpAddr,
}

impl Interface {
    /// The name of the device. An address with a label has a name such as `eth0:1`.
    pub(crate) fn device(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }

    /// The speed of the device in megabytes a second, if it reports one.
    pub(crate) fn speed(&self) -> Option<u32> {
        let path = format!("/sys/class/net/{}/speed", self.device());
        let text = std::fs::read_to_string(path).ok()?;
        let megabits: u32 = text.trim().parse().ok()?;
        Some(megabits / 8).filter(|&speed| speed > 0)
    }

    /// Whether `other` is on this address's subnet.
    pub(crate) fn is_neighbour(&self, other: IpAddr) -> bool {
        let bits = |ip: IpAddr| match ip {
            IpAddr::V4(ip) => u128::from(ip.to_bits()),
            IpAddr::V6(ip) => ip.to_bits(),
        };
        self.ip.is_ipv4() == other.is_ipv4()
            && (bits(self.ip) ^ bits(other)) & bits(self.netmask) == 0
    }
}

/// The one of `interfaces` whose subnet holds `ip`. As for the kernel, the longest prefix wins, and
/// then the first.
pub(crate) fn on_subnet_of(interfaces: &[Interface], ip: IpAddr) -> Option<usize> {
    (0..interfaces.len())
        .filter(|&index| interfaces[index].is_neighbour(ip))
        .min_by_key(|&index| std::cmp::Reverse(interfaces[index].netmask))
}

/// Each address of the interfaces that are up and running, with its interface's name.
pub fn interface_addresses() -> io::Result<Vec<(String, IpAddr)>> {
    Ok(list()?.into_iter().map(|it| (it.name, it.ip)).collect())
}

/// The addresses of one of those, each with its netmask.
pub fn addresses_of_interface(name: &str) -> io::Result<Vec<(IpAddr, IpAddr)>> {
    let own = list()?.into_iter().filter(|it| it.name == name);
    Ok(own.map(|it| (it.ip, it.netmask)).collect())
}

/// Lists the IP addresses of the interfaces that are up and running.
pub(crate) fn list() -> io::Result<Vec<Interface>> {
    let mut first = std::ptr::null_mut();
    // SAFETY: the call stores the head of a list in `first`.
    if unsafe { libc::getifaddrs(&mut first) } != 0 {
        return list_without_netlink();
    }
    let mut interfaces = Vec::new();
    let mut next = first;
    // SAFETY: each node is null or valid until the list is freed below.
    while let Some(node) = unsafe { next.as_ref() } {
        next = node.ifa_next;
        // SAFETY: libc fills a node with a name, and with addresses that are null or valid.
        let (name, ip, netmask) = unsafe {
            (
                CStr::from_ptr(node.ifa_name),
                ip_of(node.ifa_addr),
                ip_of(node.ifa_netmask),
            )
        };
        if let (Some(ip), Some(netmask), true) = (ip, netmask, node.ifa_flags & WORKING == WORKING)
        {
            interfaces.push(Interface {
                name: name.to_string_lossy().into_owned(),
                ip,
                netmask,
            });
        }
    }
    // SAFETY: this is the list from `getifaddrs`, and nothing refers to it any more.
    unsafe { libc::freeifaddrs(first) };
    Ok(interfaces)
}

/// The IPv4 addresses, by the older calls. A service's sandbox often forbids netlink sockets.
fn list_without_netlink() -> io::Result<Vec<Interface>> {
    const MOST: usize = 1024;
    let socket = net::socket_with(
        AddressFamily::INET,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    // SAFETY: all zeros is a valid record. The kernel writes no more records than the table says
    // there is room for, and ends each name. Each later request fills in the field that is read.
    unsafe {
        let mut records = vec![std::mem::zeroed::<libc::ifreq>(); MOST];
        let mut table: libc::ifconf = std::mem::zeroed();
        table.ifc_len = size_of_val(&records[..]) as libc::c_int;
        table.ifc_ifcu.ifcu_req = records.as_mut_ptr();
        if libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFCONF as _, &raw mut table) != 0 {
            return Err(io::Error::last_os_error());
        }
        records.truncate(table.ifc_len as usize / size_of::<libc::ifreq>());
        let describe = |record: &libc::ifreq| {
            let ask = |request: libc::c_ulong| {
                let mut answer = *record;
                (libc::ioctl(socket.as_raw_fd(), request as _, &raw mut answer) == 0)
                    .then_some(answer.ifr_ifru)
            };
            let flags = ask(libc::SIOCGIFFLAGS)?.ifru_flags as libc::c_uint;
            (flags & WORKING == WORKING).then_some(Interface {
                name: CStr::from_ptr(record.ifr_name.as_ptr())
                    .to_string_lossy()
                    .into_owned(),
                ip: ip_of(&record.ifr_ifru.ifru_addr)?,
                netmask: ip_of(&ask(libc::SIOCGIFNETMASK)?.ifru_netmask)?,
            })
        };
        Ok(records.iter().filter_map(describe).collect())
    }
}

/// # Safety
/// `address` must be null, or point to the whole structure that its family implies.
unsafe fn ip_of(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: each read is of the structure that the family names, and needs no alignment.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => Some(
                address
                    .cast::<libc::sockaddr_in>()
                    .read_unaligned()
                    .sin_addr
                    .s_addr
                    .to_ne_bytes()
                    .into(),
            ),
            libc::AF_INET6 => Some(
                address
                    .cast::<libc::sockaddr_in6>()
                    .read_unaligned()
                    .sin6_addr
                    .s6_addr
                    .into(),
            ),
            _ => None,
        }
    }
}
