//! Which interfaces TCP uses, and how its sockets are set up.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use ucx_ucs::config::{Config, Family};

use super::keepalive::Keepalive;
use crate::sys::interfaces::Interface;

/// Keeps a worker's address small enough for the key-value stores of MPI launchers.
const MAX_ADDRESSES: usize = 16;

/// The part of the configuration that concerns TCP.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// At most one address of each family for each device, the preferred first.
    pub(crate) interfaces: Vec<Interface>,
    /// Every address of this host, in use or not.
    pub(crate) own_addresses: Vec<IpAddr>,
    pub(crate) coalesce: bool,
    pub(crate) keepalive: Option<Keepalive>,
    ports: RangeInclusive<u16>,
    nodelay: bool,
    send_buffer: Option<usize>,
    receive_buffer: Option<usize>,
}

impl Settings {
    /// Nothing if the configuration leaves none of `present`.
    pub(crate) fn new(config: &Config, present: &[Interface]) -> Option<Self> {
        let is_named = |name: &str| config.net_devices.named().iter().any(|named| named == name);
        let mut interfaces = Vec::<Interface>::new();
        for family in &config.tcp_af_prio {
            let is_v4 = matches!(family, Family::Inet);
            for interface in present
                .iter()
                .filter(|interface| interface.ip.is_ipv4() == is_v4)
            {
                let is_repeat = interfaces
                    .iter()
                    .any(|chosen| chosen.name == interface.name && chosen.ip.is_ipv4() == is_v4);
                // A link-local address means nothing without the peer's name for the link.
                let is_link_local =
                    matches!(interface.ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
                if !is_repeat && !is_link_local && config.net_devices.allows(&interface.name) {
                    interfaces.push(interface.clone());
                }
            }
        }
        // Bridges mostly belong to containers and lead nowhere, unless they are all there is.
        let is_spare_bridge = |interface: &Interface| {
            !config.tcp_bridge_enable && !is_named(&interface.name) && is_bridge(&interface.name)
        };
        if interfaces
            .iter()
            .any(|interface| !interface.ip.is_loopback() && !is_spare_bridge(interface))
        {
            interfaces.retain(|interface| !is_spare_bridge(interface));
        }
        if interfaces.len() > MAX_ADDRESSES {
            tracing::info!(
                "using the first {MAX_ADDRESSES} IP addresses; UCX_NET_DEVICES chooses others"
            );
            interfaces.truncate(MAX_ADDRESSES);
        }
        let explicit = |size: &ucx_ucs::config::Size| {
            (!size.is_auto()).then(|| size.or(0).min(i32::MAX as usize))
        };
        (!interfaces.is_empty()).then(|| Self {
            interfaces,
            own_addresses: present.iter().map(|interface| interface.ip).collect(),
            coalesce: config.tcp_coalesce,
            keepalive: Keepalive::new(config),
            ports: config.tcp_port_range.clone(),
            nodelay: config.tcp_nodelay,
            send_buffer: explicit(&config.tcp_sndbuf),
            receive_buffer: explicit(&config.tcp_rcvbuf),
        })
    }

    /// A socket for the family of `ip`. Accepted sockets inherit their listener's options.
    pub(crate) fn socket(&self, ip: IpAddr) -> io::Result<OwnedFd> {
        let socket = new_socket(ip)?;
        self.tune(&socket)?;
        Ok(socket)
    }

    pub(crate) fn tune(&self, socket: &OwnedFd) -> io::Result<()> {
        sockopt::set_tcp_nodelay(socket, self.nodelay)?;
        if let Some(keepalive) = &self.keepalive {
            keepalive.apply(socket)?;
        }
        if let Some(size) = self.send_buffer {
            sockopt::set_socket_send_buffer_size(socket, size)?;
        }
        if let Some(size) = self.receive_buffer {
            sockopt::set_socket_recv_buffer_size(socket, size)?;
        }
        Ok(())
    }

    /// Listens at `ip`, on the first free port of the range.
    pub(crate) fn listen(&self, ip: IpAddr) -> io::Result<(OwnedFd, SocketAddr)> {
        for port in self.ports.clone() {
            let socket = self.socket(ip)?;
            // The connections of an earlier job must not block a fixed port.
            sockopt::set_socket_reuseaddr(&socket, port != 0)?;
            match net::bind(&socket, &SocketAddr::new(ip, port))
                .and_then(|()| net::listen(&socket, i32::MAX))
            {
                Ok(()) => return local_address(&socket).map(|address| (socket, address)),
                Err(Errno::ADDRINUSE) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(Errno::ADDRINUSE.into())
    }
}

pub(crate) fn new_socket(ip: IpAddr) -> io::Result<OwnedFd> {
    let family = if ip.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    let socket = net::socket_with(
        family,
        SocketType::STREAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )?;
    Ok(socket)
}

pub(crate) fn local_address(socket: impl AsFd) -> io::Result<SocketAddr> {
    Ok(net::getsockname(socket)?.try_into()?)
}

fn is_bridge(device: &str) -> bool {
    Path::new("/sys/class/net")
        .join(device)
        .join("bridge")
        .exists()
}
