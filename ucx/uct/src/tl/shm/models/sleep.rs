//! A worker that goes to sleep while its peer changes a ring.

use super::*;
use crate::tl::shm::sleep::{Reason, arm, disarm_peer};

#[test]
fn a_sleeper_sees_the_record_or_is_woken() {
    check(|| {
        let memory = Arc::new(Modelled::default());
        let shared = Arc::clone(&memory);
        let peer = loom::thread::spawn(move || {
            let mut producer = Producer::default();
            producer.reserve(&*shared, 8).unwrap();
            producer.commit(&*shared, 1, 8, 8);
            disarm_peer(&*shared, Reason::Records)
        });
        arm([(&*memory, false)].into_iter());
        let has_record = Consumer::default().has_incoming(&*memory);
        assert!(peer.join().unwrap() || has_record, "a lost wake-up");
    });
}

#[test]
fn a_sleeper_sees_the_room_or_is_woken() {
    check(|| {
        let (memory, mut producer) = (Arc::new(Modelled::default()), Producer::default());
        while producer.reserve(&*memory, 8).is_some() {
            producer.commit(&*memory, 1, 8, 8);
        }
        let shared = Arc::clone(&memory);
        let peer = loom::thread::spawn(move || {
            let mut consumer = Consumer::default();
            while consumer.next(&*shared).unwrap().is_some() {}
            consumer.release(&*shared);
            disarm_peer(&*shared, Reason::Room)
        });
        arm([(&*memory, true)].into_iter());
        let has_room = producer.reserve(&*memory, 8).is_some();
        assert!(peer.join().unwrap() || has_room, "a lost wake-up");
    });
}
