//! Linking one implementation library, and the four thin ones that programs ask for.
//!
//! Four real libraries would hold four copies of the global state. So each of UCX's only
//! [leads to the implementation](thin).

use std::ffi::OsStr;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::manifest::Destination;
use super::{Layout, thin};
use crate::headers::{Export, Library};
use crate::host::files;
use crate::host::process::{Run, describe, step};
use crate::host::toolchain::{Toolchain, words};
use crate::package::elf::Linkage;

/// The library that holds all the code.
pub const IMPLEMENTATION: &str = "libucx_rs.so.0";

/// The library that turns backtraces on by being loaded.
const SIGNAL_SOURCE: &str = include_str!("../../../files/ucs_signal.c");

/// What Rust's standard library may call. Since glibc 2.34 most of these are part of libc.
const SYSTEM_LIBRARIES: [&str; 7] = ["gcc_s", "util", "rt", "pthread", "m", "dl", "c"];

const HARDENING: &str = "-Wl,--build-id,-z,relro,-z,now,-z,noexecstack";

/// The file and the soname of the library that `-lNAME` means.
pub fn soname(name: &str) -> String {
    format!("lib{name}.so.0")
}

/// Whether `soname` is the dynamic loader or a library that every program may count on.
pub fn is_c_runtime(soname: &str) -> bool {
    let name = soname.split(".so").next().unwrap_or(soname);
    let is_listed = |name| SYSTEM_LIBRARIES.contains(&name);
    name.starts_with("ld") || name.strip_prefix("lib").is_some_and(is_listed)
}

/// Whether `name` is the soname of the implementation, or of a thin library.
pub fn is_own(name: &str) -> bool {
    name == IMPLEMENTATION || Library::ALL.iter().any(|it| soname(it.name()) == name)
}

/// Makes all the libraries in `dir`, unless they are up to date.
pub fn libraries(
    toolchain: &Toolchain,
    archive: &Path,
    exports: &[Export],
    destination: Destination,
    dir: &Path,
) -> Result<()> {
    let linker = Linker {
        toolchain,
        flags: user_flags(),
        destination,
        dir,
    };
    let inputs = files::digest((
        files::identity(archive)?,
        format!("{exports:?}"),
        describe(&toolchain.cc()),
        &linker.flags,
        include_str!("link.rs"),
        include_str!("thin.rs"),
        SIGNAL_SOURCE,
    ));
    files::make_once(dir, &inputs, || {
        step(
            "Linking",
            format!("{IMPLEMENTATION} for {}", toolchain.arch.name),
        );
        let names = exports.iter().map(|export| export.name.as_str());
        let implementation = linker.implementation(archive, names)?;
        for library in Library::ALL {
            let own = exports.iter().filter(|export| export.library == library);
            let names = own.map(|export| export.name.as_str());
            linker.compile(library.name(), &thin::placeholders(names, &implementation)?)?;
            thin::hide_from_loader(&dir.join(soname(library.name())))?;
        }
        linker.compile("ucs_signal", SIGNAL_SOURCE)
    })
}

/// Makes `program` from the `archive` that has its `main`, linked to the libraries in `libraries`.
pub fn program(
    toolchain: &Toolchain,
    archive: &Path,
    libraries: &Path,
    layout: &Layout,
    program: &Path,
) -> Result<()> {
    let mut cc = toolchain.cc();
    cc.args(["-pie", "-o"])
        .args([program, archive])
        .args([HARDENING, "-Wl,--gc-sections,--as-needed"])
        .args(user_flags())
        .args(Library::ALL.map(|library| libraries.join(soname(library.name()))))
        .args(["-Xlinker", "-rpath-link", "-Xlinker"])
        .arg(libraries)
        .args(SYSTEM_LIBRARIES.map(|name| format!("-l{name}")));
    if layout.destination == Destination::Tree {
        // A RUNPATH would give way to another UCX on LD_LIBRARY_PATH.
        let libdir = layout.libdir();
        cc.arg(format!(
            "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../{libdir}"
        ));
    }
    let inputs = (
        files::identity(archive)?,
        files::identity(&libraries.join(IMPLEMENTATION))?,
        describe(&cc),
    );
    let dir = program.parent().context("a program needs a directory")?;
    files::make_once(dir, &files::digest(inputs), || cc.run())
}

fn user_flags() -> Vec<String> {
    ["CPPFLAGS", "CFLAGS", "LDFLAGS"].map(words).concat()
}

struct Linker<'a> {
    toolchain: &'a Toolchain<'a>,
    flags: Vec<String>,
    destination: Destination,
    dir: &'a Path,
}

impl Linker<'_> {
    fn implementation<'n>(
        &self,
        archive: &Path,
        exports: impl Iterator<Item = &'n str>,
    ) -> Result<Linkage> {
        let mut script = "{\n  global:\n".to_owned();
        for name in exports {
            writeln!(script, "    {name};")?;
        }
        files::write(&self.dir.join("exports.map"), script + "  local: *;\n};\n")?;
        self.shared_library(IMPLEMENTATION)
            .args(["-Wl,--version-script=exports.map", "-Wl,--gc-sections"])
            // Thread-local destructors may run after the last `dlclose`.
            .arg("-Wl,-z,nodelete")
            // Data must stay interposable, or a program's copy relocation would split it in two.
            .arg("-Wl,-Bsymbolic-functions")
            .args([OsStr::new("-Wl,--whole-archive"), archive.as_os_str()])
            .args(["-Wl,--no-whole-archive", "-Wl,--as-needed"])
            .args(SYSTEM_LIBRARIES.map(|name| format!("-l{name}")))
            .run()?;
        self.inspect(IMPLEMENTATION)
    }

    /// Makes a small library from C, which needs the implementation.
    fn compile(&self, library: &str, text: &str) -> Result<()> {
        let source = format!("{library}.c");
        files::write(&self.dir.join(&source), text)?;
        let dir = self.dir.canonicalize()?;
        let is_movable = self.destination == Destination::Tree;
        self.shared_library(&soname(library))
            .args(["-fPIC", "-fvisibility=default", "-fno-lto", "-w", &source])
            .args(["-Wl,--hash-style=gnu,--no-as-needed", IMPLEMENTATION])
            // UCC's plug-ins call libm without linking to it, since upstream's libucs loads it.
            .args((library == Library::Ucs.name()).then_some("-lm"))
            .args(is_movable.then_some("-Wl,-rpath,$ORIGIN"))
            // Distributions' tools expect debugging information and the C library in every library.
            .arg(format!("-ffile-prefix-map={}=.", dir.display()))
            .args(["-g", "-lc"])
            .run()?;
        self.inspect(&soname(library)).map(drop)
    }

    fn shared_library(&self, soname: &str) -> Command {
        let mut cc = self.toolchain.cc();
        cc.current_dir(self.dir)
            .args(["-shared", "-o", soname, &format!("-Wl,-soname,{soname}")])
            .args([HARDENING, "-Wl,-z,defs"])
            .args(&self.flags);
        cc
    }

    /// Reads a linked library, and makes sure that no installed UCX has crept into it.
    fn inspect(&self, soname: &str) -> Result<Linkage> {
        let linkage = Linkage::of(&self.dir.join(soname))?;
        for needed in &linkage.needed {
            ensure!(
                is_c_runtime(needed) || needed == IMPLEMENTATION,
                "{soname} needs {needed}, which is no part of the C runtime; check LDFLAGS"
            );
        }
        Ok(linkage)
    }
}
