//! Upstream's UCX, which tests and benchmarks compare this library with.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::conda;
use super::system::{self, Package};
use crate::host::process::{Run, step};
use crate::host::workspace::Workspace;

/// Names an installation to use instead of fetching one; the tests read it too.
pub const PREFIX_VARIABLE: &str = "UCXRS_TEST_UPSTREAM";

const CONDA_SPEC: &str = "ucx=1.22.0";

const DISTRIBUTION_PACKAGES: [Package; 2] = [
    Package::by_family("libucx-dev", "ucx-devel", "libucp-devel"),
    Package::by_family("ucx-utils", "ucx", "openucx-tools"),
];

/// An installation of upstream's UCX.
pub struct Upstream {
    /// The directory above `bin` and `include`.
    pub prefix: PathBuf,
    /// The directory of `libucp.so.0`.
    pub lib_dir: PathBuf,
    /// The release, such as `1.22.0`.
    pub version: String,
}

/// Finds or fetches UCX 1.22, or failing that the distribution's UCX, and then says so.
pub fn locate(workspace: &Workspace) -> Result<Upstream> {
    if let Some(prefix) = env::var_os(PREFIX_VARIABLE) {
        return inspect(&std::path::absolute(prefix)?)
            .with_context(|| format!("{PREFIX_VARIABLE} does not name a prefix of upstream UCX"));
    }
    match conda::environment(workspace, "upstream", &[CONDA_SPEC]) {
        Ok(prefix) => inspect(&prefix),
        Err(reason) => {
            step("Note", format!("{reason:#}"));
            let upstream = distribution(workspace)?;
            step(
                "Using",
                format!("the distribution's UCX {}", upstream.version),
            );
            Ok(upstream)
        }
    }
}

/// The distribution's UCX, which is installed if it is missing.
pub fn distribution(workspace: &Workspace) -> Result<Upstream> {
    system::ensure_installed(workspace, "compare with UCX", &DISTRIBUTION_PACKAGES)?;
    inspect(Path::new("/usr"))
}

fn inspect(prefix: &Path) -> Result<Upstream> {
    let multiarch = Command::new("cc").arg("-print-multiarch").read();
    let lib_dir = [
        "lib",
        "lib64",
        &format!("lib/{}", multiarch.unwrap_or_default()),
    ]
    .map(|dir| prefix.join(dir))
    .into_iter()
    .find(|dir| dir.join("libucp.so.0").exists())
    .with_context(|| format!("there is no libucp.so.0 under {}", prefix.display()))?;
    ensure!(
        !lib_dir.join("libucx_rs.so.0").exists(),
        "{} holds ucx-rs, not upstream's UCX",
        lib_dir.display()
    );
    let report = Command::new(prefix.join("bin/ucx_info"))
        .arg("-v")
        .env("LD_LIBRARY_PATH", &lib_dir)
        .read()?;
    Ok(Upstream {
        prefix: prefix.to_owned(),
        lib_dir,
        version: version_in(&report).context("`ucx_info -v` printed no version")?,
    })
}

/// The first release number in a report, whose wording differs between releases.
fn version_in(report: &str) -> Option<String> {
    report
        .split(|c: char| !c.is_ascii_digit() && c != '.')
        .find(|word| word.split('.').filter(|part| !part.is_empty()).count() == 3)
        .map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::version_in;

    #[test]
    fn reads_old_and_new_reports() {
        let new = "# Library version: 1.22.0\n# Library path: /x/libucs.so.0";
        assert_eq!(version_in(new).as_deref(), Some("1.22.0"));
        let old = "# UCT version=1.13.1 revision 0000000";
        assert_eq!(version_in(old).as_deref(), Some("1.13.1"));
        assert_eq!(version_in("libucs.so.0"), None);
    }
}
