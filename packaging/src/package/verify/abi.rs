//! Comparing two releases with libabigail.
//!
//! The libraries' own debugging information describes Rust's types, if any. So the types come from
//! the headers, through a small C library that points to each exported function.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::packages::{Set, Unpacked};
use crate::headers::Library;
use crate::host::files;
use crate::host::process::Run;
use crate::host::provision::system::{self, Package};
use crate::host::toolchain::Toolchain;
use crate::package::elf::Linkage;

/// The bit of abidiff's exit status that is not about the libraries. Its own verdict is of no use:
/// it lets moved fields pass, and fails added ones.
const FAILED: i32 = 1;

/// What abidiff says of a change that breaks old programs. The interface grows by adding
/// functions, constants, and fields at the ends of structures, which a mask marks as present.
const BREAKAGES: [&str; 9] = [
    " deletion",
    " offset changed",
    " enumerator change",
    "type name changed",
    "entity changed",
    " was added",
    " was removed",
    "[D] ",
    "SONAME changed",
];

/// Fails if a program built for `old` may not run on `new`.
pub fn check(toolchain: &Toolchain, old: &Set, new: &Set) -> Result<()> {
    let parent = toolchain.scratch("");
    compare(toolchain, &old.unpack(&parent)?, &new.unpack(&parent)?)
}

/// The same, for unpacked sets.
pub fn compare(toolchain: &Toolchain, old: &Unpacked, new: &Unpacked) -> Result<()> {
    let abigail = Package::by_family("abigail-tools", "libabigail", "libabigail-tools");
    system::ensure_installed(
        toolchain.workspace,
        "compare ABIs",
        &[abigail.providing("abidiff")],
    )?;
    let mut names = Vec::new();
    for library in Library::ALL {
        let [old, new] =
            [old, new].map(|set| set.libraries.join(format!("lib{}.so.0", library.name())));
        let exports = Linkage::of(&old)?.exports;
        // abidiff cannot read a library that has no symbol.
        if !exports.is_empty() {
            abidiff(&old, &new)?;
        }
        names.extend(exports.into_keys());
    }
    abidiff(
        &probe(toolchain, old, &names)?,
        &probe(toolchain, new, &names)?,
    )
}

fn probe(toolchain: &Toolchain, set: &Unpacked, names: &[String]) -> Result<PathBuf> {
    let include = set.prefix.join("include");
    let mut source = String::new();
    for header in files::walk(&include)? {
        writeln!(source, "#include <{}>", header.display())?;
    }
    let dir = set.root.path();
    let compile = |source: &str, options: &[&str]| {
        files::write(&dir.join("probe.c"), source)?;
        let mut cc = toolchain.cc();
        cc.current_dir(dir)
            .args(["-w", "probe.c", "-I"])
            .arg(&include)
            .args(options)
            .read()
    };
    let declarations = compile(&source, &["-E", "-P"])?;
    let words: Vec<_> = declarations
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .collect();
    for name in names.iter().filter(|name| words.contains(&name.as_str())) {
        writeln!(source, "__typeof__({name}) *probe_{name};")?;
    }
    // Flags are enumerations that no function names.
    let unused_too = "-fno-eliminate-unused-debug-types";
    compile(
        &source,
        &["-shared", "-fPIC", "-g", unused_too, "-o", "probe.so"],
    )?;
    Ok(dir.join("probe.so"))
}

fn abidiff(old: &Path, new: &Path) -> Result<()> {
    let mut abidiff = Command::new("abidiff");
    abidiff
        .args(["--no-added-syms", "--no-show-locs", "--non-reachable-types"])
        .args([old, new]);
    let (status, report) = abidiff.capture()?;
    let status = status.code().unwrap_or(FAILED);
    let is_broken = BREAKAGES.iter().any(|phrase| report.contains(phrase));
    ensure!(
        status & FAILED == 0 && !is_broken,
        "{}:\n{report}",
        files::name(new)
    );
    Ok(())
}
