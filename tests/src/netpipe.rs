//! Reading NetPIPE's integrity check.

use crate::Finished;

/// The message sizes of a check, in which `count` of them have to pass.
pub fn netpipe_sizes(finished: &Finished, count: usize) -> Vec<u64> {
    // A row reads: `  7:      49 bytes      1 times -->  Integrity check passed`. A line of
    // the log may come after the arrow.
    let output = format!("{}{}", finished.stdout, finished.stderr);
    let size = |row: &str| row.split(" bytes").next()?.rsplit(' ').next()?.parse().ok();
    let rows = output.lines().filter(|line| line.contains(" times --> "));
    let sizes: Vec<_> = rows.filter_map(size).collect();
    let passed = output.matches("Integrity check passed").count();
    assert!(
        [sizes.len(), passed] == [count; 2] && !output.contains("check failed"),
        "{finished}"
    );
    sizes
}
