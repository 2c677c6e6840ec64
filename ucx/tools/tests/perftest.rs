//! `ucx_perftest`. All traffic stays on the loopback interface.

mod support;

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;

use serde_json::Value;
use tempfile::{TempDir, tempdir};
use ucx_tests::{Finished, Run, Running};

fn perftest(home: &TempDir, transports: &str, arguments: &str) -> Command {
    let mut command = support::command(env!("CARGO_BIN_EXE_ucx_perftest"), home, arguments);
    command
        .env("UCX_NET_DEVICES", "lo")
        .env("UCX_TLS", transports);
    command
}

struct Server {
    process: Running,
    port: u16,
}

impl Server {
    fn start(home: &TempDir, transports: &str) -> Self {
        let process = perftest(home, transports, "--bind 127.0.0.1 -p 0").start();
        let port = process.await_printed("Listening on port ").parse().unwrap();
        Self { process, port }
    }

    fn client(&self, home: &TempDir, transports: &str, test: &str) -> Running {
        let arguments = format!("127.0.0.1 -p {} {test}", self.port);
        perftest(home, transports, &arguments).start()
    }
}

/// A name, which is the message size, and flags.
const CASES: &str = "\
    8 -t tag_lat
    0 -t tag_lat -s 0 -U -M multi
    65536 -t tag_sync_lat -s 64K -w 0 -E sleep
    1048576 -t tag_bw -s 1M -O 4 -z -B
    100000 -t tag_bw -s 100000 -C -U -e
    70001 -t tag_bw -s 1000:70,0,1 -D iov,contig
    8 -t tag_sync_bw -s 3,5 -D iov -i 64 -I
    1 -t ucp_put_lat -s 1
    40000 -t ucp_put_lat -s 20000:2,0 -D iov -i 30000 -E sleep
    300000 -t ucp_put_bw -s 300000
    0 -t ucp_put_bw -s 0
    8 -t ucp_get -E sleep
    300000 -t ucp_get -s 100000:3 -O 4 -D iov -z
    8 -t ucp_add
    4 -t ucp_add -s 4 -O 8
    8 -t ucp_fadd -O 8
    4 -t ucp_swap -s 4
    8 -t ucp_cswap -O 3
    8 -t stream_lat
    5000 -t stream_lat -s 5000 -r recv_data -E sleep
    300000 -t stream_bw -s 100000:3 -O 4 -D iov
    77 -t stream_bw -s 77 -r recv_data -O 16
    8 -t ucp_am_lat -H 16
    1048576 -t ucp_am_lat -s 1M -E sleep
    3000 -t ucp_am_bw -s 1000:3 -y -D iov
    1048576 -t ucp_am_bw -s 1M -H 8 -O 4";

/// Runs every case, with and without validation.
fn all_cases(home: &TempDir) -> &'static str {
    write(home, "cases", CASES);
    write(home, "modes", "plain\nchecked --validate");
    "-b cases -b modes -n 10 -v -f -X"
}

fn write(home: &TempDir, name: &str, text: impl AsRef<[u8]>) {
    std::fs::write(home.path().join(name), text).unwrap();
}

/// Checks each CSV row: its count, its transport, and that its three overall figures agree.
#[track_caller]
fn check_cases(outcome: Finished, transport: &str) {
    let out = outcome.success().stdout;
    let titles = "cases,modes,iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,";
    assert!(out.starts_with(titles), "{out}");
    assert_eq!(out.lines().count(), 1 + 2 * CASES.lines().count(), "{out}");
    for line in out.lines().skip(1) {
        let row: Vec<f64> = line.split(',').flat_map(str::parse).collect();
        let [size, count, _, _, usec, _, megabytes, _, rate] = row[..] else {
            panic!("{line}")
        };
        assert!(
            count == 10.0 && line.contains(&format!(",{transport}/")),
            "{line}"
        );
        let agree = |a: f64, b: f64, rounding: f64| (a - b).abs() <= rounding + 0.05 * b;
        assert!(agree(1e6 / rate, usec, 0.001 + usec / rate), "{line}");
        assert!(
            agree(megabytes * f64::from(1 << 20), rate * size, size + 11_000.0),
            "{line}"
        );
    }
}

/// Tests of UCT that every transport with active messages has.
const UCT_CASES: &str = "\
    a -t am_lat
    b -t am_lat -D shortiov -s 3,0,50 -i 64
    c -t am_bw -D bcopy -s 16K -W 3
    d -t am_bw -D zcopy -s 1000:4 -H 24
    e -t put_lat -s 1
    f -t put_lat -D bcopy -s 5000
    h -t put_bw -s 100
    j -t get -D bcopy -s 16000
    l -t add_lat -s 4
    m -t add_mr
    n -t fadd -O 8
    o -t swap -s 4
    p -t cswap";

/// Those of a transport that registers memory.
const ZCOPY_CASES: &str = "
    g -t put_lat -D zcopy -s 40000:2,0
    i -t put_bw -D zcopy -s 300000
    k -t get_bw -D zcopy -s 20000:3 -i 30000";

#[test]
fn every_test_of_uct_runs_over_each_transport() {
    let home = tempdir().unwrap();
    write(&home, "modes", "plain\nchecked --validate");
    for (mode, transport, device) in [
        ("-l", "self", "memory"),
        ("--local", "posix", "memory"),
        ("--local", "tcp", "lo"),
    ] {
        let zcopy = if transport == "posix" {
            ""
        } else {
            ZCOPY_CASES
        };
        let cases = format!("{UCT_CASES}{zcopy}");
        write(&home, "cases", &cases);
        let arguments = format!("{mode} -x {transport} -d {device} -b cases -b modes -n 6 --json");
        let results = json_lines(&perftest(&home, "all", &arguments).run().success().stdout);
        assert_eq!(results.len(), 2 * cases.lines().count());
        for result in results {
            assert_eq!(result["iterations"], 6);
            assert_eq!(result["transports"][0], format!("{transport}/{device}"));
        }
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn every_test_runs_within_one_process() {
    let home = tempdir().unwrap();
    let arguments = format!("-l {}", all_cases(&home));
    check_cases(perftest(&home, "self", &arguments).run(), "self");
}

#[test]
fn every_test_runs_between_two_processes() {
    let home = tempdir().unwrap();
    for (transports, used) in [("sm", "posix"), ("tcp", "tcp")] {
        let server = Server::start(&home, transports);
        check_cases(
            server.client(&home, transports, all_cases(&home)).finish(),
            used,
        );
        server.process.finish().success();
    }
}

#[test]
fn one_command_sweeps_sizes_on_two_processes_and_their_threads() {
    let home = tempdir().unwrap();
    let arguments = "--local -t tag_bw --sweep 1K:64K:8 -n 20 -T 2 --json --percentiles 99.99";
    let outcome = perftest(&home, "sm", arguments)
        .env("UCX_LOG_LEVEL", "info")
        .run()
        .success();
    let results = json_lines(&outcome.stdout);
    let sizes: Vec<_> = results
        .iter()
        .map(|result| &result["message_bytes"])
        .collect();
    assert_eq!(sizes, [1024, 8192, 65536]);
    for result in &results {
        assert!(
            result["threads"] == 2 && result["iterations"] == 20,
            "{result}"
        );
        let time = |rank| result["percentile_usec"][rank].as_f64().unwrap();
        assert!(["0", "50", "99", "99.99", "100"].map(time).is_sorted() && time("100") > 0.0);
    }
    // Each worker logs its traffic, after the host, the process and the thread.
    let workers = outcome
        .stderr
        .lines()
        .filter(|line| line.contains("traffic over posix"));
    let mut processes: Vec<_> = workers.map(|line| line.split(':').nth(1)).collect();
    assert_eq!(processes.len(), 3 * 2 * 2, "{}", outcome.stderr);
    processes.sort_unstable();
    processes.dedup();
    assert_eq!(processes.len(), 2);
}

#[test]
fn a_passive_server_needs_shared_memory() {
    let home = tempdir().unwrap();
    write(
        &home,
        "tests",
        "put -t ucp_put_bw\nget -t ucp_get\nfadd -t ucp_fadd",
    );
    let passive = |transports| perftest(&home, transports, "--local -b tests -n 50 -o").run();
    assert_eq!(passive("sm").success().stdout.matches("Final:").count(), 3);
    passive("tcp").fails_with(1, "put: -o needs shared memory");
}

/// A relay tells the server to expect numbered messages from a client that sends plain ones.
#[test]
fn validation_notices_wrong_data() {
    let home = tempdir().unwrap();
    for test in ["tag_bw", "ucp_am_bw", "stream_bw", "stream_bw -r recv_data"] {
        let server = Server::start(&home, "sm");
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = relay.local_addr().unwrap().port();
        let arguments = format!("127.0.0.1 -p {port} -n 9 -t {test} -C -U -y -z");
        let client = perftest(&home, "sm", &arguments).start();
        let near = &relay.accept().unwrap().0;
        let far = &TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut { far }, &mut { near }));
            let mut chunk = [0; 4096];
            while let Ok(len @ 1..) = { near }.read(&mut chunk) {
                if let Some(at) = chunk[..len].windows(11).position(|it| it == b"-C -U -y -z") {
                    chunk[at..at + 11].copy_from_slice(b"--validate ");
                }
                let _ = { far }.write_all(&chunk[..len]);
            }
            let _ = far.shutdown(Shutdown::Write);
        });
        server
            .process
            .finish()
            .fails_with(1, "the data received differs");
        client.finish().fails_with(1, "ucx_perftest: ");
    }
}

#[test]
fn a_batch_reads_the_same_however_it_was_typed() {
    let home = tempdir().unwrap();
    for text in [
        "one -t tag_lat -s 1K\ntwo -n 7",
        "\u{feff}one -t tag_lat -s 1K\r\ntwo -n 7\r\n",
        "# -x\r\r\t one\u{a0}-t  TAG_LAT -s1kb # -s 9\rtwo -n 7 -M Single",
    ] {
        write(&home, "batch", text);
        let mut command = perftest(&home, "self", "-l -t tag_bw -s 3 -n 5 -b batch --json");
        let results = json_lines(&command.run().success().stdout);
        let facts = |it: &Value| {
            format!(
                "{} {} {} {}",
                it["names"], it["test"], it["message_bytes"], it["iterations"]
            )
        };
        let facts: Vec<_> = results.iter().map(facts).collect();
        assert_eq!(
            facts,
            [r#"["one"] "tag_lat" 1024 5"#, r#"["two"] "tag_bw" 3 7"#]
        );
    }
}

#[test]
fn a_batch_skips_what_cannot_run_and_refuses_a_mistake() {
    let home = tempdir().unwrap();
    let batch = |text: &[u8]| {
        write(&home, "batch", text);
        perftest(&home, "self", "-l -n 5 -b batch").run()
    };
    let outcome =
        batch(b"a -t tag_lat -m gaudi\nb -t put_bw\nc -K mlx5_0:1\nd -t ucp_add -s 3\ne -t tag_bw");
    outcome.assert_printed("\n+e-------------+");
    for reason in [
        "a: gaudi memory is not",
        "b: put_bw is a UCT test",
        "c: -K (",
        "d: ucp_add needs",
    ] {
        outcome.assert_logged(reason);
    }
    outcome.fails_with(1, "4 of 5 tests were skipped");

    for (text, message) in [
        (
            &b"a -t tag_lat\r\nb -t tag_lta"[..],
            "batch:2: invalid value 'tag_lta'",
        ),
        (b"-t tag_lat", "batch:1: start the line with a name"),
        (b"a -t tag_lat -p 1", "batch:1: unexpected argument '-p'"),
        (b"# nothing", "has no tests"),
        (b"\xff\xfea\0", "save it as UTF-8"),
        (&b"a\n".repeat(10_001), "the limit is 10000"),
    ] {
        let outcome = batch(text);
        assert_eq!(outcome.stdout, "");
        outcome.fails_with(1, message);
    }
}

#[test]
fn a_batch_goes_on_after_a_test_that_cannot_run() {
    let home = tempdir().unwrap();
    let lines = "gpu -t tag_lat -m cuda\nabsent -t am_lat -x rc_mlx5\nlarge -t am_lat -x posix -s 1M\n\
                 far -t am_lat -x self\n\
                 uct -t am_lat -x posix\nucp -t tag_lat -x rc_verbs -d mlx5_0:1 -D bcopy";
    write(&home, "batch", lines.as_bytes());
    let server = Server::start(&home, "sm");
    let outcome = server.client(&home, "sm", "-n 5 -v -b batch").finish();
    for reason in [
        "skipping gpu: -m cuda: ",
        "skipping absent: -x: this host has no transport",
        "skipping large: am_lat with -D short has at most",
        "skipping far: this transport and device do not reach",
        "a UCP test ignores -x and -d",
    ] {
        outcome.assert_logged(reason);
    }
    outcome.assert_printed("\nuct,5,");
    outcome.assert_printed("\nucp,5,");
    outcome.fails_with(1, "4 of 6 tests were skipped");
    server.process.finish().success();
}

#[test]
fn the_table_has_upstreams_columns() {
    let home = tempdir().unwrap();
    let out = perftest(&home, "self", "-l -t tag_bw -n 1000 -R 99 -N")
        .run()
        .success()
        .stdout;
    let titles = "|    Stage     | # iterations | 99.0%ile | average | overall |  average |";
    assert!(
        out.contains(titles) && out.contains("overhead (usec)"),
        "{out}"
    );
    assert!(out.contains("\nFinal:                 1,000 "), "{out}");
    let mut frame = out.lines().filter(|line| line.starts_with(['+', '|']));
    assert!(frame.all(|line| line.len() == 108), "{out}");
}

#[test]
fn the_death_of_either_side_ends_the_other() {
    let home = tempdir().unwrap();
    for (transports, test, server_dies) in [
        ("sm", "tag_lat", true),
        ("sm", "tag_bw", true),
        ("sm", "tag_bw", false),
        ("tcp", "tag_bw -s 1M", true),
        ("tcp", "tag_lat", false),
        ("sm", "ucp_put_lat -T 2", true),
        ("sm", "ucp_am_lat -E sleep", false),
        ("tcp", "ucp_fadd", false),
    ] {
        let server = Server::start(&home, transports);
        let client = server.client(&home, transports, &format!("-n 99999999999 -w 0 -t {test}"));
        client.await_printed("[thread 0]");
        let (victim, survivor) = match server_dies {
            true => (server.process, client),
            false => (client, server.process),
        };
        drop(victim);
        survivor.finish().fails_with(1, "ucx_perftest: ");
    }
}

#[test]
fn sides_without_a_common_transport_both_say_so() {
    let home = tempdir().unwrap();
    let server = Server::start(&home, "tcp");
    server
        .client(&home, "sm", "-t tag_lat")
        .finish()
        .fails_with(1, "unreachable");
    server.process.finish().fails_with(1, "unreachable");
}

#[test]
fn a_client_of_another_program_is_refused() {
    let server = Server::start(&tempdir().unwrap(), "tcp");
    server.process.await_printed("Waiting for connection...");
    let mut client = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    client.write_all(&[7; 100]).unwrap();
    server
        .process
        .finish()
        .fails_with(1, "ucx_perftest on both sides");
}

#[test]
fn bad_requests_are_refused_with_the_cause() {
    let home = tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port_in_use = format!("--bind 127.0.0.1 -p {}", taken.local_addr().unwrap().port());
    for (arguments, code, message) in [
        ("-l", 2, "-t <TEST>"),
        ("-l -t nothing", 2, "possible values: tag_lat, tag_bw"),
        ("-l -t put_bw", 1, "needs a transport, as in -x posix"),
        ("-l -t put_bw -x none", 1, "no transport \"none\", but self"),
        ("-l -t get -x tcp -d lo", 1, "has no get with -D short"),
        ("-l -t am_bw -x self -s 1M", 1, "at most 16384 bytes"),
        ("--local -t am_lat -x self", 1, "self needs -l"),
        ("-l -t tag_lat -a cuda:first", 2, "give cuda or rocm"),
        (
            "-l -t tag_bw -m host,gaudi",
            2,
            "gaudi memory is not implemented",
        ),
        ("-l -t tag_bw -T 257", 2, "from 1 to 256 threads"),
        ("-l --local -t tag_bw", 2, "cannot be used with"),
        ("-l -t ucp_fadd -s 3", 1, "needs -s 4 or -s 8"),
        ("-l -t tag_bw -s 8,8 -i 4", 1, "would overlap"),
        ("--local -t ucp_am_bw -H 1M", 1, "a header has at most"),
        ("-l -b absent", 1, "cannot read absent"),
        (
            "-l -t tag_lat -K mlx5_0:1",
            2,
            "-K (set-up over MAD) is not implemented",
        ),
        ("-l -t tag_lat -n 0", 2, "invalid value '0'"),
        ("-l -t tag_lat -s 1.5k", 2, "did you mean \"1536\"?"),
        ("-l -t tag_lat -s 5G", 2, "at most 4G"),
        ("-l -t tag_lat -R nan", 2, "between 0 and 100"),
        ("-l -t tag_lat -c 1023", 1, "CPU 1023 is not available"),
        (&port_in_use, 1, "cannot listen on 127.0.0.1:"),
    ] {
        perftest(&home, "self", arguments)
            .run()
            .fails_with(code, message);
    }
    perftest(&home, "tpc", "-l -t tag_lat")
        .run()
        .fails_with(1, "UCX_TLS=tpc");
    let quiet = perftest(&home, "tpc", "-l -t tag_lat -q").run();
    assert_eq!((quiet.status.code(), &quiet.stderr[..]), (Some(1), ""));
}

#[test]
fn the_help_describes_the_command_and_the_tests_of_both_apis() {
    let help = perftest(&tempdir().unwrap(), "self", "-h")
        .run()
        .success()
        .stdout;
    assert!(
        help.starts_with("Measures latency and bandwidth."),
        "{help}"
    );
    assert!(
        help.contains("ucp_cswap") && help.contains("add_mr"),
        "{help}"
    );
}
