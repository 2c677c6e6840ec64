//! Source packages: the sources and the crates that they need, as two tarballs, and a recipe.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Job, debhelper, rpmbuild, tarball};
use crate::install::crates::{self, Release};
use crate::process::{Run, step};
use crate::provision::system::Family;
use crate::sources::Sources;
use crate::workspace::Workspace;
use crate::{files, matrix, patches, recipes};

/// The time that Cargo gives the files of a crate. With it, the tarball follows `Cargo.lock` alone.
const CRATE_EPOCH: u32 = 1_153_704_088;

/// What every source package holds.
pub struct Tarballs {
    pub sources: PathBuf,
    pub vendor: PathBuf,
}

/// Makes the source package of `family`, unless it is up to date, and returns its folder.
pub fn package(job: &Job, family: Family) -> Result<PathBuf> {
    let workspace = job.workspace;
    // This shows that the patches apply, which `rpmbuild -bs` would not.
    patches::patched(workspace, family)?;
    let tarballs = Tarballs {
        sources: sources_tarball(job)?,
        vendor: vendor_tarball(workspace)?,
    };
    let mut recipe = job.recipe(family)?;
    recipe.add_patches(&patches::for_family(&workspace.root, family)?)?;
    let identities = [
        files::identity(&tarballs.sources)?,
        files::identity(&tarballs.vendor)?,
    ];
    let folder = workspace.scratch("source").join(family.id());
    files::make_once(&folder, &job.digest((&recipe, identities))?, || {
        step("Packing", format!("the {} source package", family.id()));
        if family == Family::Debian {
            return debhelper::source(job, &recipe, &tarballs, &folder);
        }
        let linked = [
            "--edges=normal,no-proc-macro",
            "--package=ucx-capi",
            "--package=ucx-tools",
        ];
        rpmbuild::declare_crates(
            &mut recipe,
            family,
            &for_every_architecture(workspace, &linked)?,
        )?;
        rpmbuild::source(job, family, &recipe, &tarballs, &folder)
    })?;
    Ok(folder)
}

fn sources_tarball(job: &Job) -> Result<PathBuf> {
    let name = format!("ucx-rs-{}", recipes::version());
    let folder = job.workspace.scratch("source/tarball");
    let output = folder.join(format!("{name}.tar.gz"));
    let sources = Sources::of(&job.workspace.root)?;
    files::make_once(&folder, &job.digest(sources.digest())?, || {
        sources.mention_untracked();
        let work = tempfile::tempdir()?;
        sources.copy_to(&work.path().join(&name))?;
        tarball::pack(work.path(), Path::new(&name), job.epoch, &output)
    })?;
    Ok(output)
}

fn vendor_tarball(workspace: &Workspace) -> Result<PathBuf> {
    let folder = workspace.scratch("source/vendor");
    let output = folder.join(format!("ucx-rs-{}-vendor.tar.gz", recipes::version()));
    let lock = files::read(&workspace.root.join("Cargo.lock"))?;
    let copyright = files::read_text(&workspace.root.join("debian/copyright"))?;
    let inputs = files::digest((lock, &copyright, include_str!("source.rs")));
    files::make_once(&folder, &inputs, || {
        step("Vendoring", "the crates of Cargo.lock");
        let work = tempfile::tempdir()?;
        let vendor = work.path().join("vendor");
        let mut cargo = workspace.cargo();
        cargo.args([
            "vendor",
            "--locked",
            "--versioned-dirs",
            "--respect-source-config",
        ]);
        cargo.arg(&vendor).read()?;
        let used = for_every_architecture(workspace, &["--workspace", "--all-features"])?;
        used.iter()
            .try_for_each(|release| ensure_covered(release, &copyright))?;
        let name = |release: &Release| format!("{}-{}", release.name, release.version);
        let used: Vec<_> = used.iter().map(name).collect();
        for folder in files::list(&vendor)? {
            tidy(&folder, used.contains(&files::name(&folder)))?;
        }
        tarball::pack(work.path(), Path::new("vendor"), CRATE_EPOCH, &output)
    })?;
    Ok(output)
}

fn for_every_architecture(workspace: &Workspace, selection: &[&str]) -> Result<BTreeSet<Release>> {
    let targets = matrix::all()
        .iter()
        .flat_map(|arch| ["--target", &arch.rust]);
    let selection: Vec<_> = selection.iter().copied().chain(targets).collect();
    crates::releases(workspace, &selection)
}

/// `debian/copyright` takes every crate under MIT, but for those that it names.
fn ensure_covered(release: &Release, copyright: &str) -> Result<()> {
    let Release { name, license, .. } = release;
    let offers_mit = !license.contains(" AND ") && license.split(" OR ").any(|one| one == "MIT");
    ensure!(
        offers_mit || copyright.contains(&format!("vendor/{name}-*")),
        "the crate {name} has the licence `{license}`; add a paragraph for vendor/{name}-* to \
         debian/copyright, and if it is linked, add the licence to the specs"
    );
    Ok(())
}

/// Cargo wants the manifest of every crate in the lock file, but the code for other systems, with
/// its prebuilt binaries, has no place in a source package.
fn tidy(folder: &Path, is_used: bool) -> Result<()> {
    let checksums = folder.join(".cargo-checksum.json");
    let mut record: serde_json::Value = serde_json::from_slice(&files::read(&checksums)?)?;
    if !is_used {
        let manifest = files::read(&folder.join("Cargo.toml"))?;
        files::remove_dir(folder)?;
        files::write(&folder.join("Cargo.toml"), manifest)?;
        files::write(&folder.join("src/lib.rs"), "")?;
    }
    // Without the sums of single files, a distribution can patch them.
    record["files"] = serde_json::json!({});
    files::write(&checksums, record.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crate_with_another_licence_needs_its_own_paragraph() {
        let covered = |license: &str, copyright| {
            let (name, version) = ("odd".to_owned(), "1.0.0".to_owned());
            let license = license.to_owned();
            ensure_covered(
                &Release {
                    name,
                    version,
                    license,
                },
                copyright,
            )
            .is_ok()
        };
        assert!(covered("Apache-2.0 OR MIT", ""));
        assert!(!covered("MPL-2.0", "") && !covered("Zlib AND ISC OR MIT", ""));
        assert!(covered("MPL-2.0", "Files: vendor/odd-*"));
    }
}
