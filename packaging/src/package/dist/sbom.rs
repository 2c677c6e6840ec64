//! The software bill of materials, in CycloneDX 1.5.

use anyhow::Result;
use serde_json::json;

use crate::host::process::Run;
use crate::host::workspace::{VERSION, rustc};
use crate::package::install::Binaries;
use crate::package::install::crates::{self, Release};
use crate::package::sources;

/// Lists all that is linked into `binaries`, with its licences.
pub fn describe(binaries: &Binaries, epoch: u32) -> Result<String> {
    let toolchain = binaries.toolchain;
    let lock = crates::locked(&toolchain.workspace.root)?;
    let compiler = rustc().arg("--version").read()?;
    let mut components = vec![json!({
        "type": "library",
        "name": "rust-std",
        "version": compiler.split(' ').nth(1),
        "licenses": [{ "expression": "MIT OR Apache-2.0" }],
    })];
    for linked in binaries.crates()? {
        let Release {
            name,
            version,
            license,
        } = &linked.release;
        let locked = lock
            .iter()
            .filter(|one| one.name == *name && one.version == *version);
        let sums = locked.filter_map(|locked| locked.checksum.as_ref());
        components.push(json!({
            "type": "library",
            "name": name,
            "version": version,
            "purl": format!("pkg:cargo/{name}@{}", version.replace('+', "%2B")),
            "licenses": [{ "expression": license }],
            "hashes": Vec::from_iter(sums.map(|sum| json!({ "alg": "SHA-256", "content": sum }))),
        }));
    }
    let document = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {
            "timestamp": sources::date(epoch, "%FT%TZ")?,
            "component": {
                "type": "library",
                "name": "ucx-rs",
                "version": VERSION,
                "licenses": [{ "expression": env!("CARGO_PKG_LICENSE") }],
                "properties": [{ "name": "cdx:rustc:sbom:target:triple", "value": toolchain.arch.rust }],
            },
        },
        "components": components,
    });
    Ok(format!("{document:#}\n"))
}
