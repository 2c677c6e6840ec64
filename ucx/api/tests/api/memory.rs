//! Mapped memory, puts, gets and atomics.

use std::fmt::Debug;

use ucx_api::{Access, Atomic, Error, Iov, Status, Word};

use crate::{LARGE, Pair, context, each_pair, pattern};

#[test]
fn puts_and_gets_reach_allocated_and_existing_memory() {
    each_pair(|pair| {
        let allocated = pair.context.allocate(LARGE + 3, Access::ReadWrite).unwrap();
        let existing = pair
            .context
            .map(vec![0_u8; LARGE + 3], Access::ReadWrite)
            .unwrap();
        for (key, view) in [
            (allocated.key(), allocated.view()),
            (existing.key(), existing.view()),
        ] {
            let remote = pair.endpoint.remote_memory(&key).unwrap();
            pair.finish(remote.put(3, pattern(LARGE))).unwrap();
            pair.sender.fence().unwrap();
            pair.finish(remote.put(2, [9_u8, 9])).unwrap();
            pair.finish(pair.sender.flush()).unwrap();
            let mut here = vec![0_u8; remote.size()];
            view.read(0, &mut here).unwrap();
            assert!(here[..4] == [0, 0, 9, 9] && here[4..] == pattern(LARGE)[1..]);

            view.write(1, b"hello").unwrap();
            let got = pair.finish(remote.get(0, ([0_u8; 2], [0_u8; 4]))).unwrap();
            assert_eq!(got, (*b"\0h", *b"ello"));
        }
        assert_eq!(existing.unmap()[..7], *b"\0hello\x04");
    });
}

fn check_atomics<W: Word + From<u16> + PartialEq + Debug>(pair: &Pair) {
    let memory = pair.context.allocate(24, Access::ReadWrite).unwrap();
    let remote = pair.endpoint.remote_memory(&memory.key()).unwrap();
    let (word, mut before) = (W::from, 12);
    memory.view().store(8, word(before)).unwrap();
    for (change, after) in [
        (Atomic::Add(word(3)), 15),
        (Atomic::And(word(6)), 6),
        (Atomic::Or(word(3)), 7),
        (Atomic::Xor(word(9)), 14),
        (Atomic::Swap(word(5)), 5),
        (
            Atomic::CompareSwap {
                expected: word(4),
                new: word(1),
            },
            5,
        ),
        (
            Atomic::CompareSwap {
                expected: word(5),
                new: word(1),
            },
            1,
        ),
    ] {
        assert_eq!(
            pair.finish(remote.fetch_update(8, change)).unwrap(),
            word(before)
        );
        assert_eq!(memory.view().load(8), Ok(word(after)));
        memory.view().store(8, word(before)).unwrap();
        pair.finish(remote.update(8, change)).unwrap();
        pair.finish(remote.endpoint().flush()).unwrap();
        assert_eq!(memory.view().load(8), Ok(word(after)));
        before = after;
    }
    assert_eq!(
        [0, 16].map(|offset| memory.view().load(offset)),
        [Ok(0_u64), Ok(0)]
    );
}

#[test]
fn every_atomic_in_every_width() {
    each_pair(|pair| {
        check_atomics::<u32>(&pair);
        check_atomics::<i32>(&pair);
        check_atomics::<u64>(&pair);
        check_atomics::<i64>(&pair);
    });
}

#[test]
fn a_bad_access_changes_nothing_and_says_why() {
    each_pair(|pair| {
        let memory = pair.context.map(vec![1_u64; 2], Access::Read).unwrap();
        let remote = pair.endpoint.remote_memory(&memory.key()).unwrap();
        for offset in [15, 17, usize::MAX] {
            let outside = Error::OutOfBounds {
                offset,
                len: 2,
                size: 16,
            };
            assert_eq!(remote.put(offset, "ab").wait().unwrap_err().error, outside);
            assert_eq!(
                remote.get(offset, [0_u16]).wait().unwrap_err().error,
                outside
            );
            assert_eq!(memory.view().write(offset, b"ab"), Err(outside));
        }
        let misaligned = Error::Misaligned {
            offset: 4,
            width: 8,
        };
        assert_eq!(
            remote
                .update(4, Atomic::Add(1_u64))
                .wait()
                .unwrap_err()
                .error,
            misaligned
        );
        assert_eq!(memory.view().load::<u64>(4), Err(misaligned));

        let put = || -> Result<(), Error> {
            pair.finish(remote.put(0, "ab"))?;
            Ok(pair.finish(pair.endpoint.flush())?)
        };
        assert_eq!(put(), Err(Status::Rejected.into()));
        let words = memory.unmap();
        assert!(put().is_err() && pair.finish(remote.get(0, [0_u8])).is_err());
        assert_eq!(words, [1, 1]);
    });
}

#[test]
fn shared_pages_outlive_their_owner() {
    let (ours, theirs) = (context("sm"), context("sm"));
    let owner = theirs.worker().unwrap();
    let endpoint = ours.worker().unwrap().connect(&owner.address()).unwrap();
    let memory = theirs.allocate(16, Access::ReadWrite).unwrap();
    let remote = endpoint.remote_memory(&memory.key()).unwrap();
    let imported = ours
        .import(&memory.export().unwrap(), Access::Read)
        .unwrap();
    let views = [remote.view().unwrap(), imported.view()];
    views[0].store(0, 3_u64).unwrap();
    views[1].store(8, 4_u64).unwrap();
    assert_eq!(
        [0, 8].map(|offset| memory.view().load(offset)),
        [Ok(3_u64), Ok(4)]
    );
    drop(memory);
    assert_eq!([views[0].load(8), views[1].load(0)], [Ok(4_u64), Ok(3)]);

    let has_view = |key: Vec<u8>| endpoint.remote_memory(&key).unwrap().view().is_some();
    assert!(!has_view(
        theirs.allocate(8, Access::Read).as_ref().unwrap().key()
    ));
    // Its owner could free this from under a view.
    assert!(!has_view(
        ours.allocate(8, Access::ReadWrite).as_ref().unwrap().key()
    ));
    let heap = theirs.map([0_u8; 8], Access::ReadWrite).unwrap();
    assert!(!has_view(heap.key()) && heap.export() == Err(Status::Unsupported.into()));
}

#[test]
fn a_view_copies_at_every_alignment() {
    let context = context("self");
    for (offset, len) in (0..9).flat_map(|offset| (0..26).map(move |len| (offset, len))) {
        let memory = context.map(vec![0_u8; 40], Access::Read).unwrap();
        memory.view().write(offset, &pattern(len)).unwrap();
        let mut copy = vec![0_u8; len];
        memory.view().read(offset, &mut copy).unwrap();
        assert_eq!(copy, pattern(len));
        assert_eq!(
            memory.unmap(),
            [vec![0; offset], copy, vec![0; 40 - offset - len]].concat()
        );
    }
    let failed = context
        .map(Iov(vec![[1_u8], [2]]), Access::Read)
        .unwrap_err();
    assert_eq!(failed.buffer.0, [[1], [2]]);
}
