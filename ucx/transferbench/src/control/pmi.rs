//! The key-value store of MPICH's `mpiexec` and of `srun --mpi=pmi2`: version 1 of the PMI protocol.

#![allow(unsafe_code)]

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};

use crate::settings::environment;

const KEY: &str = "ucx-transferbench";

fn descriptor() -> Option<RawFd> {
    environment("PMI_FD")?.parse().ok().filter(|&fd| fd >= 0)
}

pub fn is_offered() -> bool {
    descriptor().is_some()
}

pub fn broadcast(rank: usize, text: &str) -> Result<String> {
    exchange(rank, text).context(
        "cannot find rank 0 through the launcher's PMI; set TB_MASTER_ADDR to the host of rank 0",
    )
}

fn exchange(rank: usize, text: &str) -> Result<String> {
    // SAFETY: the launcher passed this descriptor down, and nothing here closes it.
    let inherited = unsafe { BorrowedFd::borrow_raw(descriptor().context("PMI_FD is not set")?) };
    let mut launcher = BufReader::new(UnixStream::from(inherited.try_clone_to_owned()?));
    let mut ask = |command: &str, wanted: &str| -> Result<String> {
        launcher
            .get_mut()
            .write_all(format!("cmd={command}\n").as_bytes())?;
        let mut answer = String::new();
        launcher.read_line(&mut answer)?;
        let field = |name: &str| {
            (answer.split_whitespace()).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        ensure!(
            field("rc").is_none_or(|code| code == "0"),
            "it answered {answer:?}"
        );
        Ok(field(wanted)
            .with_context(|| format!("it answered {answer:?}"))?
            .to_owned())
    };
    ask("init pmi_version=1 pmi_subversion=1", "cmd")?;
    let store = ask("get_my_kvsname", "kvsname")?;
    if rank == 0 {
        ask(
            &format!("put kvsname={store} key={KEY} value={text}"),
            "cmd",
        )?;
    }
    ask("barrier_in", "cmd")?;
    let value = ask(&format!("get kvsname={store} key={KEY}"), "value")?;
    ask("finalize", "cmd")?;
    Ok(value)
}
