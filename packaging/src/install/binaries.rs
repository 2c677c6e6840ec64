//! Building the libraries and the tools.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Recipe, link};
use crate::files;
use crate::process::Run;
use crate::toolchain::{self, Artifact, Toolchain};

/// The built files, ready to be copied.
pub struct Binaries<'a> {
    toolchain: &'a Toolchain<'a>,
    recipe: &'a Recipe<'a>,
    libraries: PathBuf,
    tools: Vec<Artifact>,
}

impl<'a> Binaries<'a> {
    /// Builds what is out of date.
    pub fn build(toolchain: &'a Toolchain, recipe: &'a Recipe) -> Result<Self> {
        // The crate does not list this type itself, so that ordinary builds are spared the archive.
        let mut cargo = toolchain.cargo("rustc", recipe.profile);
        cargo.args(["--package=ucx-capi", "--lib", "--crate-type=staticlib"]);
        let archive = toolchain::build(&mut cargo)?
            .into_iter()
            .flat_map(|artifact| artifact.filenames)
            .find(|file| file.ends_with("libucx_capi.a"))
            .context("Cargo made no libucx_capi.a")?;
        let libraries = toolchain.scratch(recipe.profile).join("libraries");
        link::libraries(toolchain, &archive, &libraries)?;

        let mut cargo = toolchain.cargo("build", recipe.profile);
        let tools = toolchain::build(cargo.args(["--package=ucx-tools", "--bins"]))?;
        Ok(Self {
            toolchain,
            recipe,
            libraries,
            tools,
        })
    }

    /// The shared library that `-lNAME` means.
    pub fn library(&self, name: &str) -> Result<PathBuf> {
        self.finish(&self.libraries.join(link::soname(name)))
    }

    /// The program called `name`.
    pub fn tool(&self, name: &str) -> Result<PathBuf> {
        let mut programs = self
            .tools
            .iter()
            .filter_map(|tool| tool.executable.as_ref());
        let program = programs.find(|program| program.ends_with(name));
        self.finish(program.with_context(|| format!("ucx-tools has no program {name}"))?)
    }

    /// Strips a copy if the recipe asks. The symbol table stays, for profiles and backtraces.
    fn finish(&self, built: &Path) -> Result<PathBuf> {
        if !self.recipe.strip {
            return Ok(built.to_owned());
        }
        let name = built.file_name().context("a binary has no name")?;
        let folder = self
            .toolchain
            .scratch(self.recipe.profile)
            .join("stripped")
            .join(name);
        let stripped = folder.join(name);
        files::make_once(&folder, &files::digest(files::identity(built)?), || {
            let mut objcopy = self.toolchain.binutil("objcopy")?;
            objcopy.arg("--strip-debug").arg(built).arg(&stripped).run()
        })?;
        Ok(stripped)
    }
}
