//! `-M`: the library's copy beside the C library's `memcpy`.
//!
//! A machine's speed drifts, so the two are timed in short runs back to back, in alternating order,
//! and the pair with the median ratio is reported.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result};
use ucx_arch::memcpy::Routine;

const SMALLEST: usize = 8;
const LARGEST: usize = 256 << 20;
const PAGE: usize = 4096;
const MEGABYTE: f64 = (1 << 20) as f64;

/// How far the destination and the source are from the start of a page.
const ALIGNED: (usize, usize) = (0, 0);
const UNALIGNED: (usize, usize) = (1, 3);

pub fn print(out: &mut dyn Write) -> Result<()> {
    print_up_to(out, LARGEST)
}

fn print_up_to(out: &mut dyn Write, largest: usize) -> Result<()> {
    let (mut dst, src) = (touched_buffer(largest)?, touched_buffer(largest)?);
    writeln!(
        out,
        "# Memcpy bandwidth in MB/s. A ratio above 1 means faster than the C library."
    )?;
    writeln!(
        out,
        "#      bytes  routine           ucx-rs       libc   ratio  unaligned"
    )?;
    for len in (SMALLEST.ilog2()..=largest.ilog2()).map(|power| 1 << power) {
        let [aligned, unaligned] = [ALIGNED, UNALIGNED].map(|(dst_offset, src_offset)| {
            let (to, from) = (
                to_next_page(&dst) + dst_offset,
                to_next_page(&src) + src_offset,
            );
            median_pair(&mut dst[to..][..len], &src[from..][..len])
        });
        let routine = Routine::chosen_for(len).map_or("inline", Routine::name);
        writeln!(
            out,
            "# {len:>10}  {routine:<13} {:>10.0} {:>10.0} {:>7.2} {:>10.2}",
            aligned.ours / MEGABYTE,
            aligned.libc / MEGABYTE,
            aligned.ratio(),
            unaligned.ratio(),
        )?;
    }
    Ok(())
}

/// Room for `len` bytes at any offset in a page. Pages that were never written would all be one
/// page of zeroes, which always sits in the cache.
fn touched_buffer(len: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(len + 2 * PAGE).with_context(|| {
        format!(
            "-M needs two buffers of {} MiB; raise the memory limit",
            len >> 20
        )
    })?;
    buffer.resize(len + 2 * PAGE, 1);
    Ok(buffer)
}

fn to_next_page(buffer: &[u8]) -> usize {
    buffer.as_ptr().addr().wrapping_neg() % PAGE
}

/// Two speeds, in bytes a second.
#[derive(Clone, Copy)]
struct Pair {
    ours: f64,
    libc: f64,
}

impl Pair {
    fn ratio(&self) -> f64 {
        self.ours / self.libc
    }
}

fn median_pair(dst: &mut [u8], src: &[u8]) -> Pair {
    // SAFETY: `speed` passes two distinct buffers of `len` bytes.
    let ours = |dst, src, len| unsafe { ucx_arch::copy(dst, src, len) };
    // SAFETY: `speed` passes two distinct buffers of `len` bytes. With a length that the compiler
    // cannot see, this calls `memcpy`.
    let libc = |dst, src, len| unsafe { std::ptr::copy_nonoverlapping(src, dst, len) };

    let count = ((256 << 20) / src.len()).clamp(7, 101) | 1;
    let mut measure = |index: usize| {
        if index % 2 == 0 {
            Pair {
                ours: speed(ours, dst, src),
                libc: speed(libc, dst, src),
            }
        } else {
            Pair {
                libc: speed(libc, dst, src),
                ours: speed(ours, dst, src),
            }
        }
    };
    let mut pairs: Vec<_> = (0..count).map(&mut measure).collect();
    pairs.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
    pairs[count / 2]
}

#[inline(never)]
fn speed(copy: impl Fn(*mut u8, *const u8, usize), dst: &mut [u8], src: &[u8]) -> f64 {
    assert_eq!(dst.len(), src.len());
    let (dst, src, len) = (dst.as_mut_ptr(), src.as_ptr(), src.len());
    // Some tens of microseconds at least: long for the clock, and short for the scheduler.
    let repeats = ((4 << 20) / (len + 256)).max(1);
    // This leaves the caches as this copy leaves them, whichever ran before.
    copy(dst, src, black_box(len));
    let start = Instant::now();
    for _ in 0..repeats {
        copy(black_box(dst), black_box(src), black_box(len));
    }
    (len * repeats) as f64 / start.elapsed().as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_has_a_row_of_measurements() {
        let mut out = Vec::new();
        print_up_to(&mut out, 128).unwrap();
        let out = String::from_utf8(out).unwrap();
        let rows: Vec<Vec<_>> = out
            .lines()
            .skip(2)
            .map(|row| row.split_whitespace().collect())
            .collect();
        let sizes: Vec<_> = rows.iter().map(|row| row[1]).collect();
        assert_eq!(sizes, ["8", "16", "32", "64", "128"]);
        for row in &rows {
            assert_eq!(
                (row.len(), row[2] == "inline"),
                (7, row[1] != "128"),
                "{out}"
            );
            assert!(
                row[3..]
                    .iter()
                    .all(|cell| cell.parse::<f64>().unwrap().is_finite()),
                "{out}"
            );
        }
    }

    #[test]
    fn lack_of_memory_is_explained() {
        let error = print_up_to(&mut Vec::new(), usize::MAX / 2).unwrap_err();
        assert!(
            error.to_string().contains("raise the memory limit"),
            "{error}"
        );
    }
}
