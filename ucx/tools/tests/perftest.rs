//! `ucx_perftest`. All traffic stays on the loopback interface.

mod support;

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{ChildStdout, Command};

use support::{Outcome, Running, run};
use tempfile::{TempDir, tempdir};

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
    output: BufReader<ChildStdout>,
}

impl Server {
    fn start(home: &TempDir, transports: &str) -> Self {
        let mut command = perftest(home, transports, "--bind 127.0.0.1 -p 0");
        let mut process = Running::start(command.env("UCX_LOG_LEVEL", "info"));
        let mut output = BufReader::new(process.child().stdout.take().unwrap());
        let port = line_starting(&mut output, "Listening on port ")
            .parse()
            .unwrap();
        Self {
            process,
            port,
            output,
        }
    }

    fn client(&self, home: &TempDir, transports: &str, test: &str) -> Running {
        let arguments = format!("127.0.0.1 -p {} {test}", self.port);
        Running::start(&mut perftest(home, transports, &arguments))
    }
}

/// The rest of the next line that starts so.
fn line_starting(output: &mut impl BufRead, start: &str) -> String {
    let mut lines = output.lines().map(Result::unwrap);
    lines
        .find_map(|line| Some(line.strip_prefix(start)?.to_owned()))
        .expect(start)
}

/// Checks the last CSV row: its count, and that its three overall figures agree.
#[track_caller]
fn check_result(outcome: Outcome, iterations: f64, size: f64) {
    let out = outcome.succeeds().stdout;
    assert!(
        out.starts_with("iterations,50.0_percentile_lat,avg_lat,"),
        "{out}"
    );
    let cells = out.lines().last().unwrap().split(',');
    let row: Vec<f64> = cells.map(|cell| cell.parse().unwrap()).collect();
    let [count, _, _, usec, _, megabytes, _, rate] = row[..] else {
        panic!("{out}")
    };
    assert_eq!(count, iterations);
    let agree = |a: f64, b: f64, rounding: f64| (a - b).abs() <= rounding + 0.05 * b;
    assert!(agree(1e6 / usec, rate, 1.0), "{out}");
    assert!(
        agree(megabytes * f64::from(1 << 20), rate * size, size + 11_000.0),
        "{out}"
    );
}

/// Flags, and the message size that they give.
const CASES: [(&str, f64); 7] = [
    ("-t tag_lat", 8.0),
    ("-t tag_lat -s 0 -U -M multi", 0.0),
    ("-t tag_sync_lat -s 64K -w 0", 65536.0),
    ("-t tag_bw -s 1M -O 4", 1_048_576.0),
    ("-t tag_bw -s 100000 -C -U", 100_000.0),
    ("-t tag_bw -s 1000:70,0,1 -D iov,contig", 70_001.0),
    ("-t tag_sync_bw -s 3,5 -D iov", 8.0),
];

#[test]
fn every_test_runs_within_one_process() {
    let home = tempdir().unwrap();
    for (flags, size) in CASES {
        let arguments = format!("-l -v -n 50 {flags}");
        check_result(run(&mut perftest(&home, "self", &arguments)), 50.0, size);
    }
}

#[test]
fn every_test_runs_between_two_processes() {
    let home = tempdir().unwrap();
    for (transports, carrier) in [("sm", "posix"), ("tcp", "tcp")] {
        for (flags, size) in CASES {
            let server = Server::start(&home, transports);
            let client = server.client(&home, transports, &format!("-v -n 50 {flags}"));
            check_result(client.finish(), 50.0, size);
            let log = server.process.finish().succeeds().stderr;
            assert!(log.contains(&format!("traffic over {carrier}: ")), "{log}");
        }
    }
}

#[test]
fn the_table_has_upstreams_columns() {
    let home = tempdir().unwrap();
    let out = run(&mut perftest(
        &home,
        "self",
        "-l -t tag_bw -n 1000 -R 99 -N",
    ))
    .succeeds()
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
    ] {
        let server = Server::start(&home, transports);
        let mut client =
            server.client(&home, transports, &format!("-n 99999999999 -w 0 -t {test}"));
        let mut progress = BufReader::new(client.child().stdout.take().unwrap());
        line_starting(&mut progress, "[thread 0]");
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
fn a_stranger_is_turned_away() {
    let mut server = Server::start(&tempdir().unwrap(), "tcp");
    line_starting(&mut server.output, "Waiting for connection...");
    let mut stranger = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    stranger.write_all(&[7; 100]).unwrap();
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
        ("-l -t ucp_put_bw", 2, "possible values: tag_lat, tag_bw"),
        (
            "-l -t tag_lat -x posix",
            2,
            "-x (UCT transport; set UCX_TLS) is not implemented",
        ),
        ("-l -t tag_lat -n 0", 2, "invalid value '0'"),
        ("-l -t tag_lat -s 1.5k", 2, "did you mean \"1536\"?"),
        ("-l -t tag_lat -s 5G", 2, "at most 4G"),
        ("-l -t tag_lat -R nan", 2, "between 0 and 100"),
        ("-l -t tag_lat -c 1023", 1, "CPU 1023 is not available"),
        (&port_in_use, 1, "cannot listen on 127.0.0.1:"),
    ] {
        run(&mut perftest(&home, "self", arguments)).fails_with(code, message);
    }
    run(&mut perftest(&home, "tpc", "-l -t tag_lat")).fails_with(1, "UCX_TLS=tpc");
}
