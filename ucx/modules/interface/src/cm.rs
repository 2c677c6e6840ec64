//! The table of a connection manager.
//!
//! It offers what a socket does, for a few short messages: listeners at IP addresses, and reliable
//! two-way connections. Each stands alone, so it may pass to another worker or thread.
//! A function returns 0 or an `errno`, and `EAGAIN` where it would have to wait.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

use crate::{Handle, Head};

/// How many messages each side of a connection may send.
pub const MAX_MSGS: usize = 2;

/// The longest message.
pub const MAX_MSG_LEN: usize = 5 * 1024;

/// A socket address.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct SockAddr {
    /// One of IPv4 is in its mapped form.
    ip: [u8; 16],
    scope: u32,
    port: u16,
    is_ipv4: bool,
}

impl From<SocketAddr> for SockAddr {
    fn from(address: SocketAddr) -> Self {
        let (ip, scope) = match address {
            SocketAddr::V4(address) => (address.ip().to_ipv6_mapped(), 0),
            SocketAddr::V6(address) => (*address.ip(), address.scope_id()),
        };
        Self {
            ip: ip.octets(),
            scope,
            port: address.port(),
            is_ipv4: address.is_ipv4(),
        }
    }
}

impl From<SockAddr> for SocketAddr {
    fn from(raw: SockAddr) -> Self {
        let ip = Ipv6Addr::from(raw.ip);
        match ip.to_canonical() {
            ip @ IpAddr::V4(_) if raw.is_ipv4 => Self::new(ip, raw.port),
            _ => SocketAddrV6::new(ip, raw.port, 0, raw.scope).into(),
        }
    }
}

/// What the core sees of a module's listener.
#[derive(Debug)]
pub struct AnyListener(());
/// What it sees of a connection.
#[derive(Debug)]
pub struct AnyConn(());

/// A listener or a connection. Its descriptors are open for as long as it is.
#[derive(Debug)]
#[repr(C)]
pub struct Opened<T> {
    /// Dropping a connection waits a moment for its messages to arrive. It outlives its listener.
    pub handle: Option<Handle<T>>,
    /// It is readable when the object has work.
    pub descriptor: c_int,
    /// Peers notice this process's death only once no other has a copy of this descriptor.
    pub id_descriptor: c_int,
    /// This end, with its port filled in.
    pub local: SockAddr,
    /// A connection's other end.
    pub remote: SockAddr,
}

/// A connection manager, over the module's types of a listener and a connection.
#[derive(Debug)]
#[repr(C)]
pub struct Cm<L = AnyListener, C = AnyConn> {
    /// The table's size and version.
    pub head: Head,
    /// Makes a listener. `ENODEV` says that the address is not that of a fit device.
    pub listen: extern "C" fn(at: &SockAddr, &mut Opened<L>) -> c_int,
    /// Takes the next connect request. Another error than `EAGAIN` concerns only that client, which
    /// has been rejected: `EPROTO` if it is another kind of program. Without `has_room`, all are.
    pub accept: extern "C" fn(&mut Handle<L>, has_room: bool, &mut Opened<C>) -> c_int,
    /// Starts to connect to a listener. `send` tells the outcome.
    pub connect: extern "C" fn(from: &SockAddr, to: &SockAddr, &mut Opened<C>) -> c_int,
    /// Sends a whole message of `len` bytes.
    pub send: unsafe extern "C" fn(&mut Handle<C>, msg: *const u8, len: usize) -> c_int,
    /// Takes up to `len` bytes of what has arrived, and says how many. After the last, a connection
    /// that the peer has closed gives `ECONNRESET`.
    pub receive: unsafe extern "C" fn(&mut Handle<C>, into: *mut u8, len: &mut usize) -> c_int,
    /// Makes sure that the connection fails if the peer's host is gone. The peer notices nothing.
    pub probe: extern "C" fn(&mut Handle<C>),
}

impl<L, C> Cm<L, C> {
    /// The table as the core sees it.
    pub const fn erased(&'static self) -> &'static Cm {
        // SAFETY: as for `Transport::erased`.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_the_family_and_the_scope() {
        for text in ["192.0.2.1:7", "[::ffff:192.0.2.1]:7", "[fe80::1%3]:65535"] {
            let address: SocketAddr = text.parse().unwrap();
            assert_eq!(SocketAddr::from(SockAddr::from(address)), address);
        }
    }
}
