//! The vendors' compilers, with which the `gpu` suite builds the kernels of `ucx_transferbench`.

use super::harness::Variables;
use crate::host::process::step;
use crate::host::provision::conda;
use crate::host::workspace::Workspace;

/// NVRTC 13 has dropped the GPUs before compute capability 7.5.
const COMPILERS: [(&str, &str, &str); 2] = [
    ("UCXRS_TEST_NVRTC", "nvrtc-12", "cuda-nvrtc=12"),
    ("UCXRS_TEST_HIPRTC", "hip-6", "hip-runtime-amd=6"),
];

/// Returns the variables that name their directories. The test of one that cannot be had is
/// skipped.
pub fn provide(workspace: &Workspace) -> Variables {
    let found = COMPILERS.into_iter().filter_map(|(variable, name, spec)| {
        let made = conda::environment(workspace, name, &[spec]);
        let noted = made.inspect_err(|reason| step("Note", format!("{reason:#}")));
        Some((variable, noted.ok()?.join("lib").into()))
    });
    found.collect()
}
