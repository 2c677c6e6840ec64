//! `ucx_transferbench` as its users run it, on CPUs and over the loopback interface.

mod support;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Barrier, OnceLock};
use std::thread;

use serde_json::Value;
use tempfile::TempDir;
use ucx_tests::{Finished, Run, Running};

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

    fn run(&self, arguments: &str) -> Finished {
        self.command(arguments).run()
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
        let start = |rest: String| self.command(&format!("{job} {rest}")).start();
        let first = start(format!("--tb-master-port 0 {arguments}"));
        let advice = first.await_logged("TB_MASTER_PORT=");
        let port = advice.split_whitespace().next().unwrap();
        let follower = |rank| start(format!("--tb-master-port {port} --tb-rank {rank}"));
        [first]
            .into_iter()
            .chain((1..ranks).map(follower))
            .collect()
    }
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
    let shown = home.run(&format!("a.cfg 4100 {options} --show-percentiles 50,99 --show-iterations --json a.json --tb-dump-cfg-file b.cfg")).success();
    for text in [
        "## <Sums>\nTest 1:\n",
        "C0H0B0 -> C0:3 -> C0K0",
        "Executor: UCP 00",
        "Iter 002",
        "p99",
        "Aggregate (CPU)",
    ] {
        shown.assert_printed(text);
    }
    let expected = [
        "-1 (C0H0B0->C0->C0K0 3 4100)",
        "-3 (N->C0->C0 2 1024) (C0->C0->N 1 4100) (C0->U0->H0 2 70004)",
    ];
    assert_eq!(lines(&home.report("a.json")), expected);

    let again = home
        .run("b.cfg --output-to-csv --fill-compress 50,50 --json b.json")
        .success();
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
    home.run("hbm")
        .fails_with(1, "cannot run hbm: this host has no GPU");
    home.run("wallclock").fails_with(1, "not implemented");
    home.run("p2p 4K --tb-rank 1")
        .fails_with(1, "needs TB_NUM_RANKS");
}

#[test]
fn the_presets_run_on_a_cpu() {
    let home = Home::new();
    for (preset, tests) in [
        ("p2p", 1),
        ("a2a", 1),
        ("rings", 1),
        ("podp2p", 1),
        ("poda2a", 1),
        ("one2all", 1),
        ("scaling --sweep-max 3", 3),
        ("schmoo --sweep-max 1", 6),
        ("sweep --sweep-src CHN", 7),
        (
            "sweep --sweep-src CH --sweep-max 0 --gfx-unroll 0 --sweep-file own.cfg",
            3,
        ),
        (
            "rsweep --sweep-src CHN --sweep-rand-bytes --sweep-test-limit 4",
            4,
        ),
        ("smoketest --test-list 19,20-24 --gfx-se-list 2", 6),
        ("memcpy --num-sub-execs 2 --num-rounds 2", 4),
    ] {
        home.run(&format!("{preset} 16K --json a.json")).success();
        assert_eq!(lines(&home.report("a.json")).len(), tests, "{preset}");
    }
    assert_eq!(home.read("lastSweep.cfg").lines().count(), 4);
    assert_eq!(home.read("own.cfg").lines().count(), 3);
    (home.run("sweep --sweep-file a.json --json a.json")).fails_with(1, "named twice");
}

#[test]
fn a_health_check_fails_below_its_limit() {
    let home = Home::new();
    home.run("healthcheck 4K").fails_with(1, "set LIMIT_UDIR");
    let outcome = home.run("healthcheck 4K --limit-udir 0 --limit-a2a 1e12 --html a.html");
    outcome.assert_printed("FAIL: All to all, 4K (GB/s, at least 1000000000000): CPU 00, CPU 00");
    outcome.fails_with(1, "1 of 3 measurements are below their limits");
    assert_eq!(home.read("a.html").matches("<td class=bad>").count(), 1);
}

#[test]
fn a_switch_takes_its_value_from_the_next_word() {
    let home = Home::new();
    let shown = home
        .run("p2p --show-borders 0 4K --hide-env 1 --json a.json")
        .success();
    assert!(!shown.stdout.contains('│'), "{shown:#?}");
    assert_eq!(lines(&home.report("a.json")), ["-1 (C0->C0->C0 2 4096)"]);
}

#[test]
fn no_output_replaces_an_input_or_another_output() {
    let home = Home::new();
    home.write("a", "kept");
    for arguments in [
        "a 4K --tb-dump-cfg-file ./a",
        "p2p 4K --compare a --tb-dump-cfg-file a",
        "compare b a --html a",
        "p2p 4K --json b --html ./b",
    ] {
        home.run(arguments).fails_with(1, "is named twice");
    }
    assert_eq!(home.read("a"), "kept");
}

#[test]
fn text_from_users_stays_text() {
    let (home, name) = (Home::new(), "=<b>\"a\"&.cfg");
    home.write(name, "## a;=1+1\n## \"b\",@c\n1 1 C0 C0 C0\n");
    let options =
        "--json a.json --html a.html --output-to-csv --hide-env 0 --tb-dump-cfg-file @<i>";
    let csv = home.run(&format!("{name} 4K {options}")).success().stdout;
    for field in ["\n\"## a;=1+1\"\n", "\n\"## \"\"b\"\",@c\"\n", ",'@<i>,"] {
        assert!(csv.contains(field), "{field}: {csv}");
    }
    assert_eq!(home.report("a.json")["command"], format!("{name} 4K"));
    let page = home.read("a.html");
    assert!(
        page.contains("=&lt;b&gt;&quot;a&quot;&amp;.cfg")
            && !page.contains("<b>")
            && !page.contains("<i>"),
        "{page}"
    );
}

#[test]
fn a_sweep_is_plotted_and_compared() {
    let home = Home::new();
    home.run("p2p 0 --sweep-max-pow2 12 --json a.json --html a.html")
        .success();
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
    home.run("compare a.json b.json --tolerance 25").success();
    home.run("compare a.json b.json")
        .fails_with(1, "of 3 transfers, 1 lost more than 10%");
    home.run("p2p 1K --compare a.json")
        .fails_with(1, "2 did not run");
}

#[test]
fn three_ranks_exchange_data() {
    let home = Home::new();
    for rank in home.start_ranks(3, "a2a 300K --use-remote-read --json a.json") {
        rank.finish().success();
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
    for (victim, message, endless) in [(2, "rank 2", "iterations"), (0, "rank 0", "subiterations")]
    {
        let mut ranks = home.start_ranks(3, &format!("rings 4K --num-{endless} 0 --tb-verbose"));
        ranks[0].await_logged("prepared");
        drop(ranks.remove(victim));
        ranks
            .into_iter()
            .for_each(|rank| rank.finish().fails_with(1, message));
    }
}

/// A task as `srun` starts it, by the variables that its manual lists, in a step of two tasks.
fn slurm_task(home: &Home, rank: usize, nodes: &str, tasks_per_node: &str) -> Command {
    let mut command = home.command("podp2p 4K --p2p-mode 2 --json a.json");
    command.envs([
        ("SLURM_PROCID", &*rank.to_string()),
        ("SLURM_NTASKS", "2"),
        ("SLURM_STEP_NUM_TASKS", "2"),
        ("SLURM_STEP_NODELIST", nodes),
        ("SLURM_STEP_TASKS_PER_NODE", tasks_per_node),
    ]);
    command
}

fn exchanged_data(home: &Home, tasks: [Running; 2]) {
    tasks
        .into_iter()
        .for_each(|task| drop(task.finish().success()));
    assert_eq!(
        lines(&home.report("a.json")),
        ["-2 (R0C0->R0U0->R1C0 1 4096) (R1C0->R1U0->R0C0 1 4096)"]
    );
}

#[test]
fn tasks_of_srun_meet_on_the_first_node() {
    let home = Home::new();
    let port = TcpListener::bind("127.0.0.1:0")
        .and_then(|it| it.local_addr())
        .unwrap()
        .port();
    let start = |rank| {
        let mut task = slurm_task(&home, rank, "127.0.0.[1-2]", "1(x2)");
        task.env("TB_MASTER_PORT", port.to_string()).start()
    };
    exchanged_data(&home, [0, 1].map(start));
}

#[test]
fn a_batch_script_of_slurm_runs_alone() {
    let home = Home::new();
    let mut script = home.command("p2p 4K --json a.json");
    script
        .envs([("SLURM_PROCID", "0"), ("SLURM_NTASKS", "2")])
        .run()
        .success();
    assert_eq!(lines(&home.report("a.json")), ["-1 (C0->C0->C0 2 4096)"]);
}

/// Answers one task in version 1 of PMI, with a store of one value.
fn serve_pmi(task: &UnixStream, store: &OnceLock<String>, barrier: &Barrier) {
    for line in BufReader::new(task).lines().map(Result::unwrap) {
        let answer = match line.split(' ').next().unwrap() {
            "cmd=init" => "response_to_init rc=0 pmi_version=1 pmi_subversion=1".to_owned(),
            "cmd=get_my_kvsname" => "my_kvsname rc=0 kvsname=7.0".to_owned(),
            "cmd=put" => {
                store
                    .set(line.split_once("value=").unwrap().1.to_owned())
                    .unwrap();
                "put_result rc=0".to_owned()
            }
            "cmd=barrier_in" => {
                barrier.wait();
                "barrier_out rc=0".to_owned()
            }
            "cmd=get" => format!("get_result rc=0 value={}", store.get().unwrap()),
            "cmd=finalize" => "finalize_ack rc=0".to_owned(),
            _ => panic!("{line}"),
        };
        (&*task)
            .write_all(format!("cmd={answer}\n").as_bytes())
            .unwrap();
    }
}

#[test]
fn tasks_of_srun_with_pmi_on_one_node_stay_on_loopback() {
    static STORE: OnceLock<String> = OnceLock::new();
    static BARRIER: Barrier = Barrier::new(2);
    let home = Home::new();
    let start = |rank: usize| {
        let (own, inherited) = UnixStream::pair().unwrap();
        thread::spawn(move || serve_pmi(&own, &STORE, &BARRIER));
        let variables = [
            ("PMI_RANK", &*rank.to_string()),
            ("PMI_SIZE", "2"),
            ("PMI_FD", "0"),
        ];
        let mut task = slurm_task(&home, rank, "localhost", "2");
        task.envs(variables)
            .start_reading(OwnedFd::from(inherited).into())
    };
    exchanged_data(&home, [0, 1].map(start));
    assert!(STORE.get().unwrap().starts_with("127.0.0.1:"), "{STORE:?}");
}
