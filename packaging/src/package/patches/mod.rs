//! The series in `patches/`, and `cargo xtask patches`.

mod review;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use self::review::{Options, run};
use crate::host::files;
use crate::host::process::Run;
use crate::host::provision::system::{self, Family, Package};
use crate::host::workspace::Workspace;
use crate::package::sources::Sources;

const PATCH: Package = Package::named("patch").providing("patch");

/// One line of the series.
pub struct Patch {
    pub name: String,
    pub path: PathBuf,
    families: Vec<Family>,
}

/// The series of the sources at `root`.
pub fn series(root: &Path) -> Result<Vec<Patch>> {
    let dir = root.join("patches");
    let mut patches: Vec<Patch> = Vec::new();
    for (index, line) in files::read_text(&dir.join("series"))?.lines().enumerate() {
        let parse = || {
            let patch = parse_line(&dir, line)?;
            let is_listed = |new: &Patch| patches.iter().any(|old| old.name == new.name);
            ensure!(!patch.as_ref().is_some_and(is_listed), "it is listed twice");
            Ok(patch)
        };
        let patch = parse().with_context(|| format!("patches/series, line {}", index + 1))?;
        patches.extend(patch);
    }
    Ok(patches)
}

fn parse_line(dir: &Path, line: &str) -> Result<Option<Patch>> {
    let (name, comment) = line.split_once('#').unwrap_or((line, ""));
    let name = name.trim().to_owned();
    if name.is_empty() {
        return Ok(None);
    }
    // The name goes into specs.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "+-._".contains(c);
    ensure!(
        name.chars().all(is_plain) && name.ends_with(".patch") && !name.starts_with(['.', '-']),
        "{name:?} must be NAME.patch, of letters, digits and + - . _ only"
    );
    let path = dir.join(&name);
    ensure!(path.is_file(), "there is no patches/{name}");
    let mut words = comment
        .split([' ', '\t', ',', ':'])
        .filter(|word| !word.is_empty());
    let mut families = Family::ALL.to_vec();
    if words.next() == Some("only") {
        let complaint = "`only` takes one or more of debian, fedora and suse";
        let named = |word| Family::ALL.into_iter().find(|family| family.id() == word);
        families = words.map(named).collect::<Option<_>>().context(complaint)?;
        ensure!(!families.is_empty(), complaint);
    }
    Ok(Some(Patch {
        name,
        path,
        families,
    }))
}

/// The part of the series that `family` applies.
pub fn for_family(root: &Path, family: Family) -> Result<Vec<Patch>> {
    let mut patches = series(root)?;
    patches.retain(|patch| patch.families.contains(&family));
    Ok(patches)
}

impl Patch {
    fn command(&self, tree: &Path) -> Command {
        let mut patch = Command::new("patch");
        patch
            .current_dir(tree)
            .env("LC_ALL", "C")
            .args(["-p1", "--force", "--no-backup-if-mismatch", "--input"])
            .arg(&self.path);
        patch
    }

    /// Applies it as dpkg-source and rpmbuild do: at any offset, but with no fuzz.
    fn apply(&self, tree: &Path) -> Result<()> {
        let applied = self.command(tree).arg("--fuzz=0").succeeds();
        ensure!(
            applied,
            "patches/{} does not apply; run `cargo xtask patches`",
            self.name
        );
        Ok(())
    }
}

/// The sources as `family` builds them, if it has any patches. Families with the same patches
/// share one copy, and so one compilation.
pub fn patched(workspace: &Workspace, family: Family) -> Result<Option<Workspace>> {
    let patches = for_family(&workspace.root, family)?;
    if patches.is_empty() {
        return Ok(None);
    }
    system::ensure_installed(workspace, "apply patches", &[PATCH])?;
    let fresh = tempfile::tempdir()?;
    Sources::of(&workspace.root)?.copy_to(fresh.path())?;
    patches
        .iter()
        .try_for_each(|patch| patch.apply(fresh.path()))?;

    let names: Vec<_> = patches.iter().map(|patch| &patch.name).collect();
    let dir = workspace.scratch("patched").join(files::digest(names));
    let root = dir.join("source");
    // Only what differs is written, so that Cargo builds only that again.
    files::copy_dir(fresh.path(), &root)?;
    for path in files::walk(&root)? {
        if !fresh.path().join(&path).exists() {
            files::remove(&root.join(path))?;
        }
    }
    Ok(Some(Workspace {
        root,
        target_dir: dir.join("target"),
        assume_yes: workspace.assume_yes,
    }))
}
