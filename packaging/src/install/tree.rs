//! The manifest's entries, turned into files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::binaries::Binaries;
use super::manifest::{self, Generator, Source};
use super::{Recipe, render};
use crate::process::step;
use crate::toolchain::Toolchain;
use crate::{files, headers};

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
        let subpackages = manifest::subpackages(recipe.modules)?;
        let binaries = Binaries::build(toolchain, recipe)?;
        let root = &toolchain.workspace.root;
        let mut items = Vec::new();
        for subpackage in subpackages {
            for entry in &subpackage.files {
                let to = PathBuf::from(render(&entry.to, &recipe.layout, Path::new(&entry.to))?);
                let made = expand(&entry.source, to, root, recipe, &binaries)?;
                items.extend(made.into_iter().map(|(path, contents)| Item {
                    path,
                    subpackage: subpackage.name.clone(),
                    contents,
                }));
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
    source: &Source,
    to: PathBuf,
    root: &Path,
    recipe: &Recipe,
    binaries: &Binaries,
) -> Result<Vec<(PathBuf, Contents)>> {
    let contents = match source {
        Source::Library(name) => Contents::Binary(binaries.library(name)?),
        Source::Tool(name) => Contents::Binary(binaries.tool(name)?),
        Source::Config(file) => Contents::Config(files::read(&root.join(file))?),
        Source::Link(target) => Contents::Link(target.clone()),
        Source::Template(file) => {
            let text = files::read_text(&root.join(file))?;
            Contents::Data(render(&text, &recipe.layout, &to)?.into())
        }
        Source::Copy(path) => return copies(&root.join(path), to),
        Source::Generated(Generator::Headers) => {
            let place =
                |(path, text): (PathBuf, String)| (to.join(path), Contents::Data(text.into()));
            return Ok(headers::generate(root)?.into_iter().map(place).collect());
        }
    };
    Ok(vec![(to, contents)])
}

fn copies(from: &Path, to: PathBuf) -> Result<Vec<(PathBuf, Contents)>> {
    if !from.is_dir() {
        return Ok(vec![(to, Contents::Data(files::read(from)?))]);
    }
    let mut names: Vec<_> = fs::read_dir(from)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
        .with_context(|| format!("cannot list {}", from.display()))?;
    names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    let mut all = Vec::new();
    for name in names {
        all.extend(copies(&from.join(&name), to.join(&name))?);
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
