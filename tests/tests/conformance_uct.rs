//! The C suite of `tests/conformance/uct`: the same cases over each transport of UCT.

use ucx_tests::{Conformance, Outcome, Run, Traffic, emulated, short, skip};

/// Under emulation each case costs a fresh translation of the library. These reach every packed
/// form, and every use of memory that depends on the architecture.
const WHEN_EMULATED_AND_SHORT: [&str; 5] = [
    "messages.every_form_carries_every_size",
    "access.every_form_moves_every_size",
    "atomics.every_operation_on_both_widths",
    "processes",
    "connections.a_client_and_a_server_connect_and_disconnect",
];

/// The other transports have no connection manager, and queue nothing for a strided buffer.
const ONLY_TCP: [&str; 2] = ["connections", "scale.an_operation_with_no_memory"];

/// Runs all topics but those that the transport lacks, which `objects` checks.
fn run(transport: &str, lacking: &[&str]) {
    run_with(transport, lacking, &[]);
}

fn run_with(transport: &str, lacking: &[&str], options: &[&str]) {
    let listed = Conformance::of_uct()
        .command(transport)
        .arg("--list")
        .run_within(60)
        .success()
        .stdout;
    let mut cases: Vec<_> = listed.lines().collect();
    if emulated() && short() {
        cases = WHEN_EMULATED_AND_SHORT.into();
    }
    let only_tcp = if transport == "tcp" {
        &[][..]
    } else {
        &ONLY_TCP
    };
    let lacking = [lacking, only_tcp].concat();
    cases.retain(|case| !lacking.iter().any(|topic| case.starts_with(topic)));
    let mut command = Conformance::of_uct().command(transport);
    let outcome = Outcome::in_private(command.args(options).args(cases));
    if Conformance::of_uct().library.is_ours() {
        let (payload, traffic) = (
            outcome.payload,
            Traffic::over(transport, &outcome.finished.stderr),
        );
        // An access to a peer's memory is counted at one end only.
        assert!(
            (1..=traffic.sent + traffic.received).contains(&payload),
            "{payload} bytes were checked, but {transport} shows {traffic:?}"
        );
    }
}

#[test]
fn over_self() {
    run("self", &["events", "flushes", "links", "processes"]);
}

#[test]
fn over_posix() {
    run("posix", &[]);
}

#[test]
fn over_sysv() {
    if emulated() && short() {
        return skip("sysv is posix by another name, so the short form emulates only that");
    }
    run("sysv", &[]);
}

#[test]
fn over_cma() {
    // The program says so before it looks at its topic.
    let probe = Conformance::of_uct()
        .command("cma")
        .arg("none")
        .run_within(60);
    if probe.stdout.contains("no single copy here") {
        return skip("process_vm_readv is not available");
    }
    run(
        "cma",
        &["atomics", "events", "flushes", "messages", "ordering"],
    );
}

#[test]
fn over_tcp() {
    run("tcp", &[]);
}

/// Every call then takes its worker's lock, also from a callback.
#[test]
fn over_tcp_with_locks() {
    if !Conformance::of_uct().library.is_ours() {
        return skip("upstream's tcp refuses a multi-threaded worker");
    }
    run_with("tcp", &["scale", "flushes"], &["--locked"]);
}
