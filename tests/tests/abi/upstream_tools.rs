//! Upstream's own programs, as it has built them, on our libraries.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ucx_tests::{Library, Namespace, Run, Traffic, scratch, skip};

use crate::upstream::prefix_at_our_level;

/// These programs spin without yielding, so on a busy machine each round trip takes a time slice.
const ITERATIONS: u64 = 4;

const UCP_TESTS: &str = "tag_lat tag_bw tag_sync_lat tag_sync_bw ucp_put_lat ucp_put_bw ucp_get \
    ucp_add ucp_fadd ucp_swap ucp_cswap stream_bw stream_lat ucp_am_lat ucp_am_bw";

/// Each line ends with a value: after a bare flag, the tool misreads the next line.
const UCP_VARIANTS: &str = "\
long -t tag_bw -s 1048576
iov -t tag_lat -D iov,iov -s 100,20000
unexpected -U -t tag_lat
threads -t tag_bw -T 2
sleeping -t tag_lat -I -E sleep
mapped -z -t ucp_am_bw -s 100000
borrowed -t stream_bw -r recv_data
";

struct Tools {
    /// Copies, since their `RPATH` would lead the originals to upstream's libraries.
    directory: &'static Path,
    upstream: &'static Path,
    namespace: Namespace,
}

impl Tools {
    fn get() -> Option<Self> {
        static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();
        let upstream = prefix_at_our_level()?;
        // Its server listens on every interface.
        let namespace = Namespace::new().inspect_err(|reason| skip(reason)).ok()?;
        let directory = DIRECTORY.get_or_init(|| {
            fs::remove_dir_all(scratch("upstream-tools")).unwrap();
            let [bin, lib] = ["upstream-tools/bin", "upstream-tools/lib"].map(scratch);
            for tool in ["ucx_info", "ucx_perftest"] {
                fs::copy(upstream.join("bin").join(tool), bin.join(tool)).unwrap();
            }
            symlink(upstream.join("lib/libgomp.so.1"), lib.join("libgomp.so.1")).unwrap();
            bin
        });
        Some(Self {
            directory,
            upstream,
            namespace,
        })
    }

    fn command(&self, tool: &str, arguments: &str) -> Command {
        let mut command = Library::ours().command(self.directory.join(tool));
        command
            .args(arguments.split(' '))
            .current_dir(self.directory);
        self.namespace.enter(command.env("UCX_LOG_LEVEL", "info"))
    }

    /// Runs each line of `batch` between two processes, and shows that `transport` carried it.
    fn perftest(&self, layer: &str, transport: &str, flags: &str, batch: &str) {
        let file = format!("{layer}-{transport}");
        fs::write(self.directory.join(&file), batch).unwrap();
        let arguments = format!("-b {file} -n {ITERATIONS} -w 1 -f -v {flags}");
        let command = |arguments: &str| {
            let mut command = self.command("ucx_perftest", arguments);
            command.env("UCX_TLS", transport);
            command
        };
        let (server, start) = (command(&arguments).start(), Instant::now());
        let client = loop {
            let client = command(&format!("127.0.0.1 {arguments}")).run_within(300);
            let is_early = client.stderr.contains("Connection refused");
            if !is_early || start.elapsed() > Duration::from_secs(60) {
                break client.success();
            }
            thread::sleep(Duration::from_millis(50));
        };
        let server = server.finish_within(60).success();

        // It goes on after an error, and leaves out a test that the transport lacks.
        assert!(!server.stderr.contains("ERROR"), "{server}");
        assert!(!client.stderr.contains("ERROR"), "{client}");
        let has_ended = |row: &str| {
            let (name, figures) = row.split_once(',')?;
            let count = figures.split(',').next()?.trim().parse();
            (count == Ok(ITERATIONS)).then(|| name.to_owned())
        };
        let ended: Vec<_> = client.stdout.lines().filter_map(has_ended).collect();
        let names: Vec<_> = batch
            .lines()
            .flat_map(|line| line.split(' ').next())
            .collect();
        assert_eq!(ended, names, "{client}");
        let payload = 8 * ITERATIONS * names.len() as u64;
        let traffic = Traffic::assert_carried(transport, payload, &client.stderr);
        assert!(traffic.workers >= names.len(), "{client}");
    }

    fn perftest_of_ucp(&self, transport: &str) {
        let plain = UCP_TESTS
            .split(' ')
            .map(|test| format!("{test} -t {test}\n"));
        let batch = plain.collect::<String>() + UCP_VARIANTS;
        self.perftest("ucp", transport, "-s 8", &batch);
    }

    /// Every test of upstream's own list that the transport has.
    fn perftest_of_uct(&self, transport: &str, device: &str) {
        let list = self.upstream.join("share/ucx/perftest/test_types_uct");
        let list = fs::read_to_string(list).unwrap();
        let tests = list
            .lines()
            .filter(|line| line.starts_with(char::is_alphabetic));
        assert_eq!(tests.clone().count(), 22);
        // `posix` registers no memory, and so has no zero-copy puts and gets.
        let lacks = |line: &str| transport == "posix" && line.contains("t_zcopy");
        let tests = tests.filter(|line| !lacks(line));
        let batch: String = tests.flat_map(|line| [line, "\n"]).collect();
        self.perftest(
            "uct",
            transport,
            &format!("-s 8 -x {transport} -d {device}"),
            &batch,
        );
    }
}

#[test]
fn perftest_runs_its_ucp_tests_over_posix() {
    Tools::get().inspect(|tools| tools.perftest_of_ucp("posix"));
}

#[test]
fn perftest_runs_its_ucp_tests_over_tcp() {
    Tools::get().inspect(|tools| tools.perftest_of_ucp("tcp"));
}

#[test]
fn perftest_runs_its_uct_tests_over_posix() {
    Tools::get().inspect(|tools| tools.perftest_of_uct("posix", "memory"));
}

#[test]
fn perftest_runs_its_uct_tests_over_tcp() {
    Tools::get().inspect(|tools| tools.perftest_of_uct("tcp", "lo"));
}

#[test]
fn info_describes_our_transports() {
    let Some(tools) = Tools::get() else { return };
    let report = tools.command("ucx_info", "-d").run_within(120).success();
    for fact in [
        "Transport: self",
        "Transport: posix",
        "Device: lo",
        "Connection manager: tcp",
        "am_short: <= 16K",
    ] {
        report.assert_printed(fact);
    }
    assert!(!report.stdout.contains("failed"), "{report}");
}
