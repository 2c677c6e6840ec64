//! The C suite of `tests/conformance` over `rc_verbs` and `ud_verbs`.

use std::process::Command;

use ucx_tests::{Conformance, Outcome, Run, Traffic, short};

use crate::guest::{Guest, MTU, packets, words_of};

/// With these a dead peer is noticed in seconds, and a live one is still given that long.
pub const IMPATIENT: [(&str, &str); 3] = [
    ("UCX_KEEPALIVE_INTERVAL", "200ms"),
    ("UCX_RC_TIMEOUT", "250ms"),
    ("UCX_UD_TIMEOUT", "10s"),
];

/// With a crowd on one emulated CPU, a live rank may not answer in the usual time.
const PATIENT: [(&str, &str); 2] = [
    ("UCX_UD_TIMEOUT", "600s"),
    ("UCXRS_TEST_CASE_SECONDS", "600"),
];

/// The guest is slow, so its cases always have their short form.
pub fn suite(transport: &str, cases: &str) -> Command {
    let mut command = Conformance::get().command(transport);
    command.arg("--short").args(cases.split_whitespace());
    command.envs([
        ("UCX_TLS", transport),
        ("UCX_NET_DEVICES", "rxe0:1"),
        ("UCXRS_TEST_CASE_SECONDS", "240"),
    ]);
    command
}

pub fn run(command: &Command) -> Option<Outcome> {
    Some(Outcome::of(Guest::get()?.enter(command, 850).start()))
}

/// Puts rank 1 at the far end of the first cable. `before` is a shell command to run first.
/// Whatever it or the ranks do to the cable is undone afterwards.
pub fn across_the_cable(ranks: &Command, before: &str) -> Command {
    const SCRIPT: &str = r#"
        eval "$1" || exit; shift
        "${@/rxe0:1/rxe1:1}" --rank 1 --socket /run/ranks & "$@" --rank 0 --socket /run/ranks
        first=$?; ((first)) && kill $!; wait $!; second=$?
        for end in eth0 eth1; do tc -s qdisc show dev $end; tc qdisc del dev $end root 2>&-; done
        exit $((first | second))"#;
    let mut command = Command::new("bash");
    command.args(["-c", SCRIPT, "bash", before]);
    command.args(words_of(ranks));
    command
}

fn assert_packets(outcome: &Outcome, devices: &[&str]) {
    let (finished, payload) = (&outcome.finished, outcome.payload);
    let sent: u64 = devices.iter().map(|name| packets(finished, name)).sum();
    assert!(payload > 0 && sent * MTU >= payload, "{finished}");
}

fn assert_carried(outcome: &Outcome, transport: &str, devices: &[&str]) -> Traffic {
    assert_packets(outcome, devices);
    Traffic::assert_carried(transport, outcome.payload, &outcome.finished.stderr)
}

fn check(transport: &str, settings: &[(&str, &str)], [quick, rest]: [&str; 2]) {
    let cases = if short() { quick } else { rest };
    let Some(outcome) = run(suite(transport, cases).envs(settings.iter().copied())) else {
        return;
    };
    if transport == "rc_verbs" && cases.contains("one_sided") {
        // An HCA's put counts only as sent, and its get only as received.
        let traffic = Traffic::over(transport, &outcome.finished.stderr);
        let moved = traffic.sent + traffic.single_copy;
        assert!(
            moved >= outcome.payload,
            "{traffic:?}: {}",
            outcome.finished
        );
        assert_packets(&outcome, &["rxe0"]);
    } else {
        assert_carried(&outcome, transport, &["rxe0"]);
    }
}

/// Defines a test for each transport. The short form runs the first list, and the full form the second.
macro_rules! groups {
    ($($group:ident: $settings:expr, $quick:literal, $full:literal;)*) => {$(
        mod $group {
            use super::*;

            #[test]
            fn rc() {
                check("rc_verbs", $settings, [$quick, $full]);
            }

            #[test]
            fn ud() {
                check("ud_verbs", $settings, [$quick, $full]);
            }
        }
    )*};
}

groups! {
    tagged: &[], "sizes.every_size_from_zero",
        "sizes matching probe cancel truncation datatypes requests legacy backlog";
    rendezvous: &[("UCX_RNDV_THRESH", "0")], "truncation",
        "probe cancel truncation datatypes active_messages";
    endpoints: &[], "endpoints.both_ranks_send_first",
        "endpoints addresses information callbacks callback_kinds callback_times threads";
    streams: &[], "active_messages.a_copied_header_is_free_at_once",
        "active_messages streams stream_endpoints";
    one_sided: &[], "one_sided.a_fence_orders_a_get_between_two_puts one_sided.both_ranks_get_first atomics.the_old_calls async_progress.a_target_that_sleeps_or_computes_serves_every_operation",
        "memory one_sided atomics scatter_lists protection async_progress random_operations";
    wakeup: &IMPATIENT, "wakeup_causes.a_sleeping_owner_serves_every_kind_of_operation",
        "wakeup wakeup_causes";
    failures: &IMPATIENT, "failures.the_survivors_go_on flushes.flushed_messages_outlive_their_sender flushes.so_may_one_whose_sends_are_matched_later", "failures flushes";
    links: &[], "links.new_endpoints_follow_a_link_that_closes links.a_link_ends_with_no_call_and_leaves_its_messages", "links";
    listeners: &[], "connections.one_forwarded_connection_is_enough",
        "connections listeners listener_callbacks";
}

#[test]
fn slow_load_over_rc() {
    check("rc_verbs", &PATIENT, ["load"; 2]);
}

#[test]
fn slow_load_over_ud() {
    check("ud_verbs", &PATIENT, ["load"; 2]);
}

/// The guest has one CPU, so its HCA's atomics are as good as coherent.
#[test]
fn the_hca_serves_puts_gets_and_atomics() {
    let cases = "atomics.atomics_agree_with_arithmetic protection.the_key_of_an_unmapped_region";
    let mut command = suite("rc_verbs", cases);
    if let Some(outcome) = run(command.env("UCX_IB_ATOMICS", "y")) {
        let (traffic, finished) = (
            assert_carried(&outcome, "rc_verbs", &["rxe0"]),
            outcome.finished,
        );
        // Only an HCA refuses in these words.
        let is_warning = |line: &str| line.contains("WARN") && line.contains("remote access error");
        assert!(
            traffic.single_copy > 0 && finished.stderr.lines().any(is_warning),
            "{finished}"
        );
    }
}

/// A read that failed would be made up for by messages, so the log has to show that none did.
fn assert_read(outcome: &Outcome) {
    let traffic = Traffic::over("rc_verbs", &outcome.finished.stderr);
    assert!(
        outcome.payload > 16 << 20 && traffic.single_copy >= outcome.payload,
        "{}",
        outcome.finished
    );
}

#[test]
fn a_message_above_the_devices_limit_is_read_in_pieces() {
    if let Some(outcome) = run(&suite("rc_verbs", "sizes.nine_mebibytes")) {
        assert_carried(&outcome, "rc_verbs", &["rxe0"]);
        assert_read(&outcome);
    }
}

#[test]
fn a_ud_link_reads_over_two_ports() {
    let mut command = suite("ud_verbs", "sizes.nine_mebibytes");
    command.envs([
        ("UCX_TLS", "ib"),
        ("UCX_RC_MAX_NUM_EPS", "0"),
        ("UCX_NET_DEVICES", "rxe0:1,rxe2:1"),
    ]);
    let Some(outcome) = run(&command) else { return };
    assert_read(&outcome);
    let finished = &outcome.finished;
    assert!(
        Traffic::over("ud_verbs", &finished.stderr).sent > 0,
        "{finished}"
    );
    for device in ["rxe0", "rxe2"] {
        assert!(
            packets(finished, device) * MTU > outcome.payload / 3,
            "{finished}"
        );
    }
}

#[test]
fn slow_a_lost_arp_request_is_repeated() {
    // The first request goes nowhere, and so does any that follows within half a second.
    const SCRIPT: &str = r#"
        ip neighbour flush all; tc qdisc add dev eth0 root netem loss 100% || exit
        "${@/rxe0:1/rxe1:1}" --rank 1 --socket /run/ranks & second=$!
        "$@" --rank 0 --socket /run/ranks & first=$!
        while kill -0 $first && [[ $(ip neighbour show dev eth0) != *INCOMPLETE* ]]; do sleep 0.1; done
        sleep 0.5; tc qdisc del dev eth0 root
        wait $first && wait $second"#;
    let ranks = suite("ud_verbs", "truncation.into_a_posted_receive");
    let mut command = Command::new("bash");
    command.args(["-c", SCRIPT, "bash"]).args(words_of(&ranks));
    if let Some(outcome) = run(&command) {
        assert_carried(&outcome, "ud_verbs", &["rxe0", "rxe1"]);
    }
}

/// The ranks are at the two ends of a cable that loses packets, wireup messages among them.
#[test]
fn datagrams_survive_loss() {
    const LOSS: &str =
        "for end in eth0 eth1; do tc qdisc add dev $end root netem loss 5% limit 100000; done";
    let cases = match short() {
        true => "sizes.every_size_from_zero truncation",
        false => "sizes truncation datatypes probe",
    };
    let command = across_the_cable(&suite("ud_verbs", cases), LOSS);
    let Some(outcome) = run(&command) else { return };
    assert_carried(&outcome, "ud_verbs", &["rxe0", "rxe1"]);
    let count = |rest: &str| rest.split(',').next()?.parse::<u64>().ok();
    let dropped = outcome.finished.stdout.split("(dropped ").filter_map(count);
    assert_eq!(
        dropped.filter(|&count| count > 0).count(),
        2,
        "{}",
        outcome.finished
    );
}
