//! `ucx_vfs`: the objects of running processes, as a file system.

mod mount;
mod tree;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use fuser::{Config, MountOption, Session};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Mount the objects of this user's ucx-rs processes, with a directory for each
///
/// It runs until it is interrupted, or the directory is unmounted. Only this user can read it.
#[derive(Parser)]
#[command(name = "ucx_vfs", version)]
struct Options {
    /// Where to mount it [default: ucx in $XDG_RUNTIME_DIR]
    #[arg(short = 'd', value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Stay in the foreground, as it always does
    #[arg(short = 'f')]
    foreground: bool,
    /// Changes nothing
    #[arg(value_parser = ["start"])]
    action: Option<String>,
}

fn run(options: Options) -> Result<()> {
    let usual = || std::env::var_os("XDG_RUNTIME_DIR").map(|it| PathBuf::from(it).join("ucx"));
    let directory = (options.directory.or_else(usual))
        .context("XDG_RUNTIME_DIR is not set; name a directory with -d")?;
    let (mut config, shown) = (Config::default(), directory.display());
    config.mount_options = vec![MountOption::FSName("ucx_vfs".into()), MountOption::NoExec];
    std::fs::create_dir_all(&directory).with_context(|| format!("cannot make {shown}"))?;
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let mut session =
        Session::new(mount::Mount::default(), &directory, &config).with_context(|| {
            format!("cannot mount {shown}; that needs /dev/fuse, and fusermount3 or root")
        })?;
    let mut unmounter = session.unmount_callable();
    std::thread::spawn(move || {
        for _ in &mut signals {
            if let Err(error) = unmounter.unmount() {
                eprintln!("ucx_vfs: cannot unmount: {error}");
            }
        }
    });
    println!("mounted at {shown}");
    Ok(session.run()?)
}

fn main() -> ExitCode {
    ucx_command::finish("ucx_vfs", run(ucx_command::parse_arguments()))
}
