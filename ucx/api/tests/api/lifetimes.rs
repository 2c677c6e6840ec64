//! A buffer is dropped exactly once, and never while it is in flight.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use ucx_api::{Buffer, BufferMut, Endpoint, Multi, Single, ThreadMode};

use crate::{HANG, LARGE, Pair, each_pair, pairs, pattern};

/// Scribbles on its bytes when it is dropped, so that a transfer from it afterwards would show.
struct Watched(Vec<u8>, #[expect(dead_code)] Arc<()>);

impl Buffer for Watched {
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.0.pieces()
    }
}

impl BufferMut for Watched {
    fn pieces_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.0.pieces_mut()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.fill(0);
        std::hint::black_box(&self.0);
    }
}

/// The buffer, and a function that says whether it still exists.
fn watched() -> (Watched, impl Fn() -> bool) {
    let token = Arc::new(());
    let weak = Arc::downgrade(&token);
    (Watched(pattern(LARGE), token), move || {
        weak.strong_count() > 0
    })
}

#[test]
fn a_send_outlives_its_request_and_a_panic() {
    each_pair(|pair| {
        let (buffer, exists) = watched();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let _request = pair.endpoint.send_tag(1, buffer);
            std::panic::resume_unwind(Box::new(()));
        }));
        pair.until(|| pair.receiver.probe(1));
        assert!(outcome.is_err() && exists());
        let received = pair.finish(pair.receiver.receive_tag(1, vec![0_u8; LARGE]));
        assert!(received.unwrap().buffer == pattern(LARGE));
        pair.until(|| (!exists()).then_some(()));
    });
}

/// A buffer that panics when it is asked for its bytes, or else when it is dropped.
struct Panicking(Option<Vec<u8>>);

impl Buffer for Panicking {
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self.0.as_deref().expect("the program's own panic"))
    }
}

impl Drop for Panicking {
    fn drop(&mut self) {
        assert!(self.0.is_none(), "the program's own panic");
    }
}

#[test]
fn a_worker_goes_on_after_a_panic_of_the_program() {
    fn check<M: ThreadMode>(pair: Pair<M>) {
        let panics = |work: &dyn Fn()| catch_unwind(AssertUnwindSafe(work)).is_err();
        assert!(panics(&|| drop(
            pair.endpoint.send_tag_sync(1, Panicking(None))
        )));
        drop(
            pair.endpoint
                .send_tag_sync(1, Panicking(Some(pattern(LARGE)))),
        );
        let receive = pair.receiver.receive_tag(1, vec![0_u8; LARGE]);
        let progress = || pair.sender.progress() | pair.receiver.progress();
        let start = Instant::now();
        while !panics(&|| _ = progress()) {
            assert!(start.elapsed() < HANG, "it hangs");
        }
        assert!(pair.finish(receive).unwrap().buffer == pattern(LARGE));
        pair.finish(pair.endpoint.send_tag(2, "again")).unwrap();
        pair.until(|| pair.receiver.probe(2));
    }
    pairs::<Single>().for_each(check);
    pairs::<Multi>().for_each(check);
}

#[test]
fn a_forgotten_request_keeps_its_buffer_for_ever() {
    each_pair(|pair| {
        let (buffer, exists) = watched();
        std::mem::forget(pair.endpoint.send_tag(1, buffer));
        let received = pair.finish(pair.receiver.receive_tag(1, vec![0_u8; LARGE]));
        assert!(received.unwrap().buffer == pattern(LARGE));
        drop(pair);
        assert!(exists());
    });
}

#[test]
fn a_dropped_receive_is_cancelled_unless_it_has_matched() {
    each_pair(|pair| {
        let (room, exists) = watched();
        drop(pair.receiver.receive_tag(1, room));
        assert!(!exists());

        let send = pair.endpoint.send_tag(1, pattern(LARGE));
        pair.until(|| pair.receiver.probe(1));
        let (room, exists) = watched();
        let receive = pair.receiver.receive_tag(1, room);
        let is_running = !receive.is_complete();
        drop(receive);
        assert_eq!(exists(), is_running);
        pair.finish(send).unwrap();
        pair.until(|| (!exists()).then_some(()));
    });
}

#[test]
fn a_request_keeps_its_worker_and_the_worker_its_orphans() {
    each_pair(|pair| {
        let (buffer, exists) = watched();
        drop(pair.endpoint.send_tag(1, buffer));
        let last_handle = pair.sender.receive_tag(1, [0_u8]);
        drop(pair);
        assert!(exists());
        drop(last_handle);
        assert!(!exists());
    });
}

#[test]
fn a_slow_orphan_holds_up_no_other() {
    each_pair(|pair| {
        let [(slow, slow_exists), (quick, quick_exists)] = [(); 2].map(|()| watched());
        drop([
            pair.endpoint.send_tag(1, slow),
            pair.endpoint.send_tag(2, quick),
        ]);
        pair.finish(pair.receiver.receive_tag(2, vec![0_u8; LARGE]))
            .unwrap();
        pair.until(|| (!quick_exists()).then_some(()));
        assert!(slow_exists());
    });
}

#[test]
fn a_buffers_destructor_may_use_the_worker() {
    struct Farewell(Vec<u8>, Endpoint<Multi>);

    impl Buffer for Farewell {
        fn pieces(&self) -> impl Iterator<Item = &[u8]> {
            self.0.pieces()
        }
    }

    impl Drop for Farewell {
        fn drop(&mut self) {
            drop(self.1.send_tag(2, "gone"));
        }
    }

    for pair in pairs() {
        drop(
            pair.endpoint
                .send_tag(1, Farewell(pattern(LARGE), pair.endpoint.clone())),
        );
        pair.finish(pair.receiver.receive_tag(1, vec![0_u8; LARGE]))
            .unwrap();
        let received = pair.finish(pair.receiver.receive_tag(2, [0; 4])).unwrap();
        assert_eq!(received.bytes(), b"gone");
    }
}
