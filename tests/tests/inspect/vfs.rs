//! `ucx_vfs`, mounted.

use std::fs;
use std::io::ErrorKind;

use rustix::process::{Pid, Signal, kill_process};
use ucx_tests::{Run, can_run, skip};

use crate::job::{CLIENT, Job, eventually, tool, worker};

#[test]
fn the_file_system_shows_objects_and_takes_settings() {
    if let Err(error) = fs::File::options().write(true).open("/dev/fuse") {
        return skip(&format!("/dev/fuse: {error}"));
    }
    let started = Job::start("sleep", &[]).zip(Job::of(&CLIENT, "", &[]));
    let Some((job, client)) = started.filter(|_| can_run("fusermount3")) else {
        return;
    };
    let directory = tempfile::tempdir().unwrap();
    let mounted = tool("ucx_vfs").arg("-d").arg(directory.path()).start();
    mounted.await_printed("mounted at");
    let [receiver, own] =
        [job.receiver, client.running.id()].map(|pid| directory.path().join(pid.to_string()));
    let read = |path: std::path::PathBuf| {
        eventually(|| fs::read_to_string(&path).map_err(|why| format!("{path:?}: {why}")))
    };

    assert!(
        fs::read_dir(&directory)
            .unwrap()
            .any(|it| it.unwrap().path() == receiver)
    );
    let its_worker = receiver
        .join("ucp/workers")
        .join(worker(job.receiver)["id"].as_str().unwrap());
    assert_eq!(read(its_worker.join("unexpected/count")), "2\n");
    assert_eq!(
        read(its_worker.join("posted/oldest/0/tag")),
        "0000000000000002\n"
    );
    assert_eq!(
        fs::read_dir(its_worker.join("unexpected/oldest"))
            .unwrap()
            .count(),
        2
    );
    assert_eq!(
        fs::write(its_worker.join("name"), "x").unwrap_err().kind(),
        ErrorKind::PermissionDenied
    );

    let level = receiver.join("ucs/global_opts/log_level");
    fs::write(&level, "debug\n").unwrap();
    assert_eq!(
        fs::write(&level, "loud").unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    assert_eq!(read(level), "debug\n");

    assert_eq!(read(own.join("store/disk/pool/depth")), "4\n");
    fs::write(own.join("store/pool1/depth"), "9\n").unwrap();
    assert_eq!(read(own.join("store/pool1/depth")), "9\n");
    client.finish();
    assert!(!own.exists());

    kill_process(Pid::from_raw(mounted.id() as i32).unwrap(), Signal::TERM).unwrap();
    mounted.finish().success();
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}
