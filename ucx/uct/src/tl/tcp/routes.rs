//! Choosing among the addresses that a peer listens on.

#![forbid(unsafe_code)]

use std::net::{IpAddr, SocketAddr};

use crate::sys::interfaces::{Interface, on_subnet_of};

/// A peer's address, and ours from which to connect to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) to: SocketAddr,
    /// Our address on the same subnet. Without one, the kernel's routing table decides.
    pub(crate) from: Option<IpAddr>,
}

/// The routes worth trying, the most promising first.
pub(crate) fn rank(
    offered: &[SocketAddr],
    interfaces: &[Interface],
    own_addresses: &[IpAddr],
    may_be_local: bool,
) -> Vec<Route> {
    let mut ranked = Vec::new();
    for &to in offered {
        let ip = to.ip();
        // From another host, an address that we have too (Docker's bridge, say) leads back here.
        let is_own = ip.is_loopback() || own_addresses.contains(&ip);
        let can_carry = |interface: &Interface| {
            interface.ip.is_ipv4() == ip.is_ipv4() && (is_own || !interface.ip.is_loopback())
        };
        let Some(family_rank) = interfaces
            .iter()
            .position(can_carry)
            .filter(|_| may_be_local || !is_own)
        else {
            continue;
        };
        let neighbour = on_subnet_of(interfaces, ip);
        ranked.push((neighbour.unwrap_or(family_rank), to, neighbour));
    }
    // A subnet that contains another shared one is likely a catch-all, such as a VPN's.
    let shared: Vec<_> = (ranked.iter())
        .filter_map(|&(.., neighbour)| Some(&interfaces[neighbour?]))
        .collect();
    let is_catch_all = |wide: &Interface| {
        (shared.iter()).any(|other| wide.is_neighbour(other.ip) && wide.netmask < other.netmask)
    };
    ranked.sort_by_key(|&(rank, _, neighbour)| {
        let is_wide = neighbour.is_some_and(|index| is_catch_all(&interfaces[index]));
        (neighbour.is_none(), is_wide, rank)
    });
    let route = |(_, to, neighbour): (_, _, Option<usize>)| Route {
        to,
        from: neighbour.map(|index| interfaces[index].ip),
    };
    ranked.into_iter().map(route).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(offered: &[&str], own: &[&str], may_be_local: bool) -> Vec<String> {
        let own: Vec<IpAddr> = own.iter().map(|ip| ip.parse().unwrap()).collect();
        let interface = |&ip: &IpAddr| Interface {
            name: "test".to_owned(),
            ip,
            netmask: if ip.is_ipv4() {
                "255.255.255.0"
            } else {
                "ffff:ffff::"
            }
            .parse()
            .unwrap(),
        };
        let interfaces: Vec<_> = own.iter().map(interface).collect();
        let offered: Vec<_> = offered
            .iter()
            .map(|ip| SocketAddr::new(ip.parse().unwrap(), 1))
            .collect();
        rank(&offered, &interfaces, &own, may_be_local)
            .iter()
            .map(|route| route.to.ip().to_string())
            .collect()
    }

    #[test]
    fn a_neighbour_comes_before_a_routed_address() {
        let ranked = targets(&["198.51.100.2", "192.0.2.2"], &["192.0.2.1"], false);
        assert_eq!(ranked, ["192.0.2.2", "198.51.100.2"]);
    }

    #[test]
    fn the_narrower_of_two_nested_subnets_wins() {
        let interface = |ip: [u8; 4], netmask: [u8; 4]| Interface {
            name: "test".to_owned(),
            ip: ip.into(),
            netmask: netmask.into(),
        };
        let own = [
            interface([10, 9, 9, 1], [255, 0, 0, 0]),
            interface([10, 1, 0, 1], [255, 255, 255, 0]),
        ];
        let offered = ["10.9.9.2:1", "10.1.0.2:1"].map(|to| to.parse().unwrap());
        let route = |index: usize| Route {
            to: offered[index],
            from: Some(own[index].ip),
        };
        assert_eq!(rank(&offered, &own, &[], false), [route(1), route(0)]);
    }

    #[test]
    fn addresses_that_lead_back_here_serve_local_peers_only() {
        let (offered, own) = (
            ["127.0.0.1", "203.0.113.1", "192.0.2.2"],
            ["127.0.0.1", "203.0.113.1", "192.0.2.1"],
        );
        assert_eq!(targets(&offered, &own, false), ["192.0.2.2"]);
        assert_eq!(targets(&offered, &own, true), offered);
    }

    #[test]
    fn a_route_needs_a_device_of_its_family_that_leaves_the_host() {
        assert!(targets(&["2001:db8::2"], &["192.0.2.1"], false).is_empty());
        assert!(targets(&["192.0.2.2"], &["127.0.0.1"], false).is_empty());
    }
}
