//! TCP between two network namespaces, which stand for two hosts. The ranks of the conformance
//! suite run as separate programs, and the kernel's counters show which link carried the bytes.

use ucx_tests::{Conformance, Namespace, Outcome, Run, Traffic, emulated, long, skip};

const LINKS: [&str; 2] = ["first", "second"];

/// The address of rank 1 on the first link, in each family.
const SERVER_V4: &str = "--server=192.0.2.2";
const SERVER_V6: &str = "--server=2001:db8::2";

/// More than neighbour discovery and the like can put on an unused link.
const NOISE_BYTES: u64 = 16 << 10;

/// Keepalive that gives up after two seconds.
const IMPATIENT: [(&str, &str); 4] = [
    ("UCX_NET_DEVICES", LINKS[0]),
    ("UCX_TCP_KEEPIDLE", "1s"),
    ("UCX_TCP_KEEPINTVL", "1s"),
    ("UCX_TCP_KEEPCNT", "1"),
];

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

    /// Runs the suite with one rank on each host, and returns the bytes that were checked.
    fn run(&self, arguments: &[&str], settings: &[(&str, &str)]) -> u64 {
        self.run_each_with(arguments, [settings; 2])
    }

    fn outcomes(&self, arguments: &[&str], settings: [&[(&str, &str)]; 2]) -> [Outcome; 2] {
        let suite = Conformance::get();
        let directory = tempfile::tempdir().unwrap();
        let ranks = [0, 1].map(|rank| {
            let mut command = suite.command("tcp");
            command.args(["--rank", &rank.to_string(), "--socket"]);
            command.arg(directory.path().join("socket")).args(arguments);
            command
                .env("UCX_TLS", "tcp")
                .envs(settings[rank].iter().copied());
            self.0[rank].enter(&command).start()
        });
        ranks.map(Outcome::of)
    }

    fn run_each_with(&self, arguments: &[&str], settings: [&[(&str, &str)]; 2]) -> u64 {
        let (suite, outcomes) = (Conformance::get(), self.outcomes(arguments, settings));
        for outcome in outcomes.iter().filter(|_| suite.library.is_ours()) {
            Traffic::assert_carried("tcp", outcome.payload, &outcome.finished.stderr);
        }
        let payload = outcomes.iter().map(|outcome| outcome.payload).sum();
        assert!(payload > 10 * NOISE_BYTES, "too little to tell from noise");
        payload
    }

    /// Runs commands on both hosts. `N` stands for the host's number, and `P` for its peer's.
    fn configure(&self, commands: &[&str]) {
        for (host, [own, peer]) in self.0.iter().zip([["1", "2"], ["2", "1"]]) {
            let script = commands.join(" && ").replace('N', own).replace('P', peer);
            let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
            host.command("sh")
                .args(["-c", &script])
                .run_within(30)
                .success();
        }
    }

    #[track_caller]
    fn assert_only_the_second_link_carried(&self, payload: u64) {
        let [unused, used] = LINKS.map(|link| self.bytes_over(link));
        assert!(
            used >= payload && unused < NOISE_BYTES,
            "of {payload} bytes, the allowed link carried {used} and the other {unused}"
        );
    }

    fn bytes_over(&self, link: &str) -> u64 {
        self.0.iter().map(|host| host.bytes_sent(link)).sum()
    }
}

fn over_one_link(family: Family, arguments: &[&str], settings: &[(&str, &str)]) {
    let hosts = match Hosts::new(&LINKS[..1], family) {
        Ok(hosts) => hosts,
        Err(reason) => return skip(&reason),
    };
    let payload = hosts.run(arguments, settings);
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
        "streams",
        "one_sided",
    ];
    over_one_link(Family::V4, &topics, &[("UCX_NET_DEVICES", "all")]);
}

#[test]
fn tcp_is_chosen_where_shared_memory_cannot_reach() {
    if !Conformance::get().library.is_ours() {
        return skip("upstream's shared memory crosses namespaces that share /dev/shm");
    }
    let settings = [("UCX_TLS", "all"), ("UCX_NET_DEVICES", "all")];
    let arguments = [SERVER_V4, "matching", "memory", "listeners", "connections"];
    over_one_link(Family::V4, &arguments, &settings);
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

const ONLY_SECOND: &[(&str, &str)] = &[("UCX_NET_DEVICES", LINKS[1])];

/// Hosts with both links, for behaviour that upstream lacks.
fn two_links() -> Option<Hosts> {
    if !Conformance::get().library.is_ours() || emulated() {
        skip("upstream chooses routes in other ways, and the emulator does not tell them");
        return None;
    }
    Hosts::new(&LINKS, Family::V4)
        .inspect_err(|reason| skip(reason))
        .ok()
}

#[test]
fn a_client_and_a_server_leave_a_device_that_either_excludes() {
    let all = &[("UCX_NET_DEVICES", "all")][..];
    for settings in [[ONLY_SECOND, all], [all, ONLY_SECOND], [ONLY_SECOND; 2]] {
        let Some(hosts) = two_links() else { return };
        let case = "connections.every_protocol_works_on_the_nearest_transport";
        let payload = hosts.run_each_with(&[SERVER_V4, case], settings);
        hosts.assert_only_the_second_link_carried(payload);
    }
}

#[test]
fn that_needs_no_way_from_the_server_to_the_clients_port() {
    let Some(hosts) = two_links() else { return };
    hosts.configure(&["ip rule add ipproto 6 dport 20000-20099 prohibit"]);
    let client = [ONLY_SECOND, &[("UCX_TCP_PORT_RANGE", "20000-20099")]].concat();
    let case = "connections.every_protocol_works_on_the_nearest_transport";
    let payload = hosts.run_each_with(&[SERVER_V4, case], [&client, ONLY_SECOND]);
    hosts.assert_only_the_second_link_carried(payload);
}

#[test]
fn the_routing_table_cannot_lead_onto_an_excluded_device() {
    let one_subnet = [
        "echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore",
        "ip address add 192.0.2.1N/28 dev second",
    ];
    let two_default_routes = [
        "ip address add 198.51.100.N/32 dev second",
        "ip route add default via 192.0.2.P dev first metric 1",
        "ip route add default via 198.51.100.P dev second onlink metric 2",
    ];
    for commands in [&one_subnet[..], &two_default_routes] {
        let Some(hosts) = two_links() else { return };
        hosts.configure(&[
            "ip address flush dev second",
            "for file in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$file; done",
        ]);
        hosts.configure(commands);
        hosts.assert_only_the_second_link_carried(hosts.run(&["matching"], ONLY_SECOND));
    }
}

#[test]
fn a_dead_subnet_around_the_real_one_is_passed_over() {
    let Some(hosts) = two_links() else { return };
    hosts.configure(&[
        "ip address flush dev first",
        "ip address add 192.0.2.10N/24 dev first",
        "ip link set dev first arp off",
    ]);
    let payload = hosts.run(&["matching"], &[("UCX_NET_DEVICES", "all")]);
    hosts.assert_only_the_second_link_carried(payload);
}

#[test]
fn a_devices_second_address_is_offered() {
    for label in ["second", "second:1"] {
        let Some(hosts) = two_links() else { return };
        hosts.configure(&[
            "ip address flush dev second",
            "ip address add 198.51.100.N/32 dev second",
            &format!("ip address add 192.0.2.2N/28 dev second label {label}"),
        ]);
        hosts.assert_only_the_second_link_carried(hosts.run(&["probe"], ONLY_SECOND));
    }
}

#[test]
fn an_outage_does_not_end_a_job_without_error_handling() {
    for case in [
        "keepalive.only_error_handling_shortens_the_limit",
        "keepalive.an_outage_delays_connecting",
        "keepalive.an_outage_delays_data_in_flight",
        "keepalive.an_outage_delays_a_client",
        "keepalive.error_handling_shortens_the_limit_of_a_waiting_client",
    ] {
        let Some(hosts) = two_links() else { return };
        hosts.run(&[SERVER_V4, case], &[("UCX_NET_DEVICES", LINKS[0])]);
    }
}

#[test]
fn a_cut_link_is_reported_soon_though_the_peer_had_stopped_reading() {
    let Some(hosts) = two_links() else { return };
    let cases = ["keepalive.a_link_is_cut_whose_peer_does_not_read"];
    let outcomes = hosts.outcomes(&cases, [&IMPATIENT; 2]);
    let log = &outcomes[0].finished.stderr;
    let warnings: Vec<_> = log.lines().filter(|line| line.contains(" WARN ")).collect();
    assert!(
        matches!(warnings[..], [line] if line.contains("at 192.0.2.2: Connection timed out")),
        "{log}"
    );
}

/// Runs the topic `stripes` over two links, and returns the share of the payload that each carried.
fn shares(family: Family, server: &str, rails: &str) -> Option<[f64; 2]> {
    if !Conformance::get().library.is_ours() {
        skip("upstream's endpoints name more devices than they stripe over");
        return None;
    }
    let hosts = Hosts::new(&LINKS, family);
    let hosts = hosts.inspect_err(|reason| skip(reason)).ok()?;
    let payload = hosts.run(
        &[server, "--lanes", rails, "stripes"],
        &[("UCX_NET_DEVICES", "all"), ("UCX_MAX_RNDV_RAILS", rails)],
    );
    Some(LINKS.map(|link| hosts.bytes_over(link) as f64 / payload as f64))
}

#[test]
fn long_messages_are_striped_over_two_links() {
    for (family, server) in [(Family::V4, SERVER_V4), (Family::V6, SERVER_V6)] {
        if let Some(shares) = shares(family, server, "2") {
            assert!(shares.iter().all(|&share| share > 0.3), "{shares:?}");
        }
    }
}

#[test]
fn one_rail_keeps_to_one_link() {
    if let Some(shares) = shares(Family::V4, SERVER_V4, "1") {
        assert!(shares.iter().any(|&share| share < 0.001), "{shares:?}");
    }
}

#[test]
fn keepalive_tells_a_cut_link_from_a_slow_peer() {
    if !Conformance::get().library.is_ours() {
        return skip("upstream's keepalive has other timers");
    }
    if emulated() {
        return skip("the emulator hides what the kernel knows of a connection");
    }
    let settings = IMPATIENT;
    for case in [
        "an_idle_link_is_cut",
        "a_busy_link_is_cut",
        "a_peer_that_does_not_read_is_not_dead",
    ] {
        over_one_link(Family::V4, &[&format!("keepalive.{case}")], &settings);
        if long() {
            over_one_link(Family::V4, &[&format!("keepalive.{case}")], &settings[..1]);
        }
    }
}

/// Runs `ip` commands on both hosts, with `N` standing for the host's number, and then a job with
/// default settings, which has to go through the link beneath.
fn through_devices(commands: &[&str], settings: &[(&str, &str)]) {
    let hosts = match Hosts::new(&LINKS[..1], Family::V4) {
        Ok(hosts) => hosts,
        Err(reason) => return skip(&reason),
    };
    for command in commands {
        for (host, number) in hosts.0.iter().zip(["1", "2"]) {
            let finished = host.ip(&command.replace('N', number));
            if finished.stderr.contains("Unknown device type") {
                return skip(&format!("this kernel cannot do `ip {command}`"));
            }
            finished.success();
        }
    }
    // The kernel reports a new carrier within a second.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    let settings = [&[("UCX_NET_DEVICES", "all")], settings].concat();
    let payload = hosts.run(&["probe"], &settings);
    assert!(hosts.bytes_over(LINKS[0]) >= payload);
}

/// As Docker makes it. The second bridge is on a subnet that both seem to share, and leads nowhere.
#[test]
fn a_bridge_with_the_same_address_on_both_hosts_is_passed_over() {
    let commands = [
        "address flush dev first",
        "link add name docker0 up type bridge",
        "link add name docker1 up type bridge",
        "link add name port0 master docker0 up type veth peer name port1",
        "link set dev port1 master docker1 up",
        "address add 198.51.100.1/24 dev docker0",
        "address add 203.0.113.N/24 dev docker1",
        // It comes after the bridges in the list of devices.
        "link add link first name last up type macvlan",
        "address add 192.0.2.N/28 dev last",
    ];
    through_devices(&commands, &[]);
    through_devices(&commands, &[("UCX_TCP_BRIDGE_ENABLE", "y")]);
}

#[test]
fn a_vlan_works() {
    let commands = [
        "address flush dev first",
        "link add link first name first.5 up type vlan id 5",
        "address add 192.0.2.N/28 dev first.5",
    ];
    through_devices(&commands, &[]);
}

#[test]
fn a_bond_works() {
    let commands = [
        "address flush dev first",
        "link add name bond0 type bond mode active-backup",
        "link set dev first down",
        "link set dev first master bond0",
        "link set dev bond0 up",
        "address add 192.0.2.N/28 dev bond0",
    ];
    through_devices(&commands, &[]);
}
