//! Signing with a key of the user's GnuPG keyring.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::host::files;
use crate::host::process::{Run, find_program, step};
use crate::host::provision::system::{self, Package};
use crate::host::workspace::Workspace;

/// The file, in each signed directory, that holds the public key.
pub const PUBLIC_KEY: &str = "signing-key.asc";

/// One secret key.
#[derive(Hash)]
pub struct Signer {
    fingerprint: String,
}

impl Signer {
    /// Finds the one secret key that `name` means to GnuPG.
    pub fn new(workspace: &Workspace, name: &str) -> Result<Self> {
        let gpg = Package::by_family("gnupg", "gnupg2", "gpg2").providing("gpg");
        system::ensure_installed(workspace, "sign", &[gpg])?;
        let mut gpg = Command::new("gpg");
        gpg.args(["--with-colons", "--list-secret-keys", "--", name]);
        let listing = gpg.read().unwrap_or_default();
        // Each key's first fingerprint is its own, and the others are its subkeys'.
        let keys = listing.split("sec:").skip(1);
        let fingerprints: Vec<_> = keys
            .filter_map(|key| {
                key.lines()
                    .find(|line| line.starts_with("fpr:"))?
                    .split(':')
                    .nth(9)
            })
            .collect();
        let [fingerprint] = fingerprints[..] else {
            bail!(
                "--sign {name:?} matches {} secret keys; give one fingerprint from \
                 `gpg --list-secret-keys`",
                fingerprints.len()
            );
        };
        let fingerprint = fingerprint.to_owned();
        Ok(Self { fingerprint })
    }

    /// A signed copy of a package, if its kind carries a signature, and otherwise the package.
    pub fn sign_package(&self, workspace: &Workspace, package: &Path) -> Result<PathBuf> {
        let name = files::name(package);
        if !name.ends_with(".rpm") && !name.ends_with(".dsc") {
            return Ok(package.to_owned());
        }
        let dir = workspace.scratch("signed").join(files::digest(package));
        let signed = dir.join(&name);
        files::make_once(
            &dir,
            &files::digest((self, files::identity(package)?)),
            || {
                step("Signing", &name);
                if name.ends_with(".dsc") {
                    return files::write(&signed, self.sign("--clearsign", package)?);
                }
                let rpmsign = Package::by_family("rpm", "rpm-sign", "rpm").providing("rpmsign");
                system::ensure_installed(workspace, "sign RPMs", &[rpmsign])?;
                files::copy(package, &signed)?;
                // Debian's rpm looks for a gpg2 that is not installed.
                let gpg = find_program("gpg").context("gpg was not found")?;
                Command::new("rpmsign")
                    .current_dir(&dir)
                    .arg(format!("--define=__gpg {}", gpg.display()))
                    .args([
                        "--addsign",
                        &format!("--define=_gpg_name {}", self.fingerprint),
                        &name,
                    ])
                    .read()
                    .map(drop)
            },
        )?;
        Ok(signed)
    }

    /// What `gpg` prints for `file` in a `manner` such as `--detach-sign`.
    pub fn sign(&self, manner: &str, file: &Path) -> Result<String> {
        let mut gpg = Command::new("gpg");
        gpg.args([
            "--armor",
            "--output=-",
            "--local-user",
            &self.fingerprint,
            manner,
        ]);
        Ok(gpg.arg(file).read()? + "\n")
    }

    /// The public key, as text.
    pub fn public_key(&self) -> Result<String> {
        let mut gpg = Command::new("gpg");
        Ok(gpg
            .args(["--armor", "--export", &self.fingerprint])
            .read()?
            + "\n")
    }
}
