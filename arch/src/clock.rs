//! A clock cheap enough to read in every idle progress call.
//!
//! It is the CPU's own counter where that runs at a steady rate, and the kernel's monotonic clock
//! elsewhere. The choice is made at the first reading and never changes. Readings are not ordered
//! with the surrounding instructions, and two CPUs may disagree slightly: subtract with
//! `saturating_sub`.

use crate::backend::counter;
use crate::memo::Memo;
use crate::os::{NANOS_PER_SECOND, monotonic_nanos};

/// Long enough for an error of about one part in ten thousand.
const CALIBRATION_NANOS: u64 = 2_000_000;

static USES_COUNTER: Memo = Memo::new();

/// The current time, in units of [`ticks_per_second`] since an arbitrary moment.
#[inline(always)]
pub fn ticks() -> u64 {
    if USES_COUNTER.holds(1) {
        counter::read()
    } else {
        ticks_from_any_source()
    }
}

/// The rate of [`ticks`]. Where the CPU does not state it, the first call spends 2 ms measuring it.
pub fn ticks_per_second() -> u64 {
    static RATE: Memo = Memo::new();
    RATE.get_or(|| {
        if uses_counter() {
            let stated = counter::frequency().filter(|&rate| rate != 0);
            stated.unwrap_or_else(calibrate)
        } else {
            NANOS_PER_SECOND
        }
    })
}

/// The name of what [`ticks`] reads.
pub fn source() -> &'static str {
    if uses_counter() {
        counter::NAME
    } else {
        "CLOCK_MONOTONIC"
    }
}

#[cold]
fn ticks_from_any_source() -> u64 {
    if uses_counter() {
        counter::read()
    } else {
        monotonic_nanos()
    }
}

fn uses_counter() -> bool {
    USES_COUNTER.get_or(|| counter::is_usable().into()) == 1
}

fn calibrate() -> u64 {
    let (first_count, first_nanos) = read_both_clocks();
    while monotonic_nanos() - first_nanos < CALIBRATION_NANOS {
        crate::spin_hint();
    }
    let (last_count, last_nanos) = read_both_clocks();
    let counted = u128::from(last_count.saturating_sub(first_count));
    let rate = counted * u128::from(NANOS_PER_SECOND) / u128::from(last_nanos - first_nanos);
    (rate as u64).max(1)
}

/// The counter and the kernel's clock at one moment. The tightest of several attempts is kept,
/// because the thread can be preempted between two readings.
fn read_both_clocks() -> (u64, u64) {
    let attempt = || {
        let before = monotonic_nanos();
        let count = counter::read();
        let gap = monotonic_nanos() - before;
        (gap, count, before + gap / 2)
    };
    let (_, count, nanos) = (0..7).fold(attempt(), |best, _| best.min(attempt()));
    (count, nanos)
}
