//! The settings, and the limits that a large job would meet.

use rustix::process::{Resource, getrlimit};
use ucx_ucs::config::{self, Config, ConfigError};

use super::finding::{Finding, Verdict};

/// A worker holds a descriptor for each peer that it has talked to.
const AMPLE_DESCRIPTORS: u64 = 4096;

pub fn sound_settings() -> Finding {
    let files = config::search_path().into_iter();
    let sources = files.fold("the environment".to_owned(), |sources, file| {
        format!("{sources}, {file:?}")
    });
    Finding::new("settings", Verdict::Works, format!("read from {sources}"))
}

pub fn bad_settings(error: &ConfigError) -> Finding {
    Finding::new("settings", Verdict::Fails, error)
        .remedy("correct or remove that setting; nothing else can be tried until then")
}

pub fn limits(_: &Config) -> Vec<Finding> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let detail =
        format!("a process may open {limit}, and needs one for each peer that it talks to");
    vec![if limit < AMPLE_DESCRIPTORS {
        Finding::new("descriptors", Verdict::Limited, detail)
            .remedy("for jobs of about that size, raise the limit with `ulimit -n`")
    } else {
        Finding::new("descriptors", Verdict::Works, detail)
    }]
}
