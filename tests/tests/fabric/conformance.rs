//! The C suite of `tests/conformance`, on each kind of HCA.

use ucx_tests::{Conformance, Traffic, short, verified_bytes};

use crate::job::{Job, run};

/// With these a dead peer is noticed in seconds.
pub const IMPATIENT: &str = "UCX_KEEPALIVE_INTERVAL=200ms UCX_RC_TIMEOUT=100ms UCX_UD_TIMEOUT=3s";

fn check(fabric: &str, transport: &str, tls: &str, words: &str) {
    let job = Job::new(fabric, |_| Conformance::get().command(transport));
    let report = run!(job, &format!("UCX_TLS={tls} {words}"));
    let payload = verified_bytes(&report.0.stdout);
    let is_carried = Traffic::over(transport, &report.0.stderr).workers > 0;
    report.assert(|it| is_carried && payload > 0 && it.moved(":") >= payload);
}

/// Defines a test for each group of topics, on each HCA.
macro_rules! hcas {
    ($($hca:ident: $fabric:literal, $transport:literal, $tls:literal, $is_in_short_form:literal;)*) => {$(
        mod $hca {
            use super::*;

            fn group(words: &str) {
                match $is_in_short_form || !short() {
                    true => check($fabric, $transport, $tls, words),
                    false => ucx_tests::skip("only the full form has this group on this HCA"),
                }
            }

            #[test]
            fn tagged() {
                check($fabric, $transport, $tls, "sizes matching probe cancel truncation datatypes requests legacy");
            }

            #[test]
            fn one_sided() {
                check($fabric, $transport, $tls, "memory one_sided atomics scatter_lists protection async_progress random_operations");
            }

            #[test]
            fn rendezvous() {
                group("UCX_RNDV_THRESH=0 probe cancel truncation datatypes active_messages");
            }

            #[test]
            fn endpoints() {
                group("endpoints addresses information callbacks callback_kinds callback_times threads backlog load");
            }

            #[test]
            fn streams() {
                group(&format!("{IMPATIENT} active_messages streams stream_endpoints wakeup_causes"));
            }

            #[test]
            fn wakeup() {
                group("wakeup");
            }

            #[test]
            fn failures() {
                group(&format!("{IMPATIENT} failures flushes"));
            }

            #[test]
            fn listeners() {
                group(&format!("{IMPATIENT} links connections listeners listener_callbacks"));
            }
        }
    )*};
}

hcas! {
    connectx_rc: "mlx5_0:connectx mlx5_1:connectx", "rc_verbs", "rc", true;
    connectx_ud: "mlx5_0:connectx,roce", "ud_verbs", "ud", true;
    e810: "irdma0:e810", "ud_verbs", "ib", false;
    efa: "efa_0:efa", "srd", "ib", false;
}

#[test]
fn datagrams_survive_loss_and_reordering() {
    let topics = "sizes.every_size_from_zero truncation datatypes";
    check("mlx5_0:connectx,loss=3,reorder=3", "ud_verbs", "ud", topics);
    check("efa_0:efa,loss=1", "ud_verbs", "ud", topics);
}

#[test]
fn a_provider_without_the_wr_functions_does_as_well() {
    check(
        "mlx4_0:connectx,wr_api=0",
        "rc_verbs",
        "rc",
        "sizes.every_size_from_zero one_sided",
    );
}

/// With no QP to spare, each transfer goes as messages.
#[test]
fn so_does_an_hca_with_no_budget() {
    check(
        "mlx5_0:connectx",
        "ud_verbs",
        "ib",
        "UCX_NUM_PPN=1000000 truncation one_sided",
    );
}
