//! InfiniBand and RoCE.

use ucx_ucs::config::{Config, ConnectionManager};
use ucx_uct::module::{IB, RDMACM};
use ucx_uct::rdma::{self, Port};

use super::finding::{Finding, Verdict};
use super::trial::Trial;

const PORT_REMEDY: &str = "see `rdma link`, `ulimit -l` and the UCX_IB_ settings; \
    or leave the port out of UCX_NET_DEVICES";

pub fn ports(config: &Config) -> Vec<Finding> {
    if !IB.has_hardware() {
        return vec![Finding::new(
            "rdma",
            Verdict::Unused,
            "this host has no RDMA device",
        )];
    }
    if let Err(off) = IB.load(config) {
        return vec![Finding::of_module("rdma", &IB, config, &off)];
    }
    let tls = Config::default().tls;
    let ports = rdma::ports(&Config {
        tls,
        ..config.clone()
    });
    if ports.is_empty() {
        let detail = format!("UCX_NET_DEVICES={} names no RDMA port", config.net_devices);
        return vec![
            Finding::new("rdma", Verdict::Unused, detail).remedy("add one, as DEVICE:PORT"),
        ];
    }
    let findings = ports.iter().flat_map(|port| try_port(port, config));
    findings.chain(memlock()).collect()
}

fn try_port(port: &Port, config: &Config) -> Vec<Finding> {
    let Port {
        name, description, ..
    } = port;
    let try_transport = |transport| {
        let subject = format!("{transport}/{name}");
        match Trial::between_processes(&[("UCX_TLS", transport), ("UCX_NET_DEVICES", name)]) {
            Ok(_) => Finding::new(
                subject,
                Verdict::Works,
                format!("two processes of this host met on {description}"),
            )
            .reaching_peers()
            .if_allowed(config, transport),
            Err(failure) => Finding::new(subject, Verdict::Fails, failure).remedy(PORT_REMEDY),
        }
    };
    let mut findings: Vec<_> = port.transports().map(try_transport).collect();
    if findings.is_empty() {
        findings.push(
            Finding::new(format!("rdma/{name}"), Verdict::Fails, description).remedy(PORT_REMEDY),
        );
    }
    findings
}

/// A host without RDMA has heard so from [`ports`].
pub fn manager(config: &Config) -> Vec<Finding> {
    if !IB.has_hardware() {
        return Vec::new();
    }
    let unused = |why: &str, remedy: &str| {
        let detail = format!("listeners use TCP, since {why}");
        vec![Finding::new("rdmacm", Verdict::Unused, detail).remedy(remedy)]
    };
    if let Err(off) = RDMACM.load(config) {
        return unused(off.cause(), off.remedy());
    }
    let mut addresses = ucx_uct::rdmacm_addresses(config);
    if addresses.is_empty() {
        let remedy = "give one an address, which on InfiniBand needs the kernel's ib_ipoib";
        return unused("no RDMA device has an IP address", remedy);
    }
    addresses.sort_by_key(|(interface, ip)| (interface.clone(), ip.is_ipv6()));
    addresses.dedup_by(|later, first| later.0 == first.0);
    let is_listed = (config.sockaddr_tls_priority).contains(&ConnectionManager::Rdmacm);
    let try_address = |(interface, ip)| {
        let subject = format!("rdmacm/{interface}");
        let finding = match Trial::through_listener(ip, &[("UCX_SOCKADDR_TLS_PRIORITY", "rdmacm")])
        {
            Ok(_) => {
                let detail = format!("a client met a listener at {ip}");
                Finding::new(subject, Verdict::Works, detail)
            }
            Err(failure) => Finding::new(subject, Verdict::Fails, failure)
                .remedy("see `rdma link` and `ulimit -l`; or set UCX_SOCKADDR_TLS_PRIORITY=tcp"),
        };
        match is_listed {
            true => finding,
            false => finding.left_out_by("UCX_SOCKADDR_TLS_PRIORITY", "rdmacm"),
        }
    };
    addresses.into_iter().map(try_address).collect()
}

fn memlock() -> Option<Finding> {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Memlock).current? / 1024;
    let detail =
        format!("{limit} KiB may be pinned; data past that is copied, and not read in place");
    let remedy = "raise it with `ulimit -l unlimited`, also in the batch system's daemon";
    Some(Finding::new("memlock", Verdict::Limited, detail).remedy(remedy))
}
