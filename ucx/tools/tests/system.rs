//! `ucx_info -s`.

#[allow(dead_code, reason = "other tests use the rest")]
mod support;

use support::{command, run};
use ucx_arch::cpu::Identifier;

#[test]
fn the_cpu_and_its_clock_are_shown() {
    let home = tempfile::tempdir().unwrap();
    let mut info = command(env!("CARGO_BIN_EXE_ucx_info"), &home, "-s");
    let out = run(&mut info).succeeds().stdout;
    let field = |name: &str| {
        let value = out.lines().find_map(|line| line.strip_prefix(name));
        value.unwrap_or_else(|| panic!("no {name:?} in {out}"))
    };

    let megahertz = field("# Timer frequency: ").trim_end_matches(" MHz");
    let expected = ucx_arch::clock::ticks_per_second() as f64 / 1e6;
    assert!(
        (megahertz.parse::<f64>().unwrap() / expected - 1.0).abs() < 0.05,
        "{out}"
    );
    assert_eq!(field("# CPU backend: "), ucx_arch::BACKEND);
    let vendor = Identifier::of_this_machine().vendor();
    assert_eq!(field("# CPU vendor: "), vendor.unwrap_or("unknown"));
}
