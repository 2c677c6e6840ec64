//! `cargo xtask dist`: packages, each tried before it is handed over.

mod deb;
mod requirements;
mod rpm;
mod site;
mod tarball;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

pub use self::site::{Container, SitePackage};
use crate::exchange::{Client, Transport};
use crate::files;
use crate::matrix::ArchList;
use crate::namespace::Network;
use crate::process::{Run, step};
use crate::provision::system::{self, Package};
use crate::table::Table;
use crate::toolchain::Toolchain;
use crate::workspace::{VERSION, Workspace};

/// The one program that unpacks every kind of package.
const UNPACKER: Package =
    Package::by_family("libarchive-tools", "bsdtar", "bsdtar").providing("bsdtar");

/// The options of `cargo xtask dist`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    arch: ArchList,

    /// What to make
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "F,..",
        default_value = "site"
    )]
    format: Vec<Format>,

    /// Where the packages go [default: dist/ in the source tree]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// The tree under /opt, as a tarball, a DEB and an RPM
    Site,
    /// DEBs that replace a distribution's UCX (not built yet)
    Deb,
    /// RPMs that replace a distribution's UCX (not built yet)
    Rpm,
    /// Source packages (not built yet)
    Src,
}

/// Runs the command.
pub fn run(workspace: &Workspace, options: Options) -> Result<()> {
    ensure!(
        options.format.iter().all(|format| *format == Format::Site),
        "the formats deb, rpm and src, which replace a distribution's UCX, are not built yet; \
         `--format site` makes a tarball, a DEB and an RPM that install beside it"
    );
    let architectures = options.arch.resolve()?;
    let out = options.out.unwrap_or_else(|| workspace.root.join("dist"));
    files::create_dir(&out)?;
    let network = Network::isolated(workspace);

    let mut summary = Table::new(["Architecture", "Package", "Size", "Data passed"], 2..3);
    for arch in architectures {
        let toolchain = Toolchain::new(workspace, arch)?;
        let package = checked_site_package(&toolchain, &network)?;
        for container in Container::ALL {
            let bytes = files::read(&package.file(container))?;
            let path = out.join(container.file_name(&toolchain.arch));
            files::write(&path, &bytes)?;
            summary.add([
                toolchain.arch.name.clone(),
                path.strip_prefix(&workspace.root)
                    .unwrap_or(&path)
                    .display()
                    .to_string(),
                format!("{:.1} MB", bytes.len() as f64 / 1e6),
                if toolchain.is_native {
                    "yes"
                } else {
                    "yes, emulated"
                }
                .to_owned(),
            ]);
        }
    }
    let modulefile = out.join("modulefiles/ucx-rs").join(VERSION);
    files::write(&modulefile, site::modulefile(workspace)?)?;
    print!("\n{summary}");
    Ok(())
}

/// Builds the site package, then unpacks each form of it and passes data through that.
pub fn checked_site_package(toolchain: &Toolchain, network: &Network) -> Result<SitePackage> {
    system::ensure_installed(toolchain.workspace, "unpack the packages", &[UNPACKER])?;
    let package = SitePackage::build(toolchain)?;
    for container in Container::ALL {
        let name = container.file_name(&toolchain.arch);
        step("Checking", &name);
        let root = tempfile::tempdir_in(toolchain.scratch(""))?;
        unpack(&package.file(container), container, root.path())
            .and_then(|()| pass_data(toolchain, root.path(), network))
            .with_context(|| format!("{name} does not work"))?;
    }
    Ok(package)
}

fn unpack(package: &Path, container: Container, root: &Path) -> Result<()> {
    let extract = |archive: &Path| {
        let mut bsdtar = Command::new("bsdtar");
        bsdtar.arg("-xf").arg(archive).arg("-C").arg(root).run()
    };
    extract(package)?;
    match container {
        Container::Deb => extract(&root.join(deb::PAYLOAD)),
        Container::Tarball | Container::Rpm => Ok(()),
    }
}

fn pass_data(toolchain: &Toolchain, root: &Path, network: &Network) -> Result<()> {
    let client = Client::build(
        toolchain,
        &root.join(site::prefix()),
        &root.join("exchange"),
    )?;
    [Transport::SharedMemory, Transport::Tcp]
        .into_iter()
        .try_for_each(|transport| client.exchange(&client, transport, network))
}
