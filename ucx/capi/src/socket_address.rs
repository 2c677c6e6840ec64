//! Between C's socket addresses and Rust's.

use std::net::{SocketAddr, SocketAddrV6};

use libc::{AF_INET, AF_INET6, sa_family_t, sockaddr_in, sockaddr_in6, sockaddr_storage};
use ucx_abi::ucs_sock_addr_t;
use ucx_ucs::{Error, Result};

/// # Safety
/// `address.addr` must be null, or point to `address.addrlen` bytes.
pub(crate) unsafe fn read(address: ucs_sock_addr_t) -> Result<SocketAddr> {
    let holds = |len| !address.addr.is_null() && address.addrlen as usize >= len;
    // SAFETY: each read is of a length that was checked.
    unsafe {
        let family = holds(size_of::<sa_family_t>())
            .then(|| address.addr.cast::<sa_family_t>().read_unaligned());
        match family.map(i32::from) {
            Some(AF_INET) if holds(size_of::<sockaddr_in>()) => {
                let given = address.addr.cast::<sockaddr_in>().read_unaligned();
                Ok((
                    given.sin_addr.s_addr.to_ne_bytes(),
                    u16::from_be(given.sin_port),
                )
                    .into())
            }
            Some(AF_INET6) if holds(size_of::<sockaddr_in6>()) => {
                let given = address.addr.cast::<sockaddr_in6>().read_unaligned();
                let (ip, port) = (
                    given.sin6_addr.s6_addr.into(),
                    u16::from_be(given.sin6_port),
                );
                Ok(SocketAddrV6::new(ip, port, given.sin6_flowinfo, given.sin6_scope_id).into())
            }
            _ => {
                tracing::error!("a socket address must be a whole sockaddr_in or sockaddr_in6");
                Err(Error::InvalidParam)
            }
        }
    }
}

pub(crate) fn storage(address: SocketAddr) -> sockaddr_storage {
    // SAFETY: all zeroes is a valid storage, which has the room and alignment of any address.
    unsafe {
        let mut storage: sockaddr_storage = std::mem::zeroed();
        match address {
            SocketAddr::V4(address) => {
                let out = &mut *(&raw mut storage).cast::<sockaddr_in>();
                (out.sin_family, out.sin_port) = (AF_INET as sa_family_t, address.port().to_be());
                out.sin_addr.s_addr = u32::from_ne_bytes(address.ip().octets());
            }
            SocketAddr::V6(address) => {
                let out = &mut *(&raw mut storage).cast::<sockaddr_in6>();
                (out.sin6_family, out.sin6_port) =
                    (AF_INET6 as sa_family_t, address.port().to_be());
                (out.sin6_flowinfo, out.sin6_scope_id) = (address.flowinfo(), address.scope_id());
                out.sin6_addr.s6_addr = address.ip().octets();
            }
        }
        storage
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_the_round_trip_unless_it_is_cut_short() {
        for text in ["192.0.2.1:258", "[fe80::1%3]:65000"] {
            let stored = storage(text.parse().unwrap());
            // SAFETY: the storage has at least this many bytes.
            let reread = |addrlen| unsafe {
                read(ucs_sock_addr_t {
                    addr: (&raw const stored).cast(),
                    addrlen,
                })
            };
            assert_eq!(reread(128).unwrap().to_string(), text);
            assert_eq!(reread(15), Err(Error::InvalidParam));
        }
    }
}
