//! The views, on made-up reports.

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::termion::event::Key;
use ucx_inspect::{Activity, Entry, Hex, Kind, Peer, Queue, Report, Sent, Worker};

use crate::live::screen::{Action, Screen};
use crate::{Process, html, listing, prometheus, snapshot, why};

/// Written by version 0.2.0, for a job of Open MPI that hangs on a wrong tag.
const STORED: &str = include_str!("version_1.json");

fn id_of(rank: u32) -> Hex {
    Hex(u64::from(rank) + 1)
}

/// A rank of MPICH that has sent to the next.
fn rank(rank: u32, size: u32) -> Process {
    let next = Peer {
        id: id_of((rank + 1) % size),
        transport: "posix".into(),
        sent: vec![Sent {
            name: "eager".into(),
            bytes: 8,
            by_size: [1, 0, 0, 0, 0, 0],
        }],
        ..Peer::default()
    };
    let worker = Worker {
        id: id_of(rank),
        peers: vec![next],
        ..Worker::default()
    };
    Process {
        host: "node".into(),
        pid: 100 + rank,
        rank: Some(rank),
        uses_mpich: true,
        report: Report {
            workers: vec![worker],
            log_level: "warn".into(),
            ..Report::default()
        },
        ..Process::default()
    }
}

fn worker(process: &mut Process) -> &mut Worker {
    &mut process.report.workers[0]
}

fn receive(tag: u64, mask: u64, seconds: f64) -> Queue {
    let entry = Entry {
        kind: Kind::Receive,
        tag: Some(Hex(tag)),
        mask: Some(Hex(mask)),
        seconds,
        ..Entry::default()
    };
    Queue {
        count: 1,
        oldest: vec![entry],
    }
}

/// Each waits for the next.
fn ring(size: u32, seconds: f64) -> Vec<Process> {
    let waiting = |index| {
        let mut process = rank(index, size);
        worker(&mut process).posted =
            receive(u64::from((index + 1) % size) << 32 | 7, u64::MAX, seconds);
        process
    };
    (0..size).map(waiting).collect()
}

#[test]
fn the_stored_format_opens_and_is_diagnosed() {
    let processes = snapshot::parse(STORED).unwrap();
    let findings = why::findings(&processes);
    assert!(
        findings[0].ends_with("for tag 2 from rank 0; tag 1 from rank 0 (8 B) and tag 3 from rank 0 (1 MiB) lie unmatched"),
        "{findings:#?}"
    );
    let again = snapshot::parse(&snapshot::to_json(&processes, &findings)).unwrap();
    assert_eq!(why::findings(&again), findings);
}

#[test]
fn files_are_merged_however_they_were_saved() {
    let pretty =
        serde_json::to_string_pretty(&serde_json::from_str::<serde_json::Value>(STORED).unwrap());
    let twice = format!(
        "\u{feff}{}\r\n\r\n{STORED}",
        pretty.unwrap().replace('\n', "\r\n")
    );
    assert_eq!(
        snapshot::in_order(snapshot::parse(&twice).unwrap()).len(),
        2
    );
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    for (text, cause) in [
        ("", "empty"),
        (&STORED[..STORED.len() / 2], "cut off"),
        (&format!("0: {STORED}"), "not from"),
        (&format!("[1,0]<stdout>:{STORED}"), "not from"),
        (&STORED.replace("\"pid\":", "\"pid\";"), "damaged"),
        (&STORED.replace("\"count\":", "\"amount\":"), "damaged"),
        (
            &STORED.replace("\"version\":1", "\"version\":2"),
            "version 2",
        ),
    ] {
        let error = snapshot::parse(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}, not {cause}");
    }
}

#[test]
fn a_cycle_is_found_once_and_a_short_wait_is_no_finding() {
    let cycle =
        "there is a cycle: rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0";
    let findings = why::findings(&ring(3, 40.0));
    assert_eq!(
        findings[..2],
        [cycle, "rank 0 has waited 40 s for tag 7 from rank 1"]
    );
    assert_eq!(why::findings(&ring(3, 0.5)), [""; 0]);

    let mut chain = ring(3, 40.0);
    worker(&mut chain[2]).posted = Queue::default();
    (
        worker(&mut chain[2]).activity,
        worker(&mut chain[2]).idle_seconds,
    ) = (Activity::Away, 130.0);
    assert_eq!(
        why::findings(&chain)[0],
        "rank 2 has not called progress for 2 minutes"
    );
}

#[test]
fn a_large_job_gets_a_short_diagnosis_and_a_small_map() {
    let job = ring(20_000, 40.0);
    let findings = why::findings(&job);
    assert!(findings.len() < 20 && findings[0].ends_with("19988 more in turn, and so for rank 0"));
    assert_eq!(html::page(&job).matches("<rect").count(), 2 * 128);
}

#[test]
fn wildcards_and_other_communicators_name_no_rank_of_the_world() {
    for (tag, mask, wanted) in [
        (7, !(0xffff << 32), "tag 7"),
        (1 << 32, !0xffff_ffff, "any tag from rank 1"),
        (
            1 << 48 | 1 << 32,
            u64::MAX,
            "a collective's message from rank 1",
        ),
        (
            8 << 48 | 1 << 32 | 7,
            u64::MAX,
            "tag 7 in communicator 4 from its rank 1",
        ),
    ] {
        let mut job = [rank(0, 2), rank(1, 2)];
        worker(&mut job[0]).posted = receive(tag, mask, 3.0);
        assert_eq!(
            why::findings(&job),
            [format!("rank 0 has waited 3 s for {wanted}")]
        );
    }
}

#[test]
fn outside_text_stays_text_in_each_view() {
    let mut job = ring(2, 40.0);
    (job[0].program, job[0].rank) = ("<b>\"\\\n\x1b[2J\u{9b}\u{202e}".into(), None);
    let job = snapshot::parse(&snapshot::to_json(&job, &[])).unwrap();
    let (page, metrics) = (html::page(&job), prometheus::to_text(&job));
    assert!(page.contains("&lt;b&gt;&quot;") && !page.contains("<b>"));
    assert!(metrics.contains("program=\"<b>\\\"\\\\\u{fffd}"));
    for text in [
        page,
        metrics,
        listing::to_text(&job, true),
        why::findings(&job).concat(),
    ] {
        assert!(!text.contains(['\x1b', '\u{9b}', '\u{202e}']), "{text}");
    }
}

fn drawn(screen: &Screen, (width, height): (u16, u16)) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen.draw(frame)).unwrap();
    // The test backend cannot print rows of no width.
    match width {
        0 => String::new(),
        _ => terminal.backend().to_string(),
    }
}

#[test]
fn the_live_view_follows_its_process_and_fits_any_terminal() {
    let mut screen = Screen::default();
    screen.update(ring(3, 40.0));
    for key in [Key::PageDown, Key::Up, Key::Char('\n')] {
        assert_eq!(screen.on_key(key), None);
    }
    screen.update(ring(3, 41.0).split_off(1));
    let text = drawn(&screen, (120, 24));
    assert!(
        ["rank 1, worker", "posted receive", "41 s", "eager"]
            .iter()
            .all(|it| text.contains(it)),
        "{text}"
    );
    assert_eq!(
        screen.on_key(Key::Char('l')),
        Some(Action::SetLogLevel(101, "info"))
    );

    for processes in [ring(3, 40.0), Vec::new()] {
        screen.update(processes);
        for size in [(0, 0), (1, 1), (20, 3)] {
            drawn(&screen, size);
        }
    }
    assert!(drawn(&screen, (120, 24)).contains("no process of this user"));
    assert_eq!(screen.on_key(Key::Char('q')), Some(Action::Quit));
}
