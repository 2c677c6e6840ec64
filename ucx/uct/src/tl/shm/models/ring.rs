//! The ring and the ping-pong slot.

use super::*;
use crate::tl::shm::ping_pong::PingPong;
use crate::tl::shm::ring::PRESENT;

#[test]
fn the_ping_pong_slot_keeps_its_place_among_the_records_and_comes_back() {
    check(|| {
        let memory = Arc::new(Modelled::default());
        let shared = Arc::clone(&memory);
        let sender = loom::thread::spawn(move || {
            let (mut producer, mut ping_pong) = (Producer::default(), PingPong::new(true));
            for serial in 1..=3 {
                if serial == 2 {
                    shared.ping_pong_payload.set(serial);
                    ping_pong.pass(&*shared, serial, 8);
                    continue;
                }
                wait_for(|| producer.reserve(&*shared, 8));
                producer.commit(&*shared, serial, 8, 8);
                ping_pong.count_sent();
            }
            wait_for(|| ping_pong.take(&*shared));
            assert_eq!(shared.ping_pong_payload.get(), 4);
        });
        let (mut consumer, mut ping_pong) = (Consumer::default(), PingPong::new(false));
        for serial in 1..=3 {
            let kind = wait_for(|| {
                let has_record = consumer.has_incoming(&*memory);
                if ping_pong.take(&*memory).is_some() {
                    return Some(memory.ping_pong_payload.get());
                }
                let record = has_record.then(|| consumer.next(&*memory).unwrap())??;
                ping_pong.count_taken();
                Some(record.kind)
            });
            assert_eq!(kind, serial);
            consumer.release(&*memory);
        }
        memory.ping_pong_payload.set(4);
        ping_pong.pass(&*memory, 4, 8);
        sender.join().unwrap();
    });
}

#[test]
fn every_interleaving_orders_each_payload_between_its_writes() {
    /// The first record covers two lines with a payload that looks like a header, and the last two follow a wrap.
    const LENGTHS: [usize; 4] = [LINE, 8, 8, 8];
    check(|| {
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
