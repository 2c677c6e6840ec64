//! Installing the site packages for real, in throw-away Debian systems.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::suites::optional;
use super::tally::Tally;
use crate::dist::{Container, SitePackage};
use crate::process::{Run, is_root, step};
use crate::provision::system::{self, Package};
use crate::toolchain::Toolchain;
use crate::workspace::{VERSION, Workspace};
use crate::{exchange, files, install};

const SCRIPT: &str = "packaging/files/check-site-package.sh";

/// Upstream's UCX, which the package must leave alone, and the tools that the script uses.
const CONTENTS: &str = "libucx0,environment-modules,rpm,iproute2";

/// Enters the root named by `$0`. The mounts are private, and end with the script.
const ENTER: &str = r#"
    touch "$0/dev/null" && mount --bind /dev/null "$0/dev/null" &&
    mount -t proc proc "$0/proc" &&
    exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin bash /check/script "$@"
"#;

/// Installs, uses and removes the DEB and the RPM, each in a system of its own.
pub fn check(toolchain: &Toolchain, package: &SitePackage) -> Result<Tally> {
    let base = optional(base_system(toolchain.workspace))?;
    let mut tally = Tally::default();
    for (format, container) in [("deb", Container::Deb), ("rpm", Container::Rpm)] {
        let name = format!("{format}_installs_beside_ucx_and_leaves_no_trace");
        tally += match &base {
            Some(base) => Tally::of_check(
                &name,
                try_in(base, toolchain, &package.file(container), format),
            ),
            None => Tally::of_skip(&name, "no Debian system can be made here"),
        };
    }
    Ok(tally)
}

/// An archive of a small system of this machine's release, so that its C library suits the package.
fn base_system(workspace: &Workspace) -> Result<PathBuf> {
    let description = files::read_text(Path::new("/etc/os-release"))?;
    let field = |name| description.lines().find_map(|line| line.strip_prefix(name));
    ensure!(
        field("ID=") == Some("debian"),
        "throw-away systems are made on Debian only"
    );
    let release = field("VERSION_CODENAME=").context("this Debian has no code name")?;
    let folder = workspace.scratch("debian-root");
    let archive = folder.join("root.tar");
    files::make_once(&folder, &format!("{release} {CONTENTS}"), || {
        let mut tools = vec![Package::named("mmdebstrap").providing("mmdebstrap")];
        tools.extend((!is_root()).then_some(Package::named("uidmap")));
        system::ensure_installed(workspace, "make throw-away systems", &tools)?;
        step(
            "Making",
            format!("a Debian {release} system (first use only)"),
        );
        Command::new("mmdebstrap")
            .args([
                "--variant=essential",
                &format!("--include={CONTENTS}"),
                release,
            ])
            .arg(&archive)
            .read()
            .map(drop)
    })?;
    Ok(archive)
}

fn try_in(base: &Path, toolchain: &Toolchain, package: &Path, format: &str) -> Result<()> {
    let root = tempfile::tempdir_in(toolchain.scratch(""))?;
    Command::new("tar")
        .args([
            "--extract",
            "--no-same-owner",
            "--exclude=./dev/*",
            "--file",
        ])
        .arg(base)
        .current_dir(root.path())
        .run()?;
    let inputs = root.path().join("check");
    let script = files::read(&toolchain.workspace.root.join(SCRIPT))?;
    files::write(&inputs.join("script"), script)?;
    files::write(
        &inputs.join(format!("package.{format}")),
        files::read(package)?,
    )?;
    let prefix = install::scratch_prefix(toolchain, "release")?;
    exchange::compile_command(toolchain, &prefix, &inputs.join("exchange")).run()?;

    let mut unshare = Command::new("unshare");
    if !is_root() {
        unshare.args(["--user", "--map-root-user"]);
    }
    unshare
        .args(["--mount", "--net", "--pid", "--fork", "sh", "-c", ENTER])
        .arg(root.path())
        .args([format, VERSION])
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .read()
        .map(drop)
}
