//! Finding out how each patch stands to the current sources.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use ucx_format::table::{Style, Table};

use super::{PATCH, Patch, series};
use crate::host::files;
use crate::host::process::{Run, step};
use crate::host::provision::system::{self, Family, Package};
use crate::host::workspace::Workspace;
use crate::package::sources::Sources;

/// The options of `cargo xtask patches`.
#[derive(clap::Args)]
pub struct Options {
    /// Change nothing, and fail if a patch needs a refresh
    #[arg(long)]
    check: bool,
}

/// How a patch stands, from best to worst.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum State {
    Applies,
    Refreshed,
    NeedsRefresh,
    Merged,
    Conflicts,
}

impl State {
    fn advice(self) -> &'static str {
        match self {
            Self::Applies => "applies",
            Self::Refreshed => "needed a refresh, and has had it",
            Self::NeedsRefresh => "needs a refresh: run without --check",
            Self::Merged => "is already merged: remove it",
            Self::Conflicts => "does not apply: rework it with quilt",
        }
    }
}

/// Runs the command. It fails unless the source packages can now be built.
pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let patches = series(&workspace.root)?;
    for path in files::ending_in(&workspace.root.join("patches"), ".patch")? {
        if !patches.iter().any(|patch| patch.path == path) {
            step(
                "Warning",
                format!("{} is not in the series", path.display()),
            );
        }
    }
    if patches.is_empty() {
        println!("The series is empty.");
        return Ok(());
    }
    let states = review(workspace, &patches, !options.check)?;
    let mut table = Table::with_text_in(&[0, 1, 2]).headed(["Patch", "For", "State"]);
    for (patch, state) in patches.iter().zip(&states) {
        let families: Vec<_> = patch.families.iter().map(|family| family.id()).collect();
        table.row([&patch.name, &families.join(" "), state.advice()]);
    }
    print!("{}", table.render(Style::Compact));
    let is_usable = |state: &State| *state <= State::Refreshed;
    ensure!(states.iter().all(is_usable), "the series needs attention");
    Ok(())
}

/// Tries the series of each family on a copy of the sources.
pub fn review(workspace: &Workspace, patches: &[Patch], may_refresh: bool) -> Result<Vec<State>> {
    system::ensure_installed(workspace, "try patches", &[PATCH])?;
    let sources = Sources::of(&workspace.root)?;
    let mut states: Vec<Option<State>> = vec![None; patches.len()];
    for family in Family::ALL {
        let copy = tempfile::tempdir()?;
        let tree = copy.path();
        sources.copy_to(tree)?;
        for (patch, state) in patches.iter().zip(&mut states) {
            if !patch.families.contains(&family) {
                continue;
            }
            *state = Some(match *state {
                None => first_try(workspace, patch, tree, may_refresh)?,
                // Its line numbers can be right for one family only.
                Some(known) if patch.apply(tree).is_ok() => known,
                Some(known @ (State::Merged | State::NeedsRefresh)) => known,
                Some(_) => State::Conflicts,
            });
        }
    }
    Ok(states.into_iter().flatten().collect())
}

/// Leaves `tree` with the patch's changes in it, unless they conflict.
fn first_try(
    workspace: &Workspace,
    patch: &Patch,
    tree: &Path,
    may_refresh: bool,
) -> Result<State> {
    let trial = |options: &[&str]| {
        patch
            .command(tree)
            .arg("--dry-run")
            .args(options)
            .read()
            .ok()
    };
    if trial(&["--fuzz=0"]).is_some_and(|report| !report.contains("(offset ")) {
        patch.apply(tree)?;
        return Ok(State::Applies);
    }
    // With fuzz, a patch that only adds lines would apply a second time.
    for fuzz in ["--fuzz=0", "--fuzz=1", "--fuzz=2"] {
        if trial(&[fuzz, "--reverse"]).is_some() && trial(&["--fuzz=0"]).is_none() {
            return Ok(State::Merged);
        }
        if trial(&[fuzz]).is_none() {
            continue;
        }
        if may_refresh {
            refresh(workspace, patch, tree)?;
            return Ok(State::Refreshed);
        }
        patch.command(tree).read()?;
        return Ok(State::NeedsRefresh);
    }
    Ok(State::Conflicts)
}

fn refresh(workspace: &Workspace, patch: &Patch, tree: &Path) -> Result<()> {
    let quilt = Package::named("quilt").providing("quilt");
    system::ensure_installed(workspace, "refresh patches", &[quilt])?;
    let own = tree.join(".refresh");
    let copy = own.join(&patch.name);
    files::copy(&patch.path, &copy)?;
    files::write(&own.join("series"), format!("{}\n", patch.name))?;
    for action in [
        &["push"][..],
        &["refresh", "-pab", "--no-timestamps", "--no-index"],
    ] {
        Command::new("quilt")
            .current_dir(tree)
            .env("QUILT_PATCHES", ".refresh")
            .args(["--quiltrc", "-"])
            .args(action)
            .read()?;
    }
    files::copy(&copy, &patch.path)?;
    files::remove_dir(&tree.join(".pc"))?;
    files::remove_dir(&own)
}
