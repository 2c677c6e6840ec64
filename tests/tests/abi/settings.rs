//! Our settings against upstream's.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use ucx_tests::{Run, prefix, scratch, skip, target_command};

use crate::upstream::prefix_at_our_level;

/// What a site has today must draw no warning: each of upstream's names, and its `ucx.conf`.
#[test]
fn upstreams_settings_are_accepted_with_their_defaults() {
    let chosen = env::var_os("UCXRS_TEST_UPSTREAM").filter(|value| !value.is_empty());
    let upstream = PathBuf::from(chosen.unwrap_or("/usr".into()));
    let tool = upstream.join("bin/ucx_info");
    if !tool.exists() {
        return skip("upstream's UCX is not in /usr, and UCXRS_TEST_UPSTREAM does not name it");
    }
    let mut list = Command::new(tool);
    list.args(["-c", "-f", "-a"]).env_clear();
    let listing = list.run_within(60).success().stdout;

    // A setting's default also serves for the more general names that it inherits from.
    let (mut lines, mut parents) = (BTreeSet::new(), "");
    for line in listing.lines() {
        if let Some(names) = line.strip_prefix("# inherits:") {
            parents = names;
        } else if line.starts_with("UCX_") {
            let value = line.split_once('=').map_or("", |(_, value)| value);
            let names = std::mem::take(&mut parents).split_terminator(',');
            lines.extend(names.map(|name| (0, format!("{}={value}", name.trim()))));
            lines.insert((1, line.replace(" (deprecated)", "=")));
        }
    }
    assert!(lines.len() > 300, "{listing}");
    let mut text: String = lines.into_iter().map(|(_, line)| line + "\n").collect();
    text += &fs::read_to_string(upstream.join("etc/ucx/ucx.conf")).unwrap_or_default();
    let directory = scratch("upstream-settings");
    fs::write(directory.join("ucx.conf"), text).unwrap();

    let mut ours = target_command(prefix().join("bin/ucx_info"));
    ours.arg("-c").env("UCX_CONFIG_DIR", directory);
    assert_eq!(ours.run_within(60).success().stderr, "");
}

/// Sites save this output and change a few lines. The rest must change nothing.
#[test]
fn upstreams_full_listing_as_ucx_conf_gives_our_defaults() {
    let Some(upstream) = prefix_at_our_level() else {
        return;
    };
    let mut list = Command::new(upstream.join("bin/ucx_info"));
    list.args(["-f", "-a"]).env_clear();
    let listing = list.run_within(60).success().stdout;
    let directory = scratch("upstream-listing");
    let settings_from = |text: &str, variable| {
        fs::write(directory.join("ucx.conf"), text).unwrap();
        let mut ours = target_command(prefix().join("bin/ucx_info"));
        ours.args(["-c", "-p", "-u", "t"]).current_dir(&directory);
        let finished = ours.env(variable, &directory).run_within(60).success();
        assert_eq!(finished.stderr, "");
        let lines = finished.stdout.lines();
        let settings = lines.filter(|line| line.starts_with("UCX_"));
        settings.collect::<Vec<_>>().join("\n")
    };
    let defaults = settings_from("", "PWD");
    // As the current directory's file, and as one that may name paths.
    for variable in ["PWD", "UCX_CONFIG_DIR"] {
        assert_eq!(settings_from(&listing, variable), defaults);
    }
    let edited = listing.replace("UCX_DC_MLX5_SL=auto", "UCX_DC_MLX5_SL=3");
    let expected = defaults.replace("UCX_IB_SL=auto", "UCX_IB_SL=3");
    assert_eq!(settings_from(&edited, "PWD"), expected);
}
