//! The distribution's packages.

use std::fs::File;
use std::io::{IsTerminal, stdin};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::host::files;
use crate::host::process::{Run, describe, find_program, is_root, step};
use crate::host::workspace::Workspace;

/// Something that the distribution provides, under each family's name for it.
///
/// An empty name means that the family has no such package.
#[derive(Clone, Copy)]
pub struct Package<'a> {
    /// A program whose presence makes the package unnecessary, however it was installed.
    pub program: Option<&'a str>,
    /// The name in Debian and Ubuntu.
    pub debian: &'a str,
    /// The name in Fedora and Red Hat.
    pub fedora: &'a str,
    /// The name in SUSE.
    pub suse: &'a str,
}

impl<'a> Package<'a> {
    /// A package with the same name everywhere.
    pub const fn named(name: &'a str) -> Self {
        Self::by_family(name, name, name)
    }

    /// A package whose name differs between the families.
    pub const fn by_family(debian: &'a str, fedora: &'a str, suse: &'a str) -> Self {
        Self {
            program: None,
            debian,
            fedora,
            suse,
        }
    }

    /// The same package, needed only where `program` is missing.
    pub const fn providing(mut self, program: &'a str) -> Self {
        self.program = Some(program);
        self
    }
}

/// A family of distributions, known by its package manager.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Family {
    /// Uses `apt-get`.
    Debian,
    /// Uses `dnf`.
    Fedora,
    /// Uses `zypper`.
    Suse,
}

impl Family {
    pub const ALL: [Self; 3] = [Self::Debian, Self::Fedora, Self::Suse];

    /// Its name in `patches/series` and in messages.
    pub fn id(self) -> &'static str {
        match self {
            Self::Debian => "debian",
            Self::Fedora => "fedora",
            Self::Suse => "suse",
        }
    }

    /// The family of this machine, if it is a known one.
    pub fn of_host() -> Option<Self> {
        [Self::Debian, Self::Suse, Self::Fedora]
            .into_iter()
            .find(|family| find_program(family.installer()[0]).is_some())
    }

    fn installer(self) -> &'static [&'static str] {
        match self {
            Self::Debian => &[
                "apt-get",
                "install",
                "-qy",
                "--no-install-recommends",
                "--no-remove",
                // Something else may be running it, such as the daily upgrade.
                "-oDPkg::Lock::Timeout=600",
            ],
            Self::Fedora => &["dnf", "install", "-y"],
            Self::Suse => &["zypper", "--non-interactive", "install", "--no-recommends"],
        }
    }

    fn name<'a>(self, package: &Package<'a>) -> &'a str {
        match self {
            Self::Debian => package.debian,
            Self::Fedora => package.fedora,
            Self::Suse => package.suse,
        }
    }

    fn has_installed(self, name: &str) -> bool {
        match self {
            Self::Debian => Command::new("dpkg-query")
                .args(["--show", "--showformat=${db:Status-Status}\n", name])
                .read()
                .is_ok_and(|states| states.lines().any(|state| state == "installed")),
            Self::Fedora | Self::Suse => Command::new("rpm")
                .args(["--query", "--whatprovides", name])
                .succeeds(),
        }
    }
}

/// A package manager refuses to run beside itself. The turn lasts until the result is dropped.
///
/// Every checkout and user shares that manager, so the lock is on a directory that they all can
/// open.
pub fn await_turn() -> Option<files::DirLock> {
    let databases = File::open("/var/lib").ok()?;
    files::lock_open(databases, "that installs packages").ok()
}

/// Installs those of `packages` that are missing, after listing them.
///
/// `purpose` completes the sentence "packages are needed to ...". Unless the user is root or gave
/// `--yes`, this asks at a terminal and fails elsewhere.
pub fn ensure_installed(workspace: &Workspace, purpose: &str, packages: &[Package]) -> Result<()> {
    // First, since a program that another run is installing appears before it works.
    let _turn = await_turn();
    let wanted: Vec<_> = packages
        .iter()
        .filter(|package| package.program.and_then(find_program).is_none())
        .collect();
    if wanted.is_empty() {
        return Ok(());
    }
    let Some(family) = Family::of_host() else {
        let names: Vec<_> = wanted.iter().map(|package| package.debian).collect();
        bail!(
            "found none of apt-get, dnf and zypper; to {purpose}, install what Debian calls: {}",
            names.join(" ")
        );
    };
    let mut missing = Vec::new();
    for package in wanted {
        let name = family.name(package);
        ensure!(
            !name.is_empty(),
            "this distribution has no equal of Debian's {}, which is needed to {purpose}",
            package.debian
        );
        if !missing.contains(&name) && !family.has_installed(name) {
            missing.push(name);
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    install(workspace, family, purpose, &missing)
}

fn install(workspace: &Workspace, family: Family, purpose: &str, names: &[&str]) -> Result<()> {
    let mut installer = as_root(family.installer());
    installer.args(names);
    let remedy = format!("run `{}`", describe(&installer));
    super::ensure_may_fetch(&names.join(" "))?;
    step("Needed", format!("to {purpose}: {}", names.join(" ")));
    ensure!(
        is_root() || workspace.assume_yes || user_agrees()?,
        "system packages are missing; {remedy}, or pass --yes"
    );
    // One unreachable repository fails the update, though the others may have all that is needed.
    if family == Family::Debian && !as_root(&["apt-get", "update", "-q"]).succeeds() {
        step("Warning", "`apt-get update` failed; trying the old lists");
    }
    installer
        .read()
        .map(drop)
        .with_context(|| format!("cannot install system packages; {remedy} to see why"))
}

fn as_root(words: &[&str]) -> Command {
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    if words[0] == "apt-get" {
        command.arg("DEBIAN_FRONTEND=noninteractive");
    }
    command.args(words);
    command
}

fn user_agrees() -> Result<bool> {
    if !stdin().is_terminal() {
        return Ok(false);
    }
    eprint!("Install them with sudo? [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim(), "y" | "Y" | "yes"))
}
