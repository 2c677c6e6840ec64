//! The kernels of `ucx_transferbench`, built by the vendors' own compilers. The tool calls those as
//! it would on a GPU host, and the fake driver looks for each kernel in the code that they make.

use std::process::Command;

use ucx_tests::{Run, can_run, directory_or_skip, repository, scratch};

use crate::transferbench::{build_over_hip, tool};

/// Runs that ask for each word size with each use of the cache, and for the greatest and the least
/// shape. Each comes with the number of its tests.
const SHAPES: [(&str, usize); 3] = [
    (
        "gfxsweep 4K --num-sub-execs 1 --blocksizes 256 --unrolls 2 --wordsizes 1,2,4 --temporal-modes 0,1,2,3",
        12,
    ),
    (
        "gfxsweep 4K --num-sub-execs 1 --blocksizes 1024 --unrolls 32",
        1,
    ),
    (
        "gfxsweep 4K --num-sub-execs 1 --blocksizes 32 --unrolls 1",
        1,
    ),
];

/// Each GPU would have the kernels compiled again.
const EMPTY: &str = "empty --num-gpu-devices 1";

/// No kernel runs, so no data is checked.
fn compiles(command: &mut Command, tests: usize) {
    let finished = command
        .args(["--always-validate", "-1", "--show-details"])
        .run_within(600)
        .success();
    assert_eq!(
        finished.stdout.matches("Aggregate").count(),
        tests,
        "{finished}"
    );
}

/// The kernel that checks data is found, and then sees nothing wrong, since it does nothing.
fn has_each_kernel(command: impl Fn(&str) -> Command, executors: &[&str]) {
    let transfers = Vec::from_iter(executors.iter().map(|it| format!("G0 {it} G0")));
    let line = format!("{} 1 {}", transfers.len(), transfers.join(" "));
    command(&format!("cmdline 4K {line} --validate-on-device"))
        .run_within(600)
        .success();
}

#[test]
fn nvrtc_compiles_every_variant() {
    let Some(directory) = directory_or_skip("UCXRS_TEST_NVRTC") else {
        return;
    };
    for (arguments, tests) in SHAPES {
        compiles(&mut tool("cuda", &directory, arguments), tests);
    }
    tool("cuda", &directory, EMPTY).run_within(600).success();
    for capability in [70, 80, 90, 100, 120] {
        let command = |arguments: &str| {
            let mut command = tool("cuda", &directory, arguments);
            command.env("FAKE_CUDA_CAPABILITY", capability.to_string());
            command
        };
        has_each_kernel(
            command,
            if capability < 90 {
                &["G0"]
            } else {
                &["G0", "T0"]
            },
        );
    }
    let too_old = tool("cuda", &directory, EMPTY)
        .env("FAKE_CUDA_CAPABILITY", "20")
        .run_within(600);
    too_old.assert_logged("invalid value for --gpu-architecture");
}

#[test]
fn hiprtc_compiles_every_variant() {
    let Some(directory) = directory_or_skip("UCXRS_TEST_HIPRTC") else {
        return;
    };
    // Loaded first, it stands in for the real one beside hipRTC.
    let stand_in = scratch("hip-target").join("libamdhip64.so");
    build_over_hip("target.c", &stand_in);
    let command = |target: &str, arguments: &str| {
        let mut command = tool("rocm", &directory, arguments);
        command
            .env("LD_PRELOAD", &stand_in)
            .env("FAKE_HIP_TARGET", target);
        command
    };
    for (arguments, tests) in SHAPES {
        compiles(&mut command("gfx942:sramecc+:xnack-", arguments), tests);
    }
    command("gfx942", EMPTY).run_within(600).success();
    for target in ["gfx906", "gfx90a", "gfx1100", "gfx1200"] {
        has_each_kernel(|arguments| command(target, arguments), &["G0"]);
    }
}

#[test]
fn clang_has_no_warning_for_either_vendor() {
    if !can_run("clang") {
        return;
    }
    // Clang 14 knows no sm_90, but it passes inline assembly on unread.
    let nvidia = "-x cuda -nocudainc -nocudalib --cuda-gpu-arch=sm_80 -Wno-unknown-cuda-version -U__CUDA_ARCH__ -D__CUDA_ARCH__=900 \
                  -D__cvta_global_to_generic=(void*)";
    let amd = "-x hip -nogpuinc -nogpulib --offload-arch=gfx90a";
    for (target, expected) in [
        (nvidia, ["entry transfer", "entry mover", "entry compare"]),
        (amd, ["transfer.kd", "load_dwordx4", "compare.kd"]),
    ] {
        let finished = Command::new("clang")
            .args(target.split_whitespace())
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
