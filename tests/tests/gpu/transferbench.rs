//! The GPU executors of `ucx_transferbench`. The fake driver runs the kernels' own source, built
//! for the processor by `tests/gpu/rtc`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use ucx_tests::gpu::Rig;
use ucx_tests::{Finished, Run, c_compiler, has_program, repository, scratch, skip};

const VENDORS: [&str; 2] = ["cuda", "rocm"];

static COMPILERS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = scratch("fake-rtc");
    c_compiler()
        .args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"])
        .args([
            folder.join("libnvrtc.so"),
            repository().join("tests/gpu/rtc/rtc.c"),
        ])
        .run_within(120)
        .success();
    fs::copy(folder.join("libnvrtc.so"), folder.join("libhiprtc.so")).unwrap();
    folder
});

fn run(vendor: &str, arguments: &str) -> Finished {
    let (mut command, folder) = (
        Rig::get().tool("ucx_transferbench"),
        tempfile::tempdir().unwrap(),
    );
    let libraries = command
        .get_envs()
        .find(|(name, _)| *name == "LD_LIBRARY_PATH")
        .and_then(|(_, path)| path);
    let libraries =
        env::join_paths(env::split_paths(libraries.unwrap()).chain([COMPILERS.clone()]));
    command
        .args(
            "--hide-env --num-warmups 1 --num-iterations 2 --always-validate 1 --tb-nic-filter ^$"
                .split(' '),
        )
        .args(arguments.split_whitespace())
        .current_dir(folder.path())
        .env("LD_LIBRARY_PATH", libraries.unwrap())
        .env(
            "FAKE_RTC_PRELUDE",
            repository().join("tests/gpu/rtc/processor.h"),
        )
        .env("UCX_TLS", format!("self,posix,{vendor}"))
        .run_within(300)
}

#[test]
fn the_smoke_test_passes() {
    // AMD's tensor mover is not implemented.
    for (vendor, passes) in [("cuda", 18), ("rocm", 17)] {
        let checks = Vec::from_iter((1..=18).map(|number| number.to_string())).join(",");
        let finished = run(
            vendor,
            &format!("smoketest 100004 --validate-on-device --test-list {checks}"),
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
        assert!(
            !finished.succeeded()
                && finished
                    .stderr
                    .contains("byte offset 1500002 of destination 0"),
            "{finished}"
        );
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
    ] {
        let finished = run("cuda", &format!("{preset} 16K")).success();
        assert!(finished.stdout.contains(title), "{finished}");
    }
    let search = run("rocm", "cmdline 16K 1 0 G0 G0 G1").success();
    assert!(
        search.stdout.starts_with("Test 4:"),
        "one test for each unit comes first\n{search}"
    );
}

#[test]
fn the_kernels_compile_for_both_vendors() {
    if !has_program("clang") {
        return skip("clang is not installed");
    }
    // Clang 14 knows no sm_90, but it passes inline assembly on unread.
    let nvidia = "-x cuda -nocudainc -nocudalib --cuda-gpu-arch=sm_80 -Wno-unknown-cuda-version -U__CUDA_ARCH__ -D__CUDA_ARCH__=900";
    let amd = "-x hip -nogpuinc -nogpulib --offload-arch=gfx90a";
    for (target, expected) in [
        (nvidia, ["entry transfer", "entry mover", "entry compare"]),
        (amd, ["transfer.kd", "load_dwordx4", "compare.kd"]),
    ] {
        let finished = Command::new("clang")
            .args(target.split(' '))
            .args("--cuda-device-only -O2 -Wall -Wextra -S -o - -DTHREADS=256 -DUNROLL=4 -DWORD=4 -DTEMPORAL=1".split(' '))
            .args(["global", "device", "shared"].map(|name| format!("-D__{name}__=__attribute__(({name}))")))
            .arg("-D__launch_bounds__(threads)=__attribute__((launch_bounds(threads)))")
            .arg(repository().join("ucx/transferbench/src/executors/gpu/kernels.cu"))
            .run_within(120)
            .success();
        assert!(
            expected.iter().all(|text| finished.stdout.contains(text)),
            "{finished}"
        );
    }
}
