//! What the modules say of each driver, and of none.

use std::fs;
use std::path::Path;
use std::process::Command;

use ucx_tests::gpu::Rig;
use ucx_tests::{Run, directory_or_skip, prefix, scratch, skip};

/// The line of `ucx_info -d` about a module. Nothing else may have been printed but its report.
fn state_of(module: &str, mut info: Command) -> String {
    let finished = info.arg("-d").run_within(120).success();
    let is_report = finished.stdout.lines().all(|line| line.starts_with('#'));
    assert!(finished.stderr.is_empty() && is_report, "{finished}");
    let start = format!("# Module {module} is ");
    let mut lines = finished.stdout.lines();
    let state = lines.find_map(|line| line.strip_prefix(&start));
    state.unwrap_or_else(|| panic!("{finished}")).to_owned()
}

fn info_with(drivers: &Path) -> Command {
    Rig::get().command_with(drivers, prefix().join("bin/ucx_info"))
}

fn has_a_gpu() -> bool {
    let has_one = ["/dev/nvidiactl", "/dev/kfd"].map(|file| Path::new(file).exists());
    has_one.contains(&true)
}

#[test]
fn without_a_driver_both_modules_say_why_they_are_off() {
    if has_a_gpu() {
        return skip("this machine has a GPU");
    }
    for (module, file) in [("cuda", "libcuda.so.1"), ("rocm", "libamdhip64.so")] {
        let state = state_of(module, info_with(&scratch("no-driver")));
        if state.starts_with("off: no device") {
            skip(&format!("this machine has {file}"));
            continue;
        }
        assert!(
            state.starts_with("off: cannot find ") && state.contains(file),
            "{state}"
        );
    }
}

#[test]
fn a_driver_turns_its_module_on_only_if_it_has_a_device() {
    for (module, error) in [
        ("cuda", "CUDA_ERROR_NO_DEVICE"),
        ("rocm", "hipErrorNoDevice"),
    ] {
        let mut info = Rig::get().tool("ucx_info");
        info.env("FAKE_GPU_COUNT", "0");
        let state = state_of(module, info);
        assert!(
            state.starts_with("off: no device") && state.contains(error),
            "{state}"
        );
        let state = state_of(module, Rig::get().tool("ucx_info"));
        assert!(state.starts_with("on: "), "{state}");
    }
}

#[test]
fn another_libcuda_on_the_path_is_left_alone() {
    let (directory, fakes) = (scratch("two-drivers"), Rig::get().drivers());
    fs::copy(fakes.join("libcuda.so.1"), directory.join("libcuda.so.1")).unwrap();
    // Like the toolkit's stub, it is not the file that programs run with.
    fs::copy(fakes.join("libamdhip64.so.6"), directory.join("libcuda.so")).unwrap();
    let state = state_of("cuda", info_with(&directory));
    assert!(state.starts_with("on: "), "{state}");
}

/// A job on the host's memory that asks for `module`.
fn job_with(drivers: &Path, module: &str) -> Command {
    let mut job = Rig::get().command_with(drivers, prefix().join("bin/ucx_perftest"));
    job.args(["-l", "-t", "tag_bw", "-n", "10"]);
    job.env("UCX_TLS", format!("self,{module}"));
    job
}

/// The same in a program that is linked to `driver`.
fn job_beside(driver: &Path, module: &str) -> Command {
    let mut job = job_with(driver.parent().expect("a file"), module);
    job.env("LD_PRELOAD", driver);
    job
}

/// The program may yet set the variable that chooses its devices.
#[test]
fn a_driver_is_not_initialised_before_the_program_does_that() {
    for (module, file) in [("cuda", "libcuda.so.1"), ("rocm", "libamdhip64.so.6")] {
        let mut job = job_beside(&Rig::get().drivers().join(file), module);
        let finished = job.env("FAKE_GPU_UNUSED", "1").run_within(120).success();
        assert!(finished.stderr.is_empty(), "{finished}");
    }
}

#[test]
fn nor_is_the_real_hip() {
    for version in [5, 6] {
        let Some(directory) = directory_or_skip(&format!("UCXRS_TEST_HIP{version}")) else {
            continue;
        };
        let mut job = job_beside(&directory.join(format!("libamdhip64.so.{version}")), "rocm");
        job.env("AMD_LOG_LEVEL", "4");
        let finished = job.run_within(120).success();
        assert!(finished.stderr.is_empty(), "{finished}");
        // Once it is initialised it does say so.
        let finished = job.args(["-m", "rocm"]).run_within(120);
        finished.assert_logged("Initializing HSA");
    }
}

/// `variable` names the directory of one of the vendor's own libraries.
fn reports_no_device(module: &str, variable: &str, error: &str) {
    let Some(directory) = directory_or_skip(variable) else {
        return;
    };
    if has_a_gpu() {
        return skip("this machine has a GPU");
    }
    let state = state_of(module, info_with(&directory));
    assert!(
        state.starts_with("off: no device") && state.contains(error),
        "{state}"
    );

    // A job that asks for the module is told once, and goes on without it.
    let finished = job_with(&directory, module).run_within(120).success();
    let complaints: Vec<_> = finished.stderr.lines().collect();
    assert!(
        matches!(complaints[..], [only] if only.contains(error)),
        "{finished}"
    );
}

#[test]
fn the_stub_of_cuda_reports_no_device() {
    reports_no_device("cuda", "UCXRS_TEST_CUDA_STUB", "CUDA_ERROR_STUB_LIBRARY");
}

#[test]
fn hip_5_reports_no_device() {
    reports_no_device("rocm", "UCXRS_TEST_HIP5", "hipErrorNoDevice");
}

#[test]
fn hip_6_reports_no_device() {
    reports_no_device("rocm", "UCXRS_TEST_HIP6", "hipErrorNoDevice");
}
