//! Two peers that ring while the worker answers.

use super::*;
use crate::tl::shm::doorbell::{Doorbell, Words};

/// The summary word, and the bits of the first 128 groups.
impl Words for [AtomicU64; 3] {
    type Word = AtomicU64;

    fn word(&self, offset: usize) -> &AtomicU64 {
        &self[offset / 8]
    }
}

#[test]
fn each_ring_leads_to_a_check_that_finds_its_record() {
    for groups in [[0, 1], [0, 64]] {
        check(move || {
            let bell = Arc::new(Doorbell(<[AtomicU64; 3]>::default()));
            let records = Arc::new(<[AtomicU64; 2]>::default());
            let peers = [0, 1].map(|peer| {
                let (bell, records) = (Arc::clone(&bell), Arc::clone(&records));
                loom::thread::spawn(move || {
                    records[peer].store(1, Relaxed);
                    bell.ring(groups[peer]);
                })
            });
            let mut found = [0; 2];
            let mut look = |group| {
                let peer = usize::from(group == groups[1]);
                found[peer] |= records[peer].load(Relaxed);
            };
            bell.answer(&mut look);
            peers.into_iter().for_each(|peer| peer.join().unwrap());
            if bell.has_rung() {
                bell.answer(look);
            }
            assert_eq!(found, [1, 1]);
        });
    }
}
