//! Building C clients of the library.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::settings::words;
use crate::{Library, Run, repository, scratch};

/// The C compiler for the target: `UCXRS_TEST_CC`, by default `cc`.
pub fn c_compiler() -> Command {
    let words = words("UCXRS_TEST_CC");
    let mut command = Command::new(words.first().map_or("cc", String::as_str));
    command.args(words.iter().skip(1));
    command
}

/// A C program that links to `libucp` and `libucs`, built with warnings as errors.
#[derive(Debug)]
pub struct CProgram {
    name: String,
    arguments: Vec<OsString>,
}

impl CProgram {
    /// Starts a program. Tests that run at the same time must choose different names.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            arguments: Vec::new(),
        }
    }

    /// Adds a file, or every `.c` file of a directory. A relative path starts at the repository.
    pub fn source(mut self, path: impl AsRef<Path>) -> Self {
        let path = repository().join(path);
        let mut files = match fs::read_dir(&path) {
            Ok(entries) => entries
                .map(|entry| entry.expect("the directory is readable").path())
                .filter(|file| file.extension().is_some_and(|extension| extension == "c"))
                .collect(),
            Err(_) => vec![path],
        };
        files.sort();
        self.arguments.extend(files.into_iter().map(OsString::from));
        self
    }

    /// Adds an argument for the compiler, such as `-lucm`.
    pub fn arg(mut self, argument: impl Into<OsString>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// Compiles against `library` and returns the executable, to run by [`Library::command`].
    pub fn build(self, library: &Library) -> PathBuf {
        // Each architecture has its own, so that several can be tested at once.
        let emulator = words("UCXRS_TEST_RUNNER").into_iter().next();
        let emulator = emulator.as_deref().and_then(|path| path.rsplit('/').next());
        let directory = emulator.map_or("bin".to_owned(), |name| format!("bin/{name}"));
        let executable = scratch(&directory).join(&self.name);
        c_compiler()
            .args(["-std=gnu11", "-O2", "-g", "-Wall", "-Wextra", "-Werror"])
            .args(["-pthread", "-isystem"])
            .arg(library.include())
            .args(&self.arguments)
            .arg("-L")
            .arg(library.lib())
            .args(["-Xlinker", "-rpath-link", "-Xlinker"])
            .arg(library.lib())
            .args(["-lucp", "-lucs", "-ldl", "-o"])
            .arg(&executable)
            .run_within(300)
            .success();
        executable
    }
}
