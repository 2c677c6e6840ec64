//! What a name refers to: our settings, upstream's others, or nothing.

use std::sync::LazyLock;

use super::{SETTINGS, Setting, closest};
use crate::glob;

/// Upstream's older names for some settings, and the present ones.
const ALIASES: [(&str, &str); 5] = [
    ("MAX_EAGER_LANES", "MAX_EAGER_RAILS"),
    ("MAX_RMA_LANES", "MAX_RMA_RAILS"),
    ("MAX_RNDV_LANES", "MAX_RNDV_RAILS"),
    ("MAX_WORKER_NAME", "MAX_WORKER_ADDRESS_NAME"),
    ("RNDV_FRAG_MEM_TYPE", "RNDV_FRAG_MEM_TYPES"),
];

/// Built only when a name is not in our table.
static UPSTREAM: LazyLock<Vec<String>> = LazyLock::new(|| {
    let lines = include_str!("upstream_names.txt").lines();
    let mut prefixes = vec![String::new()];
    let mut names = Vec::new();
    for line in lines.filter(|line| !line.starts_with('#')) {
        if line.starts_with('[') {
            let list = line.trim_matches(['[', ']']).split(',');
            prefixes = list.map(|prefix| format!("{prefix}_")).collect();
            continue;
        }
        for name in line.split_whitespace() {
            names.extend(prefixes.iter().map(|prefix| format!("{prefix}{name}")));
        }
    }
    names
});

fn refers_to(given: &str, name: &str) -> bool {
    given == name || glob::is_pattern(given) && glob::matches(given, name)
}

/// Whether `given`, which has no `UCX_` and may hold wildcards, names `setting`.
pub(super) fn selects(given: &str, setting: &Setting) -> bool {
    let mut aliases = ALIASES.iter().filter(|(_, name)| *name == setting.name);
    refers_to(given, setting.name) || aliases.any(|(alias, _)| refers_to(given, alias))
}

/// Our settings that `given` names.
pub(super) fn settings(given: &str) -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(|setting| selects(given, setting))
}

/// Whether upstream has a setting that `given` names.
pub(super) fn is_upstream(given: &str) -> bool {
    UPSTREAM.iter().any(|name| match name.strip_suffix('*') {
        Some(family) => given.starts_with(family),
        None => refers_to(given, name),
    })
}

/// Orders names that have no order of their own, so that the most exact comes last.
pub(super) fn exactness(variable: &str) -> impl Ord + use<> {
    let is_alias = ALIASES.iter().any(|(alias, _)| variable.ends_with(alias));
    let letters = variable.chars().filter(|&c| c != '*' && c != '?').count();
    (!glob::is_pattern(variable), !is_alias, letters)
}

/// The end of a message about an unknown name: a suggestion, or where to look.
pub(super) fn advice(name: &str) -> String {
    let ours = SETTINGS.iter().map(|setting| setting.name);
    let upstream = UPSTREAM.iter().map(String::as_str);
    let mut known = ours.chain(upstream.filter(|name| !name.ends_with('*')));
    let name = name.strip_prefix("UCX_").unwrap_or(name);
    let lacks_its_family = |known: &&str| known.split_once('_').is_some_and(|(_, end)| end == name);
    match closest(name, known.clone()).or_else(|| known.find(lacks_its_family)) {
        Some(meant) => format!("did you mean UCX_{meant}?"),
        None => "`ucx_info -f` lists the settings".to_owned(),
    }
}
