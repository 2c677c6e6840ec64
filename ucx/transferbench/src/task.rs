//! What the words of the command line ask for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};

use crate::output::Printer;
use crate::presets::{self, Preset};
use crate::transfer::{parse_size, quote};

pub const DEFAULT_BYTES: usize = 256 << 20;

/// What messages call the line of `cmdline` and `dryrun`.
pub const LINE_NAME: &str = "cmdline";

pub enum Tests {
    File(PathBuf),
    Line(String),
    Preset(&'static Preset),
}

pub enum Task {
    ShowDevices,
    List(fn(&Printer) -> Result<()>),
    Compare {
        saved: PathBuf,
        new: PathBuf,
    },
    DryRun(String, usize),
    /// With the size, if it is given.
    Run(Tests, Option<usize>),
}

fn size(word: &OsString) -> Result<usize> {
    parse_size(&word.to_string_lossy())
        .map_err(Error::msg)
        .context("BYTES")
}

/// `[BYTES] LINE`, where the line may be several words.
fn size_and_line(words: &[OsString]) -> Result<(Option<usize>, String)> {
    let (bytes, line) = match words {
        [first, line @ ..]
            if !line.is_empty() && !first.to_string_lossy().contains([' ', '\t', '-']) =>
        {
            (Some(size(first)?), line)
        }
        _ => (None, words),
    };
    Ok((
        bytes,
        Vec::from_iter(line.iter().map(|word| word.to_string_lossy())).join(" "),
    ))
}

impl Task {
    pub fn parse(words: &[OsString]) -> Result<Self> {
        let Some((first, rest)) = words.split_first() else {
            return Ok(Self::ShowDevices);
        };
        let name = first.to_string_lossy();
        Ok(match (&*name, rest) {
            ("help", _) => Self::List(Printer::grammar),
            ("presets", _) => Self::List(Printer::presets),
            ("envvars", _) => Self::List(Printer::variables),
            ("compare", [saved, new]) => Self::Compare {
                saved: saved.into(),
                new: new.into(),
            },
            ("compare", _) => bail!("compare takes two files: the saved result and the new one"),
            ("cmdline", _) => {
                size_and_line(rest).map(|(bytes, line)| Self::Run(Tests::Line(line), bytes))?
            }
            ("dryrun", _) => size_and_line(rest)
                .map(|(bytes, line)| Self::DryRun(line, bytes.unwrap_or(DEFAULT_BYTES)))?,
            (_, [_, extra, ..]) => bail!(
                "only a size can follow {name}, but {} does too",
                quote(&extra.to_string_lossy())
            ),
            _ => Self::Run(Tests::named(first)?, rest.first().map(size).transpose()?),
        })
    }
}

impl Tests {
    fn named(word: &OsString) -> Result<Self> {
        let (name, path) = (word.to_string_lossy(), Path::new(word));
        if let Some(preset) = presets::ALL.iter().find(|preset| preset.name == name) {
            return Ok(Self::Preset(preset));
        }
        if !path.exists() {
            ensure!(
                !presets::ABSENT.contains(&&*name),
                "the preset {name} is not implemented in ucx-rs"
            );
            let guess =
                ucx_ucs::config::closest(&name, presets::ALL.iter().map(|preset| preset.name));
            let remedy = guess.map_or(
                "`ucx_transferbench presets` lists those".to_owned(),
                |guess| format!("did you mean {guess}?"),
            );
            bail!("{name} is neither a file nor a preset; {remedy}");
        }
        Ok(Self::File(path.to_owned()))
    }
}
