//! The site package as a DEB, made by `cargo-deb`.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::site::{self, RELEASE, Stage};
use crate::files;
use crate::install::{Contents, Item};
use crate::process::Run;
use crate::provision::cargo_tool::CargoTool;

/// The member of the DEB that holds the files.
pub const PAYLOAD: &str = "data.tar.gz";

const CARGO_DEB: CargoTool = CargoTool {
    name: "cargo-deb",
    version: "3.8.0",
};

/// Whoever builds the package, named as Debian's own tools expect.
pub fn maintainer() -> String {
    let name = env::var("DEBFULLNAME").unwrap_or_else(|_| "The ucx-rs contributors".into());
    let address = env::var("DEBEMAIL").unwrap_or_else(|_| "packages@ucx-rs.invalid".into());
    format!("{name} <{address}>").replace(char::is_control, " ")
}

/// Packs the staged files.
pub fn pack(stage: &Stage, output: &Path) -> Result<()> {
    let workspace = stage.toolchain.workspace;
    files::write(
        &stage.folder.join("LICENSE"),
        files::read(&workspace.root.join("LICENSE"))?,
    )?;
    let assets: Vec<_> = stage.items.iter().map(asset).collect();
    let configuration: Vec<_> = stage
        .items
        .iter()
        .filter(|item| matches!(item.contents, Contents::Config(_)))
        .map(|item| format!("/{}", item.path.display()))
        .collect();
    let settings = toml::toml! {
        name = (site::name())
        revision = RELEASE
        maintainer = (maintainer())
        copyright = "The ucx-rs contributors"
        license-file = ["LICENSE", "0"]
        extended-description = (site::description())
        section = "libs"
        priority = "optional"
        depends = (stage.requirements.for_deb()?)
        suggests = "environment-modules | lmod"
        conf-files = configuration
        assets = assets
    };
    stage.describe_for("deb", settings)?;
    Command::new(CARGO_DEB.get(workspace)?)
        .current_dir(&stage.folder)
        .env("CARGO_TARGET_DIR", stage.folder.join("target"))
        .env("SOURCE_DATE_EPOCH", stage.epoch.to_string())
        .args(["--quiet", "--offline", "--no-build", "--no-strip"])
        .args(["--compress-type=gz", "--compress-system"])
        .args(["--target", &stage.toolchain.arch.rust, "--output"])
        .arg(output)
        .read()
        .map(drop)
}

fn asset(item: &Item) -> toml::Table {
    let path = item.path.display().to_string();
    match &item.contents {
        Contents::Link(target) => toml::toml! {
            dest = path
            link_name = (target.display().to_string())
        },
        _ => toml::toml! {
            source = (format!("{}/{path}", Stage::ROOT))
            dest = path
            mode = (format!("{:o}", item.mode()))
        },
    }
}
