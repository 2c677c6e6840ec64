//! What happens to the results at the end: the comparison, the JSON and the HTML.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

use anyhow::{Context, Result, ensure};

use super::compare::Comparison;
use super::{Printer, html};
use crate::results::Report;
use crate::settings::command::Arguments;

pub fn is_standard_output(path: &Path) -> bool {
    path == Path::new("-")
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    // The absolute path is for a file that does not exist yet.
    path::absolute(one).ok() == path::absolute(other).ok()
        || identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// Leaves a file as it is, and makes none.
fn try_writing(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() || found.is_dir() => {
            OpenOptions::new().write(true).open(path).map(drop)
        }
        // Opening a pipe would end its reader.
        Ok(_) => Ok(()),
        Err(_) => fs::File::create_new(path).and_then(|_| fs::remove_file(path)),
    }
}

fn save(path: &Path, text: &str) -> Result<()> {
    match is_standard_output(path) {
        true => Ok(io::stdout().write_all(text.as_bytes())?),
        false => fs::write(path, text).with_context(|| format!("cannot write {}", path.display())),
    }
}

pub struct Files<'a> {
    arguments: &'a Arguments,
    saved: Option<Report>,
}

impl<'a> Files<'a> {
    /// Finds a file that cannot be read or written now, and not after a long run. No output may
    /// replace another, the `saved` result, or one of the other `inputs`.
    pub fn open(
        arguments: &'a Arguments,
        saved: Option<&Path>,
        inputs: &[&Path],
        dump: Option<&Path>,
    ) -> Result<Self> {
        let mut taken = [saved.as_slice(), inputs].concat();
        let outputs = [arguments.json.as_deref(), arguments.html.as_deref(), dump];
        for path in outputs.into_iter().flatten() {
            let name = path.display();
            ensure!(
                !taken.iter().any(|other| is_same_file(path, other)),
                "{name} is named twice; give the output another name"
            );
            if !is_standard_output(path) {
                try_writing(path).with_context(|| format!("cannot write {name}"))?;
            }
            taken.push(path);
        }
        let saved = saved.map(Report::load).transpose()?;
        Ok(Self { arguments, saved })
    }

    /// It fails if the comparison does, but saves the files first.
    pub fn finish(self, report: Report, printer: &Printer) -> Result<()> {
        let comparison = (self.saved.as_ref())
            .map(|saved| Comparison::new(saved, &report, self.arguments.tolerance));
        if let Some(path) = &self.arguments.json {
            save(path, &(serde_json::to_string_pretty(&report)? + "\n"))?;
        }
        if let Some(path) = &self.arguments.html {
            save(path, &html::page(&report, comparison.as_ref()))?;
        }
        if let Some(comparison) = comparison {
            comparison.print(printer)?;
            ensure!(
                report.failure.is_none(),
                "the new run has failed: {}",
                report.failure.unwrap_or_default()
            );
            comparison.verdict()?;
        }
        Ok(())
    }
}
