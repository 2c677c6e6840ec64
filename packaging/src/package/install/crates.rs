//! The crates of others that end up in our binaries, and their licences.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::host::files;
use crate::host::process::Run;
use crate::host::toolchain::{Artifact, Toolchain};
use crate::host::workspace::Workspace;

/// A release of a crate from a registry.
#[derive(Clone, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Release {
    pub name: String,
    pub version: String,
    /// An SPDX expression.
    pub license: String,
}

/// A release whose code is linked.
pub struct Crate {
    pub release: Release,
    dir: PathBuf,
}

/// An entry of `Cargo.lock`. Only those from registries have a checksum.
#[derive(Deserialize)]
pub struct Locked {
    pub name: String,
    pub version: String,
    pub checksum: Option<String>,
}

/// Reads the lock file of the sources at `root`.
pub fn locked(root: &Path) -> Result<Vec<Locked>> {
    #[derive(Deserialize)]
    struct LockFile {
        package: Vec<Locked>,
    }

    let text = files::read_text(&root.join("Cargo.lock"))?;
    let lock: LockFile = toml::from_str(&text).context("cannot understand Cargo.lock")?;
    Ok(lock.package)
}

/// The registries' crates in the dependency tree that `selection` describes to `cargo tree`.
pub fn releases(workspace: &Workspace, selection: &[&str]) -> Result<BTreeSet<Release>> {
    let mut cargo = workspace.cargo();
    cargo.args(["tree", "--color=never", "--prefix=none", "--format={l}|{p}"]);
    let listing = cargo.args(selection).read()?;
    Ok(listing.lines().filter_map(parse_release).collect())
}

fn parse_release(line: &str) -> Option<Release> {
    let (license, package) = line.split_once('|')?;
    let mut words = package.split(' ');
    let (name, version) = (words.next()?, words.next()?.strip_prefix('v')?);
    let is_ours = words.any(|word| word.starts_with("(/"));
    (!is_ours).then(|| Release {
        name: name.to_owned(),
        version: version.to_owned(),
        license: license.replace(" / ", "/").replace('/', " OR "),
    })
}

/// What `packages` link, without what only their builds use. `artifacts` says where the sources are.
pub fn linked(
    toolchain: &Toolchain,
    packages: &[&str],
    artifacts: &[Artifact],
) -> Result<Vec<Crate>> {
    let mut selection = vec!["--edges=normal,no-proc-macro", "--all-features", "--target"];
    selection.push(&toolchain.arch.rust);
    selection.extend(packages.iter().flat_map(|name| ["--package", name]));
    let locate = |release: Release| {
        let id = format!("#{}@{}", release.name, release.version);
        let built = artifacts.iter().find(|made| made.package_id.ends_with(&id));
        let dir = built?.manifest_path.parent()?.to_owned();
        Some(Crate { release, dir })
    };
    let releases = releases(toolchain.workspace, &selection)?;
    Ok(releases.into_iter().filter_map(locate).collect())
}

/// The SPDX expression of a binary that holds these crates: ours, Rust's library's, and each of theirs.
pub fn license_of_all<'r>(releases: impl IntoIterator<Item = &'r Release>) -> String {
    const OF_RUST: &str = "(MIT OR Apache-2.0) AND Unicode-3.0";
    let expressions = releases.into_iter().map(|release| &*release.license);
    let terms = expressions
        .chain([OF_RUST])
        .flat_map(|it| it.split(" AND "));
    let terms = BTreeSet::from_iter(terms.map(|term| {
        let choices = BTreeSet::from_iter(term.trim_matches(['(', ')']).split(" OR "));
        let (count, choices) = (choices.len(), Vec::from_iter(choices).join(" OR "));
        match count {
            1 => (1, choices),
            _ => (2, format!("({choices})")),
        }
    }));
    let others = terms.into_iter().map(|(_, term)| term);
    others.fold(env!("CARGO_PKG_LICENSE").to_owned(), |all, term| {
        all + " AND " + &term
    })
}

/// The files of a crate that have the terms under which we take it. Of a choice, that is MIT.
pub fn license_files(dir: &Path, license: &str) -> Result<Vec<PathBuf>> {
    let mut licences = files::list(dir)?;
    let is_named = |file: &PathBuf, part: &str| {
        files::name(file).to_uppercase().contains(part) && file.is_file()
    };
    licences.retain(|file| is_named(file, "LICEN") || is_named(file, "COPYING"));
    if licences.iter().any(|file| is_named(file, "MIT")) && !license.contains(" AND ") {
        licences.retain(|file| is_named(file, "MIT"));
    }
    Ok(licences)
}

/// The notices that must travel with the binaries.
pub fn notices(crates: &[Crate]) -> Result<String> {
    let mut text =
        "ucx-rs contains Rust's standard library (MIT OR Apache-2.0; copyright The Rust\n\
                    Project Contributors) and these crates.\n"
            .to_owned();
    for Crate { release, dir } in crates {
        let Release {
            name,
            version,
            license,
        } = release;
        text += &format!("\n==== {name} {version}: {license} ====\n");
        for file in license_files(dir, license)? {
            let terms = files::read_text(&file).context("a crate's licence is unreadable")?;
            text += &format!("\n{}\n", terms.replace('\r', "").trim());
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_licence_is_named_once_however_it_is_spelled() {
        let lines = ["MIT OR Apache-2.0|a v1", "Apache-2.0/MIT|b v1", "Zlib|c v1"];
        let releases = lines.map(|line| parse_release(line).unwrap());
        let expected = "BSD-3-Clause AND Unicode-3.0 AND Zlib AND (Apache-2.0 OR MIT)";
        assert_eq!(license_of_all(&releases), expected);
    }

    #[test]
    fn only_the_crates_of_registries_are_listed() {
        let old_style = parse_release("MIT/Apache-2.0|heck v0.5.0 (proc-macro) (*)").unwrap();
        assert_eq!(old_style.license, "MIT OR Apache-2.0");
        assert_eq!((&*old_style.name, &*old_style.version), ("heck", "0.5.0"));
        assert!(parse_release("BSD-3-Clause|ucx-abi v0.1.0 (/my work/ucx/abi)").is_none());
        assert!(parse_release("").is_none());
    }
}
