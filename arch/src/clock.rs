//! A clock cheap enough to read in every idle progress call.
//!
//! It is the CPU's own counter where that runs at a steady rate, and the kernel's monotonic clock
//! elsewhere. The choice is made at the first reading and never changes. Readings are not ordered
//! with the surrounding instructions, and two CPUs may disagree slightly: subtract with
//! `saturating_sub` or `wrapping_sub`.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU64};

use crate::backend::counter;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Long enough for an error of about one part in ten thousand.
const CALIBRATION_NANOS: u64 = 2_000_000;

const UNDECIDED: u8 = 0;
const COUNTER: u8 = 1;
const KERNEL: u8 = 2;

static SOURCE: AtomicU8 = AtomicU8::new(UNDECIDED);

/// The current time, in units of [`ticks_per_second`] since an arbitrary moment.
#[inline(always)]
pub fn ticks() -> u64 {
    if SOURCE.load(Relaxed) == COUNTER {
        counter::read()
    } else {
        ticks_from_any_source()
    }
}

/// The rate of [`ticks`]. Where the CPU does not state it, the first call spends 2 ms measuring it.
pub fn ticks_per_second() -> u64 {
    static RATE: AtomicU64 = AtomicU64::new(0);
    if !uses_counter() {
        return NANOS_PER_SECOND;
    }
    if RATE.load(Relaxed) == 0 {
        let rate = counter::frequency().unwrap_or_else(calibrate);
        // Of two racing measurements the first stands, so that the answer never changes.
        let _ = RATE.compare_exchange(0, rate, Relaxed, Relaxed);
    }
    RATE.load(Relaxed)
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
        kernel_nanos()
    }
}

fn uses_counter() -> bool {
    if SOURCE.load(Relaxed) == UNDECIDED {
        let source = if counter::is_usable() {
            COUNTER
        } else {
            KERNEL
        };
        let _ = SOURCE.compare_exchange(UNDECIDED, source, Relaxed, Relaxed);
    }
    SOURCE.load(Relaxed) == COUNTER
}

pub(crate) fn kernel_nanos() -> u64 {
    let mut now = MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the pointer is valid for a `timespec`, and all zeroes are one too.
    let now = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, now.as_mut_ptr());
        now.assume_init()
    };
    now.tv_sec as u64 * NANOS_PER_SECOND + now.tv_nsec as u64
}

fn calibrate() -> u64 {
    let (first_count, first_nanos) = read_both_clocks();
    while kernel_nanos() - first_nanos < CALIBRATION_NANOS {
        crate::spin_hint();
    }
    let (last_count, last_nanos) = read_both_clocks();
    let counted = u128::from(last_count.wrapping_sub(first_count));
    let rate = counted * u128::from(NANOS_PER_SECOND) / u128::from(last_nanos - first_nanos);
    (rate as u64).max(1)
}

/// The counter and the kernel's clock at one moment. The tightest of several attempts is kept,
/// because the thread can be preempted between two readings.
fn read_both_clocks() -> (u64, u64) {
    let attempt = || {
        let before = kernel_nanos();
        let count = counter::read();
        let gap = kernel_nanos() - before;
        (gap, count, before + gap / 2)
    };
    let (_, count, nanos) = (0..7).fold(attempt(), |best, _| best.min(attempt()));
    (count, nanos)
}
