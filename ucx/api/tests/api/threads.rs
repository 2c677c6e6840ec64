//! Shared workers, and sleeping.

use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};
use ucx_api::{Access, Multi, RemoteMemory, View, Worker};

use crate::{HANG, context, each_pair, pairs};

#[test]
fn four_threads_on_each_worker_lose_nothing_and_miss_no_wake_up() {
    let take = |worker: &Worker<Multi>, tag| {
        let (receive, start) = (worker.receive_tag(tag, [0_u32]), Instant::now());
        assert!(
            receive.completes_within(HANG) && start.elapsed() < HANG,
            "it hangs"
        );
        receive.wait().unwrap().buffer[0]
    };
    for pair in pairs::<Multi>() {
        let (pair, back) = (
            &pair,
            &pair.receiver.connect(&pair.sender.address()).unwrap(),
        );
        thread::scope(|scope| {
            for tag in 0..4 {
                scope.spawn(move || {
                    for round in 0..300 {
                        pair.endpoint.send_tag(tag, [round]).wait().unwrap();
                        assert_eq!(take(&pair.sender, tag), round + 1);
                    }
                });
                scope.spawn(move || {
                    for _ in 0..300 {
                        let round = take(&pair.receiver, tag);
                        // Long enough for the other side to fall asleep.
                        thread::sleep(Duration::from_micros(u64::from(round % 7) * 100));
                        back.send_tag(tag, [round + 1]).wait().unwrap();
                    }
                });
            }
        });
    }
}

#[test]
fn idle_waiters_sleep_until_another_thread_ends_their_operations() {
    let worker = context("sm").shared_worker().unwrap();
    let receives = [1, 2, 3].map(|tag| worker.receive_tag(tag, [0_u8]));
    let pause = Duration::from_secs(1);
    thread::scope(|scope| {
        for receive in &receives {
            scope.spawn(move || {
                let start = Instant::now();
                assert!(receive.completes_within(HANG) && start.elapsed() < HANG);
                let busy = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
                assert!(busy < pause / 2, "a waiting thread ran for {busy:?}");
            });
        }
        thread::sleep(pause);
        receives.iter().for_each(|receive| receive.cancel());
    });
}

#[test]
fn any_thread_can_end_a_sleep() {
    let worker = context("sm").worker().unwrap();
    let (wakeup, start) = (worker.wakeup().unwrap(), Instant::now());
    let signaller = thread::spawn(move || {
        thread::sleep(Duration::from_millis(50));
        wakeup.signal();
    });
    worker.sleep(Some(HANG)).unwrap();
    assert!(start.elapsed() < HANG);
    signaller.join().unwrap();
}

#[test]
fn an_armed_descriptor_announces_a_message() {
    each_pair(|pair| {
        pair.finish(pair.endpoint.send_tag(1, "connect")).unwrap();
        pair.until(|| pair.receiver.probe(1));
        let wakeup = pair.receiver.wakeup().unwrap();
        let is_readable = |within: Duration| {
            let within = Timespec::try_from(within).unwrap();
            poll(&mut [PollFd::new(&wakeup, PollFlags::IN)], Some(&within)) == Ok(1)
        };
        pair.until(|| (pair.receiver.arm().unwrap() && !is_readable(Duration::ZERO)).then_some(()));
        pair.endpoint.send_tag(2, "wake").wait().unwrap();
        assert!(is_readable(HANG));
    });
}

/// Puts runs of equal bytes from another thread, and never sees two runs in one read.
fn put_while_reading(remote: &RemoteMemory<Multi>, owner: &Worker<Multi>, view: View<'_>) {
    thread::scope(|scope| {
        let putter = scope.spawn(|| {
            for fill in (0..=u8::MAX).cycle().take(2000) {
                let put = remote.put(0, vec![fill; view.size()]);
                let flush = remote.endpoint().flush();
                while !flush.completes_within(Duration::ZERO) {
                    owner.progress();
                }
                put.wait().unwrap();
            }
        });
        let mut seen = vec![0_u8; view.size()];
        while !putter.is_finished() {
            view.read(0, &mut seen).unwrap();
            assert!(seen.iter().all(|&byte| byte == seen[0]));
            thread::yield_now();
        }
    });
}

#[test]
fn a_view_and_a_put_of_this_process_take_turns() {
    const LEN: usize = 8192;
    for pair in pairs::<Multi>() {
        let memory = pair.context.map([0_u8; LEN], Access::ReadWrite).unwrap();
        let remote = pair.endpoint.remote_memory(&memory.key()).unwrap();
        put_while_reading(&remote, &pair.receiver, memory.view());
    }
    let (ours, theirs) = (context("sm"), context("sm"));
    let (worker, owner) = (
        ours.shared_worker().unwrap(),
        theirs.shared_worker().unwrap(),
    );
    let memory = theirs.allocate(LEN, Access::ReadWrite).unwrap();
    let endpoint = worker.connect(&owner.address()).unwrap();
    let remote = endpoint.remote_memory(&memory.key()).unwrap();
    put_while_reading(&remote, &owner, remote.view().unwrap());
}
