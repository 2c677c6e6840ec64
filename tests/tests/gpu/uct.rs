//! The GPU transports of UCT, with the topics of `tests/conformance/uct` that they have.

use std::path::PathBuf;
use std::sync::LazyLock;

use ucx_tests::gpu::{Rig, conformance_program};
use ucx_tests::{CProgram, Library, Outcome, Traffic};

const COMMON: &str = "access.every_form_moves_every_size access.strided_blocks_are_gathered_and_scattered \
                      capabilities v2";

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let add = |program: CProgram, file| program.source(format!("tests/conformance/uct/{file}.c"));
    let program = conformance_program("conformance-uct-gpu").source("tests/gpu/uct");
    let files = ["pair", "access", "capabilities", "v2"].into_iter();
    files
        .fold(program, add)
        .arg("-luct")
        .build(&Library::ours())
});

fn run(transport: &str, memory: &str, cases: &str) {
    let vendor = &transport[..4];
    let mut command = Rig::get().command(&*PROGRAM);
    command.args(["--transport", transport, "--short"]);
    command
        .args(COMMON.split(' ').chain(cases.split(' ')))
        .envs([
            ("CONFORMANCE_VENDOR", vendor),
            ("CONFORMANCE_MEMORY", memory),
            ("UCX_TLS", vendor),
            ("UCX_LOG_LEVEL", "info"),
        ]);
    let Outcome { finished, payload } = Outcome::in_private(&mut command);
    let traffic = Traffic::over(transport, &finished.stderr);
    assert!(
        (1..=traffic.sent).contains(&payload),
        "{payload}: {traffic:?}"
    );
}

#[test]
fn copies_within_a_process() {
    let cases =
        "gpus.a_query_finds_the_allocation gpus.a_copy_needs_no_key_and_takes_any_two_kinds";
    run("cuda_copy", "device", cases);
    run("rocm_copy", "managed", cases);
}

#[test]
fn copies_between_processes() {
    for transport in ["cuda_ipc", "rocm_ipc"] {
        run(
            transport,
            "device",
            "gpus.another_process_is_mapped_until_it_dies",
        );
    }
}
