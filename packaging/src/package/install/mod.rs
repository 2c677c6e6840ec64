//! `cargo xtask install`: one relocatable tree.

mod archive;
mod binaries;
pub mod crates;
pub mod develop;
mod layout;
mod link;
mod manifest;
pub mod stage;
mod template;
mod thin;
mod tree;

use std::path::{self, Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::fs::{Access, Mode, access};

pub use self::binaries::{Binaries, GPU_DRIVERS};
pub use self::layout::Layout;
pub use self::link::{IMPLEMENTATION, is_c_runtime, is_own};
pub use self::manifest::{Manifest, Module};
pub use self::template::{api_version, render};
pub use self::tree::{Contents, Item, Tree};
use crate::host::matrix::{self, Arch};
use crate::host::process::step;
use crate::host::toolchain::{Glibc, Sysroot, Toolchain};
use crate::host::workspace::{VERSION, Workspace};
use crate::package::elf::needed_glibc;

/// The options of `cargo xtask install`.
#[derive(clap::Args)]
pub struct Options {
    /// The top of the tree; nothing in the tree records it, so the tree may be moved
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,

    #[command(flatten)]
    selection: Selection,

    /// Put the files under DIR/PREFIX, as package builders do
    #[arg(long, value_name = "DIR")]
    destdir: Option<PathBuf>,

    /// The directory of the libraries, inside the prefix
    #[arg(long, value_name = "DIR", default_value = "lib")]
    libdir: PathBuf,

    /// The Cargo profile; `dev` builds quickly and has debug assertions
    #[arg(long, value_name = "NAME", default_value = "release")]
    profile: String,

    /// Make a tree that runs on this glibc, such as 2.28, and later ones [default: the compiler's]
    #[arg(long, value_name = "VERSION")]
    glibc: Option<Glibc>,

    /// Leave the debugging information out
    #[arg(long)]
    strip: bool,

    /// Add the static library
    #[arg(long = "static")]
    with_static: bool,

    /// Install the modules alone, with modulefiles that add them to another tree
    #[arg(long, requires = "modules")]
    add_on: bool,
}

/// The options that choose what to compile.
#[derive(clap::Args)]
struct Selection {
    /// A name that `cargo xtask matrix` lists [default: this machine's]
    #[arg(long, value_name = "A", value_parser = matrix::named)]
    arch: Option<Arch>,

    /// Hardware modules to add, `all`, `none`, or the `default` ones of the recipes [default: all
    /// for `install`, otherwise none]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    modules: Vec<String>,
}

impl Selection {
    fn toolchain<'w>(&self, workspace: &'w Workspace) -> Result<Toolchain<'w>> {
        let arch = self.arch.clone().map_or_else(matrix::host, Ok)?;
        for module in Manifest::of(&workspace.root)?.choose(&self.modules)? {
            ensure!(
                module.suits(&arch) || !self.modules.contains(&module.name),
                "the module {} does not exist for {}; leave it out of --modules",
                module.name,
                arch.name
            );
        }
        Toolchain::new(workspace, arch)
    }
}

/// What to put into a tree.
pub struct Recipe<'a> {
    /// The Cargo profile.
    pub profile: &'a str,
    /// In a cross build, the profile of this machine's tools, which write the manuals.
    pub host_profile: &'a str,
    /// And the glibc that they are linked against.
    pub host_glibc: Option<Sysroot>,
    /// Whether to leave the debugging information out.
    pub strip: bool,
    /// Whether a relocatable tree gets the static library.
    pub with_static: bool,
    /// Whether to leave out all but the hardware modules.
    pub add_on: bool,
    /// Whether to build `ucx_top`, `ucx_read_profile` and `ucx_vfs`.
    pub with_top: bool,
    /// The hardware modules to add.
    pub modules: &'a [String],
    /// Where things go under the prefix.
    pub layout: Layout,
}

impl<'a> Recipe<'a> {
    /// The usual tree, built with `profile`.
    pub fn new(profile: &'a str) -> Self {
        Self {
            profile,
            host_profile: "dev",
            host_glibc: None,
            strip: false,
            with_static: false,
            add_on: false,
            with_top: true,
            modules: &[],
            layout: Layout::default(),
        }
    }
}

/// Runs the command.
pub fn run(workspace: &Workspace, mut options: Options) -> Result<()> {
    if options.selection.modules.is_empty() {
        options.selection.modules.push("all".to_owned());
    }
    let prefix = path::absolute(&options.prefix)?;
    let recipe = Recipe {
        strip: options.strip,
        with_static: options.with_static,
        add_on: options.add_on,
        modules: &options.selection.modules,
        layout: Layout::new(&prefix, &options.libdir)?,
        ..Recipe::new(&options.profile)
    };
    let top = match &options.destdir {
        Some(destdir) => destdir.join(prefix.strip_prefix("/")?),
        None => prefix,
    };
    ensure_usable(&top, &recipe.layout)?;
    let toolchain = options.selection.toolchain(workspace)?;
    let get = |wanted| Sysroot::get(workspace, &toolchain.arch, wanted);
    let glibc = options.glibc.map(get).transpose()?;
    let toolchain = toolchain.against(glibc);
    let tree = Tree::build(&toolchain, &recipe)?;
    // A tree is for every user, whatever the mask of the administrator who installs it.
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    tree.install(&top)?;
    let (name, top) = (&toolchain.arch.name, top.display());
    step("Installed", format!("ucx-rs {VERSION} for {name} in {top}"));
    if let Ok(glibc) = needed_glibc(tree.binaries()) {
        step("Needs", format!("glibc {glibc} or later"));
    }
    match options.add_on {
        true => Ok(()),
        false => Manifest::of(&workspace.root)?.report_left_out(recipe.modules, &toolchain.arch),
    }
}

/// Refuses, before the long build, a place that cannot or must not be written.
fn ensure_usable(top: &Path, layout: &Layout) -> Result<()> {
    let libraries = top.join(layout.libdir());
    ensure!(
        !libraries.join("libucp.so.0").exists() || libraries.join(link::IMPLEMENTATION).exists(),
        "{} holds another UCX, which would be overwritten; choose another prefix",
        libraries.display()
    );
    let nearest = top.ancestors().find(|dir| dir.exists());
    let nearest = nearest.unwrap_or(Path::new("."));
    ensure!(
        nearest.is_dir() && access(nearest, Access::WRITE_OK).is_ok(),
        "{} is not a directory that you may write in; choose another prefix, or use --destdir",
        nearest.display()
    );
    Ok(())
}

/// Installs the usual tree under the target directory, for tests and benchmarks, and returns its
/// prefix. Nothing is left in it from an earlier build.
pub fn scratch_prefix(toolchain: &Toolchain, profile: &str) -> Result<PathBuf> {
    // No test runs those tools under emulation, and their crates take long to build.
    let recipe = Recipe {
        with_top: toolchain.is_native,
        ..Recipe::new(profile)
    };
    install_in_scratch(toolchain, &recipe, "tree")
}

/// The same for the GPU modules, whose directory it returns. They are kept out of that tree, so
/// that most tests see one without modules.
pub fn scratch_gpu_modules(toolchain: &Toolchain, profile: &str) -> Result<PathBuf> {
    let names = ["cuda", "rocm"].map(str::to_owned);
    let recipe = Recipe {
        add_on: true,
        modules: &names,
        ..Recipe::new(profile)
    };
    Ok(install_in_scratch(toolchain, &recipe, "gpu-modules")?.join("lib/ucx"))
}

/// The same for any recipe, under a `name` of its own.
pub fn install_in_scratch(toolchain: &Toolchain, recipe: &Recipe, name: &str) -> Result<PathBuf> {
    let tree = Tree::build(toolchain, recipe)?;
    let dir = toolchain.scratch(recipe.profile).join(name);
    let prefix = dir.join("ucx-rs");
    crate::host::files::make_once(&dir, &tree.digest()?, || tree.install(&prefix))?;
    Ok(prefix)
}
