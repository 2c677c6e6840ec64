//! Names that are not in our table: upstream's other settings, and mistakes.

use super::{SETTINGS, closest};

fn upstream_patterns() -> impl Iterator<Item = &'static str> {
    include_str!("upstream_names.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .flat_map(str::split_whitespace)
}

/// Whether upstream has a setting of this name (without `UCX_`) that we lack.
pub(super) fn is_upstream_only(name: &str) -> bool {
    upstream_patterns().any(|pattern| match pattern.strip_suffix('*') {
        Some(family) => name.starts_with(family),
        None => name == pattern,
    })
}

/// The end of a message about an unknown name: a suggestion, or where to look.
pub(super) fn advice(name: &str) -> String {
    let ours = || SETTINGS.iter().map(|setting| setting.name);
    let upstream = upstream_patterns().filter(|pattern| !pattern.ends_with('*'));
    let doubled_prefix = name.strip_prefix("UCX_");
    match closest(doubled_prefix.unwrap_or(name), ours().chain(upstream)) {
        Some(meant) => format!("did you mean UCX_{meant}?"),
        None => "`ucx_info -f` lists the settings".to_owned(),
    }
}
