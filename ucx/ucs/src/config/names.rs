//! The names of our settings: their own, older aliases, and upstream's per-transport forms.

use super::{SETTINGS, Setting, closest, upstream};
use crate::glob;

/// Upstream's older names, and the current ones.
const ALIASES: [(&str, &str); 1] = [("MAX_RNDV_LANES", "MAX_RNDV_RAILS")];

/// Upstream's RDMA transports, the strongest first: RC carries most data, and inherits from `IB_`.
#[rustfmt::skip]
const RDMA_PREFIXES: &[&str] = &[
    "RC_VERBS_", "RC_MLX5_", "RC_", "IB_", "DC_MLX5_", "DC_", "UD_VERBS_", "UD_MLX5_", "UD_",
    "SRD_", "GGA_MLX5_", "GGA_",
];

#[rustfmt::skip]
const RC_PREFIXES: &[&str] = &[
    "RC_VERBS_", "RC_MLX5_", "RC_", "DC_MLX5_", "DC_", "GGA_MLX5_", "GGA_",
];

/// One of a setting's per-transport names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Form {
    /// 0 is the strongest.
    pub rank: usize,
    pub is_for_ud: bool,
}

/// The prefixes that a setting takes, the strongest first, and the rest of its name.
fn forms_of(setting: &Setting) -> (&'static [&'static str], &'static str) {
    match (setting.name, setting.name.split_once('_')) {
        ("RC_MAX_NUM_EPS", _) => (&["RC_VERBS_", "RC_MLX5_", "RC_", "IB_", ""], "MAX_NUM_EPS"),
        (name @ "RCACHE_MAX_SIZE", _) => (&["IB_", ""], name),
        (_, Some(("IB", stem))) => (RDMA_PREFIXES, stem),
        (_, Some(("RC", stem))) => (RC_PREFIXES, stem),
        (_, Some(("UD", stem))) => (&["UD_VERBS_", "UD_MLX5_", "UD_"], stem),
        (name, _) => (&[""], name),
    }
}

/// The form in which `given`, which has no `UCX_` and may hold wildcards, names `setting`.
pub(super) fn form(given: &str, setting: &Setting) -> Option<Form> {
    let is_pattern = glob::is_pattern(given);
    let matches = |name: &str| given == name || is_pattern && glob::matches(given, name);
    let is_alias = |&(alias, name): &(&str, &str)| name == setting.name && matches(alias);
    let (prefixes, stem) = forms_of(setting);
    let rank_of = |name: &str| {
        let prefix = name.strip_suffix(stem)?;
        prefixes.iter().position(|&known| known == prefix)
    };
    let rank = if matches(setting.name) || ALIASES.iter().any(is_alias) {
        rank_of(setting.name)
    } else if is_pattern {
        (prefixes.iter()).position(|prefix| matches(&format!("{prefix}{stem}")))
    } else {
        rank_of(given)
    }?;
    let is_for_ud = prefixes[rank].starts_with("UD_");
    Some(Form { rank, is_for_ud })
}

/// Our settings that `given` names.
pub(super) fn settings(given: &str) -> impl Iterator<Item = &'static Setting> {
    (SETTINGS.iter()).filter(|setting| form(given, setting).is_some())
}

/// Whether we or upstream have a setting that `given` names.
pub(super) fn is_known(given: &str) -> bool {
    settings(given).next().is_some() || !upstream::matching(given).is_empty()
}

/// Orders variables that have no order of their own, so that the most exact comes last.
pub(super) fn exactness(variable: &str) -> impl Ord + use<> {
    let is_alias = ALIASES.iter().any(|(alias, _)| variable.ends_with(alias));
    let letters = variable.chars().filter(|&c| c != '*' && c != '?').count();
    (!glob::is_pattern(variable), !is_alias, letters)
}

/// The end of a message about an unknown name: a suggestion, or where to look.
pub(super) fn advice(name: &str) -> String {
    let ours = SETTINGS.iter().map(|setting| setting.name);
    let mut known = ours.chain(upstream::names());
    let name = name.strip_prefix("UCX_").unwrap_or(name);
    let lacks_its_prefix = |known: &&str| known.split_once('_').is_some_and(|(_, end)| end == name);
    match closest(name, known.clone()).or_else(|| known.find(lacks_its_prefix)) {
        Some(meant) => format!("did you mean UCX_{meant}?"),
        None => "`ucx_info -f` lists the settings".to_owned(),
    }
}
