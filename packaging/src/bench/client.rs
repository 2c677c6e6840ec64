//! Building and running the programs of `tests/bench`.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::workload::Workload;
use crate::files;
use crate::namespace::Network;
use crate::process::Run;
use crate::provision::system::{self, Package};
use crate::provision::upstream::Upstream;
use crate::toolchain::Toolchain;

const MPI_PACKAGES: [Package; 4] = [
    Package::by_family("openmpi-bin", "", "").providing("mpirun.openmpi"),
    Package::by_family("libopenmpi-dev", "", ""),
    Package::by_family("mpich", "", "").providing("mpiexec.mpich"),
    Package::by_family("libmpich-dev", "", ""),
];

/// Open MPI uses UCX on shared memory and TCP only when told to. The ranks bind themselves.
const OPEN_MPI_LAUNCHER: &str = "mpirun.openmpi -n 2 --allow-run-as-root --oversubscribe \
    --bind-to none --mca mpi_yield_when_idle 0 \
    --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any";
const MPICH_LAUNCHER: &str = "mpiexec.mpich -n 2 -genv MPIR_CVAR_NOLOCAL 1";

/// One implementation of UCX, known by the folder of its libraries.
pub struct Implementation {
    folder: PathBuf,
}

impl Implementation {
    /// The one whose `libucp.so.0` is in `folder`.
    pub fn in_folder(folder: &Path) -> Result<Self> {
        Ok(Self {
            folder: resolve(folder)?,
        })
    }
}

fn resolve(path: &Path) -> Result<PathBuf> {
    path.canonicalize()
        .with_context(|| format!("cannot find {}", path.display()))
}

/// A program that is built once, and runs on either implementation.
pub struct Client {
    name: &'static str,
    /// The command that starts its two ranks; empty if it starts them itself.
    launcher: &'static str,
    executable: PathBuf,
}

impl Client {
    /// The client of UCP. It is built against upstream, as the programs of our users were.
    pub fn ucp(toolchain: &Toolchain, upstream: &Upstream) -> Result<Self> {
        let mut compiler = compile(toolchain, toolchain.cc(), "tag.c");
        compiler.arg("-I").arg(upstream.prefix.join("include"));
        compiler.arg("-L").arg(&upstream.lib_dir);
        compiler.args(["-Xlinker", "-rpath-link", "-Xlinker"]);
        compiler.arg(&upstream.lib_dir).args(["-lucp", "-lucs"]);
        Self::link(toolchain, compiler, "UCP", "")
    }

    /// The MPI client, built for each of the distribution's MPI libraries.
    pub fn both_mpis(toolchain: &Toolchain) -> Result<Vec<Self>> {
        system::ensure_installed(toolchain.workspace, "measure through MPI", &MPI_PACKAGES)?;
        let build = |(name, compiler, launcher)| {
            let compiler = compile(toolchain, Command::new(compiler), "mpi/pingpong.c");
            Self::link(toolchain, compiler, name, launcher)
        };
        let mpis = [
            ("Open MPI", "mpicc.openmpi", OPEN_MPI_LAUNCHER),
            ("MPICH", "mpicc.mpich", MPICH_LAUNCHER),
        ];
        mpis.into_iter().map(build).collect()
    }

    fn link(
        toolchain: &Toolchain,
        mut compiler: Command,
        name: &'static str,
        launcher: &'static str,
    ) -> Result<Self> {
        let folder = toolchain.scratch("bench");
        files::create_dir(&folder)?;
        let executable = folder.join(name.replace(' ', "").to_lowercase());
        compiler.args(["-ldl", "-o"]).arg(&executable).read()?;
        Ok(Self {
            name,
            launcher,
            executable,
        })
    }

    /// The API that it uses.
    pub fn name(&self) -> &str {
        self.name
    }

    /// Whether it reaches UCX through an MPI library.
    pub fn is_mpi(&self) -> bool {
        !self.launcher.is_empty()
    }

    /// Runs it once, and returns the nanoseconds that a message took.
    pub fn measure(
        &self,
        network: &Network,
        implementation: &Implementation,
        workload: &Workload,
    ) -> Result<f64> {
        // Only the ranks get the library's folder, which may hold other libraries too.
        let mut library_path = OsString::from("LD_LIBRARY_PATH=");
        library_path.push(&implementation.folder);
        let mut command = network.command("env");
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"UCX_") {
                command.env_remove(name);
            }
        }
        let output = command
            .env("UCX_TLS", format!("{},self", workload.transport.name()))
            .env("UCX_NET_DEVICES", "lo")
            .args(self.launcher.split_whitespace())
            .arg("env")
            .arg(library_path)
            .arg(&self.executable)
            .args(workload.arguments())
            .output()
            .context("cannot start the benchmark")?;
        let report = String::from_utf8_lossy(&output.stdout);
        // An MPI job that has finished may still fail to shut down.
        ensure!(
            output.status.success() || report.lines().any(|line| line == "finished"),
            "the benchmark failed ({}):\n{}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );

        let loaded = resolve(Path::new(field(&report, "library")?))?;
        ensure!(
            loaded.parent() == Some(&implementation.folder),
            "the benchmark loaded {}, and not the library in {}; is LD_PRELOAD set?",
            loaded.display(),
            implementation.folder.display()
        );
        Ok(field(&report, "nanoseconds")?.parse()?)
    }
}

fn compile(toolchain: &Toolchain, mut compiler: Command, source: &str) -> Command {
    let folder = toolchain.workspace.root.join("tests/bench");
    compiler.args(["-std=gnu11", "-O3", "-g", "-Wall", "-Wextra"]);
    compiler.args([folder.join(source), folder.join("measure.c")]);
    compiler
}

fn field<'a>(report: &'a str, name: &str) -> Result<&'a str> {
    report
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
        .with_context(|| format!("the benchmark reported no {name}:\n{report}"))
}
