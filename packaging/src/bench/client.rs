//! Building and running the programs of `tests/bench`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::child::{Child, Outcome};
use super::comparison::Sample;
use super::library::Library;
use super::workload::Transport;
use crate::host::files;
use crate::host::namespace::Network;
use crate::host::process::{Run, remove_settings};
use crate::host::provision::upstream::Upstream;
use crate::host::toolchain::Toolchain;

/// The programs give up much sooner by themselves.
pub const LAST_RESORT: Duration = Duration::from_secs(600);

/// What every measurement needs.
pub struct Bench<'a> {
    pub toolchain: &'a Toolchain<'a>,
    /// Programs are built against it, as those of our users were.
    pub upstream: Upstream,
    /// Ours is the first.
    pub libraries: Vec<Library>,
    pub network: Network,
}

impl Bench<'_> {
    /// Builds the program in `tests/bench/NAME`, which uses UCP.
    pub fn build(&self, name: &str) -> Result<PathBuf> {
        let dir = self.toolchain.workspace.root.join("tests/bench").join(name);
        let mut compiler = self.toolchain.cc();
        compiler.args(files::ending_in(&dir, ".c")?);
        let Upstream {
            prefix, lib_dir, ..
        } = &self.upstream;
        compiler.arg("-I").arg(prefix.join("include"));
        compiler.arg("-L").arg(lib_dir);
        compiler.args(["-Xlinker", "-rpath-link", "-Xlinker"]);
        compiler.arg(lib_dir);
        self.compile(compiler, "session.c", &["-lucp", "-lucs"], name)
    }

    /// Adds `source` and the code that all programs share, and links them as `name`.
    pub fn compile(
        &self,
        mut compiler: Command,
        source: &str,
        libraries: &[&str],
        name: &str,
    ) -> Result<PathBuf> {
        let sources = self.toolchain.workspace.root.join("tests/bench");
        let dir = self.toolchain.scratch("bench");
        files::create_dir(&dir)?;
        let executable = dir.join(name);
        compiler.args(["-std=gnu11", "-O3", "-g", "-Wall", "-Wextra"]);
        compiler.args([sources.join(source), sources.join("measure.c")]);
        compiler.args(libraries).args(["-ldl", "-o"]);
        compiler.arg(&executable).read()?;
        Ok(executable)
    }

    /// `env`, on a private network and with no setting but the transport.
    pub fn command(&self, transport: Transport) -> Command {
        let mut command = self.network.command("env");
        remove_settings(&mut command);
        command.env("UCX_TLS", format!("{},self", transport.name()));
        command.env("UCX_NET_DEVICES", "lo");
        command
    }

    /// Starts a program of `build`, and checks that it has loaded `library`.
    pub fn start(
        &self,
        program: &Path,
        arguments: &[&str],
        library: &Library,
        transport: Transport,
    ) -> Result<Outcome<Child>> {
        let mut command = self.command(transport);
        command.arg(library.assignment()).arg(program);
        let mut child = Child::start(command.args(arguments))?;
        let loaded = child.find(LAST_RESORT, |line| {
            line.strip_prefix("library ").map(str::to_owned)
        });
        Ok(match loaded {
            Ok(file) => library.ensure_owns(&file).map(|()| Ok(child))?,
            Err(failure) => Err(failure),
        })
    }
}

/// The numbers of a line such as `result tag:latency:8 115.2 55.0 56.1`.
pub fn result<const N: usize>(line: &str) -> Option<[f64; N]> {
    let words = line.strip_prefix("result ")?.split(' ').skip(1);
    let numbers: Option<Vec<f64>> = words.map(|word| word.parse().ok()).collect();
    numbers?.try_into().ok()
}

/// The UCP client on one library. It sleeps between figures, so that those of different libraries
/// are only milliseconds apart.
pub struct Client<'a> {
    bench: &'a Bench<'a>,
    program: &'a Path,
    library: &'a Library,
    transport: Transport,
    running: Option<Child>,
}

impl<'a> Client<'a> {
    /// A client that starts when it is needed, and again after a failure.
    pub fn new(
        bench: &'a Bench,
        program: &'a Path,
        library: &'a Library,
        transport: Transport,
    ) -> Self {
        Self {
            bench,
            program,
            library,
            transport,
            running: None,
        }
    }

    /// Measures one work, such as `tag:latency:8`.
    pub fn measure(&mut self, work: &str) -> Result<Outcome<Sample>> {
        let started = match self.running.take() {
            Some(child) => Ok(child),
            None => (self.bench).start(self.program, &["-"], self.library, self.transport)?,
        };
        Ok(started.and_then(|mut child| {
            child.tell(work);
            let [nanoseconds, before, after] = child.find(LAST_RESORT, result)?;
            self.running = Some(child);
            Ok(Sample {
                nanoseconds,
                cache_line: [before, after],
            })
        }))
    }
}
