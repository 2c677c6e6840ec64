use std::collections::BTreeSet;

use clap::Parser;

use super::sweep::Combinations;
use super::*;
use crate::Arguments;
use crate::check::check;
use crate::machine::example;
use crate::transfer::Transfer;

/// The tests of a preset on the example machine. Its name is followed by flags.
fn planned(command: &str, ranks: usize) -> Vec<Vec<Transfer>> {
    let arguments = Arguments::parse_from(["tool"].into_iter().chain(command.split(' ')));
    let (settings, machine) = (&arguments.settings, &example(ranks));
    let preset = ALL.iter().find(|preset| arguments.words[0] == preset.name);
    let Planned(planner) = preset.unwrap().method else {
        panic!("{command} has no plan")
    };
    let tuning = &Tuning::read(settings).unwrap();
    let plan = planner(Inputs {
        settings,
        machine,
        tuning,
        bytes: 4096,
    })
    .unwrap();
    let tests = plan.trials.into_iter().map(|trial| trial.transfers);
    let tests = Vec::from_iter(tests.filter(|test| !test.is_empty()));
    tests
        .iter()
        .for_each(|test| check(test, 0, machine).unwrap());
    tests
}

#[test]
fn patterns_have_these_transfers() {
    for (command, ranks, expected) in [
        ("a2a", 1, "U0>G0>U1 U1>G1>U0 U2>G2>U3 U3>G3>U2"),
        (
            "a2a --num-gpu-devices 0 --a2a-mode 2:1",
            1,
            "C0C0>C0>C1 C1C1>C1>C0",
        ),
        (
            "a2a --num-gpu-devices 0 --num-cpu-devices 1 --use-remote-read",
            2,
            "R0C0>R1U0>R1C0 R1C0>R0U0>R0C0",
        ),
        (
            "rings --stride 2 --ring-size 2 --use-dma-exec",
            1,
            "G0>D0>G2 G2>D2>G0 G1>D1>G3 G3>D3>G1",
        ),
        (
            "rings --num-gpu-devices 0 --num-queue-pairs 1",
            1,
            "C0>C0>C1 C1>C1>C0 C0>I0.2>C1 C1>I2.0>C0",
        ),
        (
            "p2p --num-gpu-devices 1 --num-cpu-devices 1",
            1,
            "C0>C0>C0, C0>G0>G0, G0>G0>C0, G0>G0>G0, C0>G0>G0 G0>G0>C0",
        ),
        (
            "one2all --num-gpu-devices 3 --sweep-exe d --sweep-dir 1",
            1,
            "G1>D0>G0, G2>D0>G0, G1>D0>G0 G2>D0>G0",
        ),
        (
            "schmoo --sweep-max 1",
            1,
            "G0>G0>N, N>G0>G0, G0>G0>G0, G1>G0>N, N>G0>G1, G0>G0>G1",
        ),
        (
            "nica2a --use-cpu-mem --num-planes 2 --plane-stride 2",
            1,
            "C0>I0.2>C1 C1>I2.0>C0 C0>I1.3>C1 C1>I3.1>C0",
        ),
        (
            "poda2a --group-size 2 --stride 2 --use-dma-exec --a2a-direct=0",
            1,
            "U0>D0>U2 U2>D2>U0 U1>D1>U3 U3>D3>U1",
        ),
        (
            "podp2p --num-gpu-devices 0 --num-cpu-devices 1 --p2p-mode 2",
            3,
            "R0C0>R0U0>R1C0 R1C0>R1U0>R0C0, R0C0>R0U0>R2C0 R2C0>R2U0>R0C0, R1C0>R1U0>R2C0 R2C0>R2U0>R1C0",
        ),
        (
            "bmasweep --num-sub-execs 2",
            1,
            "G0>D0>G1G2G3, G0>B0>G1G2G3",
        ),
    ] {
        let spell = |test: &Vec<Transfer>| {
            Vec::from_iter(test.iter().map(|it| it.spell(ranks > 1).join(">"))).join(" ")
        };
        assert_eq!(
            Vec::from_iter(planned(command, ranks).iter().map(spell)).join(", "),
            expected,
            "{command}"
        );
    }
}

#[test]
fn nicp2p_has_every_pair_once_and_no_nic_twice_on_one_side() {
    let ends = |it: &Transfer| {
        [
            (it.executor.rank, it.executor.index),
            (it.peer_rank(), it.peer_nic.unwrap()),
        ]
    };
    let tests = planned("nicp2p", 3);
    let pairs = BTreeSet::from_iter(tests.iter().flatten().map(ends));
    assert_eq!(
        (tests.len(), tests.concat().len(), pairs.len()),
        (12, 144, 144)
    );
    for (test, side) in tests.iter().flat_map(|test| [(test, 0), (test, 1)]) {
        assert_eq!(
            BTreeSet::from_iter(test.iter().map(|it| ends(it)[side])).len(),
            test.len()
        );
    }
}

#[test]
fn podp2p_has_every_pair_once_and_no_rank_in_two_at_a_time() {
    for ranks in [4, 5] {
        let tests = planned(
            "podp2p --num-gpu-devices 0 --parallel-lvl 1 --p2p-mode 1",
            ranks,
        );
        let pairs = BTreeSet::from_iter(tests.iter().flatten().map(|it| it.spell(true)));
        assert_eq!([pairs.len(), tests.concat().len()], [4 * ranks * ranks; 2]);
        assert!(tests.len() <= 8 * ranks);
        for test in tests {
            let ranks_of = |it: &Transfer| BTreeSet::from_iter(it.memories().map(|it| it.rank));
            let busy = Vec::from_iter(test.iter().flat_map(ranks_of));
            assert_eq!(BTreeSet::from_iter(&busy).len(), busy.len());
        }
    }
}

#[test]
fn every_plan_can_run_on_a_machine_that_has_everything() {
    for preset in ALL
        .iter()
        .filter(|preset| matches!(preset.method, Planned(_)))
    {
        // The other two GPUs are beyond the reach of these.
        let command = format!("{} --num-gpu-devices 2", preset.name);
        let ranks = if preset.name.starts_with("pod") { 1 } else { 2 };
        assert!(!planned(&command, ranks).is_empty(), "{command}");
    }
}

#[test]
fn combinations_come_in_order() {
    assert_eq!(
        Vec::from_iter(Combinations::new(4, 2)),
        [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]]
    );
    assert_eq!(
        [3, 4].map(|count| Combinations::new(3, count).count()),
        [1, 0]
    );
}
