//! Numeric socket addresses as text.

use std::ffi::CString;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

/// Reads an IPv4 or IPv6 address. The latter may end in `%` and an interface's name or index.
#[allow(unsafe_code)]
pub fn parse_host(text: &str, port: u16) -> Option<SocketAddr> {
    let Some((host, scope)) = text.split_once('%') else {
        return Some((text.parse::<IpAddr>().ok()?, port).into());
    };
    let scope = scope.parse().ok().or_else(|| {
        let name = CString::new(scope).ok()?;
        // SAFETY: the name is terminated.
        Some(unsafe { libc::if_nametoindex(name.as_ptr()) }).filter(|&index| index != 0)
    })?;
    Some(SocketAddrV6::new(host.parse().ok()?, port, 0, scope).into())
}

/// Like [`parse_host`], with an optional port, as in `192.0.2.1:80` or `[::1]:80`.
pub fn parse_host_and_port(text: &str, default_port: u16) -> Option<SocketAddr> {
    let bare = |host: &str, port| {
        let enclosed = host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'));
        parse_host(enclosed.unwrap_or(host), port)
    };
    bare(text, default_port).or_else(|| {
        let (host, port) = text.rsplit_once(':')?;
        bare(host, port.parse().ok()?)
    })
}
