//! What the `gpu` suite needs: the modules, and in its full form the vendors' own libraries.

use std::path::PathBuf;

use anyhow::Result;

use super::Options;
use super::harness::Variables;
use super::suites::optional;
use crate::host::provision::{self, conda};
use crate::host::toolchain::Toolchain;
use crate::package::install;

/// Returns the variables that say where they are.
pub fn provide(toolchain: &Toolchain, options: &Options) -> Result<Variables> {
    let mut variables = modules(toolchain, &options.profile)?;
    if options.short {
        return Ok(variables);
    }
    let workspace = toolchain.workspace;
    let from_conda = |name, spec, dir: &str| {
        conda::environment(workspace, name, &[spec]).map(|prefix| prefix.join(dir))
    };
    let stubs = format!("targets/{}-linux/lib/stubs", toolchain.arch.name);
    let libraries = [
        (
            "UCXRS_TEST_CUDA_STUB",
            from_conda("cuda-stub", "cuda-driver-dev_linux-64=12", &stubs),
        ),
        ("UCXRS_TEST_HIP5", hip_5(toolchain)),
        (
            "UCXRS_TEST_HIP6",
            from_conda("hip-6", "hip-runtime-amd=6", "lib"),
        ),
    ];
    for (name, dir) in libraries {
        variables.extend(optional(dir)?.map(|dir| (name, dir.into())));
    }
    Ok(variables)
}

/// Builds the modules, and returns the variable that says where they are.
pub fn modules(toolchain: &Toolchain, profile: &str) -> Result<Variables> {
    let modules = install::scratch_gpu_modules(toolchain, profile)?;
    Ok(vec![("UCXRS_TEST_GPU_MODULES", modules.into())])
}

/// Debian 12's. Installed, it would be found by the tests that want no driver.
fn hip_5(toolchain: &Toolchain) -> Result<PathBuf> {
    let dir = provision::unpacked(toolchain.workspace, "libamdhip64-5")?;
    Ok(dir.join(format!("usr/lib/{}-linux-gnu", toolchain.arch.name)))
}
