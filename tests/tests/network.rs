//! TCP between two network namespaces, which stand for two hosts. The ranks of the conformance
//! suite run as separate programs, and the kernel's counters show which link carried the bytes.

use ucx_tests::{Conformance, Namespace, Outcome, Run, Traffic, skip};

const LINKS: [&str; 2] = ["first", "second"];

/// More than neighbour discovery and the like can put on an unused link.
const NOISE_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Family {
    V4,
    V6,
}

struct Hosts([Namespace; 2]);

impl Hosts {
    /// Two hosts joined by `links`, which have addresses of one family only.
    fn new(links: &[&str], family: Family) -> Result<Self, String> {
        let left = Namespace::new()?;
        let right = left.neighbour()?;
        if family == Family::V6 && !left.has_ipv6() {
            return Err("this kernel has no IPv6".into());
        }
        for (subnet, link) in links.iter().enumerate() {
            left.link(&right, link)?;
            for (host, number) in [(&left, 1), (&right, 2)] {
                // Both ranges are reserved for documentation.
                let address = match family {
                    Family::V4 => format!("192.0.2.{}/28", subnet * 16 + number),
                    Family::V6 => format!("2001:db8:{subnet}::{number}/64 nodad"),
                };
                host.ip(&format!("address add {address} dev {link}"))
                    .success();
            }
        }
        Ok(Self([left, right]))
    }

    /// Runs `topics` with one rank on each host, and returns the bytes that were checked.
    fn run(&self, topics: &[&str], settings: &[(&str, &str)]) -> u64 {
        let suite = Conformance::get();
        let folder = tempfile::tempdir().unwrap();
        let ranks = [0, 1].map(|rank| {
            let mut command = suite.command("tcp");
            command.args(["--rank", &rank.to_string(), "--socket"]);
            command.arg(folder.path().join("socket")).args(topics);
            command.env("UCX_TLS", "tcp").envs(settings.iter().copied());
            self.0[rank].enter(&command).start()
        });
        let outcomes = ranks.map(Outcome::of);
        for outcome in outcomes.iter().filter(|_| suite.library.is_ours()) {
            Traffic::assert_carried("tcp", outcome.payload, &outcome.finished.stderr);
        }
        let payload = outcomes.iter().map(|outcome| outcome.payload).sum();
        assert!(payload > 10 * NOISE_BYTES, "too little to tell from noise");
        payload
    }

    fn bytes_over(&self, link: &str) -> u64 {
        self.0.iter().map(|host| host.bytes_sent(link)).sum()
    }
}

fn over_one_link(family: Family, topics: &[&str], settings: &[(&str, &str)]) {
    let hosts = match Hosts::new(&LINKS[..1], family) {
        Ok(hosts) => hosts,
        Err(reason) => return skip(&reason),
    };
    let payload = hosts.run(topics, settings);
    let carried = hosts.bytes_over(LINKS[0]);
    assert!(
        carried >= payload,
        "the link carried {carried} of {payload}"
    );
}

#[test]
fn every_size_over_ipv4() {
    over_one_link(Family::V4, &["sizes"], &[("UCX_NET_DEVICES", "all")]);
}

#[test]
fn every_size_over_ipv6() {
    over_one_link(Family::V6, &["sizes"], &[("UCX_NET_DEVICES", "all")]);
}

#[test]
fn the_protocols_work_between_hosts() {
    let topics = [
        "matching",
        "datatypes",
        "truncation",
        "active_messages",
        "endpoints",
    ];
    over_one_link(Family::V4, &topics, &[("UCX_NET_DEVICES", "all")]);
}

#[test]
fn tcp_is_chosen_where_shared_memory_cannot_reach() {
    if !Conformance::get().library.is_ours() {
        return skip("upstream's shared memory crosses network namespaces");
    }
    let settings = [("UCX_TLS", "all"), ("UCX_NET_DEVICES", "all")];
    over_one_link(Family::V4, &["matching"], &settings);
}

#[test]
fn net_devices_chooses_between_two_links() {
    for [chosen, other] in [LINKS, [LINKS[1], LINKS[0]]] {
        let hosts = match Hosts::new(&LINKS, Family::V4) {
            Ok(hosts) => hosts,
            Err(reason) => return skip(&reason),
        };
        let payload = hosts.run(&["matching"], &[("UCX_NET_DEVICES", chosen)]);
        let (used, unused) = (hosts.bytes_over(chosen), hosts.bytes_over(other));
        assert!(
            used >= payload && unused < NOISE_BYTES,
            "of {payload} bytes, {chosen} carried {used} and {other} {unused}"
        );
    }
}
