//! The NIC executor and the NIC presets of `ucx_transferbench`, on the two devices of one cable.

use std::process::Command;

use ucx_tests::{Finished, prefix};

use crate::guest::{Guest, packets};

/// Runs a script in which `$bench` is the tool.
fn run(script: &str) -> Option<Finished> {
    let settings = "HIDE_ENV=1 NUM_WARMUPS=0 NUM_ITERATIONS=2 ALWAYS_VALIDATE=1 SHOW_DETAILS=1 TB_NIC_FILTER=rxe[01]";
    let mut command = Command::new("bash");
    command
        .args(["-ec", script])
        .envs(settings.split(' ').filter_map(|it| it.split_once('=')))
        .env("bench", prefix().join("bin/ucx_transferbench"));
    Some(Guest::get()?.run(&command, 300).success())
}

#[test]
fn two_ranks_write_and_read() {
    let script = r#"
        export TB_NUM_RANKS=2 TB_MASTER_ADDR=127.0.0.1
        TB_RANK=1 "$bench" &
        "$bench" cmdline 100004 2 3 R0C0 R0I0.1 R1C0 R1C0 R0I0.1 R0C0 --nic-chunk-bytes 1000 --byte-offset 4
        wait $!"#;
    let Some(finished) = run(script) else { return };
    for route in ["R1C0 over rxe0, RDMA write", "R0C0 over rxe0, RDMA read"] {
        assert!(finished.stdout.contains(route), "{finished}");
    }
    for device in ["rxe0", "rxe1"] {
        assert!(packets(&finished, device) >= 200, "{finished}");
    }
}

#[test]
fn the_presets_run() {
    let script = r#"for preset in nicrings nica2a nicp2p a2a_n; do "$bench" $preset 16K; done"#;
    let Some(finished) = run(script) else { return };
    assert_eq!(
        finished.stdout.matches("RDMA write").count(),
        2 + 2 + 4 + 1,
        "{finished}"
    );
}
