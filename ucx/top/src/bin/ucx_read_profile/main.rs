//! `ucx_read_profile`: a profile as tables, or as a trace for Perfetto.

mod perfetto;
mod tables;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use ucx_top::text::plain;
use ucx_ucs::profile::file::Profile;

/// Show the profiles that UCX_PROFILE_MODE has made
#[derive(Parser)]
#[command(name = "ucx_read_profile", version)]
struct Options {
    /// The profiles
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The threads to show, counted from 1, or all
    #[arg(
        short = 'T',
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "all"
    )]
    threads: Vec<String>,
    /// The unit of times
    #[arg(short = 't', value_name = "UNIT", default_value = "usec")]
    unit: Unit,
    /// Use no colours and no pager, as it never does
    #[arg(short = 'r')]
    raw: bool,
    /// Print one trace of all the files for ui.perfetto.dev, with arrows from sends to receives
    #[arg(long)]
    perfetto: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Unit {
    Sec,
    Msec,
    Usec,
    Nsec,
}

fn read(path: &Path, threads: &[String]) -> Result<Profile> {
    let mut profile = Profile::parse(&std::fs::read(path)?)?;
    let texts = profile
        .locations
        .iter_mut()
        .flat_map(|it| [&mut it.file, &mut it.function, &mut it.name]);
    for text in texts.chain([
        &mut profile.host,
        &mut profile.command,
        &mut profile.library,
    ]) {
        *text = plain(text);
    }
    if threads.iter().all(|it| it != "all") {
        let (count, mut number) = (profile.threads.len(), 0);
        for thread in threads {
            let is_known = thread
                .parse()
                .is_ok_and(|it: usize| (1..=count).contains(&it));
            ensure!(
                is_known,
                "it has no thread {thread:?}; -T takes numbers from 1 to {count}, or all"
            );
        }
        profile.threads.retain(|_| {
            number += 1;
            threads.iter().any(|it| it.parse() == Ok(number))
        });
    }
    Ok(profile)
}

fn run(options: &Options) -> Result<()> {
    let read = |path: &PathBuf| {
        read(path, &options.threads)
            .with_context(|| format!("cannot read {}", plain(&path.to_string_lossy())))
    };
    let profiles = options.files.iter().map(read).collect::<Result<Vec<_>>>()?;
    let mut out = BufWriter::new(io::stdout().lock());
    if options.perfetto {
        let has_log = profiles
            .iter()
            .flat_map(|it| &it.threads)
            .any(|it| !it.records.is_empty());
        ensure!(
            has_log,
            "these profiles have no events; run with UCX_PROFILE_MODE=log"
        );
        perfetto::write(&mut out, &profiles)?;
    } else {
        let per_second = 1000f64.powi(options.unit as i32);
        let unit = ["s", "ms", "µs", "ns"][options.unit as usize];
        profiles
            .iter()
            .try_for_each(|it| tables::write(&mut out, it, (per_second, unit)))?;
    }
    Ok(out.flush()?)
}

fn main() -> ExitCode {
    ucx_command::finish("ucx_read_profile", run(&ucx_command::parse_arguments()))
}
