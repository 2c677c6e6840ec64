//! Getting what a command lacks: system packages, tools and upstream's UCX.

pub mod cargo_tool;
pub mod conda;
pub mod python;
pub mod system;
mod unpacked;
pub mod upstream;

use anyhow::{Result, bail};

pub use self::unpacked::{unpack, unpacked};

/// Fails inside `rpmbuild` and `dpkg-buildpackage`, whose builds must not use the network.
pub fn ensure_may_fetch(what: &str) -> Result<()> {
    let builders = [
        ("RPM_PACKAGE_NAME", "rpmbuild"),
        ("DEB_RULES_REQUIRES_ROOT", "dpkg-buildpackage"),
    ];
    for (variable, builder) in builders {
        if std::env::var_os(variable).is_some() {
            bail!("nothing is fetched inside {builder}; add to the build dependencies: {what}");
        }
    }
    Ok(())
}
