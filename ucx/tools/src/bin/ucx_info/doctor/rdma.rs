//! InfiniBand and RoCE.

use ucx_ucs::config::Config;
use ucx_uct::module::IB;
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
        return vec![Finding::new("rdma", Verdict::Fails, off)];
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

fn memlock() -> Option<Finding> {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Memlock).current? / 1024;
    let detail =
        format!("{limit} KiB may be pinned; data past that is copied, and not read in place");
    let remedy = "raise it with `ulimit -l unlimited`, also in the batch system's daemon";
    Some(Finding::new("memlock", Verdict::Limited, detail).remedy(remedy))
}
