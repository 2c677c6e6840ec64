//! Reports about settings that have no effect.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// A setting or a file that has no effect, although the job can start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// What is ignored, and why.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Input that was skipped as unsafe or unreadable.
    Skipped,
    /// A variable without effect. `UCX_WARN_UNUSED_ENV_VARS=n` hides it.
    Unused,
    /// A tuning knob for something that we lack. It is logged at the info level.
    Harmless,
}

impl Warning {
    pub(super) fn new(kind: Kind, cause: String, remedy: impl Into<String>) -> Self {
        Self {
            cause,
            remedy: remedy.into(),
            kind,
        }
    }

    /// Logs it, once in the life of the process.
    pub(super) fn log(&self, warn_unused: bool) {
        static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let Self { cause, remedy, .. } = self;
        if !(LOGGED.lock().unwrap_or_else(PoisonError::into_inner)).insert(cause.clone()) {
            return;
        }
        match self.kind {
            Kind::Skipped => tracing::warn!("{cause}; {remedy}"),
            Kind::Unused if warn_unused => {
                tracing::warn!("{cause}; {remedy} (UCX_WARN_UNUSED_ENV_VARS=n hides this warning)");
            }
            Kind::Unused => {}
            Kind::Harmless => tracing::info!("{cause}"),
        }
    }
}
