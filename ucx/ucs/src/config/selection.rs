//! Lists that choose among names: `UCX_TLS` and `UCX_NET_DEVICES`.

use std::fmt;

use super::closest;
use super::value::{Problem, Value, names};

/// `all`, `a,b` or `^a,b`. Everything is the exclusion of nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Selection {
    excludes: bool,
    items: Vec<String>,
}

impl Selection {
    fn parse(text: &str) -> Result<Self, Problem> {
        let list = text.strip_prefix('^');
        let excludes = list.is_some();
        let items = names(list.unwrap_or(text)).map_err(|problem| {
            let guess = match &problem.guess {
                Some(list) if excludes => format!("^{list}"),
                Some(list) => list.clone(),
                None => "all".to_owned(),
            };
            problem.guess(Some(guess))
        })?;
        if items.iter().any(|item| item.contains('^')) {
            let unwanted = items.iter().filter(|item| excludes || item.contains('^'));
            let unwanted: Vec<_> = unwanted.map(|item| item.replace('^', "")).collect();
            return Err(Problem::new("one ^, at the start, negates the whole list")
                .guess(Some(format!("^{}", unwanted.join(",")))));
        }
        match items.iter().any(|item| item.eq_ignore_ascii_case("all")) {
            false => Ok(Self {
                excludes,
                items: items.into_iter().map(str::to_owned).collect(),
            }),
            true if excludes => Err(Problem::new("this excludes everything")),
            true if items.len() > 1 => Err(Problem::new("all stands alone").guess(Some("all"))),
            true => Ok(Self {
                excludes: true,
                items: Vec::new(),
            }),
        }
    }

    fn allows(&self, matches: impl Fn(&str) -> bool) -> bool {
        self.items.iter().any(|item| matches(item)) != self.excludes
    }

    fn included(&self) -> &[String] {
        if self.excludes { &[] } else { &self.items }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.excludes, self.items.join(",")) {
            (true, list) if list.is_empty() => f.write_str("all"),
            (true, list) => write!(f, "^{list}"),
            (false, list) => f.write_str(&list),
        }
    }
}

/// The names that select our transports, and what each selects.
const PRESENT: &[(&str, &[&str])] = &[
    ("tcp", &["tcp"]),
    ("self", &["self"]),
    ("sm", &["posix", "cma"]),
    ("shm", &["posix", "cma"]),
    ("mm", &["posix"]),
    ("posix", &["posix"]),
    ("sysv", &["posix"]),
    ("cma", &["cma"]),
    ("ib", &["rc_verbs", "ud_verbs"]),
    ("rc", &["rc_verbs"]),
    ("rc_v", &["rc_verbs"]),
    ("rc_verbs", &["rc_verbs"]),
    ("ud", &["ud_verbs"]),
    ("ud_v", &["ud_verbs"]),
    ("ud_verbs", &["ud_verbs"]),
    // It carries no data, and UCX_SOCKADDR_TLS_PRIORITY chooses it.
    ("rdmacm", &[]),
    ("cuda", &["cuda_copy", "cuda_ipc"]),
    ("cuda_copy", &["cuda_copy"]),
    ("cuda_ipc", &["cuda_ipc"]),
    ("rocm", &["rocm_copy", "rocm_ipc"]),
    ("rocm_copy", &["rocm_copy"]),
    ("rocm_ipc", &["rocm_ipc"]),
];

/// Names that stand for several transports, and so mean nothing after a backslash.
const ALIASES: &[&str] = &["sm", "shm", "mm"];

/// Upstream's other transports and aliases. Site settings name them, and must keep working.
const ABSENT: &str = "rc_x rc_mlx5 rc_gda ud_x ud_mlx5 dc dc_x dc_mlx5 gga gga_mlx5 srd cm sockcm \
    knem xpmem gdr_copy rocm_gdr ze ze_copy ze_ipc gaudi gaudi_gdr ugni ugni_smsg ugni_udt \
    ugni_rdma";

/// The transports that `UCX_TLS` allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transports(Selection);

impl Transports {
    /// Whether `transport` (such as `posix` or `rc_verbs`, and not an alias) may carry data.
    pub fn allows(&self, transport: &str) -> bool {
        self.0.allows(|item| {
            // `NAME:aux` is in no table: it concerns only the setting up of other transports.
            let name = item.trim_start_matches('\\');
            // Who excludes System V segments still wants shared memory, and ours uses none.
            let spared = self.0.excludes && name == "sysv";
            !spared && selected_by(name).is_some_and(|ours| ours.contains(&transport))
        })
    }

    /// Whether the list asks for `transport`, and does not merely let it pass.
    pub fn names(&self, transport: &str) -> bool {
        !self.0.excludes && self.allows(transport)
    }

    /// The transports asked for that upstream has and this library lacks.
    pub fn absent(&self) -> Vec<&str> {
        let names = self.0.included().iter().map(|item| bare(item));
        names.filter(|name| selected_by(name).is_none()).collect()
    }
}

fn selected_by(name: &str) -> Option<&'static [&'static str]> {
    let entry = PRESENT.iter().find(|&&(known, _)| known == name);
    entry.map(|&(_, transports)| transports)
}

/// An item's name, without `\` and `:aux`.
fn bare(item: &str) -> &str {
    let name = item.strip_prefix('\\').unwrap_or(item);
    name.strip_suffix(":aux").unwrap_or(name)
}

impl Value for Transports {
    const SYNTAX: &'static str = "all, a comma-separated list, or ^ and a list to leave out";

    fn parse(text: &str) -> Result<Self, Problem> {
        let selection = Selection::parse(&text.to_ascii_lowercase())?;
        let known = || {
            PRESENT
                .iter()
                .map(|&(name, _)| name)
                .chain(ABSENT.split(' '))
        };
        for item in &selection.items {
            let name = bare(item);
            if item.starts_with('\\') && ALIASES.contains(&name) {
                return Err(Problem::new("a backslash turns aliases off").guess(Some(name)));
            }
            if !known().any(|known| known == name) {
                let reason = format!("{name:?} is not a transport (self, sm, posix, cma, tcp)");
                return Err(Problem::new(reason).guess(closest(name, known().chain(["all"]))));
            }
        }
        Ok(Self(selection))
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl fmt::Display for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The most devices that a list may name, once its ranges are expanded.
const MAX_DEVICES: usize = 256;

/// The network devices that `UCX_NET_DEVICES` allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Devices(Selection);

impl Devices {
    /// Whether the device may be used.
    pub fn allows(&self, name: &str) -> bool {
        self.0.allows(|item| item.eq_ignore_ascii_case(name))
    }

    /// The devices asked for by name; none for `all` or an exclusion.
    pub fn named(&self) -> &[String] {
        self.0.included()
    }
}

/// The names that `eth[0-2]` or a plain name stands for; at most one more than the limit.
fn expand(item: &str) -> Option<Vec<String>> {
    let Some((prefix, rest)) = item.split_once('[') else {
        return Some(vec![item.to_owned()]);
    };
    let (range, suffix) = rest.split_once(']')?;
    let (first, last) = range.split_once('-')?;
    let (first, last) = (first.parse::<u32>().ok()?, last.parse::<u32>().ok()?);
    let names = (first..=last).map(|index| format!("{prefix}{index}{suffix}"));
    (first <= last && !suffix.contains('[')).then(|| names.take(MAX_DEVICES + 1).collect())
}

impl Value for Devices {
    const SYNTAX: &'static str =
        "all, a comma-separated list, or ^ and a list to leave out; eth[0-2] is a range";

    fn parse(text: &str) -> Result<Self, Problem> {
        let mut selection = Selection::parse(text)?;
        for item in std::mem::take(&mut selection.items) {
            let malformed = || Problem::new(format!("{item:?} is not one rising range"));
            selection.items.extend(expand(&item).ok_or_else(malformed)?);
            if selection.items.len() > MAX_DEVICES {
                return Err(Problem::new(format!("it names over {MAX_DEVICES} devices")));
            }
        }
        Ok(Self(selection))
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl fmt::Display for Devices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
