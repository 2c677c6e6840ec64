//! The C suite of `tests/conformance/uct`, on each kind of HCA.

use ucx_tests::{Conformance, verified_bytes};

use crate::conformance::IMPATIENT;
use crate::job::{Job, Report, run};

const DATA: &str = "access atomics capabilities messages ordering";
const OTHERS: &str = "objects v2 events links threads forks processes \
    connections.two_endpoints_connect_to_each_other flushes.flushed_messages_survive_their_sender \
    flushes.a_flush_of_the_interface_reports_lost_messages";

/// The fabric has no sign in sysfs, so `UCX_TLS` has to name the module.
fn job(fabric: &str, transport: &str) -> Option<Job> {
    let job = Job::new(fabric, |_| Conformance::of_uct().command(transport))?;
    Some(job.with_words(IMPATIENT))
}

fn accessed(report: &Report) -> [u64; 2] {
    ["read_bytes", "written_bytes"].map(|counter| report.count(":", counter))
}

/// Runs the topics that move data, and checks whether the HCAs have read and written.
fn check_data(fabric: &str, transport: &str, settings: &str, are_direct: [bool; 2]) {
    let report = run!(job(fabric, transport), &format!("{settings} {DATA}"));
    let payload = verified_bytes(&report.0.stdout);
    report.assert(|it| payload > 0 && it.moved(":") >= payload);
    report.assert(|it| accessed(it).map(|bytes| bytes > payload / 20) == are_direct);
}

#[test]
fn rc_verbs_reads_and_writes() {
    check_data("mlx5_0:connectx", "rc_verbs", "", [true, true]);
}

#[test]
fn ud_verbs_sends_messages() {
    check_data("irdma0:e810", "ud_verbs", "", [false, false]);
}

#[test]
fn srd_only_reads() {
    check_data("efa_0:efa", "srd", "", [true, false]);
}

#[test]
fn with_no_qp_to_spare_accesses_go_as_messages() {
    check_data(
        "mlx5_0:connectx",
        "rc_verbs",
        "UCX_NUM_PPN=1000000",
        [false, false],
    );
}

#[test]
fn so_they_do_on_an_hca_with_two_ports() {
    check_data(
        "mlx4_0:connectx mlx4_0:connectx",
        "rc_verbs",
        "",
        [false, false],
    );
}

#[test]
fn rc_verbs_has_the_other_topics() {
    let only_rc = "flushes.a_flush_needs_no_progress_of_the_receiver";
    run!(
        job("mlx5_0:connectx", "rc_verbs"),
        &format!("{OTHERS} {only_rc}")
    );
}

#[test]
fn so_has_ud_verbs() {
    run!(job("mlx5_0:connectx,roce", "ud_verbs"), OTHERS);
}
