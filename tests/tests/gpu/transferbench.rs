//! The GPU executors of `ucx_transferbench`. The fake driver runs the kernels' own source, built
//! for the CPU by `tests/gpu/rtc`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ucx_tests::gpu::Rig;
use ucx_tests::{Finished, Run, c_compiler, repository, scratch};

const VENDORS: [&str; 2] = ["cuda", "rocm"];

/// Makes a library of a file of `tests/gpu/rtc`.
fn build_stand_in(source: &str, library: &Path, needs: &[PathBuf]) {
    let name = library.file_name().unwrap().to_str().unwrap();
    c_compiler()
        .args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"])
        .args([&format!("-Wl,-soname,{name}"), "-o"])
        .args([library, &repository().join("tests/gpu/rtc").join(source)])
        .arg("-Wl,--no-as-needed")
        .args(needs)
        .run_within(120)
        .success();
}

/// The same for a HIP library that has the rest of its calls from the fake one.
pub fn build_over_hip(source: &str, library: &Path) {
    Rig::get();
    build_stand_in(
        source,
        library,
        &[scratch("fake-gpu").join("libamdhip64.so.6")],
    );
}

static COMPILERS: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = scratch("fake-rtc");
    for name in ["libnvrtc.so", "libhiprtc.so"] {
        build_stand_in("rtc.c", &directory.join(name), &[]);
    }
    directory
});

/// The tool on the fake driver, with the compilers of a directory.
pub fn tool(vendor: &str, compilers: &Path, arguments: &str) -> Command {
    let mut command = Rig::get().tool("ucx_transferbench");
    let libraries = command
        .get_envs()
        .find(|(name, _)| *name == "LD_LIBRARY_PATH")
        .and_then(|(_, path)| path);
    let libraries = env::join_paths(env::split_paths(libraries.unwrap()).chain([compilers.into()]));
    command
        .args(
            "--hide-env --num-warmups 1 --num-iterations 2 --always-validate 1 --tb-nic-filter ^$"
                .split(' '),
        )
        .args(arguments.split_whitespace())
        .env("LD_LIBRARY_PATH", libraries.unwrap())
        .env("UCX_TLS", format!("self,posix,{vendor}"));
    command
}

fn run_with(variables: &[(&str, &str)], vendor: &str, arguments: &str) -> Finished {
    let directory = tempfile::tempdir().unwrap();
    tool(vendor, &COMPILERS, arguments)
        .current_dir(directory.path())
        .env("FAKE_RTC_PRELUDE", repository().join("tests/gpu/rtc/cpu.h"))
        .envs(variables.iter().copied())
        .run_within(300)
}

fn run(vendor: &str, arguments: &str) -> Finished {
    run_with(&[], vendor, arguments)
}

#[test]
fn the_smoke_test_passes() {
    // AMD's tensor mover is not implemented.
    for (vendor, passes) in [("cuda", 18), ("rocm", 17)] {
        let finished = run(
            vendor,
            "smoketest 100004 --validate-on-device --test-list 1-18",
        )
        .success();
        assert_eq!(
            finished.stdout.matches("PASS").count(),
            passes,
            "{finished}"
        );
    }
}

#[test]
fn the_smoke_test_takes_batched_dma_when_asked() {
    let table = run("cuda", "smoketest 4K --use-bdma --test-list dma")
        .success()
        .stdout;
    let passes = table.lines().filter(|it| it.contains("PASS"));
    assert_eq!(passes.filter(|it| it.contains("BMA")).count(), 7, "{table}");
}

#[test]
fn kernels_cope_with_any_shape_and_alignment() {
    let line = "cmdline -5 (G0F1C0 G0 U1M0 3 70004) (G1 G0 N 2 4K) (N G1 P1 2 8) (G0 T0 G1 2 30012) (H0 D1 G0 1 4K)";
    for options in [
        "--byte-offset 4 --block-bytes 12 --gfx-block-order 1 --tdm-lds-bytes 272 --num-subiterations 2",
        "--byte-offset 12 --gfx-single-team --gfx-word-size 2 --gfx-unroll 3 --gfx-temporal 3 --gfx-block-size 32",
        "--gfx-word-size 1 --gfx-block-order 2 --use-single-stream=0 --use-hip-events=0",
    ] {
        let finished = run("cuda", &format!("{line} {options}")).success();
        assert_eq!(
            finished.stdout.matches("Transfer ").count(),
            5,
            "{finished}"
        );
    }
    run("rocm", &line.replace("T0", "B0")).success();
}

#[test]
fn damage_on_a_device_is_found_there_and_on_the_host() {
    for (vendor, place) in VENDORS.into_iter().zip([1, 0]) {
        let finished = run(
            vendor,
            &format!(
                "cmdline 2M 1 1 G0 D0 G1 --tb-corrupt-offset 1500002 --validate-on-device={place}"
            ),
        );
        finished.assert_refused("byte offset 1500002 of destination 0");
    }
}

#[test]
fn the_presets_run() {
    for (preset, title) in [
        ("p2p", "Each way, with both at once"),
        ("a2a", "STotal"),
        ("rings --use-tdm-exec", "Rings"),
        ("one2all", "GPU 00 to its peers"),
        ("schmoo --sweep-max 2", "Remote write"),
        (
            "a2asweep --blocksizes 64 --unrolls 2 --num-sub-execs 1,2",
            "block 64 unroll 2",
        ),
        (
            "gfxsweep --blocksizes 64 --unrolls 1 --num-sub-execs 2",
            "block 64 unroll 1",
        ),
        (
            "tdmsweep --blocksizes 64 --lds-bytes 512,0 --num-sub-execs 2",
            "staging 512",
        ),
        ("bmasweep", "BMA:8"),
        ("poda2a", "STotal"),
        ("podp2p --parallel-lvl 1", "Each way, with both at once"),
        (
            "hbm --blocksizes 512 --unrolls 2 --elem-bytes 8 --temporal-mask 2 --gpu-indices 1",
            "GB/s, with block 512 unroll 2 word 2 temporal 1",
        ),
        (
            "healthcheck --limit-udir 0 --limit-bdir 0 --limit-a2a 0",
            "PASS: all 8 ",
        ),
    ] {
        let finished = run("cuda", &format!("{preset} 16K")).success();
        finished.assert_printed(title);
    }
    let search = run("rocm", "cmdline 16K 1 0 G0 G0 G1").success();
    assert!(
        search.stdout.starts_with("Test 4:"),
        "one test for each unit comes first\n{search}"
    );
}

#[test]
fn empty_launches_are_timed_on_each_gpu() {
    for (vendor, by_events) in VENDORS.into_iter().zip([1, 0]) {
        let arguments =
            format!("empty --batchsizes 0,4 --output-to-csv --use-hip-events {by_events}");
        let finished = run(vendor, &arguments).success();
        finished.assert_printed("(µs)\nLaunches,GPU 00,GPU 01\n");
        let row = finished
            .stdout
            .lines()
            .find_map(|it| it.strip_prefix("block 256 grid 3 batch 4,"));
        let times = Vec::from_iter(row.unwrap().split(',').map(|it| it.parse::<f64>().unwrap()));
        assert!(
            matches!(times[..], [one, other] if one > 0.0 && other > 0.0),
            "{finished}"
        );
    }
}

#[test]
fn hip_is_told_to_copy_by_dma_where_it_can_be() {
    let directory = scratch("later-hip");
    build_over_hip("hip_dma.c", &directory.join("libamdhip64.so.7"));
    let line = "cmdline -2 (G0->D0->G0C0 1 400) (C0->D0->F1 1 800)";
    let finished = tool("rocm", &directory, line).run_within(300).success();
    assert_eq!(finished.stderr, "by DMA: 400\n".repeat(3), "{finished}");
    // The fake itself does not know that way.
    run("rocm", line).success();
}

#[test]
fn a_compiler_that_is_newer_than_the_driver_is_not_used() {
    let finished = run_with(
        &[("FAKE_CUDA_VERSION", "10")],
        "cuda",
        "cmdline 4K 1 1 G0 G0 G0",
    );
    finished.assert_refused("NVRTC, of CUDA 10 like the driver");
}
