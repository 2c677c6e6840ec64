//! The progress bar.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::settings::Settings;
use crate::settings::catalog::TB_PROGRESS;

const WIDTH: usize = 30;
const REDRAW: Duration = Duration::from_millis(100);

pub struct Progress {
    is_wanted: bool,
    /// How many tests the run has, where that is known.
    pub tests: Option<usize>,
    drawn: Option<Instant>,
}

impl Progress {
    pub fn new(settings: &Settings) -> Result<Self> {
        let is_wanted = settings.switch_or(&TB_PROGRESS, io::stderr().is_terminal())?;
        Ok(Self {
            is_wanted,
            tests: None,
            drawn: None,
        })
    }

    /// `part` is how much of the test after the `finished` ones is done, if it has an end.
    pub fn show(&mut self, finished: usize, part: Option<f64>) {
        if !self.is_wanted || self.drawn.is_some_and(|drawn| drawn.elapsed() < REDRAW) {
            return;
        }
        let (of, done) = match self.tests {
            Some(tests) => (
                format!(" of {tests}"),
                part.map(|part| (finished as f64 + part) / tests as f64),
            ),
            None => (String::new(), part),
        };
        let bar = done.map_or("until interrupted".to_owned(), |done| {
            format!(
                "[{:-<WIDTH$}] {:3.0}%",
                "#".repeat((done.min(1.0) * WIDTH as f64) as usize),
                done * 100.0
            )
        });
        let _ =
            io::stderr().write_all(format!("\r\x1b[KTest {}{of} {bar}", finished + 1).as_bytes());
        self.drawn = Some(Instant::now());
    }

    pub fn clear(&mut self) {
        if self.drawn.take().is_some() {
            let _ = io::stderr().write_all(b"\r\x1b[K");
        }
    }
}
