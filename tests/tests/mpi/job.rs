//! Starting an MPI job as a user of the modulefile does.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use tempfile::TempDir;
use ucx_tests::{Finished, Namespace, Run, emulated, has_program, prefix, repository, skip};

/// The programs of one MPI library.
pub struct Mpi {
    /// What mpi4py calls its binary interface.
    pub name: &'static str,
    /// The variable that names its conda environment. Without one, it is the distribution's.
    environment: Option<&'static str>,
    launcher: &'static str,
    options: &'static [&'static str],
    pub compiler: &'static str,
    pub netpipe: &'static str,
}

/// Unless told to, Open MPI uses UCX only where there is an HCA.
const OPEN_MPI_ON_UCX: &str = "--allow-run-as-root --oversubscribe --bind-to none \
    --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any";

pub const OPEN_MPI: Mpi = Mpi {
    name: "openmpi",
    environment: None,
    launcher: "mpirun.openmpi",
    options: &[OPEN_MPI_ON_UCX, "--mca osc ucx"],
    compiler: "mpicc.openmpi",
    netpipe: "NPopenmpi",
};

/// Open MPI's OpenSHMEM. With its memory hooks, 4.1 crashes on exit whatever the UCX.
pub const OPEN_SHMEM: Mpi = Mpi {
    launcher: "oshrun",
    options: &[
        OPEN_MPI_ON_UCX,
        "--mca spml ucx --mca atomic ucx --mca sshmem ucx --mca memory ^patcher",
    ],
    compiler: "oshcc",
    ..OPEN_MPI
};

pub const MPICH: Mpi = Mpi {
    name: "mpich",
    environment: None,
    launcher: "mpiexec.mpich",
    options: &[],
    compiler: "mpicc.mpich",
    netpipe: "NPmpich2",
};

pub const OPEN_MPI_5: Mpi = Mpi {
    environment: Some("UCXRS_TEST_OPENMPI5"),
    launcher: "mpirun",
    compiler: "mpicc",
    ..OPEN_MPI
};

pub const OPEN_SHMEM_5: Mpi = Mpi {
    launcher: "oshrun",
    options: &[OPEN_MPI_ON_UCX, "--mca spml ucx --mca atomic ucx"],
    compiler: "oshcc",
    ..OPEN_MPI_5
};

/// It keeps one of the peers' rkeys for all that compare equal.
pub const OPEN_SHMEM_5_SHARING_KEYS: Mpi = Mpi {
    options: &[
        OPEN_MPI_ON_UCX,
        "--mca spml ucx --mca atomic ucx --mca spml_ucx_symmetric_rkey_max_count 16",
    ],
    ..OPEN_SHMEM_5
};

/// It has libfabric too, and shared memory of its own.
pub const MPICH_5: Mpi = Mpi {
    environment: Some("UCXRS_TEST_MPICH5"),
    launcher: "mpiexec",
    options: &["-genv MPIR_CVAR_CH4_NETMOD ucx -genv MPIR_CVAR_NOLOCAL 1"],
    compiler: "mpicc",
    ..MPICH
};

/// The script that gives bash the `module` command: Environment Modules', or else Lmod's.
const MODULE_SCRIPTS: [&str; 3] = [
    "/usr/share/modules/init/bash",
    "/usr/share/Modules/init/bash",
    "/usr/share/lmod/lmod/init/bash",
];

/// Ranks spin while they wait, so two jobs at once would be slower than one after another.
static TURN: Mutex<()> = Mutex::new(());

pub struct Job<'a> {
    mpi: &'a Mpi,
    transport: &'a str,
    /// The prefix of the MPI's conda environment.
    conda: Option<PathBuf>,
    module_script: &'static str,
    namespace: Namespace,
    directory: TempDir,
    /// The time limit.
    pub seconds: u64,
    /// What the shell has before it loads the module.
    pub variables: Vec<(&'static str, OsString)>,
}

impl<'a> Job<'a> {
    /// Prepares a job that needs `program`, or records why it cannot run here.
    pub fn new(mpi: &'a Mpi, transport: &'a str, program: &str) -> Option<Self> {
        let prepare = || {
            if emulated() {
                return Err("the installed MPI libraries are not for the emulated target".into());
            }
            let locate = |name| {
                let unset = || format!("{name} is not set; `cargo xtask test --suite mpi` sets it");
                env::var_os(name).map(PathBuf::from).ok_or_else(unset)
            };
            let conda = mpi.environment.map(locate).transpose()?;
            if let Some(missing) = [mpi.launcher, program]
                .into_iter()
                .find(|p| conda.is_none() && !has_program(p))
            {
                return Err(format!("{missing} is not installed"));
            }
            let module_script = MODULE_SCRIPTS
                .into_iter()
                .find(|path| Path::new(path).exists());
            Ok(Self {
                mpi,
                transport,
                conda,
                module_script: module_script.ok_or("Environment Modules is not installed")?,
                namespace: Namespace::new()?,
                directory: tempfile::tempdir().unwrap(),
                seconds: 240,
                variables: Vec::new(),
            })
        };
        prepare().inspect_err(|reason: &String| skip(reason)).ok()
    }

    /// The temporary directory in which the job runs.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    fn program(&self, name: &str) -> PathBuf {
        match &self.conda {
            Some(prefix) => prefix.join("bin").join(name),
            None => name.into(),
        }
    }

    /// Builds `NAME.c` from this directory. It knows nothing of ucx-rs.
    pub fn compile(&self, name: &str) -> PathBuf {
        let executable = self.directory.path().join(name);
        let mut compiler = Command::new(self.program(self.mpi.compiler));
        if let Some(prefix) = &self.conda {
            // OpenSHMEM 5.0's lock on static data needs the same address in every process, on
            // upstream's UCX too.
            compiler.arg("-no-pie");
            compiler.envs([("OMPI_CC", "cc"), ("OSHMEM_CC", "cc"), ("MPICH_CC", "cc")]);
            compiler
                .args(["-Xlinker", "-rpath", "-Xlinker"])
                .arg(prefix.join("lib"));
        }
        compiler
            .args(["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-o"])
            .arg(&executable)
            .arg(repository().join(format!("tests/tests/mpi/{name}.c")))
            .run_within(120)
            .success();
        executable
    }

    /// Runs `program` to a successful end. Only the modulefile leads it to ucx-rs, unless its MPI
    /// is conda's, whose RPATH needs `LD_PRELOAD`.
    pub fn run(&self, ranks: usize, program: impl AsRef<OsStr>, arguments: &[&str]) -> Finished {
        let script = r#"source "$0" && module use "$1" && module load ucx-rs && exec "${@:2}""#;
        let mut command = self.namespace.command("bash");
        command
            .args(["-c", script, self.module_script])
            .arg(prefix().join("share/modulefiles"))
            .arg(self.program(self.mpi.launcher))
            .args(self.mpi.options.iter().flat_map(|o| o.split_whitespace()))
            .args(["-n", &ranks.to_string()])
            .arg(program)
            .args(arguments)
            .current_dir(self.directory.path())
            .env("TMPDIR", self.directory.path())
            .env("UCX_LOG_LEVEL", "info")
            .env(
                "UCX_TLS",
                if self.transport == "tcp" {
                    "tcp,self"
                } else {
                    "sm,self"
                },
            );
        for inherited in [
            "LD_LIBRARY_PATH",
            "MODULEPATH",
            "LOADEDMODULES",
            "_LMFILES_",
        ] {
            command.env_remove(inherited);
        }
        if self.conda.is_some() {
            let libraries = ["ucp", "uct", "ucs", "ucm"]
                .map(|name| prefix().join(format!("lib/lib{name}.so.0")));
            command.env("LD_PRELOAD", env::join_paths(libraries).unwrap());
        }
        command.envs(self.variables.iter().cloned());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let finished = command.run_within(self.seconds).success();
        let log = &finished.stderr;
        assert!(!log.contains("memory hooks"), "no job needs them\n{log}");
        finished
    }

    /// Runs `ucx-rs-run --check` on a job with one rank here and one behind a stand-in for ssh.
    /// Nothing else says which library to use.
    pub fn check_on_two_hosts(&self, program: &str) -> Option<Finished> {
        let has_space = |path: &Path| path.to_string_lossy().contains(' ');
        if has_space(prefix()) || has_space(repository()) {
            skip("the launchers split paths at spaces");
            return None;
        }
        // Open MPI 5 reaches its daemons by no loopback device.
        for change in [
            "link add name v0 type veth peer name v1",
            "address add 10.0.0.1/24 dev v0",
            "link set v0 up",
            "link set v1 up",
        ] {
            self.namespace.ip(change).success();
        }
        let ssh = repository().join("tests/tests/mpi/ssh.sh");
        let launching = match self.mpi.name {
            "openmpi" => "--allow-run-as-root --bind-to none --host",
            _ => "-launcher ssh -iface v0 -hosts",
        };
        let mut command = self.namespace.command(prefix().join("bin/ucx-rs-run"));
        command
            .arg("--check")
            .arg(self.program(self.mpi.launcher))
            .args(launching.split(' '))
            .args(["localhost,other", "-n", "2", program])
            .envs(
                [
                    "OMPI_MCA_plm_rsh_agent",
                    "PRTE_MCA_plm_ssh_agent",
                    "HYDRA_LAUNCHER_EXEC",
                ]
                .map(|name| (name, &ssh)),
            )
            .env_remove("LD_LIBRARY_PATH")
            .env("TMPDIR", self.directory.path())
            .env("UCX_LOG_LEVEL", "info")
            .current_dir(self.directory.path());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Some(command.run_within(self.seconds).success())
    }
}
