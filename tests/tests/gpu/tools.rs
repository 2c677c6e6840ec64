//! `ucx_perftest` and `ucx_info` with the fake GPUs.

use std::process::Command;

use ucx_tests::gpu::Rig;
use ucx_tests::{Finished, Namespace, Run, Traffic};

fn run_in_private(command: &mut Command) -> Finished {
    match Namespace::new() {
        Ok(namespace) => namespace.enter(command).run_within(300),
        Err(_) => command.env("UCX_NET_DEVICES", "lo").run_within(300),
    }
}

fn perftest(arguments: &str) -> Command {
    let mut command = Rig::get().tool("ucx_perftest");
    command.args(["--local", "-n", "6", "-O", "2"]);
    command
        .args(arguments.split(' '))
        .env("UCX_LOG_LEVEL", "info");
    command
}

#[test]
fn perftest_passes_checked_data_through_each_memory_type() {
    for (way, arguments) in [
        ("cuda_ipc", "-m cuda -t tag_bw -s 1M --validate"),
        ("cuda_ipc", "-m cuda -t ucp_get -s 64K -z"),
        ("cuda_copy", "-m cuda -t ucp_put_lat -s 100"),
        ("cuda_copy", "-m cuda -t ucp_cswap --validate"),
        ("cuda_copy", "-m host,cuda -t stream_bw -s 100K"),
        (
            "cuda_copy",
            "-m cuda-managed -t tag_lat -D iov -s 8,70K -i 80K",
        ),
        ("rocm_ipc", "-m rocm -t ucp_put_bw -s 1M --validate"),
        (
            "rocm_copy",
            "-m rocm,rocm-managed -t ucp_am_bw -s 5K -y -T 2",
        ),
    ] {
        let finished = run_in_private(&mut perftest(arguments)).success();
        assert!(
            Traffic::over(way, &finished.stderr).workers > 0,
            "{finished}"
        );
    }
}

#[test]
fn perftest_says_why_it_cannot_use_a_memory_type() {
    for (name, value, reason) in [
        ("FAKE_GPU_COUNT", "0", "the cuda module is off: no device"),
        ("UCX_TLS", "sm", "UCX_TLS leaves out cuda"),
    ] {
        let finished = run_in_private(perftest("-m cuda -t tag_bw").env(name, value));
        finished.fails_with(1, reason);
    }
}

#[test]
fn perftest_gives_each_side_its_own_gpu() {
    for (count, arguments, expected) in [
        ("2", "-m cuda", [0, 1]),
        ("1", "-m cuda", [0, 0]),
        ("2", "-m cuda -a cuda:1", [1, 1]),
        ("3", "-m rocm -a rocm:2,rocm", [0, 2]),
    ] {
        let mut command = perftest(&format!("-t tag_bw {arguments}"));
        command
            .env("FAKE_GPU_COUNT", count)
            .env("FAKE_GPU_TELLS", "1");
        let log = run_in_private(&mut command).success().stderr;
        let told = log
            .lines()
            .filter_map(|it| it.strip_prefix("fake GPU: first allocation on "));
        let mut used = Vec::from_iter(told.map(|it| it.parse::<u32>().unwrap()));
        used.sort_unstable();
        assert_eq!(used, expected, "{arguments}: {log}");
    }
    let mut absent = perftest("-t tag_bw -m cuda -a cuda:0,cuda:7 --sweep 8:8");
    run_in_private(&mut absent)
        .fails_with(1, "skipping 8: on the server, -a: this host has no GPU 7");
}

#[test]
fn info_lists_the_gpus() {
    let finished = run_in_private(Rig::get().tool("ucx_info").arg("-d")).success();
    for expected in [
        "Transport: cuda_copy",
        "Transport: rocm_ipc",
        "Fake CUDA GPU at 0000:f1:00.0, with 16384 MiB",
        "Fake HIP GPU at 0000:f0:00.0",
    ] {
        finished.assert_printed(expected);
    }
}

#[test]
fn the_doctor_tries_each_gpu() {
    let verdicts = |count: &str, transports: &str| {
        let mut doctor = Rig::get().tool("ucx_info");
        doctor.arg("--doctor").env("FAKE_GPU_COUNT", count);
        let report = run_in_private(doctor.env("UCX_TLS", transports))
            .success()
            .stdout;
        let is_about_gpus = |line: &&str| line.starts_with("cuda") || line.starts_with("rocm");
        let start = |line: &str| Vec::from_iter(line.split_whitespace().take(2)).join(" ");
        Vec::from_iter(report.lines().filter(is_about_gpus).map(start))
    };
    let working = [
        "cuda/0 works",
        "cuda/1 works",
        "rocm/0 unused",
        "rocm/1 unused",
    ];
    assert_eq!(verdicts("2", "^rocm"), working);
    // A vendor's library alone is no sign of a GPU. Only one that was asked for is missed.
    assert_eq!(verdicts("0", "all"), ["cuda unused", "rocm unused"]);
    assert_eq!(verdicts("0", "sm,cuda"), ["cuda fails", "rocm unused"]);
}
