//! The ring under every interleaving that `loom` can find.
//!
//! x86 and its emulators order memory more strongly than the other CPUs do, so only the model
//! shows that the orderings in `ring.rs` are enough. Its verdict is the same on every CPU.

use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;

use super::*;
use crate::tl::shm::ping_pong::{Baton, BatonMemory};

/// Four lines, each reduced to its first word and one word of payload. `loom` fails the test if
/// two accesses to a payload are not ordered.
#[derive(Default)]
struct Modelled {
    first_words: [AtomicU64; 4],
    payloads: [loom::cell::Cell<u8>; 4],
    consumed: AtomicU64,
    baton: AtomicU64,
    baton_payload: loom::cell::Cell<u8>,
}

impl RingMemory for Modelled {
    const CAPACITY: usize = 4 * LINE;
    const WINDOW: usize = LINE;

    fn load_header(&self, offset: usize, order: Ordering) -> u64 {
        self.first_words[offset / LINE].load(order)
    }

    fn store_header(&self, offset: usize, word: u64, order: Ordering) {
        self.first_words[offset / LINE].store(word, order);
    }

    fn load_consumed(&self, order: Ordering) -> u64 {
        self.consumed.load(order)
    }

    fn store_consumed(&self, position: u64, order: Ordering) {
        self.consumed.store(position, order);
    }
}

impl BatonMemory for Modelled {
    fn load_baton(&self, order: Ordering) -> u64 {
        self.baton.load(order)
    }

    fn store_baton(&self, word: u64, order: Ordering) {
        self.baton.store(word, order);
    }
}

#[test]
fn the_baton_keeps_its_place_among_the_records_and_comes_back() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let memory = Arc::new(Modelled::default());
        let shared = Arc::clone(&memory);
        let sender = loom::thread::spawn(move || {
            let (mut producer, mut baton) = (Producer::default(), Baton::new(true));
            for serial in 1..=3 {
                if serial == 2 {
                    shared.baton_payload.set(serial);
                    baton.pass(&*shared, serial, 8);
                    continue;
                }
                wait_for(|| producer.reserve(&*shared, 8));
                producer.commit(&*shared, serial, 8, 8);
                baton.count_sent();
            }
            wait_for(|| baton.take(&*shared));
            assert_eq!(shared.baton_payload.get(), 4);
        });
        let (mut consumer, mut baton) = (Consumer::default(), Baton::new(false));
        for serial in 1..=3 {
            let kind = wait_for(|| {
                let has_record = consumer.has_news(&*memory);
                if baton.take(&*memory).is_some() {
                    return Some(memory.baton_payload.get());
                }
                let record = has_record.then(|| consumer.next(&*memory).unwrap())??;
                baton.count_taken();
                Some(record.kind)
            });
            assert_eq!(kind, serial);
            consumer.release(&*memory);
        }
        memory.baton_payload.set(4);
        baton.pass(&*memory, 4, 8);
        sender.join().unwrap();
    });
}

#[test]
fn every_interleaving_orders_each_payload_between_its_writes() {
    /// The first record covers two lines with a payload that looks like a header, and the last two follow a wrap.
    const LENGTHS: [usize; 4] = [LINE, 8, 8, 8];
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let memory = Arc::new(Modelled::default());
        let shared = Arc::clone(&memory);
        let sender = loom::thread::spawn(move || {
            let mut producer = Producer::default();
            for (serial, len) in (1..).zip(LENGTHS) {
                let offset = wait_for(|| producer.reserve(&*shared, len));
                shared.payloads[offset / LINE].set(serial);
                if len == LINE {
                    shared.store_header(offset + len, PRESENT, Relaxed);
                }
                producer.commit(&*shared, serial, len, len);
            }
        });
        let mut consumer = Consumer::default();
        for (serial, len) in (1..).zip(LENGTHS) {
            let record = wait_for(|| {
                consumer
                    .next_short(&*memory, 0x1f)
                    .or_else(|| consumer.next(&*memory).unwrap())
            });
            assert_eq!((record.kind, record.len), (serial, len));
            assert_eq!(memory.payloads[record.offset / LINE].get(), serial);
            consumer.release(&*memory);
        }
        sender.join().unwrap();
    });
}

fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => loom::thread::yield_now(),
        }
    }
}
