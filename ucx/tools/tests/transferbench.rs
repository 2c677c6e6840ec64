//! `ucx_transferbench` as its users run it, on CPUs and over the loopback interface.

#[allow(dead_code, reason = "each test program uses a part of it")]
mod support;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Command;

use serde_json::Value;
use support::{Outcome, Running, run};
use tempfile::TempDir;

struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Whatever the machine has, the presets get one NUMA node of each rank.
    fn command(&self, arguments: &str) -> Command {
        let mut command =
            support::command(env!("CARGO_BIN_EXE_ucx_transferbench"), &self.0, arguments);
        let settings = "NUM_ITERATIONS=2 NUM_WARMUPS=1 HIDE_ENV=1 NUM_CPU_DEVICES=1 NUM_GPU_DEVICES=0 NUM_CPU_SE=2 \
                        TB_NIC_FILTER=^$ UCX_NET_DEVICES=lo UCX_TLS=posix,tcp,self";
        command.envs(
            settings
                .split_whitespace()
                .filter_map(|it| it.split_once('=')),
        );
        command
    }

    fn run(&self, arguments: &str) -> Outcome {
        run(&mut self.command(arguments))
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn report(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Starts the ranks as the first one says.
    fn start_ranks(&self, ranks: usize, arguments: &str) -> Vec<Running> {
        let job = format!("--tb-num-ranks {ranks} --tb-master-addr 127.0.0.1");
        let mut first =
            Running::start(&mut self.command(&format!("{job} --tb-master-port 0 {arguments}")));
        let advice = await_line(&mut first, "TB_MASTER_PORT=");
        let port = advice
            .split_whitespace()
            .find_map(|word| word.strip_prefix("TB_MASTER_PORT="))
            .unwrap();
        let follower = |rank| {
            Running::start(
                &mut self.command(&format!("{job} --tb-master-port {port} --tb-rank {rank}")),
            )
        };
        [first]
            .into_iter()
            .chain((1..ranks).map(follower))
            .collect()
    }
}

/// Reads standard error no further than the line that has `text`.
fn await_line(running: &mut Running, text: &str) -> String {
    let lines = BufReader::with_capacity(1, running.child().stderr.as_mut().unwrap()).lines();
    lines
        .map(Result::unwrap)
        .find(|line| line.contains(text))
        .expect(text)
}

/// The line of each test, all of which moved the right data.
fn lines(report: &Value) -> Vec<&str> {
    let tests = report["tests"].as_array().unwrap();
    for test in tests {
        assert!(
            test["validated"] == true && test["mismatches"][0].is_null(),
            "{test}"
        );
    }
    tests
        .iter()
        .map(|test| test["line"].as_str().unwrap())
        .collect()
}

#[test]
fn a_file_from_windows_runs_and_so_does_its_dump() {
    let home = Home::new();
    home.write("a.cfg", "\u{feff}## <Sums>\r\n\r\n1\t3 (c0h0b0->c0->c0k0)\r\n-3 (n c0 c0 2 1k) (c0 c0 n 1 0) (c0 u0 h0 2 70004)\r\n");
    let options = "--byte-offset 12 --block-bytes 20 --fill-pattern 3F8001 --always-validate 1 --validate-source";
    let shown = home.run(&format!("a.cfg 4100 {options} --show-percentiles 50,99 --show-iterations --json a.json --tb-dump-cfg-file b.cfg")).succeeds();
    for text in [
        "## <Sums>\nTest 1:\n",
        "C0H0B0 -> C0:3 -> C0K0",
        "Executor: UCP 00",
        "Iter 002",
        "p99",
        "Aggregate (CPU)",
    ] {
        assert!(shown.stdout.contains(text), "{text}: {shown:#?}");
    }
    let expected = [
        "-1 (C0H0B0->C0->C0K0 3 4100)",
        "-3 (N->C0->C0 2 1024) (C0->C0->N 1 4100) (C0->U0->H0 2 70004)",
    ];
    assert_eq!(lines(&home.report("a.json")), expected);

    let again = home
        .run("b.cfg --output-to-csv --fill-compress 50,50 --json b.json")
        .succeeds();
    assert!(
        again
            .stdout
            .contains(" ms,4100 bytes,C0H0B0 -> C0:3 -> C0K0\n"),
        "{again:#?}"
    );
    assert_eq!(lines(&home.report("b.json")), expected);
}

#[test]
fn a_corrupted_destination_is_caught_at_its_offset() {
    let home = Home::new();
    let outcome = home.run("cmdline -1 C0 C0 C0 2 2M --tb-corrupt-offset 1500001 --html a.html");
    outcome.fails_with(1, "mismatch at byte offset 1500001 of destination 0");
    assert!(home.read("a.html").contains("Failed: test 1"));
}

#[test]
fn nothing_runs_if_a_later_line_cannot() {
    let home = Home::new();
    for (line, message) in [
        (
            "1 1 (C0->X0->C0)",
            "a.cfg, line 2, column 10: expected an executor letter",
        ),
        (
            "1 1 (C0->I0.0->C0)",
            "line 2, column 10: this host has no NIC",
        ),
        (
            "-1 (C0->C0->C0 1 900000G)",
            "line 2, column 18: the test needs at least",
        ),
    ] {
        home.write("a.cfg", &format!("1 1 (C0->C0->C0)\n{line}\n"));
        let outcome = home.run("a.cfg 4K");
        assert_eq!(outcome.stdout, "");
        outcome.fails_with(1, message);
    }
    home.run("nicrings")
        .fails_with(1, "cannot run nicrings: this host has no NIC");
    home.run("hbm").fails_with(1, "not implemented");
}

#[test]
fn the_presets_run_on_a_cpu() {
    let home = Home::new();
    for (preset, tests) in [
        ("p2p", 1),
        ("a2a", 1),
        ("rings", 1),
        ("one2all", 1),
        ("scaling --sweep-max 3", 3),
        ("schmoo --sweep-max 1", 6),
        ("sweep --sweep-src CHN", 7),
        (
            "rsweep --sweep-src CHN --sweep-rand-bytes --sweep-test-limit 4",
            4,
        ),
        ("smoketest --test-list 19,20,21,22,23,24 --gfx-se-list 2", 6),
        ("memcpy --num-sub-execs 2 --num-rounds 2", 4),
    ] {
        home.run(&format!("{preset} 16K --json a.json")).succeeds();
        assert_eq!(lines(&home.report("a.json")).len(), tests, "{preset}");
    }
    assert_eq!(home.read("lastSweep.cfg").lines().count(), 4);
}

#[test]
fn a_sweep_is_plotted_and_compared() {
    let home = Home::new();
    home.run("p2p 0 --sweep-max-pow2 12 --json a.json --html a.html")
        .succeeds();
    let page = home.read("a.html");
    assert!(
        page.contains("class=matrix")
            && page.matches("<circle").count() == 3
            && !page.contains("http"),
        "{page}"
    );

    let mut report = home.report("a.json");
    let bandwidth = &mut report["tests"][1]["transfers"][0]["gigabytes_per_second"];
    *bandwidth = (bandwidth.as_f64().unwrap() * 0.8).into();
    home.write("b.json", &report.to_string());
    home.run("compare a.json b.json --tolerance 25").succeeds();
    home.run("compare a.json b.json")
        .fails_with(1, "of 3 transfers, 1 lost more than 10%");
    home.run("p2p 1K --compare a.json")
        .fails_with(1, "2 did not run");
}

#[test]
fn three_ranks_exchange_data() {
    let home = Home::new();
    for rank in home.start_ranks(3, "a2a 300K --use-remote-read --json a.json") {
        rank.finish().succeeds();
    }
    let report = home.report("a.json");
    assert!(
        lines(&report)[0].starts_with("-6 (R0C0->R1U0->R1C0 1 307200)"),
        "{report}"
    );
    assert!(
        report["tests"][0]["transfers"][5]["route"]
            .as_str()
            .unwrap()
            .contains("posix"),
        "{report}"
    );
}

#[test]
fn a_rank_that_dies_ends_the_others() {
    let home = Home::new();
    for (victim, message) in [(2, "rank 2"), (0, "rank 0")] {
        let mut ranks = home.start_ranks(3, "rings 4K --num-iterations 0 --tb-verbose");
        await_line(&mut ranks[0], "prepared");
        drop(ranks.remove(victim));
        ranks
            .into_iter()
            .for_each(|rank| rank.finish().fails_with(1, message));
    }
}
