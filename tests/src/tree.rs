//! Where the sources, the installed library and the tests' own files are.

use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use crate::{Run, emulated, target_command};

/// The top of the source tree.
pub fn repository() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.parent().expect("tests/ is inside the repository")
}

/// A directory for build products, inside Cargo's target directory. It is kept between runs.
pub fn scratch(name: &str) -> PathBuf {
    let test = env::current_exe().expect("the test knows its own path");
    let profile = test.ancestors().nth(2).expect("tests run from deps/");
    let directory = profile.join("ucx-tests").join(name);
    fs::create_dir_all(&directory)
        .unwrap_or_else(|error| panic!("cannot make {directory:?}: {error}"));
    directory
}

/// Every file in `directory` and below it.
pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).expect("the directory is readable");
    let paths = entries.map(|entry| entry.expect("the directory is readable").path());
    let expand = |path: PathBuf| match path.is_dir() {
        true => files_under(&path),
        false => vec![path],
    };
    paths.flat_map(expand).collect()
}

/// The installed tree of ucx-rs: `UCXRS_TEST_PREFIX`, or else one that is installed on first use.
pub fn prefix() -> &'static Path {
    static PREFIX: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    match PREFIX.get_or_init(|| directory_in("UCXRS_TEST_PREFIX").map_or_else(install, Ok)) {
        Ok(prefix) => prefix,
        Err(report) => panic!("{report}"),
    }
}

/// `cargo xtask`, run in the repository.
pub fn xtask(arguments: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command
        .current_dir(repository())
        .arg("xtask")
        .args(arguments);
    command
}

fn install() -> Result<PathBuf, String> {
    let prefix = scratch("prefix");
    let finished = xtask(&["install", "--profile=dev", "--modules=none", "--prefix"])
        .arg(&prefix)
        .run_within(1800);
    if finished.succeeded() {
        Ok(prefix)
    } else {
        Err(finished.to_string())
    }
}

fn directory_in(variable: &str) -> Option<PathBuf> {
    let value = env::var_os(variable).filter(|value| !value.is_empty())?;
    let directory = path::absolute(value).expect("the current directory exists");
    assert!(
        directory.join("include/ucp/api/ucp.h").exists(),
        "{variable} must name an installed tree, but {directory:?} has no include/ucp/api/ucp.h"
    );
    Some(directory)
}

/// An installed implementation of UCX.
#[derive(Clone, Debug)]
pub struct Library {
    prefix: PathBuf,
    ours: bool,
}

impl Library {
    /// ucx-rs, at [`prefix`].
    pub fn ours() -> Self {
        let prefix = prefix().to_owned();
        Self { prefix, ours: true }
    }

    /// ucx-rs, unless `UCXRS_TEST_LIBRARY=upstream` chooses the UCX in `UCXRS_TEST_UPSTREAM`.
    pub fn under_test() -> Self {
        match env::var("UCXRS_TEST_LIBRARY").unwrap_or_default().as_str() {
            "" | "ucx-rs" => Self::ours(),
            "upstream" => Self::upstream().unwrap_or_else(|reason| panic!("{reason}")),
            other => panic!("UCXRS_TEST_LIBRARY is `ucx-rs` or `upstream`, not `{other}`"),
        }
    }

    /// The UCX in `UCXRS_TEST_UPSTREAM`, or why it cannot be used.
    pub fn upstream() -> Result<Self, String> {
        let unset = "set UCXRS_TEST_UPSTREAM to what `cargo xtask upstream` prints";
        Self::foreign(directory_in("UCXRS_TEST_UPSTREAM").ok_or(unset)?)
    }

    /// The distribution's UCX, or why it cannot be used.
    pub fn of_distribution() -> Result<Self, String> {
        match fs::read_to_string("/usr/include/ucp/api/ucp.h") {
            Ok(header) if !header.contains("ucx-rs") => Self::foreign("/usr".into()),
            _ => Err("the distribution's UCX is not installed with its headers".into()),
        }
    }

    fn foreign(prefix: PathBuf) -> Result<Self, String> {
        match emulated() {
            true => Err("upstream's UCX is not for the emulated target".into()),
            false => Ok(Self {
                prefix,
                ours: false,
            }),
        }
    }

    /// Whether this is ucx-rs.
    pub fn is_ours(&self) -> bool {
        self.ours
    }

    /// The directory of its headers.
    pub fn include(&self) -> PathBuf {
        self.prefix.join("include")
    }

    /// The directory of its shared libraries.
    pub fn lib(&self) -> PathBuf {
        self.prefix.join("lib")
    }

    /// A [`target_command`] that loads this library, without the caller's `UCX_*` settings.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = target_command(program);
        command.env("LD_LIBRARY_PATH", self.lib());
        command
    }
}
