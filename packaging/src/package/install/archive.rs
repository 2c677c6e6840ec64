//! The static library.
//!
//! Cargo's archive shows the symbols of Rust's runtime, which clash with those of any other Rust
//! library in a program. So it is merged into one object that shows only the interface.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::headers::Export;
use crate::host::files;
use crate::host::process::{Run, step};
use crate::host::toolchain::Toolchain;

const ARCHIVE: &str = "libucx_rs.a";
const OBJECT: &str = "ucx_rs.o";

/// Makes the library in `dir` from Cargo's archive, unless it is up to date.
pub fn make(
    toolchain: &Toolchain,
    compiled: &Path,
    exports: &[Export],
    dir: &Path,
) -> Result<PathBuf> {
    let names: Vec<_> = exports.iter().map(|export| &export.name).collect();
    let inputs = (
        files::identity(compiled)?,
        &names,
        include_str!("archive.rs"),
    );
    files::make_once(dir, &files::digest(inputs), || {
        step("Linking", format!("{ARCHIVE} for {}", toolchain.arch.name));
        toolchain
            .cc()
            .current_dir(dir)
            .args(["-r", "-nostdlib", "-o", OBJECT])
            // A section group could be replaced by another library's, with its symbols hidden.
            // No --gc-sections: here it corrupts the unwinding tables on riscv64.
            .arg("-Wl,--force-group-allocation,--strip-debug")
            .args(names.iter().map(|name| format!("-Wl,--undefined={name}")))
            .arg(compiled)
            .run()?;
        toolchain
            .binutil("objcopy")?
            .current_dir(dir)
            .args(["--remove-section=.llvmbc", "--remove-section=.llvmcmd"])
            .args(names.iter().flat_map(|name| ["--keep-global-symbol", name]))
            .arg(OBJECT)
            .run()?;
        let mut ar = toolchain.binutil("ar")?;
        ar.current_dir(dir).args(["rcsD", ARCHIVE, OBJECT]).run()
    })?;
    Ok(dir.join(ARCHIVE))
}
