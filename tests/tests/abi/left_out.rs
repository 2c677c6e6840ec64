//! All that upstream installs, against ours. Only what `left_out.txt` lists may be missing.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use ucx_tests::{Library, files_under};

use crate::interface::symbol_table;
use crate::upstream::prefix_at_our_level;

const LIST: &str = include_str!("left_out.txt");

/// The names under one heading of the list.
fn listed(heading: &str) -> BTreeSet<String> {
    let (_, rest) = LIST.split_once(&format!("\n[{heading}]\n")).unwrap();
    let mut names = BTreeSet::new();
    for group in rest.split("\n[").next().unwrap().trim().split("\n\n") {
        assert!(group.starts_with("# "), "no reason is given for {group}");
        let lines = group.lines().filter(|line| !line.starts_with('#'));
        names.extend(lines.flat_map(str::split_whitespace).map(str::to_owned));
    }
    names
}

/// The paths of a tree's headers, but for those of code that runs on a GPU.
fn host_headers(include: &Path) -> BTreeSet<String> {
    let for_gpus = listed("device headers");
    let files = ["ucm", "ucp", "ucs", "uct"].map(|layer| files_under(&include.join(layer)));
    let names = files
        .iter()
        .flatten()
        .map(|file| file.strip_prefix(include).unwrap());
    names
        .filter(|name| !for_gpus.iter().any(|start| name.starts_with(start)))
        .map(|name| name.display().to_string())
        .collect()
}

/// The exports of a tree's libraries that its headers name outside their comments.
fn declared_and_exported(include: &Path, lib: &Path) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    for header in host_headers(include) {
        let text = fs::read_to_string(include.join(header)).unwrap();
        let code = text
            .split("/*")
            .filter_map(|piece| piece.rsplit("*/").next());
        let pieces = code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_'));
        words.extend(pieces.map(str::to_owned));
    }
    let tables =
        ["ucm", "ucp", "ucs", "uct"].map(|it| symbol_table(&lib.join(format!("lib{it}.so.0"))));
    let exports = tables
        .into_iter()
        .flatten()
        .filter(|(_, symbol)| !symbol.is_undefined());
    exports
        .map(|(name, _)| name)
        .filter(|name| words.contains(name))
        .collect()
}

#[track_caller]
fn assert_listed(heading: &str, missing: BTreeSet<String>, most: usize) {
    let listed = listed(heading);
    let (unlisted, stale) = (&missing - &listed, &listed - &missing);
    assert!(
        unlisted.is_empty(),
        "these {heading} are missing: {unlisted:#?}"
    );
    assert!(
        stale.is_empty(),
        "take these out of left_out.txt: {stale:#?}"
    );
    assert!(
        listed.len() <= most,
        "{} {heading} are left out",
        listed.len()
    );
}

#[test]
fn every_header_is_installed_or_listed() {
    if let Some(upstream) = prefix_at_our_level() {
        let ours = host_headers(&Library::ours().include());
        assert_listed(
            "host headers",
            &host_headers(&upstream.join("include")) - &ours,
            6,
        );
    }
}

#[test]
fn every_declared_symbol_is_exported_or_listed() {
    if let Some(upstream) = prefix_at_our_level() {
        let ours = declared_and_exported(&Library::ours().include(), &Library::ours().lib());
        let theirs = declared_and_exported(&upstream.join("include"), &upstream.join("lib"));
        assert_listed("symbols", &theirs - &ours, 100);
    }
}
