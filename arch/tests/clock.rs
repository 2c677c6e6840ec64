//! The clock agrees with the kernel's. Readings are bracketed, so load cannot fail the test.

use std::time::{Duration, Instant};

use ucx_arch::clock::{source, ticks, ticks_per_second};

#[test]
fn ticks_count_seconds_at_the_stated_rate() {
    let bracketed = || (Instant::now(), ticks(), Instant::now());
    let (before_start, start, after_start) = bracketed();
    std::thread::sleep(Duration::from_millis(100));
    let (before_end, end, after_end) = bracketed();

    let measured = (end - start) as f64 / ticks_per_second() as f64;
    let least = (before_end - after_start).as_secs_f64() * 0.98;
    let most = (after_end - before_start).as_secs_f64() * 1.02;
    assert!(
        (least..=most).contains(&measured),
        "{} counted {measured} s, not {least} to {most}",
        source()
    );
}

#[test]
fn racing_threads_agree_on_the_rate() {
    let threads = [(); 4].map(|()| std::thread::spawn(ticks_per_second));
    let rates = threads.map(|thread| thread.join().unwrap());
    assert_eq!(rates, [ticks_per_second(); 4]);
}

#[cfg(backend = "generic")]
#[test]
fn without_a_counter_the_kernel_is_asked() {
    assert_eq!(
        (source(), ticks_per_second()),
        ("CLOCK_MONOTONIC", 1_000_000_000)
    );
}
