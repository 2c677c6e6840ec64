//! Where the log goes: a standard stream, or a file that may have a limit.

use std::fs::{self, File};
use std::io::{self, Write};

use crate::config::Config;
use crate::destination::{Destination, append_to};

pub(super) enum Sink {
    Stdout,
    Stderr,
    File(LogFile),
}

impl Sink {
    pub(super) fn open(config: &Config) -> Self {
        let path = match Destination::named(&config.log_file) {
            None | Some(Destination::Stderr) => return Self::Stderr,
            Some(Destination::Stdout) => return Self::Stdout,
            Some(Destination::File(path)) => path,
        };
        match append_to(&path) {
            Ok(file) => Self::File(LogFile {
                file,
                path,
                limit: config.log_file_size.or(usize::MAX),
                backups: config.log_file_rotate,
            }),
            Err(error) => {
                Self::Stderr.write(&format!(
                    "UCX  WARN  cannot open UCX_LOG_FILE {path:?}: {error}; logging to stderr\n"
                ));
                Self::Stderr
            }
        }
    }

    /// Writes a line in one call, so that those of several processes do not mix.
    pub(super) fn write(&mut self, line: &str) {
        // A log that cannot be written has nowhere to say so.
        let _ = match self {
            Self::Stdout => io::stdout().write_all(line.as_bytes()),
            Self::Stderr => io::stderr().write_all(line.as_bytes()),
            Self::File(file) => file.write(line),
        };
    }
}

pub(super) struct LogFile {
    file: File,
    path: String,
    limit: usize,
    backups: u32,
}

impl LogFile {
    fn write(&mut self, line: &str) -> io::Result<()> {
        if self.limit != usize::MAX {
            // A device or a pipe has no length, and so is never rotated.
            let length = self.file.metadata()?.len();
            if length > 0 && length + line.len() as u64 > self.limit as u64 {
                // A file that is too long is better than a lost line.
                let _ = self.rotate();
            }
        }
        self.file.write_all(line.as_bytes())
    }

    /// Moves `NAME` to `NAME.1`, that to `NAME.2` and so on, and starts `NAME` afresh.
    fn rotate(&mut self) -> io::Result<()> {
        if self.backups == 0 {
            return self.file.set_len(0);
        }
        let name = |age: u32| match age {
            0 => self.path.clone(),
            _ => format!("{}.{age}", self.path),
        };
        let first_free = (1..self.backups).find(|&age| !fs::exists(name(age)).unwrap_or(false));
        for age in (0..first_free.unwrap_or(self.backups)).rev() {
            fs::rename(name(age), name(age + 1))?;
        }
        self.file = append_to(&self.path)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Size;

    #[test]
    fn a_full_file_moves_aside_and_the_oldest_goes() {
        for (backups, expected) in [(0, &["9\n"][..]), (2, &["9\n", "7\n8\n", "5\n6\n"])] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("log").to_str().unwrap().to_owned();
            let mut sink = Sink::open(&Config {
                log_file: path.clone(),
                log_file_size: Size::Bytes(5),
                log_file_rotate: backups,
                ..Config::default()
            });
            (1..=9).for_each(|line| sink.write(&format!("{line}\n")));
            let read = |end| fs::read_to_string(format!("{path}{end}")).ok();
            let files: Vec<_> = ["", ".1", ".2", ".3"].into_iter().flat_map(read).collect();
            assert_eq!(files, expected);
        }
    }
}
