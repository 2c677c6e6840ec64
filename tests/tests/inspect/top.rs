//! `ucx_top` on live processes.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use serde_json::{Value, json};
use ucx_tests::{Run, can_run, directory_or_skip, prefix, skip};

use crate::job::{Job, eventually, tool, top, top_says, worker};

/// The kind, tag, length and peer of each entry.
fn entries(queue: &Value) -> Value {
    let entry = |it: &Value| {
        let tag = it["tag"]
            .as_str()
            .map(|tag| u64::from_str_radix(tag, 16).unwrap());
        json!([it["kind"], tag, it["bytes"], it["peer"]])
    };
    queue["oldest"]
        .as_array()
        .unwrap()
        .iter()
        .map(entry)
        .collect()
}

fn known_traffic_is_counted(transport: &str, reason: &str) {
    let Some(job) = Job::start("poll", &[&format!("UCX_TLS={transport}")]) else {
        return;
    };
    let [sender, receiver] = job.pids().map(worker);
    let peer = &sender["peers"][0];
    assert_eq!(
        json!([peer["id"], peer["pid"], peer["transport"], peer["reason"]]),
        json!([receiver["id"], job.receiver, transport, reason])
    );
    let sent = |name, bytes: u64, by_size: [u64; 6]| json!({"name": name, "bytes": bytes, "by_size": by_size});
    let expected = json!([
        sent("eager", 800 + 1000 + 12 + 8, [102, 1, 0, 0, 0, 0]),
        sent("rendezvous", 2 << 20, [0, 0, 0, 0, 2, 0]),
        sent("put", 65, [0, 1, 0, 0, 0, 0]),
        sent("get", 2000, [0, 0, 1, 0, 0, 0]),
        sent("atomic", 8, [1, 0, 0, 0, 0, 0]),
    ]);
    assert_eq!(peer["sent"], expected);
    assert!(receiver["transports"][0]["received_bytes"].as_u64() > Some(1 << 20));

    assert_eq!(
        entries(&sender["open"]),
        json!([["send", 3, 1 << 20, receiver["id"]]])
    );
    assert_eq!(
        entries(&receiver["posted"]),
        json!([["receive", 2, 16, null]])
    );
    let from = &sender["id"];
    assert_eq!(
        entries(&receiver["unexpected"]),
        json!([["eager", 1, 12, from], ["rts", 3, 1 << 20, from]])
    );
    assert!(!top(&job.pids(), "--json").contains("payload"));
}

#[test]
fn known_traffic_is_counted_over_posix() {
    known_traffic_is_counted("posix", "the peer is on this host");
}

#[test]
fn known_traffic_is_counted_over_tcp() {
    known_traffic_is_counted("tcp", "UCX_TLS or UCX_SHM_DEVICES leaves out shared memory");
}

#[test]
fn a_process_is_found_whether_it_polls_sleeps_or_computes() {
    for (mode, state) in [
        ("poll", "polling"),
        ("sleep", "asleep"),
        ("compute", "away"),
    ] {
        let Some(job) = Job::start(mode, &["UCX_TLS=tcp"]) else {
            return;
        };
        top_says(&[job.receiver], "--once", &[state]);
        let all = tool("ucx_top").arg("--json").run().success();
        all.assert_printed(&format!("\"pid\":{},\"program\":\"job\"", job.receiver));
        if mode == "compute" {
            let findings = [
                "s for tag 0x2; tag 0x1 from job (",
                ") has not called progress for ",
                "to receive tag 0x3 (1 MiB)",
                "share a host but use tcp, because UCX_TLS",
            ];
            top_says(&job.pids(), "--why", &findings);
        }
    }
}

#[test]
fn a_stopped_peer_is_named_with_the_flush_and_the_close_that_wait_for_it() {
    if let Some(job) = Job::start("stop", &["UCX_TLS=tcp"]) {
        let stopped = format!(":{}) is stopped", job.receiver);
        let findings = [
            &stopped,
            "for a flush of its worker",
            "for the close of an endpoint to job (",
        ];
        top_says(&job.pids(), "--why", &findings);
    }
}

#[test]
fn a_million_messages_are_counted_and_only_the_oldest_listed() {
    if let Some(job) = Job::start("flood", &[]) {
        let queue = &worker(job.receiver)["unexpected"];
        assert_eq!(queue["count"], 1_000_000);
        assert_eq!(entries(queue).as_array().unwrap().len(), 32);
        assert_eq!(entries(queue)[0][1], 0x1000);
    }
}

fn operations(pid: u32) -> u64 {
    worker(pid)["peers"][0]["sent"][0]["by_size"][0]
        .as_u64()
        .unwrap()
}

#[test]
fn a_reader_that_sends_rubbish_and_never_reads_does_not_stall_the_job() {
    let Some(job) = Job::start("echo", &[]) else {
        return;
    };
    let (pid, before) = (job.receiver, operations(job.receiver));
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let mut named = descriptors.filter_map(|it| {
        let target = fs::read_link(it.path())
            .ok()?
            .into_os_string()
            .into_string()
            .ok()?;
        let number = target
            .strip_prefix("/memfd:ucx-rs-inspect-1:")?
            .split(' ')
            .next()?;
        Some([it.path(), format!("/proc/{pid}/fd/{number}").into()])
    });
    let open = |path| {
        File::options()
            .write(true)
            .custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32)
            .open(path)
    };
    let [replies, mut requests] = named.next().unwrap().map(|path| open(path).unwrap());
    for round in 0..2000 {
        let line: &[u8] = [&b"[1,\"Report\"]\n"[..], &[0xff; 3000], b"[[[[{\n"][round % 3];
        let _ = requests.write(line);
        replies.set_len(round as u64 % 7).unwrap();
    }
    eventually(|| {
        (operations(pid) > before + 100)
            .then_some(())
            .ok_or("no progress".into())
    });
    job.finish();
}

#[test]
fn another_user_sees_nothing() {
    if !rustix::process::geteuid().is_root() {
        return skip("only root can become another user");
    }
    let Some(job) = Job::start("sleep", &[]).filter(|_| can_run("setpriv")) else {
        return;
    };
    let mut command = Command::new("setpriv");
    // The tree may lie where that user cannot go.
    command.args([
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "./ucx_top",
    ]);
    command.current_dir(prefix().join("bin"));
    let all = command.arg("--json").run().success().stdout;
    assert!(
        !all.contains(&format!("\"pid\":{},", job.receiver)),
        "{all}"
    );
    let named = command.args(["--pid", &job.receiver.to_string()]).run();
    named.assert_refused("is another user's");
}

#[test]
fn a_process_can_decline_to_be_seen() {
    if let Some(job) = Job::start("sleep", &["UCX_VFS_ENABLE=n"]) {
        let named = tool("ucx_top")
            .args(["-1p", &job.receiver.to_string()])
            .run();
        named.assert_refused("UCX_VFS_ENABLE");
    }
}

#[test]
fn the_trace_level_is_set_from_outside_and_follows_short_messages() {
    if let Some(job) = Job::start("echo", &[]) {
        top(&[job.receiver], "--log-level trace");
        assert!(
            job.running
                .await_logged("tag_send to worker")
                .ends_with(", tag 0x15, 8 bytes")
        );
        job.running
            .await_logged("has received tag 0x14, 8 bytes: Success");
        top(&[job.receiver], "--log-level warn");
        top_says(&[job.receiver], "--json", &["\"log_level\":\"warn\""]);
    }
}

#[test]
fn the_info_level_names_each_peers_transport() {
    if let Some(job) = Job::start("sleep", &["UCX_LOG_LEVEL=info"]) {
        let expected = format!(":{}, because the peer is on this host", job.receiver);
        let log = job.finish().stderr;
        let is_it =
            |line: &&str| line.contains("uses posix to worker") && line.ends_with(&expected);
        assert_eq!(log.lines().filter(is_it).count(), 1, "{log}");
    }
}

#[test]
fn files_merge_into_one_diagnosis_and_one_page() {
    let Some(job) = Job::start("sleep", &[]) else {
        return;
    };
    top_says(&job.pids(), "--why", &["unmatched", "to receive"]);
    let directory = tempfile::tempdir().unwrap();
    let files = job
        .pids()
        .map(|pid| directory.path().join(format!("{pid}.json")));
    for (pid, file) in job.pids().into_iter().zip(&files) {
        tool("ucx_top")
            .args(["--json", "-p", &pid.to_string(), "-o"])
            .arg(file)
            .run()
            .success();
    }
    let merged = |option| tool("ucx_top").arg(option).args(&files).run();
    merged("--why")
        .success()
        .assert_printed(&format!(":{}) to receive tag 0x3", job.receiver));
    merged("--html")
        .success()
        .assert_printed(&format!(":{}): 2 MiB</title></rect>", job.receiver));

    let whole = fs::read(&files[1]).unwrap();
    fs::write(&files[1], &whole[..whole.len() / 2]).unwrap();
    merged("--why").fails_with(1, &format!("{}.json: it is cut off", job.receiver));
}

#[test]
fn promtool_accepts_the_metrics() {
    let Some((tools, job)) =
        directory_or_skip("UCXRS_TEST_PROMETHEUS").zip(Job::start("sleep", &[]))
    else {
        return;
    };
    let queued = "queue=\"unexpected\"} 2\n";
    let metrics = top_says(
        &job.pids(),
        "--prometheus",
        &[queued, "protocol=\"put\"} 65\n"],
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, metrics).unwrap();
    let mut promtool = Command::new(tools.join("promtool"));
    let input = File::open(&file).unwrap().into();
    promtool
        .args(["check", "metrics"])
        .start_reading(input)
        .finish()
        .success();
}
