//! Short tagged messages over shared memory cost no allocation and no system call.
//!
//! That holds in steady state, for sends, posted receives, progress and freeing requests. The one
//! exception is by design: a progress call polls for new and dead peers, once in 100 µs. The test
//! allows one such call in 50 µs, and covers messages of up to 1 KiB.

use ucx_tests::{CProgram, Library, Run, Traffic, emulated, skip};

const CANNOT_TRACE: i32 = 77;
const WORKERS: u64 = 2;

/// Half of the library's interval, which it measures with another clock.
const MICROSECONDS_BETWEEN_POLLS: u64 = 50;

/// The bytes that `short_path.c` passes while it counts.
const PAYLOAD: u64 = 400 * 8 * (8 + 48 + 256 + 1024);

#[test]
fn short_messages_neither_allocate_nor_call_the_kernel() {
    if emulated() {
        return skip("an emulated program cannot be traced");
    }
    let library = Library::ours();
    let program = CProgram::new("short_path")
        .source("tests/tests/conformance_short_path")
        .source("tests/bench/measure.c")
        .source("tests/bench/session.c")
        .build(&library);
    let mut command = library.command(program);
    command.env("UCX_TLS", "shm").env("UCX_LOG_LEVEL", "info");
    let finished = command.run_within(120);
    if finished.status.code() == Some(CANNOT_TRACE) {
        return skip("this machine does not let a process trace its child's system calls");
    }
    let finished = finished.success();
    Traffic::assert_carried("posix", PAYLOAD, &finished.stderr);

    let expected = "control: 1 allocations, 1 system calls\n\
                    operations: 0 allocations, 0 system calls\n\
                    progress: 0 allocations, 0 system calls\n";
    assert!(finished.stdout.starts_with(expected), "{finished}");

    let number = |name: &str| -> u64 {
        let mut lines = finished.stdout.lines();
        let text = lines.find_map(|line| line.strip_prefix(name)).unwrap();
        text.trim().parse().unwrap()
    };
    let allowed = WORKERS * (1 + number("microseconds") / MICROSECONDS_BETWEEN_POLLS);
    assert!(number("polls") <= allowed, "{finished}");
}
