//! Statistics, memory tracking and profiles.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use ucx_tests::{Run, directory_or_skip, files_under};

use crate::job::{CLIENT, Job, run_in, tool};

const PUTS: &str =
    "put:\n              by_size:\n                64B: 0\n                1KiB: 1\n";

/// The figures of the first line that starts with `name`.
fn figures(table: &str, name: &str) -> Vec<f64> {
    let line = table
        .lines()
        .find_map(|line| line.trim().strip_prefix(name)?.strip_prefix("  "));
    let words = line
        .unwrap_or_else(|| panic!("no {name} in {table}"))
        .split_whitespace();
    words.map_while(|it| it.parse().ok()).collect()
}

#[test]
fn statistics_are_written_when_a_worker_ends_and_count_closed_endpoints() {
    for progress in ["UCX_ASYNC_PROGRESS=y", "UCX_ASYNC_PROGRESS=n"] {
        let directory = tempfile::tempdir().unwrap();
        let Some(finished) = run_in(directory.path(), &["UCX_STATS_DEST=file:%p.txt", progress])
        else {
            return;
        };
        assert_eq!(finished.success().stdout, "");
        let texts = Vec::from_iter(
            files_under(directory.path())
                .iter()
                .map(|it| fs::read_to_string(it).unwrap()),
        );
        assert_eq!(
            (texts.len(), texts.concat().matches(PUTS).count()),
            (2, 1),
            "{}",
            texts.concat()
        );
    }
}

#[test]
fn statistics_are_written_by_a_timer_on_a_signal_and_at_exit() {
    for trigger in ["timer:50ms", "signal:USR1", "exit"] {
        let settings = [
            "UCX_STATS_DEST=stderr",
            &format!("UCX_STATS_TRIGGER={trigger}"),
        ];
        let Some(job) = Job::start("sleep", &settings) else {
            return;
        };
        if trigger.starts_with("signal") {
            kill_process(Pid::from_raw(job.receiver as i32).unwrap(), Signal::USR1).unwrap();
        }
        if trigger != "exit" {
            job.running.await_logged("kind: rts");
        }
        job.finish().assert_logged(PUTS);
    }
}

#[test]
fn memory_is_reported_by_use_and_by_name() {
    if let Some(client) = Job::of(&CLIENT, "", &["UCX_MEMTRACK_DEST=stderr"]) {
        let report = client.finish().stderr;
        assert_eq!(figures(&report, "buffers"), [500.0, 3500.0]);
        let [total, heap, mappings] =
            ["total", "heap", "mappings"].map(|name| figures(&report, name)[0]);
        assert!(
            heap > 0.0 && mappings > 0.0 && total == heap + mappings + 500.0,
            "{report}"
        );
    }
}

#[test]
fn the_mappings_of_a_job_that_cleans_up_come_to_nothing() {
    if let Some(finished) = run_in(Path::new("/"), &["UCX_MEMTRACK_DEST=stdout"]) {
        let mappings = figures(&finished.success().stdout, "mappings");
        assert!(mappings[0] == 0.0 && mappings[1] > 0.0, "{mappings:?}");
    }
}

#[test]
fn a_process_above_its_memory_limit_reports_and_aborts() {
    let directory = tempfile::tempdir().unwrap();
    if let Some(finished) = run_in(directory.path(), &["UCX_MEMTRACK_LIMIT=20K"]) {
        assert_eq!(finished.status.signal(), Some(Signal::ABORT.as_raw()));
        finished.assert_logged("above UCX_MEMTRACK_LIMIT=20480");
        assert!(figures(&finished.stderr, "total")[1] > 20480.0);
    }
}

fn profiles_of_job(directory: &Path, log_size: &str) -> Option<Vec<PathBuf>> {
    let settings = [
        "UCX_PROFILE_MODE=accum,log",
        &format!("UCX_PROFILE_LOG_SIZE={log_size}"),
    ];
    run_in(directory, &settings)?.success();
    Some(files_under(directory))
}

fn read_profile(options: &[&str], files: &[PathBuf]) -> String {
    tool("ucx_read_profile")
        .args(options)
        .args(files)
        .run()
        .success()
        .stdout
}

#[test]
fn a_trace_has_an_arrow_from_each_send_to_its_receive() {
    let directory = tempfile::tempdir().unwrap();
    let Some(files) = profiles_of_job(directory.path(), "1M") else {
        return;
    };
    let trace: Value = serde_json::from_str(&read_profile(&["--perfetto"], &files)).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let [starts, ends] =
        ["s", "f"].map(|phase| Vec::from_iter(events.iter().filter(|it| it["ph"] == phase)));
    assert_eq!((starts.len(), ends.len()), (102, 102));
    for (start, end) in starts.into_iter().zip(ends) {
        assert!(start["id"] == end["id"] && start["pid"] != end["pid"]);
        assert!(start["ts"].as_f64() <= end["ts"].as_f64());
    }
}

#[test]
fn a_full_log_keeps_its_size_and_the_totals_go_on() {
    let directory = tempfile::tempdir().unwrap();
    let Some(files) = profiles_of_job(directory.path(), "1K") else {
        return;
    };
    assert!(
        files
            .iter()
            .all(|it| it.metadata().unwrap().len() < 8 << 10)
    );
    assert_eq!(figures(&read_profile(&[], &files), "tag_send")[0], 102.0);

    let whole = fs::read(&files[0]).unwrap();
    for (bytes, cause) in [
        (&whole[..whole.len() - 1], "it is cut off"),
        (&whole[1..], "it is no profile"),
    ] {
        fs::write(&files[0], bytes).unwrap();
        let refused = tool("ucx_read_profile").args(&files).run();
        refused.fails_with(1, &format!("{}: {cause}", files[0].display()));
    }
}

#[test]
fn a_programs_own_scopes_are_profiled_and_either_reader_opens_either_file() {
    let directory = tempfile::tempdir().unwrap();
    let files = [directory.path().join("client.prof")];
    let file = format!("UCX_PROFILE_FILE={}", files[0].display());
    let Some(client) = Job::of(&CLIENT, "", &["UCX_PROFILE_MODE=accum,log", &file]) else {
        return;
    };
    client.finish();
    let check = || {
        let text = read_profile(&[], &files);
        assert_eq!(
            [figures(&text, "twice")[0], figures(&text, "inside")[0]],
            [7.0; 2]
        );
        assert_eq!(text.matches("twice takes").count(), 14, "{text}");
    };
    check();

    let Some(upstream) =
        directory_or_skip("UCXRS_TEST_UPSTREAM").filter(|it| it != Path::new("/usr"))
    else {
        return;
    };
    let mut reader = Command::new(upstream.join("bin/ucx_read_profile"));
    let theirs = reader
        .args(["-r", "-T", "all"])
        .args(&files)
        .run()
        .success();
    assert!(theirs.stdout.matches("inside").count() > 7, "{theirs}");

    fs::remove_file(&files[0]).unwrap();
    let libraries = format!("LD_LIBRARY_PATH={}", upstream.join("lib").display());
    Job::of(
        &CLIENT,
        "",
        &["UCX_PROFILE_MODE=accum,log", &file, &libraries],
    )
    .map(Job::finish);
    check();
}
