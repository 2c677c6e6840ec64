//! Private networks, so that test traffic never reaches a real interface.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use crate::host::process::{Run, find_program, is_root, step};
use crate::host::provision::system::{self, Package};
use crate::host::workspace::Workspace;

const PACKAGES: [Package; 3] = [
    Package::by_family("iproute2", "iproute", "iproute2").providing("ip"),
    Package::named("util-linux").providing("unshare"),
    Package::by_family("mount", "util-linux", "util-linux").providing("mount"),
];

/// How commands are kept on the loopback interface.
pub enum Network {
    /// Each command gets a fresh network namespace.
    Private {
        /// The program that brings the loopback interface up.
        ip: PathBuf,
    },
    /// This machine allows no namespace, so the library is told to use loopback only.
    Loopback,
}

impl Network {
    /// Chooses the best isolation that this machine allows, and says so if that is the weaker one.
    pub fn isolated(workspace: &Workspace) -> Self {
        let attempt = system::ensure_installed(workspace, "isolate test traffic", &PACKAGES)
            .and_then(|()| {
                let ip = find_program("ip").unwrap_or_else(|| "ip".into());
                let network = Self::Private { ip };
                network.command("true").read().map(|_| network)
            });
        attempt.unwrap_or_else(|reason| {
            step("Note", format!("no network namespace: {reason:#}"));
            step("Using", "UCX_NET_DEVICES=lo instead");
            Self::Loopback
        })
    }

    /// A command that runs `program` on this network. Arguments may be added to it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        match self {
            Self::Private { ip } => {
                let mut command = Command::new("unshare");
                if !is_root() {
                    command.args(["--user", "--map-root-user"]);
                }
                command
                    .args(["--net", "sh", "-c", r#""$0" link set lo up && exec "$@""#])
                    .arg(ip)
                    .arg(program);
                command
            }
            Self::Loopback => {
                let mut command = Command::new(program);
                command.env("UCX_NET_DEVICES", "lo");
                command
            }
        }
    }

    /// `command`, with its arguments, variables and directory, moved onto this network.
    pub fn enclose(&self, command: &Command) -> Command {
        let mut enclosed = self.command(command.get_program());
        enclosed.args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => enclosed.env(name, value),
                None => enclosed.env_remove(name),
            };
        }
        if let Some(dir) = command.get_current_dir() {
            enclosed.current_dir(dir);
        }
        enclosed
    }
}
