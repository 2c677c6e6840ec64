//! Upstream's settings, from `upstream.txt`: their names, types, defaults and importance.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use super::value::{Problem, Value, choose};
use super::{LogLevel, OrAuto, Size};
use crate::glob;

/// One setting, under each prefix of its section.
pub(super) struct Entry {
    /// Comma-separated, and without the `_` that follows each.
    prefixes: &'static str,
    stem: &'static str,
    /// The name of a type, or choices between `|`.
    kind: &'static str,
    /// The default and then any harmless values, between `|`.
    defaults: Option<&'static str>,
    /// Whether ignoring it can change routing, isolation, correctness or diagnostics.
    matters: bool,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let (mut prefixes, mut entries) = ("", Vec::new());
    let lines = include_str!("upstream.txt").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let Some((kind, words)) = line.split_once(' ') else {
            prefixes = line.trim_matches(['[', ']']);
            continue;
        };
        entries.extend(words.split(' ').map(|word| {
            let mut parts = word.trim_start_matches('!').splitn(2, '=');
            Entry {
                prefixes,
                stem: parts.next().unwrap_or_default(),
                kind,
                defaults: parts.next(),
                matters: word.starts_with('!'),
            }
        }));
    }
    entries
});

impl Entry {
    fn names(&self) -> impl Iterator<Item = String> {
        self.prefixes.split(',').map(|prefix| match prefix {
            "" => self.stem.to_owned(),
            _ => format!("{prefix}_{}", self.stem),
        })
    }

    fn is_named(&self, name: &str) -> bool {
        let is_stem = |rest: &str| self.stem == "*" || rest == self.stem;
        let has_prefix = |prefix| match prefix {
            "" => is_stem(name),
            _ => (name.strip_prefix(prefix))
                .and_then(|rest| rest.strip_prefix('_'))
                .is_some_and(is_stem),
        };
        (self.stem == "*" || name.ends_with(self.stem)) && self.prefixes.split(',').any(has_prefix)
    }

    /// Parses a value, and prints it in one spelling.
    pub fn parse(&self, text: &str) -> Result<String, Problem> {
        fn shown<T: Value>(text: &str) -> Result<String, Problem> {
            T::parse(text).map(|value| value.show())
        }
        match self.kind {
            "bool" => shown::<bool>(text),
            "count" => shown::<OrAuto<u32>>(text),
            "level" => shown::<LogLevel>(text),
            "real" => shown::<f64>(text),
            "size" => shown::<Size>(text),
            "time" => shown::<OrAuto<Duration>>(text),
            "try" => shown::<OrAuto<bool>>(text),
            "text" => Ok(text.to_ascii_lowercase()),
            choices => {
                let choices: Vec<_> = choices.split('|').map(|name| (name, name)).collect();
                choose(text, "one of its values", &choices).map(str::to_owned)
            }
        }
    }

    /// What a value looks like.
    pub fn syntax(&self) -> &'static str {
        match self.kind {
            "bool" => bool::SYNTAX,
            "count" => OrAuto::<u32>::SYNTAX,
            "level" => LogLevel::SYNTAX,
            "real" => f64::SYNTAX,
            "size" => Size::SYNTAX,
            "time" => OrAuto::<Duration>::SYNTAX,
            "try" => OrAuto::<bool>::SYNTAX,
            other => other,
        }
    }

    /// Whether a user who sets this value must be told that it is ignored.
    pub fn warns_of(&self, value: &str) -> bool {
        let mut harmless = self.defaults.unwrap_or_default().split('|');
        self.matters && !harmless.any(|other| self.parse(other) == self.parse(value.trim()))
    }
}

/// The entry for an exact name, which has no `UCX_`.
pub(super) fn find(name: &str) -> Option<&'static Entry> {
    ENTRIES.iter().rfind(|entry| entry.is_named(name))
}

/// The entries for a name that may hold wildcards.
pub(super) fn matching(given: &str) -> Vec<&'static Entry> {
    if !glob::is_pattern(given) {
        return Vec::from_iter(find(given));
    }
    let matches = |entry: &&Entry| {
        entry.is_named(given) || entry.names().any(|name| glob::matches(given, &name))
    };
    ENTRIES.iter().filter(matches).collect()
}

/// Every name, for suggestions.
pub(super) fn names() -> impl Iterator<Item = &'static str> + Clone {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let named = ENTRIES.iter().filter(|entry| entry.stem != "*");
        named.flat_map(Entry::names).collect()
    });
    NAMES.iter().map(String::as_str)
}

/// Whether upstream's `ucx_info` prints exactly this line when nothing is set. A site that saved
/// that output chose nothing, so our default applies.
pub(super) fn is_printed_default(name: &str, value: &str) -> bool {
    match name {
        // The default depends on the build. Our CMA is built in, so this module is upstream's.
        "MODULE_DIR" => !value.is_empty() && Path::new(value).join("libuct_cma.so.0").exists(),
        _ => find(name).is_some_and(|entry| entry.defaults == Some(value)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_suits_its_type() {
        for entry in ENTRIES.iter() {
            assert!(entry.defaults.is_some() || !entry.matters, "{}", entry.stem);
            for value in entry.defaults.iter().flat_map(|all| all.split('|')) {
                assert!(entry.parse(value).is_ok(), "{}={value}", entry.stem);
            }
        }
    }
}
