//! The C suite of `tests/conformance`: one test for each topic and route, such as
//! `matching::tcp6`, each of which also proves what carried the bytes.

use std::collections::BTreeSet;

use ucx_tests::{Conformance, Namespace, Outcome, Run, Traffic, skip};

/// A way for the bytes to travel.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    Loopback,
    SingleCopy,
    TwoCopies,
    /// TCP is allowed too, and a connection that begins there must move to shared memory.
    SameHost,
    Tcp4,
    Tcp6,
}

impl Route {
    fn transport(self) -> &'static str {
        match self {
            Self::Loopback => "self",
            Self::SingleCopy | Self::TwoCopies | Self::SameHost => "posix",
            Self::Tcp4 | Self::Tcp6 => "tcp",
        }
    }

    fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Loopback => &[("UCX_TLS", "self")],
            Self::SingleCopy => &[("UCX_TLS", "posix,cma")],
            Self::TwoCopies => &[("UCX_TLS", "posix")],
            Self::SameHost => &[("UCX_TLS", "posix,cma,tcp")],
            Self::Tcp4 => &[("UCX_TLS", "tcp"), ("UCX_TCP_AF_PRIO", "inet")],
            Self::Tcp6 => &[("UCX_TLS", "tcp"), ("UCX_TCP_AF_PRIO", "inet6")],
        }
    }
}

fn run(topic: &str, route: Route, threshold: Option<&str>) {
    let suite = Conformance::get();
    let mut command = suite.command(route.transport());
    command.arg(topic).envs(route.settings().iter().copied());
    if route == Route::Tcp6 {
        command.args(["--server", "::1"]);
    }
    command.envs(threshold.map(|threshold| ("UCX_RNDV_THRESH", threshold)));
    // The other runs choose between the kernel's copies and the ring by measuring.
    let is_split = route == Route::SingleCopy && threshold == Some("0");
    command.envs(is_split.then_some(("UCX_CMA_SPLIT_THRESH", "32K")));

    // Without a namespace the harness still keeps to the loopback interface.
    let namespace = Namespace::new();
    match &namespace {
        Ok(namespace) if route == Route::Tcp6 && !namespace.has_ipv6() => {
            return skip("this kernel has no IPv6");
        }
        Ok(namespace) => command = namespace.enter(&command),
        Err(reason) if route == Route::Tcp6 => return skip(reason),
        Err(_) => {}
    }

    let outcome = Outcome::of(command.start());
    if let Ok(namespace) = &namespace {
        check_kernel_counters(namespace, route, outcome.payload);
    }
    if suite.library.is_ours() {
        let wants_single_copy = topic == "sizes" && is_split;
        check_traffic_log(&outcome, route, wants_single_copy);
    }
}

fn check_kernel_counters(namespace: &Namespace, route: Route, payload: u64) {
    let (all, over_ipv6) = (namespace.bytes_sent("lo"), namespace.ipv6_bytes_received());
    let as_expected = match route {
        Route::Tcp4 => all >= payload && over_ipv6 == 0,
        Route::Tcp6 => over_ipv6 >= payload,
        Route::SameHost => all < payload / 4,
        _ => all == 0,
    };
    assert!(
        as_expected,
        "{payload} bytes were checked, and the network carried {all}, {over_ipv6} over IPv6"
    );
}

fn check_traffic_log(outcome: &Outcome, route: Route, wants_single_copy: bool) {
    let log = &outcome.finished.stderr;
    assert!(outcome.payload > 0, "nothing was checked\n{log}");
    let traffic = Traffic::assert_carried(route.transport(), outcome.payload, log);
    for other in ["self", "posix", "tcp"] {
        let is_unused = Traffic::over(other, log).workers == 0;
        assert!(
            is_unused || other == route.transport() || (route, other) == (Route::SameHost, "tcp"),
            "{other} was used\n{log}"
        );
    }
    if route == Route::TwoCopies {
        assert_eq!(traffic.single_copy, 0, "UCX_TLS left out cma\n{log}");
    } else if route == Route::SingleCopy && wants_single_copy {
        if outcome.finished.stdout.contains("no single copy here") {
            return skip("process_vm_readv is not available, so only its fallback was tested");
        }
        assert!(
            traffic.single_copy > outcome.payload / 4,
            "{traffic:?}\n{log}"
        );
    }
}

/// Defines the tests of one route: with the default threshold, and with each protocol forced.
macro_rules! route {
    ($topic:ident, $route:ident: $default:ident $(, $rendezvous:ident, $eager:ident)?) => {
        #[test]
        fn $default() {
            crate::run(stringify!($topic), crate::Route::$route, None);
        }
        $(
            #[test]
            fn $rendezvous() {
                crate::run(stringify!($topic), crate::Route::$route, Some("0"));
            }

            #[test]
            fn $eager() {
                crate::run(stringify!($topic), crate::Route::$route, Some("inf"));
            }
        )?
    };
}

macro_rules! routes_between_processes {
    ($topic:ident) => {
        route!($topic, SingleCopy: cma, cma_rendezvous, cma_eager);
        route!($topic, TwoCopies: posix, posix_rendezvous, posix_eager);
        route!($topic, Tcp4: tcp4, tcp4_rendezvous, tcp4_eager);
        route!($topic, Tcp6: tcp6);
    };
}

macro_rules! topics {
    (
        on_every_route: $($topic:ident)*;
        at_one_threshold: $($plain:ident)*;
        between_processes: $($remote:ident)*;
        by_socket_address: $($served:ident)*;
        in_one_process: $($local:ident)*;
    ) => {
        const TOPICS: &[&str] = &[
            $(stringify!($topic),)* $(stringify!($plain),)* $(stringify!($remote),)*
            $(stringify!($served),)* $(stringify!($local),)*
        ];

        $(mod $topic {
            route!($topic, Loopback: loopback, loopback_rendezvous, loopback_eager);
            routes_between_processes!($topic);
        })*

        $(mod $plain {
            route!($plain, Loopback: loopback);
            route!($plain, SingleCopy: cma);
            route!($plain, TwoCopies: posix);
            route!($plain, Tcp4: tcp4);
        })*

        $(mod $served {
            route!($served, SameHost: same_host, same_host_rendezvous, same_host_eager);
            route!($served, Tcp4: tcp4, tcp4_rendezvous, tcp4_eager);
            route!($served, Tcp6: tcp6);
        })*

        $(mod $remote {
            routes_between_processes!($remote);
        })*

        $(#[test]
        fn $local() {
            run_in_one_process(stringify!($local));
        })*
    };
}

topics! {
    on_every_route:
        active_messages addresses callback_kinds callbacks cancel datatypes endpoints legacy load
        matching one_sided probe requests sizes threads truncation wakeup;
    at_one_threshold:
        atomics backlog callback_times flushes information memory protection scatter_lists
        stream_endpoints streams;
    between_processes: async_progress failures random_operations wakeup_causes;
    by_socket_address: connections links listener_callbacks listeners;
    in_one_process: client_events client_memory client_settings client_text configuration containers
        header_tools memory_events process_services self_order utilities virtual_files;
}

/// A lock that is held during a callback must let the callback back in.
#[test]
fn callbacks_of_a_multi_threaded_worker() {
    let mut command = Conformance::get().command("posix");
    command.args([
        "--locked",
        "callbacks",
        "callback_kinds",
        "listener_callbacks",
    ]);
    Outcome::in_private(command.env("UCX_TLS", "posix,cma,tcp"));
}

/// These cases choose their own transports.
fn run_in_one_process(topic: &str) {
    let mut command = Conformance::get().command("posix");
    Outcome::in_private(command.arg(topic).env_remove("UCX_LOG_LEVEL"));
}

#[test]
fn every_topic_is_run() {
    let mut command = Conformance::get().command("posix");
    let cases = command.arg("--list").run_within(60).success().stdout;
    let topics: BTreeSet<_> = cases
        .lines()
        .filter_map(|case| case.split('.').next())
        .collect();
    // These need two hosts, which `network.rs` makes.
    assert_eq!(
        topics,
        TOPICS
            .iter()
            .copied()
            .chain(["keepalive", "stripes"])
            .collect()
    );
}
