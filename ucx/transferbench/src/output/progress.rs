//! The progress bar.

use anyhow::Result;
use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::settings::Settings;
use crate::settings::catalog::TB_PROGRESS;

const STEPS: f64 = 1000.0;
const REDRAWS_PER_SECOND: u8 = 10;

pub struct Progress {
    is_wanted: bool,
    /// How many tests the run has, where that is known.
    pub tests: Option<usize>,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(settings: &Settings) -> Result<Self> {
        let is_wanted = settings.switch_or(&TB_PROGRESS, Term::stderr().is_term())?;
        Ok(Self {
            is_wanted,
            tests: None,
            bar: None,
        })
    }

    /// `part` is how much of the test after the `finished` ones is done, if it has an end.
    pub fn show(&mut self, finished: usize, part: Option<f64>) {
        if !self.is_wanted {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            // Unlike indicatif's default, this also draws on what is no terminal.
            let target =
                ProgressDrawTarget::term_like_with_hz(Box::new(Term::stderr()), REDRAWS_PER_SECOND);
            let of = self
                .tests
                .map_or(String::new(), |tests| format!(" of {tests}"));
            let state = part.map_or("until interrupted", |_| "[{bar:30}] {percent:>3}%");
            let style = ProgressStyle::with_template(&format!("Test {}{of} {state}", finished + 1));
            ProgressBar::with_draw_target(Some(STEPS as u64), target)
                .with_style(style.expect("the template is valid").progress_chars("#-"))
        });
        let part = part.unwrap_or(0.0);
        let done = self
            .tests
            .map_or(part, |tests| (finished as f64 + part) / tests as f64);
        bar.set_position((done * STEPS) as u64);
    }

    pub fn clear(&mut self) {
        self.bar.take().inspect(ProgressBar::finish_and_clear);
    }
}
