//! The manifest's entries, turned into files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::manifest::{Entry, Generator, Manifest, Module, Source, Subpackage};
use super::{Binaries, Recipe, crates, link, render};
use crate::headers;
use crate::host::files;
use crate::host::process::step;
use crate::host::toolchain::Toolchain;

/// Everything that goes under a prefix.
pub struct Tree {
    /// The files and links, in the manifest's order.
    pub items: Vec<Item>,
}

/// One file or link.
#[derive(Clone, Hash)]
pub struct Item {
    /// Its place under the prefix.
    pub path: PathBuf,
    /// The subpackage that owns it.
    pub subpackage: String,
    /// What it holds.
    pub contents: Contents,
}

/// What an [`Item`] holds.
#[derive(Clone, Hash)]
pub enum Contents {
    /// A copy of this program or shared library.
    Binary(PathBuf),
    /// These bytes.
    Data(Vec<u8>),
    /// These bytes, until the administrator edits them.
    Config(Vec<u8>),
    /// A symbolic link with this target.
    Link(PathBuf),
}

impl Tree {
    /// Builds what is out of date, and lists the result.
    pub fn build(toolchain: &Toolchain, recipe: &Recipe) -> Result<Self> {
        Self::lay_out(&Binaries::build(toolchain, recipe)?, recipe)
    }

    /// Lists the files that `recipe` makes of what has been compiled.
    pub fn lay_out(binaries: &Binaries, recipe: &Recipe) -> Result<Self> {
        let mut subpackages = Manifest::of(&binaries.toolchain.workspace.root)?.subpackages;
        if recipe.add_on {
            subpackages.clear();
        }
        subpackages.extend(binaries.modules.iter().flat_map(Module::subpackages));
        let is_wanted = |sub: &&Subpackage| {
            sub.only
                .is_none_or(|only| only == recipe.layout.destination)
                || (recipe.with_static && sub.name == "static")
        };
        let mut items = Vec::new();
        for subpackage in subpackages.iter().filter(is_wanted) {
            for entry in &subpackage.files {
                for (path, mut contents) in expand(entry, subpackage, recipe, binaries)? {
                    if let (Contents::Binary(built), true) = (&mut contents, recipe.strip) {
                        *built = binaries.stripped(built)?;
                    }
                    let subpackage = subpackage.name.clone();
                    items.push(Item {
                        path,
                        subpackage,
                        contents,
                    });
                }
            }
        }
        Ok(Self { items })
    }

    /// Writes the tree under `prefix`, leaving alone what is already as it should be.
    pub fn install(&self, prefix: &Path) -> Result<()> {
        self.items.iter().try_for_each(|item| item.install(prefix))
    }

    /// The programs and shared libraries, where they were built.
    pub fn binaries(&self) -> impl Iterator<Item = &Path> {
        self.items.iter().filter_map(|item| match &item.contents {
            Contents::Binary(path) => Some(path.as_path()),
            _ => None,
        })
    }

    /// A short text that changes when any item does.
    pub fn digest(&self) -> Result<String> {
        let binaries: Result<Vec<_>> = self.binaries().map(files::identity).collect();
        Ok(files::digest((&self.items, binaries?)))
    }
}

fn expand(
    entry: &Entry,
    subpackage: &Subpackage,
    recipe: &Recipe,
    binaries: &Binaries,
) -> Result<Vec<(PathBuf, Contents)>> {
    let root = &binaries.toolchain.workspace.root;
    let place = |to: &str| render(to, &recipe.layout, Path::new(to)).map(PathBuf::from);
    let for_each_tool = |contents: &dyn Fn(&Path) -> Result<Contents>| {
        let make = |tool: &PathBuf| {
            let to = entry.to.replace("@TOOL@", &files::name(tool));
            Ok((place(&to)?, contents(tool)?))
        };
        let is_its = |tool: &&PathBuf| subpackage.tools.contains(&files::name(tool));
        binaries
            .tools(&recipe.layout)?
            .iter()
            .filter(is_its)
            .map(make)
            .collect()
    };
    let fill_in = |text: &str| -> Result<_> {
        let text = render(text, &recipe.layout, &place(&entry.to)?)?;
        Ok(Contents::Data(text.into()))
    };
    let contents = match &entry.source {
        Source::Library(name) => {
            let dir = binaries.libraries(recipe.layout.destination)?;
            Contents::Binary(dir.join(link::soname(name)))
        }
        Source::Module(module) => Contents::Binary(binaries.module(module)?.to_owned()),
        Source::Config(file) => Contents::Config(files::read(&root.join(file))?),
        Source::Link(target) => Contents::Link(target.clone()),
        Source::Template(file) => fill_in(&files::read_text(&root.join(file))?)?,
        Source::ModuleTemplate(module, file) => {
            let text = files::read_text(&root.join(file))?.replace("@MODULE@", &module.name);
            fill_in(&text.replace("@SUMMARY@", &module.summary))?
        }
        Source::Generated(Generator::Archive) => Contents::Data(files::read(&binaries.archive()?)?),
        Source::Generated(Generator::Notices) => {
            Contents::Data(crates::notices(binaries.crates()?)?.into())
        }
        Source::Generated(Generator::Tools) => {
            return for_each_tool(&|tool| Ok(Contents::Binary(tool.to_owned())));
        }
        Source::Manual(kind) => {
            let manual = |tool: &Path| binaries.manual(tool, kind);
            return for_each_tool(&|tool| Ok(Contents::Data(manual(tool)?.into())));
        }
        Source::Copy(path) => return copies(&root.join(path), place(&entry.to)?),
        Source::Generated(Generator::Headers) => {
            let to = place(&entry.to)?;
            let place =
                |(path, text): (PathBuf, String)| (to.join(path), Contents::Data(text.into()));
            return Ok(headers::generate(root)?.into_iter().map(place).collect());
        }
    };
    Ok(vec![(place(&entry.to)?, contents)])
}

fn copies(from: &Path, to: PathBuf) -> Result<Vec<(PathBuf, Contents)>> {
    if !from.is_dir() {
        return Ok(vec![(to, Contents::Data(files::read(from)?))]);
    }
    let mut all = Vec::new();
    for path in files::list(from)? {
        all.extend(copies(&path, to.join(files::name(&path)))?);
    }
    Ok(all)
}

impl Item {
    /// The permissions of the file; for a link, those of a library.
    pub fn mode(&self) -> u32 {
        match self.contents {
            Contents::Binary(_) | Contents::Link(_) => 0o755,
            Contents::Data(_) | Contents::Config(_) => 0o644,
        }
    }

    /// Writes this one item under `prefix`.
    pub fn install(&self, prefix: &Path) -> Result<()> {
        let path = prefix.join(&self.path);
        match &self.contents {
            Contents::Binary(built) => {
                files::write_with_mode(&path, &files::read(built)?, self.mode())
            }
            Contents::Config(bytes) if fs::read(&path).is_ok_and(|old| old != *bytes) => {
                step("Keeping", format!("your {}", path.display()));
                Ok(())
            }
            Contents::Data(bytes) | Contents::Config(bytes) => files::write(&path, bytes),
            Contents::Link(target) => files::link(&path, target),
        }
    }
}
