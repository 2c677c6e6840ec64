//! A private copy of the tree, and programs that show which library they ran on.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use ucx_tests::{Finished, Run, c_compiler, prefix, repository, target_command};

/// A tree that is far from where it was installed, in a directory with a space in its name.
pub struct Tree {
    pub prefix: PathBuf,
    directory: TempDir,
}

impl Tree {
    /// A copy of the tree under test.
    pub fn moved() -> Self {
        let tree = Self::absent();
        let mut copy = Command::new("cp");
        copy.arg("-a").arg(prefix()).arg(&tree.prefix);
        copy.run_within(60).success();
        tree
    }

    /// A place for a tree, which does not exist yet.
    pub fn absent() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let prefix = directory
            .path()
            .canonicalize()
            .unwrap()
            .join("site software");
        Self { prefix, directory }
    }

    /// A path beside the tree, for the test's own files.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Builds the exchange program with nothing but `-lucp`, and no hint of where the library is.
    pub fn build_exchange(&self) -> PathBuf {
        self.build(&exchange_source(), &["-lucp"])
    }

    /// Compiles `source` against the tree's headers and libraries, with `options` after it.
    pub fn build(&self, source: &Path, options: &[&str]) -> PathBuf {
        let program = self.beside(source.file_stem().unwrap().to_str().unwrap());
        c_compiler()
            .arg(source)
            .args(["-Wall", "-Wextra", "-Werror", "-I"])
            .arg(self.prefix.join("include"))
            .arg("-L")
            .arg(self.prefix.join("lib"))
            .args(options)
            .arg("-o")
            .arg(&program)
            .run_within(120)
            .success();
        program
    }
}

/// The program that passes checked data between two processes.
pub fn exchange_source() -> PathBuf {
    repository().join("packaging/files/exchange.c")
}

/// A command that neither inherits a choice of library nor reaches a real network.
pub fn clean_command(program: impl AsRef<Path>) -> Command {
    let mut command = target_command(program);
    command
        .env_remove("LD_LIBRARY_PATH")
        .env_remove("LD_PRELOAD");
    command.env("UCX_NET_DEVICES", "lo");
    command
}

/// The command that runs the exchange program against itself.
pub fn exchange(program: &Path) -> Command {
    let mut command = clean_command(program);
    command.arg(program);
    command
}

/// Asserts that an exchange succeeded, on the implementation in `libraries`.
#[track_caller]
pub fn assert_exchanged_through(libraries: &Path, finished: &Finished) {
    let expected = format!("through {}/libucx_rs.so.0\n", libraries.display());
    assert!(
        finished.succeeded() && finished.stdout.contains(&expected),
        "{finished}"
    );
}
