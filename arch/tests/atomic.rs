//! Atomics give the right results, alone and against another process.

#![allow(unsafe_code)]

mod support;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use support::Guarded;
use ucx_arch::atomic::{Op, apply32, apply64};

#[test]
fn each_operation_returns_the_old_value_and_stores_the_new() {
    // The top bit of both halves is set, to catch sign extension and a lost carry.
    let (old, operand) = (0xf0f0_0001_f0f0_00ff, 0x8ff0_0003_8ff0_0f01_u64);
    for (op, compare, new) in [
        (Op::Add, 0, 0x80e0_0005_80e0_1000),
        (Op::And, 0, 0x80f0_0001_80f0_0001),
        (Op::Or, 0, 0xfff0_0003_fff0_0fff),
        (Op::Xor, 0, 0x7f00_0002_7f00_0ffe),
        (Op::Swap, 0, operand),
        (Op::CompareSwap, old, operand),
        (Op::CompareSwap, old ^ 1, old),
    ] {
        let wide = AtomicU64::new(old);
        assert_eq!(apply64(&wide, op, operand, compare), old, "{op:?}");
        assert_eq!(wide.into_inner(), new, "{op:?}");

        let narrow = [1, old as u32, 2].map(AtomicU32::new);
        let returned = apply32(&narrow[1], op, operand as u32, compare as u32);
        assert_eq!(returned, old as u32, "{op:?}");
        assert_eq!(
            narrow.map(AtomicU32::into_inner),
            [1, new as u32, 2],
            "{op:?}"
        );
    }
}

const ROUNDS: u64 = 100_000;

#[repr(C)]
struct Shared<Word> {
    arrived: AtomicU32,
    added: Word,
    compared: Word,
    /// Each process sets, clears and flips only its own bit.
    bits: Word,
    swapped: Word,
    /// The sum of the values that swaps took out.
    taken: AtomicU64,
    lost_updates: AtomicU64,
}

/// Runs in both processes, with `me` 0 in one and 1 in the other. It neither allocates nor panics.
fn contend<Word>(shared: &Shared<Word>, me: u32, apply: fn(&Word, Op, u64, u64) -> u64) {
    shared.arrived.fetch_add(1, SeqCst);
    while shared.arrived.load(SeqCst) < 2 {
        std::thread::yield_now();
    }
    let (bit, mut taken, mut lost) = (1 << me, 0, 0);
    for round in 1..=ROUNDS {
        apply(&shared.added, Op::Add, 1, 0);
        let mut guess = 0;
        loop {
            let seen = apply(&shared.compared, Op::CompareSwap, guess + 1, guess);
            if seen == guess {
                break;
            }
            guess = seen;
        }
        for (op, operand, was) in [
            (Op::Or, bit, 0),
            (Op::Xor, bit, bit),
            (Op::Xor, bit, 0),
            (Op::And, !bit, bit),
        ] {
            lost += u64::from(apply(&shared.bits, op, operand, 0) & bit != was);
        }
        taken += apply(&shared.swapped, Op::Swap, round, 0);
    }
    shared.taken.fetch_add(taken, SeqCst);
    shared.lost_updates.fetch_add(lost, SeqCst);
}

fn check_two_processes<Word>(apply: fn(&Word, Op, u64, u64) -> u64) {
    let mut memory = Guarded::new(size_of::<Shared<Word>>(), 0);
    // SAFETY: the page is aligned and zeroed, and all the fields are atomic integers.
    let shared = unsafe { &*memory.bytes().as_mut_ptr().cast::<Shared<Word>>() };
    // SAFETY: the child takes no lock that another thread could hold, and exits at once.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0, "fork failed");
        contend(shared, u32::from(child == 0), apply);
        if child == 0 {
            libc::_exit(0);
        }
        let mut status = -1;
        assert_eq!(libc::waitpid(child, &raw mut status, 0), child);
        assert_eq!(status, 0);
    }
    let read = |word| apply(word, Op::Add, 0, 0);
    assert_eq!(read(&shared.added), 2 * ROUNDS);
    assert_eq!(read(&shared.compared), 2 * ROUNDS);
    assert_eq!(
        (read(&shared.bits), shared.lost_updates.load(SeqCst)),
        (0, 0)
    );
    let swapped_in = ROUNDS * (ROUNDS + 1);
    assert_eq!(
        shared.taken.load(SeqCst) + read(&shared.swapped),
        swapped_in
    );
}

#[test]
fn two_processes_lose_no_32_bit_update() {
    check_two_processes(|word, op, operand, compare| {
        apply32(word, op, operand as u32, compare as u32).into()
    });
}

#[test]
fn two_processes_lose_no_64_bit_update() {
    check_two_processes(apply64);
}
