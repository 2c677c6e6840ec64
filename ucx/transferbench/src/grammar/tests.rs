use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::check::check;
use crate::machine::example;
use crate::transfer::{Executor, ExecutorKind, MAX_BUFFERS, Memory, MemoryKind, line_of};

fn parse(text: &str, ranks: usize) -> Result<Script> {
    Script::parse("f".into(), text, &example(ranks))
}

fn transfers(text: &str, ranks: usize) -> Vec<Vec<Transfer>> {
    let script = parse(text, ranks).unwrap();
    script.tests().map(|test| test.transfers.clone()).collect()
}

fn expansion(text: &str, ranks: usize) -> String {
    let spelled = |transfer: &Transfer| transfer.spell(ranks > 1).join(">");
    Vec::from_iter(transfers(text, ranks)[0].iter().map(spelled)).join(" ")
}

#[test]
fn lines_expand() {
    for (line, ranks, expected) in [
        ("2 4 (C0->C1->G0) (G1 D1 P0)", 1, "C0>C1>G0 G1>D1>P0"),
        ("1 4 (C0H1->C0->N)", 1, "C0H1>C0>N"),
        ("1 4 (N0:G0:G0F1) # fill", 1, "N>G0>G0F1"),
        ("1 1 C0 C* C*", 1, "C0>C0>C0 C0>C0>C1 C0>C1>C0 C0>C1>C1"),
        ("1 1 G[0, 2..3] G0 N", 1, "G0>G0>N G2>G0>N G3>G0>N"),
        ("1 1 C*G[1] G0 N", 1, "C0G1>G0>N C1G1>G0>N"),
        ("1 1 C0 C0 C1", 2, "R0C0>R0C0>R0C1 R1C0>R1C0>R1C1"),
        ("1 1 C0 U0 R1C0", 2, "R0C0>R0U0>R1C0 R1C0>R1U0>R1C0"),
        ("1 1 R0C0 R0U0 R*C0", 2, "R0C0>R0U0>R0C0 R0C0>R0U0>R1C0"),
        ("1 1 C0 I0.[1..2] C0", 1, "C0>I0.1>C0 C0>I0.2>C0"),
        ("1 1 R1G0 N R0G3", 2, "R1G0>R1I0.2>R0G3"),
        ("1 1 R0C0 R1N R1C1", 2, "R0C0>R1I2.0>R1C1"),
        ("1 1 G0 N0B.3[A..B] G3", 1, "G0>I1.2>G3 G0>I1.3>G3"),
        ("1 1 G0 N2* G0", 1, "G0>I2.0>G0 G0>I3.0>G0"),
    ] {
        assert_eq!(expansion(line, ranks), expected, "{line}");
    }
}

#[test]
fn an_advanced_line_has_its_own_counts_and_sizes() {
    let script = parse("\t-2 (C0 C0 C1 4 1M) (C1 C1 C0 2 0)", 1).unwrap();
    let sized = script.tests().next().unwrap().with_size(64);
    assert_eq!(
        line_of(&sized, false),
        "-2 (C0->C0->C1 4 1048576) (C1->C1->C0 2 64)"
    );
}

#[test]
fn text_that_is_no_test_is_echoed_skipped_or_warned_of() {
    let script = parse("## Title\n# note\nC0 C0 C0\n1 1 C0 C0 C0 the end\n-----", 1).unwrap();
    assert!(matches!(&script.steps[..], [Step::Echo(text), Step::Test(_)] if text == "## Title"));
    let places = script
        .warnings
        .iter()
        .map(|warning| warning.split(':').next().unwrap());
    assert_eq!(
        Vec::from_iter(places),
        ["f, line 3, column 1", "f, line 4, column 14"]
    );
}

#[test]
fn the_offset_of_each_buffer_takes_memory_too() {
    let test = &transfers("-1 G0 D0 G0 1 7G", 1)[0];
    let fits = |offset| check(test, offset, &example(1)).is_ok();
    assert_eq!([1 << 30, (1 << 30) + 4].map(fits), [true, false]);
}

fn refusal(text: &str) -> String {
    let script = match parse(&format!("# first\n{text}"), 2) {
        Ok(script) => script,
        Err(error) => return error.to_string(),
    };
    let test = script.tests().next().unwrap();
    script.explain(
        test,
        &check(&test.with_size(4096), 0, &example(2)).unwrap_err(),
    )
}

#[test]
fn a_refusal_has_the_line_the_column_and_the_cause() {
    for (line, column, cause) in [
        ("1x 4 C0 C0 C0", 1, "expected a count"),
        ("1 (C0 C0 C0)", 4, "number of sub-executors"),
        ("2 4 C0 C0 C0", 13, "transfer 2 of 2"),
        ("1 4 C0 C0 C0 C1 C1 C1", 14, "more transfers than its count"),
        ("1 4 C0 C0 C0 4 1M", 14, "negative count"),
        ("1 4 C0X1 C0 C0", 7, "memory letter"),
        ("1 4 C0 Q0 C0", 8, "executor letter"),
        ("1 4 C C0 C0", 6, "expected an index"),
        ("1 4 C[1-3] C0 C0", 8, "`..`"),
        ("1 4 C[3..1] C0 C0", 7, "backwards"),
        ("1 4 C99999999999 C0 C0", 6, "too large"),
        ("1 4 C0C0C0C0C0C0C0C0C0 C0 C0", 21, "at most 8"),
        ("1 4 C0 I0 C0", 10, "as in I0.1"),
        ("1 4 C0 C0.1 C0", 10, "no sub-index"),
        ("1 4 G0 N0C G1", 8, "no slot C"),
        ("1 1 (N G0 G1)+9(N G1 G0)", 14, "ping-pong"),
        ("-1 C0 C0 C0 4 1001", 15, "multiple of 4"),
        ("-1 C0 C0 C0 4 64 K", 18, "no space"),
        ("-1 C0 C0 C0 4 4 096", 17, "no space"),
        ("\u{2013}1 C0 C0 C0 4 4K", 1, "not a minus sign"),
        ("1 4 C0 C0 C0 (X0->C0->C0)", 15, "memory letter"),
        ("-1 C0 C0 C0 4 1X", 15, "not a size"),
        ("1 4 C[0..4000000000] C0 C0", 5, "more than 65536"),
        ("1 4 G*G*G*G*G* G0 G*G*G*G*", 16, "more than 65536"),
        ("1 4 C0 C0 C0C2", 13, "no NUMA node 2"),
        ("1 4 R2C0 C0 C0", 5, "no rank 2"),
        ("1 4 C0 G4 C0", 8, "no GPU 4"),
        ("1 4 C0 I0.7 C0", 8, "no NIC 7"),
        ("1 4 R0C0 R0C0 R1C0", 15, "U or N"),
        ("1 4 R0C0 R1U0 R0C0", 10, "rank of its source or"),
        ("1 4 C0C1 U0 C0", 10, "one source and one destination"),
        ("1 4 G0 U0 C0", 5, "host memory"),
        ("1 4 N C0 N", 7, "a source or a destination"),
        ("1 4 G0 G0 G3", 11, "cannot reach"),
        ("1 0 C0 C0 C0", 3, "from 1 to"),
        ("-1 C0 C0 C0 4 900G", 15, "of memory"),
        ("-1 G0 D0 G0 1 9G", 15, "GPU 0"),
    ] {
        let message = refusal(line);
        let place = format!("f, line 2, column {column}: ");
        assert!(
            message.starts_with(&place) && message.contains(cause),
            "{line}: {message}"
        );
    }
}

#[test]
fn the_limit_on_wildcards_is_exact() {
    let line = |last| format!("1 1 C[1..{last}] C0 N");
    assert_eq!(
        transfers(&line(MAX_LINE_TRANSFERS), 1)[0].len(),
        MAX_LINE_TRANSFERS
    );
    assert!(parse(&line(MAX_LINE_TRANSFERS + 1), 1).is_err());
}

fn any_transfer() -> impl Strategy<Value = Transfer> {
    let kinds = Vec::from_iter("CBDKHPGFUM".chars().filter_map(MemoryKind::from_letter));
    let memory = (0..3_usize, select(kinds), 0..300_usize).prop_map(|(rank, kind, index)| Memory {
        rank,
        kind,
        index,
    });
    let memories = || prop::collection::vec(memory.clone(), 0..=MAX_BUFFERS);
    let executor = (0..3_usize, select(ExecutorKind::ALL.to_vec()), 0..300_usize)
        .prop_map(|(rank, kind, index)| Executor { rank, kind, index });
    (
        memories(),
        executor,
        memories(),
        0..999_usize,
        0..1_usize << 30,
    )
        .prop_map(
            |(sources, executor, destinations, sub_executors, elements)| Transfer {
                sources,
                executor,
                peer_nic: (executor.kind == ExecutorKind::Nic).then_some(sub_executors % 9),
                destinations,
                sub_executors,
                bytes: 4 * elements,
            },
        )
}

fn any_tests() -> impl Strategy<Value = Vec<Vec<Transfer>>> {
    prop::collection::vec(prop::collection::vec(any_transfer(), 1..4), 1..4)
}

fn file_of(tests: &[Vec<Transfer>]) -> String {
    tests
        .iter()
        .map(|test| line_of(test, true) + "\n")
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(11),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_dump_reads_back(tests in any_tests()) {
        prop_assert_eq!(transfers(&file_of(&tests), 3), tests);
    }

    #[test]
    fn the_way_a_file_was_typed_does_not_matter(
        tests in any_tests(),
        mark in select(&["", "\u{feff}"][..]),
        line_end in select(&["\r\n", "\r", "\n\n \n", " # note\n\t"][..]),
        space in select(&["\t", "  ", "\u{a0}"][..]),
        arrow in select(&[" ", " -> ", ":"][..]),
        is_lower_case: bool,
    ) {
        let text = file_of(&tests).replace("->", arrow).replace(' ', space).replace('\n', line_end);
        let text = if is_lower_case { text.to_lowercase() } else { text };
        prop_assert_eq!(transfers(&format!("{mark}{text}"), 3), tests);
    }

    #[test]
    fn wildcards_multiply(counts in [1..6_usize, 1..6, 1..6], ranks in 1..4_usize) {
        let [from, by, to] = counts;
        let line = format!("1 1 C[1..{from}] C[1..{by}] C[1..{to}]");
        let all = transfers(&line, ranks).remove(0);
        let distinct = std::collections::BTreeSet::from_iter(all.iter().map(|it| it.spell(true)));
        prop_assert_eq!([all.len(), distinct.len()], [from * by * to * ranks; 2]);
    }

    #[test]
    fn a_damaged_line_is_read_or_refused_at_a_column_of_it(
        edits in prop::collection::vec((0..60_usize, select(Vec::from_iter("RCGNI09*[].,-+# é\u{0}".chars()))), 1..5),
    ) {
        let mut line = Vec::from_iter("-2 (R0C[0..1]G*->R0G0->N 4 1M) (R*G0 R0N0A.[1,2]* R1G1 2 0) ".chars());
        edits.into_iter().for_each(|(at, character)| line[at] = character);
        let line = String::from_iter(line);
        match line::parse(&line) {
            Err(Fault { column, .. }) => prop_assert!((1..=61).contains(&column)),
            Ok(_) => if let Ok(script) = parse(&line, 2) {
                let test = script.tests().next().unwrap();
                if let Err(refusal) = check(&test.with_size(4), 0, &example(2)) {
                    prop_assert!(script.explain(test, &refusal).starts_with("f, line 1, column "));
                }
            },
        }
    }
}
