//! Which GID and P_Key a port uses, and which ports reach each other.

#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use ucx_ucs::config::Config;

use crate::wire::PortAddress;

/// The bit of a P_Key that makes a port a full member.
const FULL_MEMBER: u16 = 0x8000;

/// What a port is connected to. The order is that of the wire format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layer {
    /// An InfiniBand fabric.
    #[default]
    InfiniBand,
    /// One Ethernet segment.
    RoceV1,
    /// An IP network.
    RoceV2,
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    /// Its index in the table.
    pub index: u8,
    /// What it is for.
    pub layer: Layer,
    /// The address.
    pub bytes: [u8; 16],
}

/// A GID in the usual notation, which for RoCE is that of the interface.
pub fn ip_of(gid: [u8; 16]) -> IpAddr {
    Ipv6Addr::from(gid).to_canonical()
}

/// The subnet prefix of an InfiniBand address.
pub fn prefix_of(gid: [u8; 16]) -> u64 {
    (u128::from_be_bytes(gid) >> 64) as u64
}

fn is_link_local(gid: [u8; 16]) -> bool {
    Ipv6Addr::from(gid).is_unicast_link_local()
}

/// The entry that the settings ask for, or else the one that reaches furthest. The error says why
/// the port has none.
pub fn choose_gid(table: &[Gid], config: &Config) -> Result<Gid, String> {
    if let Some(index) = config.ib_gid_index.0 {
        let named = table.iter().find(|gid| u32::from(gid.index) == index);
        return (named.copied()).ok_or(format!("it has no GID at UCX_IB_GID_INDEX={index}"));
    }
    let is_allowed = |gid: &&Gid| match gid.layer {
        Layer::InfiniBand => config.ib_subnet_prefix.allows(prefix_of(gid.bytes)),
        _ => config.ib_roce_subnets.allows(ip_of(gid.bytes)),
    };
    let rank = |gid: &&Gid| match gid.layer {
        Layer::InfiniBand => (false, false, false, gid.index),
        layer => (
            is_link_local(gid.bytes),
            layer != Layer::RoceV2,
            ip_of(gid.bytes).is_ipv6(),
            gid.index,
        ),
    };
    let best = table.iter().filter(is_allowed).min_by_key(rank);
    best.copied().ok_or_else(|| {
        match table.first().map(|gid| gid.layer) {
            None => "it has no address",
            Some(Layer::InfiniBand) => "UCX_IB_SUBNET_PREFIX names another subnet",
            Some(_) => "UCX_IB_ROCE_SUBNETS leaves out each of its addresses",
        }
        .to_owned()
    })
}

/// The index and the key of the partition that is `wanted`, or else of the first. Full membership
/// is preferred.
pub fn choose_pkey(table: &[u16], wanted: Option<u16>) -> Result<(u16, u16), String> {
    let number = |key: u16| key & !FULL_MEMBER;
    let is_allowed =
        |key| number(key) != 0 && wanted.is_none_or(|wanted| number(wanted) == number(key));
    let allowed = (0..).zip(table.iter().copied());
    let best = allowed
        .filter(|&(_, key)| is_allowed(key))
        .min_by_key(|&(index, key)| (key & FULL_MEMBER == 0, index));
    best.ok_or_else(|| match wanted {
        Some(key) => format!("it is not in the partition UCX_IB_PKEY={key:#x}"),
        None => "it is in no partition".to_owned(),
    })
}

/// Whether packets can pass between two ports, as far as their addresses tell.
fn reaches(own: &PortAddress, other: &PortAddress, crosses_subnets: bool) -> bool {
    let shares_partition =
        (own.pkey ^ other.pkey) & !FULL_MEMBER == 0 && (own.pkey | other.pkey) & FULL_MEMBER != 0;
    let scope =
        |port_addr: &PortAddress| (ip_of(port_addr.gid).is_ipv4(), is_link_local(port_addr.gid));
    own.layer == other.layer
        && shares_partition
        && match own.layer {
            Layer::InfiniBand => crosses_subnets || prefix_of(own.gid) == prefix_of(other.gid),
            Layer::RoceV1 => true,
            Layer::RoceV2 => scope(own) == scope(other),
        }
}

/// Pairs of an own port and a peer's, in which each port serves once. The best come first.
pub fn pair_ports(
    own: &[PortAddress],
    other: &[PortAddress],
    crosses_subnets: bool,
) -> Vec<(usize, usize)> {
    // Addresses that start alike are probably on one subnet. Past the shortest usual prefix the
    // bits say nothing, and the order of the ports decides.
    let likeness = |a: &PortAddress, b: &PortAddress| {
        let alike = (u128::from_be_bytes(a.gid) ^ u128::from_be_bytes(b.gid)).leading_zeros();
        alike.min(if ip_of(a.gid).is_ipv4() { 96 + 24 } else { 64 })
    };
    let all = (0..own.len()).flat_map(|a| (0..other.len()).map(move |b| (a, b)));
    let mut candidates: Vec<_> = all
        .filter(|&(a, b)| reaches(&own[a], &other[b], crosses_subnets))
        .collect();
    candidates.sort_by_key(|&(a, b)| (Reverse(likeness(&own[a], &other[b])), a != b, a));
    let mut port_pairs = Vec::<(usize, usize)>::new();
    for (a, b) in candidates {
        if port_pairs.iter().all(|ports| ports.0 != a && ports.1 != b) {
            port_pairs.push((a, b));
        }
    }
    port_pairs
}

/// The megabytes a second of a port, from the codes of its width and its speed.
pub fn bandwidth(width: u8, speed: u8) -> u32 {
    let width = match width {
        2 => 4,
        4 => 8,
        8 => 12,
        16 => 2,
        _ => 1,
    };
    // SDR, DDR, QDR, FDR10, FDR, EDR, HDR and NDR, after their encoding.
    let speeds = [250, 500, 1000, 1250, 1705, 3125, 6250, 12_500];
    width * speeds[speed.max(1).ilog2() as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(ip: &str) -> [u8; 16] {
        match ip.parse().unwrap() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        }
    }

    fn chosen(table: &[(Layer, &str)], settings: &[(&str, &str)]) -> Result<u8, String> {
        let mut config = Config::default();
        for (name, value) in settings {
            config.modify(name, value).unwrap();
        }
        let entry = |(index, &(layer, ip)): (u8, &(Layer, &str))| Gid {
            index,
            layer,
            bytes: bytes(ip),
        };
        let table: Vec<_> = (0..).zip(table).map(entry).collect();
        choose_gid(&table, &config).map(|gid| gid.index)
    }

    #[test]
    fn a_routable_gid_is_preferred_unless_a_setting_says_otherwise() {
        use Layer::{RoceV1, RoceV2};
        let addresses = ["fe80::1", "2001:db8::1", "192.0.2.1"];
        let table = addresses.map(|ip| [(RoceV1, ip), (RoceV2, ip)]).concat();
        assert_eq!(chosen(&table, &[]), Ok(5));
        assert_eq!(chosen(&table[..2], &[]), Ok(1));
        assert_eq!(chosen(&table, &[("IB_GID_INDEX", "4")]), Ok(4));
        let subnets = |mark_pending| chosen(&table, &[("IB_ROCE_SUBNETS", mark_pending)]);
        assert_eq!(subnets("^192.0.2.0/24"), Ok(3));
        assert!(subnets("10.0.0.0/8").unwrap_err().contains("ROCE_SUBNETS"));
        let missing = chosen(&table, &[("IB_GID_INDEX", "6")]);
        assert!(missing.unwrap_err().contains("GID_INDEX=6"));
    }

    #[test]
    fn the_subnet_prefix_filters_infiniband_ports() {
        let table = [(Layer::InfiniBand, "fe80::2:c903:1:1")];
        assert_eq!(chosen(&table, &[("IB_SUBNET_PREFIX", "fe80:0:0:0")]), Ok(0));
        assert!(chosen(&table, &[("IB_SUBNET_PREFIX", "fec0:0:0:1")]).is_err());
    }

    #[test]
    fn a_full_membership_is_preferred() {
        let table = [0x7fff, 0, 0x0001, 0x8002, 0x8001];
        assert_eq!(choose_pkey(&table, None), Ok((3, 0x8002)));
        assert_eq!(choose_pkey(&table, Some(1)), Ok((4, 0x8001)));
        assert_eq!(choose_pkey(&table, Some(0xffff)), Ok((0, 0x7fff)));
        assert!(choose_pkey(&table, Some(3)).is_err());
    }

    fn ports(layer: Layer, pkey: u16, ips: &[&str]) -> Vec<PortAddress> {
        let port_addr = |ip: &&str| PortAddress {
            layer,
            pkey,
            gid: bytes(ip),
            ..PortAddress::default()
        };
        ips.iter().map(port_addr).collect()
    }

    #[test]
    fn ports_pair_up_by_subnet_and_then_by_order() {
        let roce = |ips: &[&str]| ports(Layer::RoceV2, 0xffff, ips);
        let own = roce(&["10.0.1.1", "10.0.2.1"]);
        let port_pairs = |ips| pair_ports(&own, &roce(ips), false);
        assert_eq!(port_pairs(&["10.0.2.9", "10.0.1.9"]), [(0, 1), (1, 0)]);
        assert_eq!(port_pairs(&["172.16.0.1", "172.16.1.1"]), [(0, 0), (1, 1)]);
        assert_eq!(port_pairs(&["2001:db8::1", "10.0.2.9"]), [(1, 1)]);
    }

    #[test]
    fn other_layers_subnets_and_partitions_are_out_of_reach() {
        let ib = |pkey, gid| ports(Layer::InfiniBand, pkey, &[gid]);
        let limited = ib(0x0001, "fe80::1");
        let is_reached = |other: Vec<_>, global| !pair_ports(&limited, &other, global).is_empty();
        assert!(is_reached(ib(0x8001, "fe80::2"), false));
        assert!(!is_reached(ib(0x0001, "fe80::2"), false));
        assert!(!is_reached(ib(0x8002, "fe80::2"), false));
        assert!(!is_reached(ib(0x8001, "fec0::2"), false));
        assert!(is_reached(ib(0x8001, "fec0::2"), true));
        assert!(!is_reached(
            ports(Layer::RoceV1, 0x8001, &["fe80::2"]),
            true
        ));
    }

    #[test]
    fn edr_of_width_four_carries_a_hundred_gigabits() {
        assert_eq!(bandwidth(2, 32), 12_500);
    }
}
