//! The conformance suite under Valgrind's memcheck, which fails a rank for an invalid access, a
//! use of uninitialised memory or a leak.

use ucx_tests::{Conformance, Outcome, emulated, has_program, short, skip};

const VALGRIND: [&str; 6] = [
    "valgrind",
    "--quiet",
    "--error-exitcode=9",
    "--leak-check=full",
    "--errors-for-leak-kinds=definite,indirect",
    // Otherwise a thread that spins can keep the others from ever running.
    "--fair-sched=try",
];

/// The topics of the short form: those that call the library from inside its callbacks.
const CALLBACKS: [&str; 3] = ["callbacks", "callback_kinds", "listener_callbacks"];

/// Their processes exit with everything still open, on purpose.
const UNTIDY: [&str; 2] = ["failures", "peers"];

fn check(
    suite: impl Fn() -> &'static Conformance,
    topics: &[&str],
    transport: &str,
    allowed: &str,
) {
    if short() && !CALLBACKS.contains(&topics[0]) {
        return skip("the short form runs only the callbacks under valgrind");
    }
    if emulated() || !has_program("valgrind") {
        return skip("this needs valgrind, and programs that run natively");
    }
    let mut tool = VALGRIND.to_vec();
    tool.extend(UNTIDY.contains(&topics[0]).then_some("--leak-check=no"));
    let mut command = suite().command_under(&tool, transport);
    command.arg("--short").args(topics).env("UCX_TLS", allowed);
    let outcome = Outcome::in_private(&mut command);
    assert!(outcome.payload > 0, "{}", outcome.finished);
}

macro_rules! topics {
    ($route:ident: $transport:literal by $allowed:literal; $($topic:ident)*) => {
        mod $route {
            $(#[test]
            fn $topic() {
                crate::check(ucx_tests::Conformance::get, &[stringify!($topic)], $transport, $allowed);
            })*
        }
    };
}

// Valgrind translates the library anew for each rank of each case, which takes most of the time.
// So only the callbacks run on every transport.
topics! {
    loopback: "self" by "self";
    callback_kinds callbacks cancel datatypes legacy probe requests streams truncation
}

topics! {
    shared_memory: "posix" by "posix,cma,tcp";
    atomics callback_kinds callbacks connections failures listener_callbacks memory one_sided protection
    scatter_lists stream_endpoints
}

topics! {
    tcp: "tcp" by "tcp";
    active_messages callback_kinds callbacks endpoints failures listener_callbacks listeners
}

#[test]
fn uct() {
    let topics = ["access", "atomics", "events", "messages", "processes"];
    check(Conformance::of_uct, &topics, "posix", "all");
    check(
        Conformance::of_uct,
        &["access", "connections"],
        "tcp",
        "all",
    );
}

/// The other faults confine or limit the process, and Valgrind with it.
#[test]
fn faults() {
    let topics = [
        "refusals.a_bad_address_is_named",
        "refusals.a_bad_key_is_named",
        "bad_clients.text_is_dropped",
        "bad_clients.only_the_secret_gets_an_answer",
        "bad_clients.a_malformed_message_ends_only_its_link",
    ];
    for topics in [&topics[..], &["peers"]] {
        check(Conformance::of_faults, topics, "posix", "posix,cma,tcp");
    }
}
