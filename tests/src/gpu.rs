//! The GPU modules, over the fake driver of `tests/gpu/fake`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::{CProgram, Library, Run, c_compiler, prefix, repository, scratch, xtask};

/// The modules, and fakes of both vendors' drivers.
#[derive(Debug)]
pub struct Rig {
    modules: PathBuf,
    drivers: PathBuf,
}

impl Rig {
    /// Builds them on first use.
    pub fn get() -> &'static Self {
        static RIG: LazyLock<Rig> = LazyLock::new(|| {
            let drivers = scratch("fake-gpu");
            build_fake("cuda", "hip", &drivers.join("libcuda.so.1"));
            build_fake("hip", "cuda", &drivers.join("libamdhip64.so.6"));
            let modules = env::var_os("UCXRS_TEST_GPU_MODULES");
            let modules = modules.map_or_else(install_modules, PathBuf::from);
            Rig { modules, drivers }
        });
        &RIG
    }

    /// A command for `program` that finds the library, the modules and the fake drivers.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        self.command_with(&self.drivers, program)
    }

    /// The same with the drivers in `directory`.
    pub fn command_with(&self, directory: &Path, program: impl AsRef<Path>) -> Command {
        let library = Library::ours();
        let path = env::join_paths([&library.lib(), directory]).expect("no directory has a colon");
        let mut command = library.command(program);
        command.env("LD_LIBRARY_PATH", path);
        command.env("UCX_MODULE_DIR", &self.modules);
        command
    }

    /// Puts the modules and the fake drivers in `directory`.
    pub fn copy_to(&self, directory: &Path) {
        let modules = ["libuct_cuda.so.0", "libuct_rocm.so.0"].map(|name| (&self.modules, name));
        let drivers = ["libcuda.so.1", "libamdhip64.so.6"].map(|name| (&self.drivers, name));
        for (from, name) in modules.into_iter().chain(drivers) {
            fs::copy(from.join(name), directory.join(name)).expect("the directory is writable");
        }
    }

    /// The directory of the fake drivers.
    pub fn drivers(&self) -> &Path {
        &self.drivers
    }

    /// A [`command`](Self::command) for one of the installed tools.
    pub fn tool(&self, name: &str) -> Command {
        self.command(prefix().join("bin").join(name))
    }
}

/// The conformance harness with its buffers on GPUs, and the cases about devices.
pub fn conformance_program(name: &str) -> CProgram {
    CProgram::new(name)
        .source("tests/gpu/suite")
        .source("tests/conformance/harness")
        .arg("-O0")
        .arg("-include")
        .arg(repository().join("tests/gpu/suite/placement.h"))
}

/// Compiles every source whose name does not start with that of the `other` interface.
fn build_fake(interface: &str, other: &str, library: &Path) {
    let directory = fs::read_dir(repository().join("tests/gpu/fake")).expect("the sources exist");
    let sources = directory.flatten().filter(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name.ends_with(".c") && !name.starts_with(other)
    });
    // Another run of the tests may have the old file mapped.
    let fresh = library.with_file_name(format!("{interface}.{}", std::process::id()));
    let name = library.file_name().expect("a file").to_string_lossy();
    c_compiler()
        .args(["-std=gnu11", "-O1", "-g", "-Wall", "-Wextra", "-Werror"])
        .args([
            "-shared",
            "-fPIC",
            "-pthread",
            &format!("-Wl,-soname,{name}"),
        ])
        .args(sources.map(|entry| entry.path()))
        .arg("-o")
        .arg(&fresh)
        .run_within(300)
        .success();
    fs::rename(fresh, library).expect("the directory is writable");
}

fn install_modules() -> PathBuf {
    let add_on = scratch("gpu-modules");
    xtask(&["install", "--add-on", "--modules=cuda,rocm"])
        .args(["--profile=dev", "--prefix"])
        .arg(&add_on)
        .run_within(1800)
        .success();
    add_on.join("lib/ucx")
}
