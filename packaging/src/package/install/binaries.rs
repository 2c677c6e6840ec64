//! Compiling for one architecture, once, for any number of layouts.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::crates::{self, Crate};
use super::manifest::{Destination, Module};
use super::{Layout, Recipe, archive, link};
use crate::headers::{self, Export};
use crate::host::files;
use crate::host::process::Run;
use crate::host::provision::system::{self, Family};
use crate::host::toolchain::{self, Artifact, Glibc, Toolchain};
use crate::package::elf::{Linkage, needed_glibc};

/// The libraries of GPU drivers. A module must open them when it runs, so that its package can be
/// installed on a machine without one.
pub const GPU_DRIVERS: [&str; 2] = ["libcuda.so", "libnvidia-"];

/// For the last crate of a library, whose choice holds for all that it links, in any profile.
const ABORT_ON_PANIC: [&str; 2] = ["-Cpanic=abort", toolchain::UNWIND_TABLES];

/// The tools that contain what they use of the library, since that has no C interface.
const WHOLE_TOOLS: [&str; 3] = ["ucx-rs-run", "ucx_info", "ucx_transferbench"];
/// The tool that is linked to the installed library.
const LINKED_TOOL: &str = "ucx_perftest";

/// The compiled files.
pub struct Binaries<'a> {
    pub toolchain: &'a Toolchain<'a>,
    /// The hardware modules among them.
    pub modules: Vec<Module>,
    profile: &'a str,
    artifacts: Vec<Artifact>,
    exports: Vec<Export>,
    /// In a cross build, the tools as built for this machine, which can be asked for their manuals.
    host_tools: Vec<PathBuf>,
    crates: OnceCell<Vec<Crate>>,
}

impl<'a> Binaries<'a> {
    /// Builds what is out of date.
    pub fn build(toolchain: &'a Toolchain, recipe: &Recipe<'a>) -> Result<Self> {
        let root = &toolchain.workspace.root;
        let mut modules = super::Manifest::of(root)?.choose(recipe.modules)?;
        modules.retain(|module| module.suits(&toolchain.arch));
        // Elsewhere, a module's own build says what it lacks.
        if Family::of_host().is_some() {
            let needs: Vec<_> = modules.iter().flat_map(Module::build_packages).collect();
            system::ensure_installed(toolchain.workspace, "build the modules", &needs)?;
        }
        // The crate does not list this type itself, so that ordinary builds are spared the archive.
        let mut cargo = toolchain.cargo("rustc", recipe.profile);
        cargo.args(["--package=ucx-capi", "--lib", "--crate-type=staticlib"]);
        let mut artifacts = toolchain::build_with(&mut cargo, &ABORT_ON_PANIC)?;
        for module in &modules {
            let mut cargo = toolchain.cargo("rustc", recipe.profile);
            cargo.args(["--package", &module.package, "--lib", "--crate-type=cdylib"]);
            cargo.args(
                module
                    .feature
                    .iter()
                    .map(|name| format!("--features={name}")),
            );
            let soname = format!("-Clink-arg=-Wl,-soname,{}", module.file_name());
            let flags = [&ABORT_ON_PANIC[..], &[&soname]].concat();
            artifacts.extend(toolchain::build_with(&mut cargo, &flags)?);
        }
        let mut cargo = toolchain.cargo("rustc", recipe.profile);
        cargo.args(["--package=ucx-perftest", "--lib", "--crate-type=staticlib"]);
        artifacts.extend(toolchain::build_with(&mut cargo, &ABORT_ON_PANIC)?);
        let whole = WHOLE_TOOLS.map(|tool| format!("--bin={tool}"));
        artifacts.extend(build_tools(toolchain, recipe.profile, &whole, recipe)?);
        let mut host_tools = Vec::new();
        if !toolchain.is_native {
            let host = Toolchain::host(toolchain.workspace)?.against(recipe.host_glibc.clone());
            host_tools = programs(&build_tools(
                &host,
                recipe.host_profile,
                &["--bins".into()],
                recipe,
            )?);
        }
        Ok(Self {
            toolchain,
            modules,
            profile: recipe.profile,
            artifacts,
            exports: headers::exports(root)?,
            host_tools,
            crates: OnceCell::new(),
        })
    }

    /// Links the shared libraries, and returns their directory.
    pub fn libraries(&self, destination: Destination) -> Result<PathBuf> {
        let dir = self.scratch(match destination {
            Destination::Tree => "libraries",
            Destination::System => "system-libraries",
        });
        let compiled = self.file("libucx_capi.a")?;
        link::libraries(self.toolchain, compiled, &self.exports, destination, &dir)?;
        Ok(dir)
    }

    /// The oldest glibc on which the library, the modules and the tools all run.
    pub fn glibc(&self) -> Result<Glibc> {
        let mut files = self.tools(&Layout::default())?;
        files.push(
            self.libraries(Destination::Tree)?
                .join(link::IMPLEMENTATION),
        );
        for module in &self.modules {
            files.push(self.module(module)?.to_owned());
        }
        needed_glibc(files)
    }

    /// Makes the static library.
    pub fn archive(&self) -> Result<PathBuf> {
        let (compiled, dir) = (self.file("libucx_capi.a")?, self.scratch("archive"));
        archive::make(self.toolchain, compiled, &self.exports, &dir)
    }

    /// The loadable file of a module.
    pub fn module(&self, module: &Module) -> Result<&Path> {
        let file = self.file(&format!("lib{}.so", module.package.replace('-', "_")))?;
        for needed in Linkage::of(file)?.needed {
            ensure!(
                !GPU_DRIVERS.iter().any(|driver| needed.starts_with(driver)),
                "the module {} is linked to the driver's {needed}; open that at run time instead",
                module.name
            );
        }
        Ok(file)
    }

    /// The programs, for a tree of that `layout`.
    pub fn tools(&self, layout: &Layout) -> Result<Vec<PathBuf>> {
        let shape = files::digest((layout.libdir(), layout.destination == Destination::Tree));
        let linked = self.scratch("programs").join(shape).join(LINKED_TOOL);
        let (archive, libraries) = (
            self.file("libucx_perftest.a")?,
            self.libraries(layout.destination)?,
        );
        link::program(self.toolchain, archive, &libraries, layout, &linked)?;
        Ok([programs(&self.artifacts), vec![linked]].concat())
    }

    /// The manual page or the completions of one of the [`tools`](Self::tools).
    pub fn manual(&self, tool: &Path, kind: &str) -> Result<String> {
        let name = files::name(tool);
        let for_host = self.host_tools.iter().find(|path| path.ends_with(&name));
        let mut command = Command::new(for_host.map_or(tool, PathBuf::as_path));
        if self.toolchain.is_native {
            command.env("LD_LIBRARY_PATH", self.libraries(Destination::Tree)?);
        }
        Ok(command.args(["--generate", kind]).read()? + "\n")
    }

    /// The crates of others whose code is in these files.
    pub fn crates(&self) -> Result<&[Crate]> {
        if let Some(crates) = self.crates.get() {
            return Ok(crates);
        }
        let modules = self.modules.iter().map(|module| &*module.package);
        let own: Vec<_> = modules
            .chain(["ucx-capi", "ucx-tools", "ucx-top"])
            .collect();
        let crates = crates::linked(self.toolchain, &own, &self.artifacts)?;
        Ok(self.crates.get_or_init(|| crates))
    }

    /// A copy without debugging information. The symbol table stays, for profiles and backtraces.
    pub fn stripped(&self, built: &Path) -> Result<PathBuf> {
        let name = built.file_name().context("a binary has no name")?;
        let dir = self.scratch("stripped").join(name);
        let stripped = dir.join(name);
        files::make_once(&dir, &files::digest(files::identity(built)?), || {
            let mut objcopy = self.toolchain.binutil("objcopy")?;
            objcopy.arg("--strip-debug").arg(built).arg(&stripped).run()
        })?;
        Ok(stripped)
    }

    fn file(&self, name: &str) -> Result<&Path> {
        let mut files = self.artifacts.iter().flat_map(|made| &made.filenames);
        let file = files.find(|file| file.ends_with(name));
        Ok(file.with_context(|| format!("Cargo made no {name}"))?)
    }

    fn scratch(&self, name: &str) -> PathBuf {
        self.toolchain.scratch(self.profile).join(name)
    }
}

fn build_tools(
    toolchain: &Toolchain,
    profile: &str,
    selection: &[String],
    recipe: &Recipe,
) -> Result<Vec<Artifact>> {
    let cargo = || toolchain.cargo("build", profile);
    let mut artifacts = toolchain::build(cargo().arg("--package=ucx-tools").args(selection))?;
    if recipe.with_top {
        artifacts.extend(toolchain::build(cargo().arg("--package=ucx-top"))?);
    }
    Ok(artifacts)
}

fn programs(artifacts: &[Artifact]) -> Vec<PathBuf> {
    let programs = artifacts.iter().filter_map(|made| made.executable.clone());
    let mut programs: Vec<_> = programs.collect();
    programs.sort();
    programs
}
