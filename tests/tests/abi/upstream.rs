//! Our headers against upstream's.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use ucx_abi::{UCP_API_MAJOR, UCP_API_MINOR};
use ucx_tests::{Library, c_compiler, skip};

use crate::interface::{Aspect, Interface, PRELUDE, Unit, every_header};
use crate::standalone::check_macros;
use crate::utilities;

struct Upstream {
    prefix: PathBuf,
    /// The major and the minor number of its API.
    level: (u32, u32),
    interface: Interface,
    ours: &'static Interface,
}

impl Upstream {
    fn find(ours: &'static Interface) -> Option<Self> {
        let chosen = env::var_os("UCXRS_TEST_UPSTREAM").filter(|value| !value.is_empty());
        let prefix = PathBuf::from(chosen.clone().unwrap_or("/usr".into()));
        let include = prefix.join("include");
        let header = fs::read_to_string(include.join("ucp/api/ucp.h"));
        if !header.is_ok_and(|text| !text.contains("UCXRS_")) {
            assert!(
                chosen.is_none(),
                "UCXRS_TEST_UPSTREAM={prefix:?} lacks upstream's headers"
            );
            return None;
        }
        let question = "#include <ucp/api/ucp_version.h>\nUCP_API_MAJOR UCP_API_MINOR\n";
        let answer = Unit::new(&include).compile(c_compiler().args(["-E", "-P"]), question);
        let numbers: Vec<u32> = answer
            .stdout
            .split_whitespace()
            .flat_map(str::parse)
            .collect();
        Some(Self {
            prefix,
            level: (numbers[0], numbers[1]),
            interface: Interface::of(&include, PRELUDE),
            ours,
        })
    }

    /// Any release of upstream; without one the test is skipped.
    fn any() -> Option<&'static Self> {
        static FOUND: OnceLock<Option<Upstream>> = OnceLock::new();
        let ours = Interface::ours()?;
        let found = FOUND.get_or_init(|| Self::find(ours)).as_ref();
        if found.is_none() {
            skip("upstream's UCX is not in /usr, and UCXRS_TEST_UPSTREAM does not name it");
        }
        found
    }

    /// Upstream at our own API level; without that the test is skipped.
    fn same_level() -> Option<&'static Self> {
        let upstream = Self::any()?;
        if upstream.level != (UCP_API_MAJOR, UCP_API_MINOR) {
            let (major, minor) = upstream.level;
            skip(&format!(
                "needs UCX {UCP_API_MAJOR}.{UCP_API_MINOR} in UCXRS_TEST_UPSTREAM, but found {major}.{minor}"
            ));
            return None;
        }
        Some(upstream)
    }

    /// Asserts that it agrees with each of our facts that `matters`, given its own.
    fn assert_agrees(&self, matters: impl Fn(Aspect, &str, Option<&String>) -> bool) {
        let mut differences = String::new();
        for (key @ (aspect, subject), ours) in &self.ours.facts {
            let theirs = self.interface.facts.get(key);
            if theirs != Some(ours) && matters(*aspect, subject, theirs) {
                let theirs = theirs.map_or("nothing", String::as_str);
                differences +=
                    &format!("{aspect:?} {subject}\n  ours:     {ours}\n  upstream: {theirs}\n");
            }
        }
        assert!(
            differences.is_empty(),
            "UCX {:?} differs:\n{differences}",
            self.level
        );
    }
}

/// Where upstream is installed, if at our own API level; without that the test is skipped.
pub fn prefix_at_our_level() -> Option<&'static Path> {
    Upstream::same_level().map(|upstream| upstream.prefix.as_path())
}

#[test]
fn all_that_we_declare_is_as_upstream_declares_it() {
    if let Some(upstream) = Upstream::same_level() {
        upstream.assert_agrees(|_, _, _| true);
    }
}

/// These headers leave out what `left_out.txt` lists, and name the types of some callbacks.
#[test]
fn the_utilities_are_as_upstream_declares_them() {
    let Some(upstream) = Upstream::same_level() else {
        return;
    };
    let of = |include: PathBuf| Interface::of(&include, &every_header());
    let utilities = Upstream {
        interface: of(upstream.prefix.join("include")),
        ours: Box::leak(Box::new(of(Library::ours().include()))),
        prefix: upstream.prefix.clone(),
        level: upstream.level,
    };
    utilities.assert_agrees(|aspect, subject, theirs| !utilities::is_own(aspect, subject, theirs));
}

#[test]
fn what_we_share_with_any_release_is_the_same() {
    let Some(upstream) = Upstream::any() else {
        return;
    };
    // Structures and enumerations grow at their ends.
    let grows = |aspect, subject: &str| match aspect {
        Aspect::Size => true,
        Aspect::Enumerator => subject.ends_with("_LAST") || subject == "UCS_MEMORY_TYPE_UNKNOWN",
        _ => false,
    };
    upstream.assert_agrees(|aspect, subject, theirs| theirs.is_some() && !grows(aspect, subject));
}

#[test]
fn we_lack_nothing_of_ucp_uct_or_ucm() {
    let Some(upstream) = Upstream::same_level() else {
        return;
    };
    let missing: Vec<_> = (upstream.interface.facts.keys())
        .filter(|(_, subject)| {
            let subject = subject.to_lowercase();
            ["ucp_", "uct_", "ucm_"]
                .iter()
                .any(|prefix| subject.starts_with(prefix))
        })
        .filter(|key| !upstream.ours.facts.contains_key(key))
        .collect();
    assert!(missing.is_empty(), "missing: {missing:#?}");

    for interface in [upstream.ours, &upstream.interface] {
        let functions = interface.subjects(Aspect::Function);
        assert_eq!(
            functions.filter(|name| name.starts_with("ucp_")).count(),
            114
        );
    }
}

#[test]
fn upstream_passes_our_checks_of_the_macros() {
    if let Some(upstream) = Upstream::same_level() {
        check_macros(&upstream.prefix.join("include"));
    }
}

#[test]
fn upstreams_examples_compile_with_our_headers() {
    let Some(upstream) = Upstream::any() else {
        return;
    };
    let examples = upstream.prefix.join("share/ucx/examples");
    if !examples.exists() {
        return skip(&format!("upstream's examples are not in {examples:?}"));
    }
    let unit = Unit::new(&Library::ours().include());
    for example in [
        "ucp_hello_world.c",
        "ucp_client_server.c",
        "uct_hello_world.c",
    ] {
        let options = ["-fsyntax-only", "-Wall", "-Werror", "-iquote"];
        let source = format!("#include \"{example}\"\n");
        unit.compile(c_compiler().args(options).arg(&examples), &source);
    }
}
