//! Each fence, hint and atomic compiles to the instructions in `instructions/BACKEND.txt`.
//!
//! Running them proves little: an emulator on x86 orders memory more strongly than the CPU that it
//! emulates. So this program disassembles itself, with `objdump` from GNU binutils.
//!
//! A line `NAME: A; B | C` says that the function `probe_NAME`, with all that it calls, holds
//! exactly the instructions A and B in that order, or exactly C. Only instructions that begin with
//! an entry of the line `watch:` count, and each need only begin with what is written.

#![cfg(not(backend = "generic"))]
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::{AtomicU32, AtomicU64};

use ucx_arch::atomic::{Op, apply32, apply64};
use ucx_arch::{BACKEND, fence};

/// Defines the probes, and `probes`, which lists them and keeps them in the program.
macro_rules! probes {
    ($($name:ident($($argument:ident: $type:ty),*) => $body:expr;)*) => {
        $(
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $name($($argument: $type),*) {
                // The distinct constant keeps equal probes from being merged.
                black_box(($body, stringify!($name)));
            }
        )*

        fn probes() -> Vec<&'static str> {
            vec![$({ black_box($name as *const ()); stringify!($name) }),*]
        }
    };
}

probes! {
    probe_load() => fence::load();
    probe_store() => fence::store();
    probe_full() => fence::full();
    probe_spin_hint() => ucx_arch::spin_hint();
    probe_prefetch(ptr: *const u8) => ucx_arch::prefetch(ptr);
    probe_prefetch_write(ptr: *const u8) => ucx_arch::prefetch_write(ptr);
    probe_flush_instruction_cache(code: &[u8; 4096], len: usize) =>
        ucx_arch::flush_instruction_cache(&code[..len % 4096]);
    probe_add32(word: &AtomicU32, x: u32) => apply32(word, Op::Add, x, 0);
    probe_and32(word: &AtomicU32, x: u32) => apply32(word, Op::And, x, 0);
    probe_or32(word: &AtomicU32, x: u32) => apply32(word, Op::Or, x, 0);
    probe_xor32(word: &AtomicU32, x: u32) => apply32(word, Op::Xor, x, 0);
    probe_swap32(word: &AtomicU32, x: u32) => apply32(word, Op::Swap, x, 0);
    probe_compare_swap32(word: &AtomicU32, x: u32, y: u32) => apply32(word, Op::CompareSwap, x, y);
    probe_add64(word: &AtomicU64, x: u64) => apply64(word, Op::Add, x, 0);
    probe_and64(word: &AtomicU64, x: u64) => apply64(word, Op::And, x, 0);
    probe_or64(word: &AtomicU64, x: u64) => apply64(word, Op::Or, x, 0);
    probe_xor64(word: &AtomicU64, x: u64) => apply64(word, Op::Xor, x, 0);
    probe_swap64(word: &AtomicU64, x: u64) => apply64(word, Op::Swap, x, 0);
    probe_compare_swap64(word: &AtomicU64, x: u64, y: u64) => apply64(word, Op::CompareSwap, x, y);
}

#[test]
fn every_probe_holds_the_expected_instructions() {
    let expected: BTreeMap<_, _> = EXPECTED
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| line.split_once(':').expect("a name and a colon"))
        .collect();
    let watched: Vec<_> = expected["watch"].split(';').map(str::trim).collect();
    let program = Program::disassemble_self();

    let mut failures = String::new();
    for probe in probes() {
        let name = &probe["probe_".len()..];
        let mut found = program.instructions(probe);
        // On x86 this is padding.
        found.retain(|&instruction| instruction != "xchg %ax,%ax");
        found.retain(|instruction| watched.iter().any(|word| instruction.starts_with(word)));
        if !expected[name]
            .split('|')
            .any(|sequence| matches(&found, sequence))
        {
            failures += &format!(
                "{name}: {}\n  expected{}\n",
                found.join("; "),
                expected[name]
            );
        }
    }
    assert!(failures.is_empty(), "in {BACKEND}:\n{failures}");
}

#[cfg(backend = "x86_64")]
const EXPECTED: &str = include_str!("instructions/x86_64.txt");
#[cfg(backend = "aarch64")]
const EXPECTED: &str = include_str!("instructions/aarch64.txt");
#[cfg(backend = "ppc64")]
const EXPECTED: &str = include_str!("instructions/ppc64.txt");
#[cfg(backend = "rv64")]
const EXPECTED: &str = include_str!("instructions/rv64.txt");
#[cfg(backend = "s390x")]
const EXPECTED: &str = include_str!("instructions/s390x.txt");

/// Whether each instruction begins with its pattern, ending at the end of a word.
fn matches(found: &[&str], sequence: &str) -> bool {
    let patterns: Vec<_> = sequence
        .split(';')
        .map(str::trim)
        .filter(|p| !p.is_empty())
        .collect();
    let begins_with = |(instruction, pattern): (&&str, &&str)| {
        let rest = instruction.strip_prefix(pattern);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', ',']))
    };
    found.len() == patterns.len() && found.iter().zip(&patterns).all(begins_with)
}

/// The instructions of each function, by name.
struct Program(BTreeMap<String, Vec<String>>);

impl Program {
    fn disassemble_self() -> Self {
        let is_little = cfg!(all(backend = "ppc64", target_endian = "little"));
        let order = if is_little { "le" } else { "" };
        let cross = format!("{}{order}-linux-gnu-objdump", std::env::consts::ARCH);
        let this_program = std::env::current_exe().unwrap();
        let run = |tool: &str| {
            let mut command = Command::new(tool);
            command
                .args(["--disassemble", "--no-show-raw-insn"])
                .arg(&this_program);
            command
                .output()
                .ok()
                .filter(|output| output.status.success())
        };
        let Some(output) = run(&cross).or_else(|| run("objdump")) else {
            panic!("neither {cross} nor objdump can read this program: install binutils for it");
        };
        Self::parse(&String::from_utf8_lossy(&output.stdout))
    }

    fn parse(listing: &str) -> Self {
        let function = |paragraph: &str| {
            let mut lines = paragraph.lines();
            let name = symbol_in(lines.next()?)?.to_owned();
            let instructions = lines.filter_map(|line| line.split_once(":\t"));
            let tidy = |(_, text): (_, &str)| text.split_whitespace().collect::<Vec<_>>().join(" ");
            Some((name, instructions.map(tidy).collect()))
        };
        Self(listing.split("\n\n").filter_map(function).collect())
    }

    /// Those of `function`, with each call to a helper replaced by the helper's own.
    fn instructions(&self, function: &str) -> Vec<&str> {
        let is_helper = |name: &&str| {
            let prefixes = ["ucx_arch_", "__aarch64_"];
            prefixes.iter().any(|prefix| name.starts_with(prefix)) && self.0.contains_key(*name)
        };
        let mut all = Vec::new();
        for instruction in &self.0[function] {
            match symbol_in(instruction).filter(is_helper) {
                Some(helper) if helper != function => all.extend(self.instructions(helper)),
                _ => all.push(instruction.as_str()),
            }
        }
        all
    }
}

/// The name in angle brackets, without the dot that marks code in the first Power ABI, or the
/// offset of a local entry point in the second.
fn symbol_in(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once('<')?;
    Some(rest.split(['>', '+']).next()?.trim_start_matches('.'))
}
